"""The scores of GLUE, SuperGLUE, IndicGLUE and XTREME-S tasks."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.metrics.classification import accuracy, check_widths, f1, matthews_correlation
from xflax.metrics.interface import keyed
from xflax.metrics.question_answering import Examples, squad
from xflax.metrics.regression import pearsonr, spearmanr

__all__ = ["accuracy", "matthews_correlation"]

Scores = dict[str, float]

_SIMILARITIES_AT_ONCE = 1 << 24


def _binary_f1(predictions: np.ndarray, references: np.ndarray) -> float:
    for name, labels in (("predictions", predictions), ("references", references)):
        if len(others := np.flatnonzero((labels != 0) & (labels != 1))):
            raise UserError(f"{name}[{others[0]}]: expected 0 or 1 for this task's F1, but got {labels[others[0]]}.")
    return f1(predictions, references)["f1"]


def accuracy_and_f1(predictions: np.ndarray, references: np.ndarray) -> Scores:
    return accuracy(predictions, references) | {"f1": _binary_f1(predictions, references)}


def accuracy_and_macro_f1(predictions: np.ndarray, references: np.ndarray) -> Scores:
    return accuracy(predictions, references) | f1(predictions, references, average="macro")


def correlations(predictions: np.ndarray, references: np.ndarray) -> Scores:
    return {"pearson": pearsonr(predictions, references)["pearsonr"]} | spearmanr(predictions, references)


def record(predictions: Examples, references: Examples, *, allow_repeated_ids: bool) -> Scores:
    scores = squad(predictions, references, allow_repeated_ids=allow_repeated_ids, split_unspaced=False)
    return {name: score / 100 for name, score in scores.items()}


def multirc(predictions: Examples, references: np.ndarray) -> Scores:
    labels = np.array([label for _, label in predictions])
    overall = _binary_f1(labels, references)
    numbers: dict[Any, int] = collections.defaultdict(lambda: len(numbers))
    questions = np.array([numbers[question] for question, _ in predictions])
    # Per question: how often each gold label got each prediction.
    table = np.bincount(4 * questions + 2 * references + labels, minlength=4 * len(numbers)).reshape(-1, 2, 2)
    correct, occurrences = table.diagonal(axis1=1, axis2=2), table.sum(axis=1) + table.sum(axis=2)
    macro = (2 * correct / np.maximum(occurrences, 1)).sum(axis=1) / np.count_nonzero(occurrences, axis=1)
    exact = correct.sum(axis=1) == table.sum(axis=(1, 2))
    return {"exact_match": float(exact.mean()), "f1_m": float(macro.mean()), "f1_a": overall}


def precision_at_10(predictions: np.ndarray, references: np.ndarray) -> Scores:
    """How often a vector's own reference is among its ten nearest. Of equally near ones the first wins."""
    check_widths(predictions, references)
    queries, keys = (side - side.mean(axis=0) for side in (predictions, references))
    keys /= np.maximum(np.linalg.norm(keys, axis=1, keepdims=True), 1e-300)
    places, hits = np.arange(len(keys)), 0
    for rows in np.array_split(places, len(keys) ** 2 // _SIMILARITIES_AT_ONCE + 1):
        similarity = queries[rows] @ keys.T
        own = similarity[np.arange(len(rows)), rows][:, None]
        ahead = (similarity > own) | ((similarity == own) & (places < rows[:, None]))
        hits += int((ahead.sum(axis=1) < 10).sum())
    return {"precision@10": hits / len(keys)}


def speech_recognition(
    predictions: Sequence[str], references: Sequence[str], *, wer_kwargs: Mapping[str, Any], **_: Any
) -> Mapping[str, Any]:
    from xflax.metrics.error_rates import cer, wer

    return {**keyed("wer", wer(predictions, references, **wer_kwargs)), "cer": cer(predictions, references)}


def speech_translation(
    predictions: Sequence[str], references: Sequence[str], *, bleu_kwargs: Mapping[str, Any], **_: Any
) -> dict[str, Any]:
    from xflax.metrics.sacre import sacrebleu

    result = sacrebleu(predictions, [[reference] for reference in references], **bleu_kwargs)
    return {"bleu": result["score"]} | {key: result[key] for key in result.keys() & {"tokenizer"}}
