"""Intersection over union of label maps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.metrics.schema import warn

_VOID = 255


def mean_iou(
    predictions: Sequence[np.ndarray],
    references: Sequence[np.ndarray],
    *,
    num_labels: int,
    ignore_index: int | None,
    nan_to_num: float | None,
    label_map: Mapping[int, int] | None,
    reduce_labels: bool,
    allow_unknown_labels: bool,
) -> dict[str, Any]:
    # Correct, predicted and gold pixels. The first and last columns gather labels that are out of range.
    counts = np.zeros((3, num_labels + 2), np.int64)
    for index, (predicted, original) in enumerate(zip(predictions, references, strict=True)):
        if predicted.shape != original.shape:
            raise UserError(f"predictions[{index}] is {predicted.shape}, but references[{index}] is {original.shape}.")
        predicted, gold = predicted.astype(np.int64), original.astype(np.int64)
        for old, new in (label_map or {}).items():
            gold = np.where(original == old, new, gold)
        if reduce_labels:
            gold = np.where((gold == 0) | (gold == _VOID), _VOID, gold - 1)
        kept = gold != ignore_index
        if not allow_unknown_labels and len(unknown := gold[kept & ((gold < 0) | (gold >= num_labels))]):
            raise UserError(
                f"references[{index}] has the label {unknown[0]}, outside 0 to {num_labels - 1}. Check num_labels and "
                "ignore_index, or set allow_unknown_labels=True to count such pixels against the class predicted there."
            )
        predicted, gold = (np.clip(side[kept], -1, num_labels) + 1 for side in (predicted, gold))
        counts += [np.bincount(side, minlength=num_labels + 2) for side in (gold[predicted == gold], predicted, gold)]
    if (strays := counts[1:, [0, -1]].sum(axis=1)).any():
        warn(
            f"{strays[0]} predicted and {strays[1]} reference pixels have labels outside 0 to {num_labels - 1}, "
            "and count for no class. Check num_labels and ignore_index."
        )
    correct, predicted, gold = counts[:, 1:-1]
    with np.errstate(invalid="ignore"):
        iou, accuracy = correct / (predicted + gold - correct), correct / gold
        scores = {
            "mean_iou": np.nansum(iou) / np.isfinite(iou).sum(),
            "mean_accuracy": np.nansum(accuracy) / np.isfinite(accuracy).sum(),
            "overall_accuracy": correct.sum() / gold.sum(),
            "per_category_iou": iou,
            "per_category_accuracy": accuracy,
        }
    return scores if nan_to_num is None else {key: np.nan_to_num(scores[key], nan=nan_to_num) for key in scores}
