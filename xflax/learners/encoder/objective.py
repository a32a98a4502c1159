"""What every objective supplies, and the parts that they share."""

import pkgutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from xflax.config import Experiment
from xflax.data.packing import Sequences, max_segments
from xflax.errors import UserError
from xflax.formats.examples import language_of
from xflax.learners.base import Predicted
from xflax.learners.encoder.long_texts import first_pieces
from xflax.models.heads import HeadKind, TaskModel
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.families.base import Family
from xflax.tasks.splits import Splits

if TYPE_CHECKING:
    from xflax.learners.encoder.learner import EncoderLearner

# From some rows and a dropout key to a value for each row.
Outputs = Callable[[Batch, jax.Array | None], jax.Array]


@dataclass(frozen=True)
class Encoded:
    sequences: Sequences
    # Whatever the objective needs to turn its outputs back into predictions.
    alignment: Any = None
    # How many examples were cut, split or otherwise changed, by what happened to them.
    changes: Counter[str] = field(default_factory=Counter)
    # In training, how many sequences in turn must stay in one step. The batch then has the column `groups`.
    group_sizes: np.ndarray | None = None


class Objective(ABC):
    """How examples become tokens, and how the model's outputs become a loss and predictions."""

    head: ClassVar[HeadKind | None]
    # The names of the head's outputs, where they are not the task's labels.
    outputs: ClassVar[tuple[str, ...]] = ()
    # Transformers' name for what a sequence head's outputs mean, unless they compete as classes.
    problem_type: ClassVar[str | None] = None
    # Whether `reduce` gives a value per segment, (rows, segments, ...), or per token, (rows, length, ...).
    pooled: ClassVar[bool] = False
    # Whether the loss leaves `input_ids` and the word table to the encoder. Training may then renumber the words.
    ignores_word_ids: ClassVar[bool] = False
    # The share of the tokens at which the whole vocabulary is scored.
    vocabulary_share: ClassVar[float] = 0
    # Whether the loss needs all of a step's rows at once. It must then call the model through `in_parts`.
    spans_rows: ClassVar[bool] = False
    # Whether predictions mean nothing until the head is trained.
    needs_trained_head: ClassVar[bool] = True

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], experiment: Experiment) -> None:
        self.tokenizer = tokenizer
        self.labels = self.outputs or tuple(labels)
        self.experiment = experiment
        self.max_length = experiment.train.max_length

    def encoded(self, examples: Any, *, training: bool = False) -> Encoded:
        encoded = self.encode(examples, language := language_of(examples), training=training)
        return replace(encoded, sequences=self.in_language(encoded.sequences, language))

    def in_language(self, sequences: Sequences, language: str) -> Sequences:
        """With `language_ids`, for a model that has language embeddings."""
        if (row := self.tokenizer.language_id(language)) is None:
            return sequences
        return sequences.with_columns(language_ids=np.full(sequences.lengths.sum(), row))

    @abstractmethod
    def encode(self, examples: Any, language: str, *, training: bool) -> Encoded:
        """Labels are read only if `training`."""

    @abstractmethod
    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        """On the device: the little that `decode` needs from the model's output."""

    @abstractmethod
    def decode(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        """`outputs` holds `reduce`'s values in the order of the sequences or their tokens."""

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """(sum, weight). By default, cross-entropy at each token whose `targets` is a label's number + 1."""
        return cross_entropy(model(batch, key), batch["targets"])

    def decoded(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        values = self.decode(examples, encoded, outputs)
        if isinstance(values, list) and len(values) != len(examples):
            raise UserError(
                f"{type(self).__name__}.decode gave {len(values)} predictions for {len(examples)} examples."
            )
        return values

    def check(self, splits: Splits) -> None:  # noqa: B027
        """Refuses data that `predict` could not finish with."""

    def new_output_layer(self, kernel: np.ndarray, bias: np.ndarray, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
        """What a head that the checkpoint lacks starts from, given what was drawn for it."""
        return kernel, bias

    def new_weights(self) -> dict[str, np.ndarray]:
        """Those of a new head that are set, and not drawn."""
        return {}

    def save_beside(self, folder: Path, learner: "EncoderLearner", weights: Mapping[str, Any]) -> None:  # noqa: B027
        """Adds to a saved model's folder."""

    def in_parts(self, outputs: Outputs, batch: Batch, key: jax.Array | None) -> jax.Array:
        """For all rows, with the memory of Train.accumulation: the backward pass computes each part again."""
        if (parts := self.experiment.train.accumulation) == 1 or key is None:
            return outputs(batch, key)
        # Each part takes every n-th row, so that rows stay on their devices.
        stacked = jax.tree.map(lambda rows: rows.reshape(-1, parts, *rows.shape[1:]).swapaxes(0, 1), batch)
        found = jax.lax.map(jax.checkpoint(lambda given: outputs(*given)), (stacked, jax.random.split(key, parts)))
        return found.swapaxes(0, 1).reshape(-1, *found.shape[2:])

    def predict(self, learner: "EncoderLearner", weights: Params, examples: Any, description: str) -> Predicted:
        encoded = learner.encode(examples)
        outputs = learner.predictor(weights, encoded.sequences, description)
        predicted = Predicted(values := self.decoded(examples, encoded, outputs), encoded.changes)
        if not self._still_fits("logits", "reduce"):
            return predicted
        predicted = replace(predicted, logits=self.logits(examples, encoded, outputs))
        if not self._still_fits("probabilities", "reduce", "decode"):
            return predicted
        return replace(predicted, probabilities=self.probabilities(examples, encoded, outputs, values))

    def logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        """An array for each example, or None."""
        return None

    def probabilities(
        self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any
    ) -> list[Any] | None:
        """Of each example's prediction among `values`."""
        return None

    def framed(self, texts: Sequence[str], language: str) -> Encoded:
        """Each text with its special tokens, cut to fit a row."""
        frame = self.tokenizer.single
        budget = self.max_length - len(frame.tokens)
        pieces = first_pieces(self.tokenizer, texts, language, budget)
        changes = +Counter({f"texts cut to {self.max_length} pieces": sum(len(ids) > budget for ids in pieces)})
        return Encoded(Sequences.from_lists(input_ids=[frame.around(ids[:budget]) for ids in pieces]), changes=changes)

    def _still_fits(self, method: str, *needed: str) -> bool:
        """False if a subclass has replaced a method that this one reads the results of."""
        kinds = type(self).__mro__
        own, *others = (next(kind for kind in kinds if name in vars(kind)) for name in (method, *needed))
        return all(issubclass(own, other) or other.__module__.startswith("xflax.") for other in others)

    def _target_numbers(self) -> dict[str | None, int]:
        return {label: number for number, label in enumerate(self.labels, 1)}


def objective_class(family: Family) -> type[Objective]:
    return pkgutil.resolve_name(family.objective) if isinstance(family.objective, str) else family.objective


def cross_entropy(logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(sum, count) over the `targets` that are a label's number + 1."""
    chosen = jax.nn.one_hot(targets - 1, logits.shape[-1])
    return optax.softmax_cross_entropy(logits, chosen).sum(), chosen.sum()


def best_label(logits: jax.Array) -> dict[str, jax.Array]:
    logits = logits.astype(jnp.float32)
    return {"label": jnp.argmax(logits, -1), "probability": jax.nn.softmax(logits).max(-1), "logits": logits}


def as_floats(probabilities: np.ndarray) -> Any:
    """Python's, with no more digits than a float32 has."""
    return probabilities.astype(np.float64).round(7).tolist()


def membership(batch: Batch) -> jax.Array:
    """(rows, length, segments): 1 where a token belongs to a segment."""
    segment_ids = batch["segment_ids"]
    return jax.nn.one_hot(segment_ids - 1, max_segments(segment_ids.shape[1]))


def picks_at(batch: Batch, is_read: jax.Array) -> jax.Array:
    """The model's `picks` where `is_read` marks one token of each segment."""
    return (membership(batch) > 0) & is_read[..., None]


def first_tokens(batch: Batch) -> jax.Array:
    return picks_at(batch, batch["positions"] == 0)


def per_sequence(batch: Batch, column: str) -> jax.Array:
    """(rows, segments): a column's value at each sequence's first token, and 0 where there is no sequence."""
    return (first_tokens(batch) * batch[column][..., None]).sum(1)


def group_members(batch: Batch, most: int) -> jax.Array:
    """(groups, rows x segments): which sequences belong together, on whatever devices. Spare groups have none."""
    groups = per_sequence(batch, "groups").ravel()
    return (jnp.unique(groups, size=most + 1, fill_value=0)[:, None] == groups) & (groups > 0)


def chosen_among(logits: jax.Array, allowed: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(sum, count) of the cross-entropy in each row that has a `right` one among its `allowed` logits."""
    is_real = right.any(-1)
    losses = jax.nn.logsumexp(jnp.where(allowed, logits, -1e30), -1) - jnp.where(right, logits, 0).sum(-1)
    return jnp.where(is_real, losses, 0).sum(), is_real.sum(dtype=jnp.float32)
