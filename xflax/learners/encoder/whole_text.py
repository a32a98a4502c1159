"""What the objectives share that read a text or a pair as classification does, with a loss of their own."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.learners.encoder.classify import Classify
from xflax.learners.encoder.objective import Encoded, first_tokens, per_sequence
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch

# From the name of one of `targets` to its value for each sequence of each row.
Target = Callable[[str], jax.Array]


class WholeText(Classify):
    @abstractmethod
    def targets(self, labels: Sequence[Any]) -> dict[str, np.ndarray]:
        """By name, a value for each example."""

    @abstractmethod
    def losses(self, logits: jax.Array, target: Target) -> jax.Array:
        """(rows, sequences)."""

    def encode(self, examples: Sequence[Any], language: str, *, training: bool) -> Encoded:
        encoded = super().encode(examples, language, training=False)
        if not training:
            return encoded
        targets, lengths = self.targets([example.label for example in examples]), encoded.sequences.lengths
        columns = {name: np.repeat(values, lengths) for name, values in targets.items()}
        return replace(encoded, sequences=encoded.sequences.with_columns(**columns))

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        picks = first_tokens(batch)
        losses = self.losses(model(batch, key, picks), partial(per_sequence, batch))
        is_real = picks.any(1)
        # A row of more than max_segments would otherwise lose examples silently.
        total = jnp.where(batch["segment_ids"].max() > picks.shape[-1], jnp.nan, jnp.where(is_real, losses, 0).sum())
        return total, is_real.sum(dtype=jnp.float32)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        return {"logits": model(batch, picks=first_tokens(batch))}

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        return None
