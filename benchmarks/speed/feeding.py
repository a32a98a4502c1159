"""How fast examples become batches, with no model."""

import contextlib
import dataclasses
import importlib.util
import itertools
from pathlib import Path

from ours import Side
from work import WORK, Options, peak_host_bytes

from xflax.data import pipeline
from xflax.experiment.finetune import Finetuning
from xflax.experiment.splits import Splits

_TIMED_STEPS = 3000


class Feeding(Side):
    def __init__(self, name: str, options: Options) -> None:
        super().__init__(WORK[name], options)

    def prepare(self, count: int) -> tuple[float, int]:
        """Seconds and added peak bytes, from `count` pairs in memory to the batch plan.

        The file's pairs are repeated to reach that number, each with its own number added so that no text repeats.
        """
        examples = [
            dataclasses.replace(example, text=f"{example.text} {number}", second=f"{example.second} {number}")
            for number, example in zip(range(count), itertools.cycle(self.examples))
        ]
        before, started = _resident_bytes(), self.options.now()
        Finetuning(self.engine, Splits(train={"en": examples}))
        return self.options.now() - started, peak_host_bytes() - before

    def tokens_per_second(self) -> tuple[float, bool]:
        """Real tokens in packed batches, and whether they came through tf.data."""
        batches = pipeline.batches(Finetuning(self.engine, Splits(train={"en": self.examples})).plan)
        next(batches)
        started = self.options.now()
        tokens = sum(int((batch["segment_ids"] > 0).sum()) for batch in itertools.islice(batches, _TIMED_STEPS))
        return tokens / (self.options.now() - started), importlib.util.find_spec("tensorflow") is not None


def _resident_bytes() -> int:
    """Where the system allows it, also restarts the peak from here."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return peak_host_bytes()
