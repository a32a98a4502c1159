"""A number for a text or a pair of texts, learnt by squared error."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.learners.encoder.objective import Encoded
from xflax.learners.encoder.whole_text import Target, WholeText
from xflax.models.pretrained import LONE_OUTPUT
from xflax.tasks.families.regress import training_scores
from xflax.tasks.splits import Splits


class Regress(WholeText):
    outputs, problem_type = LONE_OUTPUT, "regression"

    def targets(self, labels: Sequence[Any]) -> dict[str, np.ndarray]:
        return {"scores": np.array(labels, np.float32)}

    def losses(self, logits: jax.Array, target: Target) -> jax.Array:
        return jnp.square(logits[..., 0] - target("scores"))

    def decode(self, examples: Sequence[Any], encoded: Encoded, outputs: dict[str, np.ndarray]) -> list[Any]:
        """With no more digits than a float32 has."""
        return [float(str(number)) for number in outputs["logits"][:, 0].astype(np.float32)]

    def new_output_layer(self, kernel: np.ndarray, bias: np.ndarray, splits: Splits) -> tuple[np.ndarray, np.ndarray]:
        """In the labels' own range. Adam moves a weight by about the rate in a step, and would never get to 2024."""
        if not splits.train:
            return kernel, bias
        scores = training_scores(splits)
        return kernel * np.float32(scores.std()), bias + np.float32(scores.mean())
