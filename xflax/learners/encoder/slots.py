"""Intents and slots from one token head: a word's first piece gives its slot, and all pieces' mean the intent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from xflax.formats.examples import TaggedSentence
from xflax.learners.base import Predicted, collapse_warning
from xflax.learners.encoder.objective import Encoded, as_floats, best_label, cross_entropy, membership, per_sequence
from xflax.learners.encoder.tag import Tag
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.tasks.families.slots import INTENT

if TYPE_CHECKING:
    from xflax.learners.encoder.learner import EncoderLearner


class Slots(Tag):
    # Each of the two losses is a mean over the whole step.
    spans_rows = True

    @property
    def _intents(self) -> int:
        return sum(label.startswith(INTENT) for label in self.labels)

    def encode(self, examples: Sequence[TaggedSentence], language: str, *, training: bool) -> Encoded:
        tagged = [replace(one, label=one.label and one.label[1:]) for one in examples]
        encoded = super().encode(tagged, language, training=training)
        if not training:
            return encoded
        numbers, sequences = self._target_numbers(), encoded.sequences
        intents = np.array([numbers[INTENT + one.label[0]] for one in examples if one.label])
        by_token = np.repeat(intents[_owners(examples, encoded)], sequences.lengths)
        return replace(encoded, sequences=sequences.with_columns(intents=by_token))

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        logits, members, first_slot = self.in_parts(model, batch, key), membership(batch), self._intents
        sums = jnp.einsum("rts,rti->rsi", members, logits[..., :first_slot], precision="highest")
        intents, count = cross_entropy(sums / jnp.maximum(members.sum(1), 1)[..., None], per_sequence(batch, "intents"))
        slots, words = cross_entropy(logits[..., first_slot:], batch["targets"] - first_slot)
        return intents + self.experiment.slots.loss_weight * count * slots / jnp.maximum(words, 1), count

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        intents, slots = jnp.split(model(batch), [self._intents], -1)
        best = best_label(slots)
        return {"intents": intents, "label": self._intents + best["label"], "probability": best["probability"]}

    def decode(self, examples: Sequence[TaggedSentence], encoded: Encoded, outputs: dict[str, np.ndarray]) -> list[Any]:
        intents = self._intent_logits(examples, encoded, outputs).argmax(1)
        return [
            {"intent": self.labels[number].removeprefix(INTENT), "slots": slots}
            for number, slots in zip(intents, super().decode(examples, encoded, outputs), strict=True)
        ]

    def predict(self, learner: "EncoderLearner", weights: Params, examples: Any, description: str) -> Predicted:
        predicted = super().predict(learner, weights, examples, description)
        warning = collapse_warning(
            [parse["intent"] for parse in predicted.values], is_trained=bool(learner.splits.train)
        )
        return replace(predicted, details={"warning": warning} if warning else {})

    def logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        return None

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        intents = as_floats(softmax(self._intent_logits(examples, encoded, outputs), -1).max(-1))
        slots = super().probabilities(examples, encoded, outputs, values)
        return [{"intent": intent, "slots": own} for intent, own in zip(intents, slots, strict=True)]

    def _intent_logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> np.ndarray:
        owners, sums = _owners(examples, encoded), np.zeros((len(examples), self._intents))
        np.add.at(sums, owners, np.add.reduceat(outputs["intents"], encoded.sequences.starts))
        return sums / np.bincount(owners, encoded.sequences.lengths, len(examples)).clip(1)[:, None]


def _owners(examples: Sequence[TaggedSentence], encoded: Encoded) -> np.ndarray:
    """The example of each sequence. A long utterance has several."""
    owners = np.zeros(len(encoded.sequences), np.int64)
    by_word = np.repeat(np.arange(len(examples)), [len(example.words) for example in examples])
    owners[np.searchsorted(encoded.sequences.starts, encoded.alignment, side="right") - 1] = by_word
    return owners
