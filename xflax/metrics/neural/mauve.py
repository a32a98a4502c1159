"""MAUVE: the divergence frontier between two sets of texts, clustered by GPT-2's last state."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.metrics.neural.clustering import kmeans, principal_components
from xflax.metrics.schema import warn


class Mauve:
    def __init__(self, config: None) -> None:
        self._embedder: Any = None

    def __call__(
        self,
        predictions: Sequence[str],
        references: Sequence[str],
        *,
        p_features: np.ndarray | None,
        q_features: np.ndarray | None,
        num_buckets: int | str,
        pca_max_data: int,
        kmeans_explained_var: float,
        kmeans_num_redo: int,
        kmeans_max_iter: int,
        divergence_curve_discretization_size: int,
        mauve_scaling_factor: float,
        seed: int,
        skip_empty: bool,
        **embedding: Any,
    ) -> SimpleNamespace:
        p = self._embed(predictions, "predictions", skip_empty, embedding) if p_features is None else p_features
        q = self._embed(references, "references", skip_empty, embedding) if q_features is None else q_features
        if p.shape[1] != q.shape[1]:
            raise UserError(f"p_features have {p.shape[1]} values each, but q_features {q.shape[1]}.")
        buckets = num_buckets if isinstance(num_buckets, int) else max(2, round(min(len(p), len(q)) / 10))
        if buckets > len(p) + len(q):
            raise UserError(f"num_buckets is {buckets}, but there are only {len(p) + len(q)} texts.")
        if pca_max_data in (0, 1):
            raise UserError(f"pca_max_data: expected -1 or at least 2, but got {pca_max_data}.")
        points = np.concatenate([q, p], dtype=np.float64)
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)
        # The seeds are mauve-text's, so that both start from the same points.
        sample = points
        if 0 < pca_max_data < len(points):
            sample = points[np.random.RandomState(seed + 5).choice(len(points), pca_max_data, replace=False)]
        reduced = (points - sample.mean(axis=0)) @ principal_components(sample, kmeans_explained_var)
        labels = kmeans(reduced, buckets, restarts=kmeans_num_redo, iterations=kmeans_max_iter, seed=seed + 2)
        q_counts, p_counts = (np.bincount(part, minlength=buckets) for part in np.split(labels, [len(q)]))

        weights = np.linspace(1e-6, 1 - 1e-6, divergence_curve_discretization_size)
        p_hist, q_hist, p_smooth, q_smooth = (c / c.sum() for c in (p_counts, q_counts, p_counts + 0.5, q_counts + 0.5))
        curve = _divergence_curve(p_hist, q_hist, weights, mauve_scaling_factor)
        return SimpleNamespace(
            mauve=_area(curve),
            frontier_integral=_frontier_integral(p_hist, q_hist),
            mauve_star=_area(_divergence_curve(p_smooth, q_smooth, weights, mauve_scaling_factor)),
            frontier_integral_star=_frontier_integral(p_smooth, q_smooth),
            num_buckets=buckets,
            p_hist=p_hist,
            q_hist=q_hist,
            divergence_curve=curve,
        )

    def _embed(self, texts: Sequence[str], argument: str, skip_empty: bool, options: dict[str, Any]) -> np.ndarray:
        # Given features need no JAX.
        from xflax.metrics.neural.perplexity import LastStates

        filled = [text for text in texts if text]
        if not filled:
            raise UserError(f"every text of {argument} is empty.")
        if len(filled) < len(texts):
            if not skip_empty:
                raise UserError(
                    f"{argument}[{texts.index('')}] is empty, so the model has no state for it. "
                    "Set skip_empty=True to compare only the other texts, as evaluate does."
                )
            warn(f"{len(texts) - len(filled)} of the {argument} are empty, and are left out.")
        self._embedder = self._embedder or LastStates(None)
        return self._embedder(filled, **options)


def _divergence_curve(p: np.ndarray, q: np.ndarray, weights: np.ndarray, scale: float) -> np.ndarray:
    mixtures = np.outer(weights, p) + np.outer(1 - weights, q)
    divergences = np.stack([np.log(side[side > 0] / mixtures[:, side > 0]) @ side[side > 0] for side in (q, p)], axis=1)
    return np.concatenate([[[1, 0]], np.exp(-scale * divergences), [[0, 1]]])


def _area(curve: np.ndarray) -> float:
    """The curve runs from (1, 0) to (0, 1) and never turns back, so its own order serves."""
    x, y = curve.T
    return float(np.trapezoid(x, y) - np.trapezoid(y, x)) / 2


def _frontier_integral(p: np.ndarray, q: np.ndarray) -> float:
    one_sided = (p == 0) | (q == 0)
    a, b = (side[~one_sided & (np.abs(p - q) > 1e-8)] for side in (p, q))
    return float((p + q)[one_sided].sum() / 2 + ((a + b) / 2 - a * b * np.log(a / b) / (a - b)).sum())
