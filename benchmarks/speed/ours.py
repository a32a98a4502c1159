"""xflax's inference, and the sequences and steps that the peer is given. It has a process to itself."""

import contextlib
import time
from typing import Any

import numpy as np
from launcher import hide_torch
from work import CPU_BATCH_TOKENS, Job, Setup, Tokens

from xflax.data.packing import Sequences

# A CPU takes this many batches of a file. With fewer it would mostly time the padding of our last one.
_CPU_BATCHES = 16


class Side:
    def __init__(self) -> None:
        self._command = contextlib.ExitStack()

    def start(self) -> None:
        """Sets the process up as the commands do, which must come before JAX starts."""
        hide_torch()
        from xflax.experiment.command import as_command

        self._command.enter_context(as_command())

    def steps(self, job: Job) -> Setup:
        learner, examples = _open(job, "train")
        plan = learner.stages()[0].plan
        # The plan's own sequences number only the words that training sees.
        sequences = learner.encode(examples, training=True).sequences
        tokens = Tokens(dict(sequences.columns), sequences.lengths)
        batches = [np.asarray(plan.members(step)) for step in range(plan.steps)]
        return Setup(job, learner.task.family.name, len(learner.objective.labels), tokens, batches)

    def inference(self, job: Job) -> Setup:
        """No two sequences are equal, so each side runs them all."""
        learner, examples = _open(job, "test")
        if job.on_gpu and learner.layout.platform != "gpu":
            raise RuntimeError("JAX found no GPU")
        whole, family, batches = learner.encode(examples).sequences, learner.objective, None
        tokens = Tokens(dict(whole.columns), whole.lengths).subset(np.unique(whole.originals))
        if not job.row.is_gpu:
            # Evenly spaced batches of the sorted file, so that the peer pads as little as it would on all of it.
            every = tokens.sorted_batches(CPU_BATCH_TOKENS)
            count = min(_CPU_BATCHES, len(every))
            chosen = [every[int((number + 0.5) / count * len(every))] for number in range(count)]
            tokens = tokens.subset(np.concatenate(chosen))
            batches = np.split(np.arange(len(tokens.lengths)), np.cumsum([len(batch) for batch in chosen[:-1]]))
        self._learner, self._tokens, self._weights = learner, tokens, learner.load()
        head = {
            learner.pretrained.architecture.tensor_name(name, family.head): np.array(weight).T
            for name, weight in self._weights.items()
            if name.startswith("head/") and family.head != "masked"
        }
        candidates = learner.tokenizer.entry_ids(family.labels) if learner.task.family.name == "cloze" else None
        return Setup(job, learner.task.family.name, len(family.labels), tokens, batches, head, candidates)

    def warm_up(self) -> None:
        if self._learner.layout.platform != "cpu":
            self._predict(self._tokens)
            return
        for member in (self._tokens.lengths.argmax(), self._tokens.lengths.argmin()):
            self._predict(self._tokens.subset(np.array([member])))

    def predict(self) -> tuple[float, dict[str, np.ndarray]]:
        """Seconds from token ids to outputs on the host. A round that had to compile is done again."""
        from jax import monitoring

        events: list[str] = []

        def note(event: str, *_: Any, **__: Any) -> None:
            events.append(event)

        monitoring.register_event_duration_secs_listener(note)
        timed = self._predict(self._tokens)
        monitoring.unregister_event_duration_listener(note)
        return self._predict(self._tokens) if any("compile" in event for event in events) else timed

    def _predict(self, tokens: Tokens) -> tuple[float, dict[str, np.ndarray]]:
        started = time.perf_counter()
        # A new Sequences has nothing cached from the last round.
        outputs = self._learner.predictor(self._weights, Sequences(tokens.columns, tokens.lengths))
        return time.perf_counter() - started, outputs


def _open(job: Job, split: str) -> tuple[Any, Any]:
    import jax

    from xflax.learners.encoder.learner import EncoderLearner
    from xflax.runtime.layout import Layout
    from xflax.tasks.splits import Splits

    task, examples = job.read(split, job.row.language)
    splits = Splits(**{split: {job.row.language: examples}})
    return EncoderLearner(task, job.experiment, Layout(devices=jax.devices()[:1]), splits), examples
