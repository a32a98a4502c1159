"""Masked language modelling, which trains language adapters."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.learners.base import Predicted
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.objective import Encoded, Objective
from xflax.models.adapters import switched_off
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch, chance, random_bits
from xflax.models.lookup import take_along
from xflax.models.params import Params

CHOSEN_SHARE = 0.15
# Of the chosen pieces, 80% become the mask; half of the rest become a random piece.
_MASKED_SHARE, _RANDOM_SHARE = 0.8, 0.5


class Masked(Objective):
    """Masks are drawn from a token's number in the data, so packing and the mesh do not move them."""

    head, vocabulary_share = "masked", CHOSEN_SHARE

    def encode(self, examples: Sequence[TextExample], language: str, *, training: bool) -> Encoded:
        encoded = self.framed([" ".join(example.text.split()) for example in examples], language)
        ids = encoded.sequences.columns["input_ids"]
        is_special = np.isin(ids, self.tokenizer.backend.all_special_ids)
        # 0 marks what is never masked, padding included.
        numbers = np.where(is_special, 0, np.arange(len(ids)) % (2**31 - 1) + 1)
        return Encoded(encoded.sequences.with_columns(token_numbers=numbers), changes=encoded.changes)

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        assert key is not None, "the masks are drawn from the key"
        losses, _, is_chosen = self._masked_losses(model, batch, *jax.random.split(key))
        return losses.sum(), is_chosen.sum(dtype=jnp.float32)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        """Held-out text gets the same masks from every model and seed, so that losses compare."""
        losses, places, is_chosen = self._masked_losses(model, batch, jax.random.key(0, impl="threefry2x32"), None)
        spread = jnp.put_along_axis(jnp.zeros(is_chosen.shape), places, losses, axis=1, inplace=False)
        return {"loss": spread, "is_chosen": is_chosen}

    def decode(
        self, examples: Sequence[TextExample], encoded: Encoded, outputs: dict[str, np.ndarray]
    ) -> dict[str, Any]:
        """The mean loss at the chosen pieces, and for its interval each text's count and sum."""
        if not outputs["is_chosen"].any():
            raise UserError("The held-out text is so short that no piece of it was masked. Give more text.")
        texts = np.repeat(np.arange(len(encoded.sequences)), encoded.sequences.lengths)
        pieces, losses = (np.bincount(texts, outputs[name], len(encoded.sequences)) for name in ("is_chosen", "loss"))
        by_text = {"pieces": pieces.astype(int).tolist(), "loss": losses.tolist()}
        return {"loss": float(losses.sum() / pieces.sum()), "by_text": by_text}

    def predict(self, learner: EncoderLearner, weights: Params, examples: Any, description: str) -> Predicted:
        """Beside the same losses with no adapter."""
        encoded = learner.encode(examples)
        losses = learner.decode(weights, examples, encoded, description)
        plain = learner.decode(switched_off(weights), examples, encoded, f"{description}, no adapter")
        losses["loss_without_adapter"] = plain["loss"]
        losses["by_text"]["loss_without_adapter"] = plain["by_text"]["loss"]
        return Predicted(losses, encoded.changes)

    def corrupt(self, batch: Batch, key: jax.Array, vocab_size: int) -> tuple[jax.Array, jax.Array]:
        """The model's input, and which pieces it must recover."""
        choose, mask, randomise, draw = jax.random.split(key, 4)
        ids, numbers = batch["input_ids"], batch["token_numbers"]
        is_chosen = (numbers > 0) & chance(choose, numbers, CHOSEN_SHARE)
        is_chosen &= is_chosen.cumsum(1) <= _capacity(ids.shape[1])
        random_ids = (random_bits(draw, numbers) % vocab_size).astype(ids.dtype)
        other = jnp.where(chance(randomise, numbers, _RANDOM_SHARE), random_ids, ids)
        replaced = jnp.where(chance(mask, numbers, _MASKED_SHARE), self.tokenizer.mask_id, other)
        return jnp.where(is_chosen, replaced, ids), is_chosen

    def _masked_losses(
        self, model: TaskModel, batch: Batch, mask_key: jax.Array, dropout_key: jax.Array | None
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Losses at a fixed number of places per row, those places, and which pieces were chosen."""
        corrupted, is_chosen = self.corrupt(batch, mask_key, model.config.vocab_size)
        hidden = model.states({**batch, "input_ids": corrupted}, dropout_key)
        # Chosen places first: the vocabulary is projected for these alone.
        places = jnp.argsort(~is_chosen, axis=1, stable=True)[:, : _capacity(is_chosen.shape[1])]
        logits = model.word_logits(take_along(hidden, places))
        originals = jnp.take_along_axis(batch["input_ids"], places, 1)
        losses = jax.nn.logsumexp(logits, -1) - take_along(logits, originals[..., None])[..., 0]
        return jnp.where(jnp.take_along_axis(is_chosen, places, 1), losses, 0), places, is_chosen


def _capacity(row_length: int) -> int:
    """Six deviations above the mean count. In the under 1e-6 of rows with more, the rest stay unmasked."""
    mean = CHOSEN_SHARE * row_length
    return min(math.ceil(mean + 6 * math.sqrt(mean * (1 - CHOSEN_SHARE))), row_length)
