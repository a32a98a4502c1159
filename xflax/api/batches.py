"""A task's examples as numpy batches, for a loop or a model of the caller's own."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.api.tasks import Example, Location, data_at
from xflax.config import Experiment, Run, Span, Train
from xflax.data.packing import Sequences, assemble
from xflax.data.plan import BatchPlan
from xflax.errors import UserError
from xflax.formats.examples import Question, TaggedSentence, TextExample
from xflax.learners.base import announce
from xflax.learners.encoder import classify, span, tag
from xflax.learners.encoder.objective import Objective, objective_class
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.registry import find_task
from xflax.tasks.splits import read_training

Batch = dict[str, np.ndarray]

_OBJECTIVES: dict[type, type[Objective]] = {
    TextExample: classify.Classify,
    TaggedSentence: tag.Tag,
    Question: span.Span,
}
_INPUTS = ("input_ids", "segment_ids", "positions", "type_ids", "language_ids")


class TrainingBatches:
    """A task's training data: `batches[step]` depends only on the data, the settings and the step.

    `tokenizer` is a checkpoint's name or folder, of which no weights are read. With `packed`, a row holds several
    examples, and the model must let a token attend only to those of its own `segment_ids`. Without, it holds one.
    """

    labels: tuple[str, ...]

    def __init__(
        self,
        task: str,
        *,
        tokenizer: Location,
        packed: bool,
        data: Location | None = None,
        train: Train | None = None,
        span: Span | None = None,
        limit: int | None = None,
    ) -> None:
        train, found = train or Train(), find_task(task)
        if objective_class(found.family) not in _OBJECTIVES.values():
            raise UserError(f"{task} has no such batches. Classification, tagging and question answering do.")
        experiment = Experiment(task=task, run=Run(limit=limit), data=data_at(data), train=train, span=span or Span())
        examples, labels = read_training(found, experiment)
        objective = objective_class(found.family)(_tokenizer(tokenizer, task), labels, experiment)
        encoded = [objective.encoded(part, training=True) for part in examples.values()]
        announce(f"{task} train", sum((part.changes for part in encoded), Counter()))
        sequences = Sequences.concatenate([part.sequences for part in encoded])
        if not (steps := train.total_steps(len(sequences))):
            raise UserError("Train.epochs or Train.steps is 0, so there are no batches.")
        self.labels, self._packed, self._is_span = objective.labels, packed, objective.head == "span"
        self._plan = BatchPlan(
            sequences, batch_size=train.batch_size, row_length=train.max_length, seed=train.seed, steps=steps
        )

    def __len__(self) -> int:
        return self._plan.steps

    def __iter__(self) -> Iterator[Batch]:
        return (self[step] for step in range(len(self)))

    def __getitem__(self, step: int) -> Batch:
        plan, step = self._plan, range(len(self))[step]
        if self._packed:
            batch = plan.batch(step)
        else:
            batch = _padded(plan.sequences, plan.members(step), (plan.batch_size, plan.row_length))
        inputs, targets = _inputs(batch), batch["targets"]
        if self._is_span:
            return inputs | {"is_start": targets & 1, "is_end": targets >> 1}
        return inputs | {"targets": targets - 1}


def logits_predictor(
    logits: Callable[[Batch], Any],
    *,
    tokenizer: Location,
    labels: Sequence[str] = (),
    max_length: int = 128,
    batch_size: int = 32,
    span: Span | None = None,
    task: str | None = None,
) -> Callable[[Sequence[Example]], list[Any]]:
    """Turns a model into what `evaluate` takes, with XTREME's cutting, word alignment and answer search.

    `logits` gets (batch_size, max_length) batches with one example in a row. It gives (rows, length, len(labels)),
    or for answers (rows, length, 2). A text's label is read at its first position, or from (rows, len(labels)).
    Special tokens are those of `task`: by default the one that `evaluate` is given, and else XTREME's.
    """
    train, pieces = Train(max_length=max_length, batch_size=batch_size), _tokenizer(tokenizer, task)
    experiment, shape = Experiment(task="", train=train, span=span or Span()), (batch_size, max_length)

    @functools.cache
    def compiled(kind: type) -> tuple[Objective, Any]:
        objective = _OBJECTIVES[kind](pieces, labels, experiment)
        return objective, jax.jit(lambda values, batch: objective.reduce(_answering(values), batch))

    def predict(examples: Sequence[Example]) -> list[Any]:
        if not examples:
            return []
        if type(examples[0]) not in _OBJECTIVES:
            raise UserError("logits_predictor serves classification, tagging and question answering.")
        kind: type = type(examples[0])
        objective, reduce = compiled(kind)
        encoded = objective.encoded(examples)
        sequences, parts = encoded.sequences, []
        for start in range(0, len(sequences), batch_size):
            members = np.arange(start, min(start + batch_size, len(sequences)))
            batch = _padded(sequences, members, shape)
            is_real = batch["segment_ids"] > 0
            results = jax.device_get(reduce(_checked(logits(_inputs(batch)), objective, is_real), batch))
            parts.append(
                {name: v[: len(members), 0] if objective.pooled else v[is_real] for name, v in results.items()}
            )
        outputs = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        predictions = objective.decode(examples, encoded, outputs)
        announce(examples[0].language, encoded.changes)
        return [predictions[example.id] for example in examples] if isinstance(predictions, dict) else predictions

    if task is None:
        options = {"tokenizer": tokenizer, "labels": labels, "max_length": max_length, "batch_size": batch_size}
        predict.for_task = functools.partial(logits_predictor, logits, span=span, **options)  # type: ignore[attr-defined, arg-type]
    return predict


def _tokenizer(name: Location, task: str | None) -> Tokenizer:
    return Pretrained(os.fspath(name)).tokenizer(for_xtreme=task is None or find_task(task).is_xtreme)


def _padded(sequences: Sequences, members: np.ndarray, shape: tuple[int, int]) -> Batch:
    return assemble(sequences, [[member] for member in members], shape)


def _inputs(batch: Batch) -> Batch:
    return {"type_ids": np.zeros_like(batch["input_ids"])} | {name: batch[name] for name in _INPUTS if name in batch}


def _checked(logits: Any, objective: Objective, is_real: np.ndarray) -> np.ndarray:
    values, wanted = np.asarray(logits, np.float32), (*is_real.shape, len(objective.labels))
    if objective.head == "sequence" and values.shape == wanted[::2]:
        values = np.broadcast_to(values[:, None], wanted)
    if values.shape != wanted:
        raise UserError(f"The logits have shape {values.shape}. With the labels {objective.labels}, expected {wanted}.")
    if np.isnan(values[is_real]).any():
        raise UserError("The logits hold NaN, so the model's weights are damaged or training diverged.")
    # A model may well give NaN for a row of padding, and -inf to rule a label out.
    return np.where(is_real[..., None], values.clip(-1e20, 1e20), 0)


def _answering(values: jax.Array) -> Any:
    """Stands in for a TaskModel whose logits are known."""

    def model(batch: Batch, key: None = None, picks: jax.Array | None = None) -> jax.Array:
        return values if picks is None else jnp.take_along_axis(values, picks.argmax(1)[..., None], axis=1)

    return model
