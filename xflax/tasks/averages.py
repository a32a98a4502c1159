"""From languages' scores to a task's, and from tasks' to a benchmark's. The same code averages resampled scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from xflax.tasks.resampling import Tally, Totals
from xflax.tasks.scorers import Scores
from xflax.tasks.task import Task

# Nested dictionaries in the official scorer's shape. A leaf is a score, or an array of it in many draws.
Summary = dict[str, Any]


@dataclass(frozen=True)
class ScoredTask:
    task: Task
    by_language: dict[str, Scores]
    # Empty if the scorer has none.
    tallies: dict[str, Tally] = field(default_factory=dict)
    gold: dict[str, Any] = field(default_factory=dict)
    partial_reasons: list[str] = field(default_factory=list)
    # Those of its benchmark.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    overall: str | None = None
    # The language that was trained on. It may be none of those that are scored.
    source: str | None = None

    def summary(self) -> Summary:
        return self.summarise(self.by_language)

    def summary_of(self, totals: Totals) -> Summary:
        return self.summarise({code: self.task.scorer.from_totals(sums) for code, sums in totals.items()})

    def summarise(self, by_language: Mapping[str, Mapping[str, Any]]) -> Summary:
        """With the means of the targets, which are all but the source language, and the transfer gap to them."""
        scorer = self.task.scorer
        # Tables take the first for the one that the transfer gap is of.
        metrics = sorted(next(iter(by_language.values())), key=lambda name: name != scorer.headline[0])
        weights = [len(self.gold[code]) for code in by_language] if scorer.pools_examples else None
        summary: Summary = {name: {code: scores[name] for code, scores in by_language.items()} for name in metrics}
        summary |= {f"avg_{name}": _mean(list(summary[name].values()), weights) for name in metrics}
        summary["avg_metric"] = _mean([summary[f"avg_{name}"] for name in scorer.headline])
        if self.source in by_language and (targets := [code for code in by_language if code != self.source]):
            summary |= {f"targets_{name}": _mean([summary[name][code] for code in targets]) for name in metrics}
            first = scorer.headline[0]
            summary["transfer_gap"] = summary[first][self.source] - summary[f"targets_{first}"]
        return summary


def with_overall(by_task: Mapping[str, Summary], scored: Mapping[str, ScoredTask], *, partial: bool) -> Summary:
    """Adds the benchmarks' groups whose tasks are whole, and to a `partial` set of tasks their plain mean."""
    whole = {name for name in by_task if not scored[name].partial_reasons}
    known = (group for task in scored.values() for group in task.groups.items())
    # XTREME-R's groups have XTREME's names, and must not be filled with XTREME's tasks.
    groups = {
        group: members
        for group, members in known
        if all(name in whole and tuple(scored[name].groups.get(group, ())) == tuple(members) for name in members)
    }
    if partial and len(scored) > 1 and by_task.keys() == scored.keys():
        groups["partial_mean"] = tuple(by_task)
    means = {group: _mean([by_task[name]["avg_metric"] for name in members]) for group, members in groups.items()}
    return means | dict(by_task)


def at(summary: Any, path: Sequence[str]) -> Any:
    for key in path:
        summary = summary[key]
    return summary


def map_leaves(function: Callable[..., Any], *summaries: Any) -> Any:
    """`function` of the summaries' values at each place that the first one has."""
    if not isinstance(summaries[0], dict):
        return function(*summaries)
    return {key: map_leaves(function, *(summary[key] for summary in summaries)) for key in summaries[0]}


def _mean(values: Sequence[Any], weights: Sequence[int] | None = None) -> Any:
    if isinstance(values[0], np.ndarray):
        return np.average(values, axis=0, weights=weights)
    return fmean(values, weights)
