"""A number for a text or a pair of texts."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.own.scores import ScoredText, read_scored
from xflax.tasks.families.base import Ranked, error
from xflax.tasks.families.whole_text import WholeText
from xflax.tasks.measured_scorers import Correlations
from xflax.tasks.scorers import Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits

# Of the labels' standard deviation. Below, Adam's epsilon outweighs the gradients; above, their squares overflow.
_LEAST_SPREAD, _MOST_SPREAD = 0.01, 1e7
# In standard deviations. Further from 0, float32 has too few digits left for the differences.
_FURTHEST_MEAN = 1e4


class Regress(WholeText):
    name, example, scorer = "regress", ScoredText, Correlations()
    objective = "xflax.learners.encoder.regress:Regress"
    prediction = float
    read_own = staticmethod(read_scored)
    error_order = "the largest difference first"

    def check_example(self, example: Any, where: str) -> None:
        if example.label is not None and not _is_finite(example.label):
            raise UserError(f"{where} has the label {example.label!r}. Labels are finite numbers.")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        if not _is_finite(value):
            raise UserError(f"{where}: the prediction {value!r} for example {example.id} is not a finite number.")

    def settle(self, task: str, splits: "Splits", experiment: Experiment) -> None:
        if splits.train:
            _check_learnable(task, training_scores(splits))
        super().settle(task, splits, experiment)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for one, predicted in zip(examples, predictions, strict=True):
            if predicted != one.label:
                sides = f"{one.label:g}", f"{predicted:g}"
                yield -abs(predicted - one.label), error(one.id, *sides, text=one.text, second=one.second)

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return ScoredText(key, "en", " ".join(words[:3]), " ".join(words[3:]), sum(words[0].encode()) % 11 / 2)


def training_scores(splits: "Splits") -> np.ndarray:
    return np.array([example.label for part in splits.train.values() for example in part], np.float64)


def _check_learnable(task: str, scores: np.ndarray) -> None:
    if scores.min() == scores.max():
        raise UserError(f"{task}: every training label is {scores[0]:g}, so there is nothing to learn.")
    with np.errstate(all="ignore"):
        mean, spread = scores.mean(), scores.std()
    if not (_LEAST_SPREAD <= spread <= _MOST_SPREAD and abs(mean) <= _FURTHEST_MEAN * spread):
        raise UserError(
            f"{task}: the training labels have a mean of {mean:g} and a standard deviation of {spread:g}. To be learnt "
            f"in float32, they need one from {_LEAST_SPREAD:g} to {_MOST_SPREAD:,.0f}, and a mean within "
            f"{_FURTHEST_MEAN:,.0f} of those from 0. Give them in another unit, or from another zero: neither changes "
            "a correlation."
        )


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
