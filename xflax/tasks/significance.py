"""Paired differences between two systems on the same test items."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from xflax.tasks import resampling
from xflax.tasks.averages import ScoredTask, Summary, at, map_leaves, with_overall
from xflax.tasks.resampling import PERMUTATIONS, RESAMPLES, SEED, Totals

Scored = Mapping[str, ScoredTask]


@dataclass(frozen=True)
class Difference:
    # Where the scores have this number, such as ("xnli", "accuracy", "de") or ("all_task",).
    path: tuple[str, ...]
    a: float
    b: float
    difference: float
    interval: list[float]
    p: float
    # By Holm's method, among `tests` related differences.
    p_adjusted: float
    tests: int = 1


def paired_differences(
    a: Scored, b: Scored, *, resamples: int = RESAMPLES, permutations: int = PERMUTATIONS, seed: int = SEED
) -> list[Difference]:
    """B less A. Both have the same tasks and languages, all with tallies."""
    one = next(iter(a.values()))
    is_whole = a.keys() == set(one.groups.get(one.overall or "", ()))
    overall = partial(with_overall, scored=a, partial=not is_whole or any(task.partial_reasons for task in a.values()))

    def drawn(resample: Callable[..., tuple[Totals, Totals]], draws: int) -> Summary:
        totals = {name: resample(a[name].tallies, b[name].tallies, name, draws=draws, seed=seed) for name in a}
        sides = (overall({name: a[name].summary_of(totals[name][side]) for name in a}) for side in (1, 0))
        return map_leaves(operator.sub, *sides)

    observed = [overall({name: side[name].summary() for name in a}) for side in (a, b)]
    summaries = [*observed, drawn(resampling.paired_bootstrap, resamples), drawn(resampling.permute, permutations)]
    differences = []
    for paths in _related(a, observed[0], one.overall):
        tests = []
        for path in paths:
            first, second, resampled, permuted = (at(summary, path) for summary in summaries)
            p = resampling.p_value(second - first, permuted)
            tests.append(Difference(path, first, second, second - first, resampling.interval(resampled), p, p))
        adjusted = zip(tests, resampling.holm([found.p for found in tests]), strict=True)
        differences += [replace(found, p_adjusted=p, tests=len(tests)) for found, p in adjusted]
    return differences


def _related(tasks: Scored, summary: Summary, overall: str | None) -> list[list[tuple[str, ...]]]:
    """The tests that are corrected together."""
    related: dict[object, list[tuple[str, ...]]] = defaultdict(list)
    for name, task in tasks.items():
        for metric in next(iter(task.by_language.values())):
            related[name, metric] = [(name, metric, code) for code in task.by_language]
        related["tasks"].append((name, "avg_metric"))
    for key in summary:
        if key not in tasks:
            related[key if key in (overall, "partial_mean") else "groups"].append((key,))
    return list(related.values())
