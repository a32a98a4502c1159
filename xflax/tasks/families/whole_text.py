"""What the families share that read a text or a pair as classification does, with another kind of label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.examples import is_labelled
from xflax.tasks.families.base import Family
from xflax.tasks.families.classify import Classify
from xflax.tasks.measured_scorers import MeasuredScorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits


class WholeText(Family):
    scorer: MeasuredScorer
    facts, takes_two, composed_texts = Classify.facts, Classify.takes_two, Classify.composed_texts

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return self.example(key, language, text.strip(), second and second.strip())

    def as_text(self, examples: Sequence[Any], predictions: Sequence[Any]) -> str:
        """As in a prediction file. A blank line of the input stays one."""
        return "".join("\n" if value == "" else self.scorer.format([value]) for value in predictions)

    def settle(self, task: str, splits: "Splits", experiment: Experiment) -> None:
        """Such test labels are what a file has in place of hidden ones, so they get predictions but no score."""
        is_cut = f" Only the first {experiment.run.limit} examples are read." * bool(experiment.run.limit)
        for code, part in splits.dev.items():
            if cause := self.scorer.why_unscorable([example.label for example in part]):
                raise UserError(
                    f"{task}: in dev {code}, {cause}, so no checkpoint can be chosen on it.{is_cut} "
                    "Train.eval_every = 0 uses the last."
                )
        for code, part in splits.test.items():
            if is_labelled(part) and (cause := self.scorer.why_unscorable([example.label for example in part])):
                splits.notes.append(f"{experiment.data.split} {code} gets predictions but no score: {cause}")
                splits.test[code] = [replace(example, label=None) for example in part]
