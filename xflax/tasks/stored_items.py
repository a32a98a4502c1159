"""Each test item's part in a score, stored so that two runs can be compared without the code that scored them.

An item's value is its jackknife pseudo-value: the score, plus how far leaving that item out moves it, scaled so that
the values' mean is the score. For a mean over items, such as accuracy, that is the item's own score and nothing is
lost. For a ratio such as F1, a test on the values is right to first order.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xflax.tasks.averages import ScoredTask
from xflax.tasks.families.base import Family
from xflax.tasks.resampling import Tally
from xflax.tasks.scorers import ScoreArrays, Scorer, scorer_name
from xflax.tasks.task import Task


def stored_items(scored: ScoredTask) -> dict[str, Any]:
    scorer, languages = scored.task.scorer, {}
    for code, tally in scored.tallies.items():
        with np.errstate(all="ignore"):
            left_out = scorer.from_totals(tally.left_out())
        moves = {name: np.nan_to_num(np.mean(values) - values, posinf=0, neginf=0) for name, values in left_out.items()}
        scores, gold = scored.by_language[code], scored.gold[code]
        languages[code] = {
            "scores": scores,
            "values": {name: (scores[name] + (len(move) - 1) * move).round(9).tolist() for name, move in moves.items()},
            "ids": tally.ids,
            "labels": [len(gold), hashlib.sha256(repr(gold).encode()).hexdigest()],
        }
    return {
        "scorer": scorer_name(scorer),
        "headline": scorer.headline,
        "pools_examples": scorer.pools_examples,
        "groups": dict(scored.groups),
        "overall": scored.overall,
        "partial_reasons": scored.partial_reasons,
        "source": scored.source,
        "languages": languages,
    }


def from_items(name: str, stored: Mapping[str, Any]) -> ScoredTask:
    """Its `gold` tells only how many labels there are, and whether two runs' are equal."""
    languages = stored["languages"]
    task = Task(name, Family(), tuple(languages), lambda *_: None, _MeanOfValues(stored))
    return ScoredTask(
        task,
        {code: own["scores"] for code, own in languages.items()},
        {code: Tally(_rows(own["values"]), own["ids"]) for code, own in languages.items()},
        {code: own["labels"][0] * own["labels"][1:] for code, own in languages.items()},
        stored["partial_reasons"],
        stored["groups"],
        stored["overall"],
        stored["source"],
    )


def with_shared_metrics(stored: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A run with more completions for each problem has pass@k for more k."""
    shared = set.intersection(*(set(own["values"]) for one in stored for own in one["languages"].values()))

    def kept(own: Mapping[str, Any]) -> dict[str, Any]:
        return {**own, **{part: {k: v for k, v in own[part].items() if k in shared} for part in ("scores", "values")}}

    return [{**one, "languages": {code: kept(own) for code, own in one["languages"].items()}} for one in stored]


def _rows(values: Mapping[str, list[float]]) -> np.ndarray:
    return np.pad(np.column_stack(list(values.values())), ((0, 0), (0, 1)), constant_values=1)


class _MeanOfValues(Scorer):
    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._metrics = list(dict.fromkeys(name for own in stored["languages"].values() for name in own["values"]))
        vars(self).update(headline=tuple(stored["headline"]), pools_examples=stored["pools_examples"])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return dict(zip(self._metrics, totals[:-1] / np.maximum(totals[-1], 1), strict=True))

    def format(self, predictions: Any) -> str:
        raise TypeError("Stored items have no prediction files.")

    def read(self, path: Path) -> Any:
        raise TypeError("Stored items have no prediction files.")
