"""Errors, correlations and distances between numbers."""

import math
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.metrics.classification import Weights, check_weights, check_widths
from xflax.metrics.schema import warn


def mae(predictions: np.ndarray, references: np.ndarray, *, multioutput: Any, sample_weight: Weights) -> dict[str, Any]:
    return {"mae": _over_columns(_column_errors(predictions, references, np.abs, sample_weight), multioutput)}


def mse(
    predictions: np.ndarray, references: np.ndarray, *, squared: bool, multioutput: Any, sample_weight: Weights
) -> dict[str, Any]:
    errors = _column_errors(predictions, references, np.square, sample_weight)
    return {"mse": _over_columns(errors if squared else np.sqrt(errors), multioutput)}


def _column_errors(predictions: np.ndarray, references: np.ndarray, size: np.ufunc, weights: Weights) -> np.ndarray:
    check_widths(predictions, references)
    check_weights(weights, len(references))
    return np.average(size(predictions - references).reshape(len(references), -1), axis=0, weights=weights)


def _over_columns(errors: np.ndarray, multioutput: str | np.ndarray) -> Any:
    if isinstance(multioutput, str):
        return errors if multioutput == "raw_values" else float(errors.mean())
    if len(multioutput) != len(errors) or not multioutput.any():
        raise UserError(f"multioutput: expected {len(errors)} weight(s), one per column and not all 0.")
    return float(np.average(errors, weights=multioutput))


def pearsonr(predictions: np.ndarray, references: np.ndarray, *, return_pvalue: bool = False) -> dict[str, float]:
    r, p_value = _correlation("pearsonr", predictions, references)
    return {"pearsonr": r} | ({"p-value": p_value} if return_pvalue else {})


def spearmanr(predictions: np.ndarray, references: np.ndarray, *, return_pvalue: bool = False) -> dict[str, float]:
    r, p_value = _correlation("spearmanr", predictions, references)
    return {"spearmanr": r} | ({"spearmanr_pvalue": p_value} if return_pvalue else {})


def _correlation(name: str, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """With its two-sided p-value."""
    import scipy.stats  # Slow to import, and the other metrics here do without it.

    if x.min() == x.max() or y.min() == y.max():
        warn("The correlation is undefined, because the predictions or the references are all the same.")
        return math.nan, math.nan
    result = getattr(scipy.stats, name)(x, y)
    return float(result.statistic), float(result.pvalue)


def mahalanobis(X: np.ndarray, *, reference_distribution: np.ndarray) -> dict[str, np.ndarray]:
    points, width = reference_distribution.shape
    if points < 2 or width != X.shape[1]:
        raise UserError(
            f"reference_distribution: expected two or more rows of {X.shape[1]} numbers, like X's, "
            f"but got {points} of {width}."
        )
    covariance = np.atleast_2d(np.cov(reference_distribution, rowvar=False))
    spread = np.sqrt(np.diag(covariance))
    # Judged on correlations, so that columns in very different units do not look singular.
    is_regular = spread.all() and np.linalg.matrix_rank(covariance / np.outer(spread, spread), 1e-12) == width
    inverse = np.linalg.inv(covariance) if is_regular else np.linalg.pinv(covariance, 1e-12, hermitian=True)
    centred = X - reference_distribution.mean(axis=0)
    return {"mahalanobis": ((centred @ inverse) * centred).sum(axis=1)}
