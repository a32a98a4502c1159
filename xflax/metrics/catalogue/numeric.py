"""Schemas of the metrics over labels and numbers."""

import math
from collections.abc import Mapping
from typing import Any

from xflax.metrics import kinds
from xflax.metrics.kinds import FLAG, FLOAT, INTEGER, VECTOR, Checked, Choice, Either, Integer, Kind, Label, ListOf, Row
from xflax.metrics.schema import REQUIRED, Form, Option, Spec, Variant


def both(kind: Kind) -> Form:
    return {"predictions": kind, "references": kind}


def _label_variants(function: str, outputs: str) -> tuple[Variant, ...]:
    indicators = Row(Integer("0 or 1", 0, 1), "a list of 0s and 1s")
    return (
        Variant(f"classification:{function}", both(Label()), outputs),
        Variant(f"classification:{function}", both(indicators), outputs, ("multilabel", "multilist")),
    )


def _error_variants(function: str) -> tuple[Variant, ...]:
    outputs = f"{function}; an array if multioutput is 'raw_values'"
    return (
        Variant(f"regression:{function}", both(FLOAT), outputs),
        Variant(f"regression:{function}", both(VECTOR), outputs, ("multilist",)),
    )


def _label_map(value: Any) -> dict[int, int]:
    if not isinstance(value, Mapping):
        raise TypeError
    # JSON's keys are always strings.
    olds = [int(old) if isinstance(old, str) and old.isdecimal() else INTEGER.one(old) for old in value]
    return dict(zip(olds, map(INTEGER.one, value.values()), strict=True))


_WEIGHTS = ListOf(kinds.NOT_NEGATIVE, "a list of numbers from 0")
_WEIGHTED = {"sample_weight": Option(_WEIGHTS, None, "a weight per example")}
_AVERAGED = {
    "labels": Option(ListOf(Label(), "a list of labels", 1), None, "the classes to score, in this order"),
    "pos_label": Option(Label(), 1, "the class that average='binary' scores"),
    "average": Option(Choice("binary", "micro", "macro", "weighted", "samples", None), "binary", "None: per class"),
    "zero_division": Option(Choice("warn", 0, 1, math.nan), "warn", "the value of 0/0; 'warn' gives 0"),
    **_WEIGHTED,
}
_COLUMNS = {
    "multioutput": Option(
        Either(Choice("uniform_average", "raw_values"), _WEIGHTS), "uniform_average", "how columns are averaged"
    ),
    **_WEIGHTED,
}
_P_VALUE = {"return_pvalue": Option(FLAG, False, "add the two-sided p-value")}
_STRINGS = "Labels may be strings."

SPECS = (
    Spec(
        "accuracy",
        "The share of examples that are right.",
        _label_variants("accuracy", "accuracy"),
        {"normalize": Option(FLAG, True, "False gives the count"), **_WEIGHTED},
        notes="A multilabel example is right only if its whole row is.",
        differences=_STRINGS,
    ),
    *(
        Spec(name, summary, _label_variants(name, f"{name}; an array if average is None"), _AVERAGED, differences=more)
        for name, summary, more in (
            ("f1", "The harmonic mean of precision and recall.", f"{_STRINGS} It takes zero_division."),
            ("precision", "The share of a class's predictions that are right.", _STRINGS),
            ("recall", "The share of a class's examples that are found.", _STRINGS),
        )
    ),
    Spec(
        "matthews_correlation",
        "The correlation of predicted and true labels, from -1 to 1.",
        _label_variants("matthews_correlation", "matthews_correlation; if multilabel, a list with one per column"),
        {"average": Option(Choice(None, "macro"), None, "'macro' averages multilabel columns"), **_WEIGHTED},
        notes="It is 0 where either side has only one class.",
        differences=_STRINGS,
    ),
    Spec("mae", "Mean absolute error.", _error_variants("mae"), _COLUMNS),
    Spec(
        "mse",
        "Mean squared error.",
        _error_variants("mse"),
        {"squared": Option(FLAG, True, "False takes each column's root before averaging"), **_COLUMNS},
    ),
    Spec(
        "pearsonr",
        "Pearson's linear correlation, from -1 to 1.",
        (Variant("regression:pearsonr", both(FLOAT), "pearsonr, and on request p-value"),),
        _P_VALUE,
        notes="It is NaN if either side is constant.",
    ),
    Spec(
        "spearmanr",
        "Spearman's rank correlation, from -1 to 1.",
        (Variant("regression:spearmanr", both(FLOAT), "spearmanr, and on request spearmanr_pvalue"),),
        _P_VALUE,
        notes="Ties share their mean rank. It is NaN if either side is constant.",
    ),
    Spec(
        "mahalanobis",
        "Each point's squared Mahalanobis distance from a distribution.",
        (Variant("regression:mahalanobis", {"X": VECTOR}, "mahalanobis, an array"),),
        {"reference_distribution": Option(kinds.MATRIX, REQUIRED, "two or more points")},
        notes="The covariance divides by n - 1. A singular one is pseudo-inverted.",
        differences="Each column is centred on its own mean; evaluate subtracts one mean of all entries.",
    ),
    Spec(
        "mean_iou",
        "Intersection over union of segmentation maps.",
        (
            Variant(
                "segmentation:mean_iou",
                both(ListOf(Row(Integer(widened=False), "a row of integers"), "a 2-D map of integers", 1)),
                "mean_iou, mean_accuracy, overall_accuracy, and the arrays per_category_iou, per_category_accuracy",
            ),
        ),
        {
            "num_labels": Option(kinds.POSITIVE, REQUIRED, "the classes are 0 to num_labels - 1"),
            "ignore_index": Option(Either(INTEGER, Choice(None)), REQUIRED, "pixels with this reference are left out"),
            "nan_to_num": Option(kinds.NUMBER, None, "replaces NaN in the results"),
            "label_map": Option(Checked("a dictionary of integers", _label_map), None, "renumbers the references"),
            "reduce_labels": Option(FLAG, False, "in the references, 0 becomes 255 and the rest drop by 1"),
            "allow_unknown_labels": Option(FLAG, False, "do not refuse references out of range"),
        },
        notes="Means skip absent classes. Ignoring the background hides false positives on it. "
        "A predicted label out of range is a miss, with a warning.",
        differences="label_map works, and renumbers all labels at once; evaluate crashes. "
        "A reference out of range is refused.",
    ),
)
