"""Any number of labels for a text or a pair of texts: a yes or no for each, learnt by binary cross-entropy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit

from xflax.errors import UserError
from xflax.learners.base import COLLAPSE_MINIMUM, Predicted
from xflax.learners.encoder.objective import Encoded, as_floats
from xflax.learners.encoder.whole_text import Target, WholeText
from xflax.models.hub import ModelFiles
from xflax.models.params import Params
from xflax.tasks.splits import Splits

if TYPE_CHECKING:
    from xflax.learners.encoder.learner import EncoderLearner

# Labels travel as the bits of int32 columns, without the sign's.
_BITS = 31


class Multilabel(WholeText):
    problem_type = "multi_label_classification"

    def targets(self, labels: Sequence[Any]) -> dict[str, np.ndarray]:
        places = {label: divmod(number, _BITS) for number, label in enumerate(self.labels)}
        columns = np.zeros((len(self._columns()), len(labels)), np.int32)
        for example, own in enumerate(labels):
            for column, bit in map(places.__getitem__, own):
                columns[column, example] |= 1 << bit
        return dict(zip(self._columns(), columns, strict=True))

    def losses(self, logits: jax.Array, target: Target) -> jax.Array:
        bits = jnp.concatenate([target(name)[..., None] >> jnp.arange(_BITS) & 1 for name in self._columns()], -1)
        return optax.sigmoid_binary_cross_entropy(logits, bits[..., : len(self.labels)]).mean(-1)

    def decode(self, examples: Sequence[Any], encoded: Encoded, outputs: dict[str, np.ndarray]) -> list[Any]:
        """Those whose probability is above a half."""
        return [sorted(self.labels[number] for number in np.flatnonzero(row > 0)) for row in outputs["logits"]]

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        numbers, rows = {label: number for number, label in enumerate(self.labels)}, expit(outputs["logits"])
        return [as_floats(row[[numbers[label] for label in own]]) for row, own in zip(rows, values, strict=True)]

    def check(self, splits: Splits) -> None:
        if splits.train or self.experiment.adapter.load_head:
            return
        # A softmax head's logits may be shifted at will, so whether one is above 0 means nothing.
        if ModelFiles(name := self.experiment.model.name).settings().get("problem_type") != self.problem_type:
            raise UserError(
                f'{name} has no multi-label head: its config.json lacks "problem_type": "{self.problem_type}". '
                "Set Train.epochs above 0, or give another --model."
            )

    def predict(self, learner: "EncoderLearner", weights: Params, examples: Any, description: str) -> Predicted:
        predicted = super().predict(learner, weights, examples, description)
        if len(examples) < COLLAPSE_MINIMUM or len(set(map(tuple, predicted.values))) > 1:
            return predicted
        warning = f"the model predicts {', '.join(predicted.values[0]) or 'no label'} for everything."
        advice = " Rare labels take long to learn: try more Train.epochs, or a higher Train.learning_rate."
        return replace(predicted, details={"warning": warning + advice * bool(learner.splits.train)})

    def _columns(self) -> list[str]:
        return [f"labels_from_{first}" for first in range(0, len(self.labels), _BITS)]
