"""Paired differences between two systems on the same test items: two runs, or two methods over their seeds."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, stdev

import numpy as np

from xflax.tasks import resampling
from xflax.tasks.averages import ScoredTask, Summary, at, map_leaves, with_overall
from xflax.tasks.over_seeds import Side, interval_and_p
from xflax.tasks.resampling import PERMUTATIONS, RESAMPLES, SEED, Totals

Scored = Mapping[str, ScoredTask]
Place = tuple[str, ...]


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
    # Standard deviations, of a side that has several seeds.
    a_sd: float | None = None
    b_sd: float | None = None


def paired_differences(
    a: Scored, b: Scored, *, resamples: int = RESAMPLES, permutations: int = PERMUTATIONS, seed: int = SEED
) -> list[Difference]:
    """B less A. Both have the same tasks and languages, all with tallies."""
    a, b = _with_one_source([a, b])
    overall = _overall(a)

    def gains(totals: Mapping[str, Sequence[Totals]]) -> Summary:
        sides = (overall({name: a[name].summary_of(totals[name][side]) for name in a}) for side in (1, 0))
        return map_leaves(operator.sub, *sides)

    pairs = {name: (a[name].tallies, b[name].tallies) for name in a}
    summaries = [
        *(overall({name: side[name].summary() for name in a}) for side in (a, b)),
        gains({name: resampling.joint_bootstrap(pairs[name], name, draws=resamples, seed=seed) for name in a}),
        gains({name: resampling.permute(*pairs[name], name, draws=permutations, seed=seed) for name in a}),
    ]

    def test(path: Place) -> Difference:
        first, second, resampled, permuted = (at(summary, path) for summary in summaries)
        p = resampling.p_value(second - first, permuted)
        return Difference(path, first, second, second - first, resampling.interval(resampled), p, p)

    return _corrected(test, a, summaries[0])


def differences_over_seeds(
    a: Sequence[Scored], b: Sequence[Scored], *, resamples: int = RESAMPLES, seed: int = SEED
) -> list[Difference]:
    """The mean of B's runs less that of A's. At least one side has several."""
    runs = _with_one_source([*a, *b])
    tasks, overall = runs[0], _overall(runs[0])
    totals = {
        name: resampling.joint_bootstrap([run[name].tallies for run in runs], name, draws=resamples, seed=seed)
        for name in tasks
    }
    observed = [overall({name: run[name].summary() for name in tasks}) for run in runs]
    drawn = [
        overall({name: tasks[name].summary_of(totals[name][index]) for name in tasks}) for index in range(len(runs))
    ]
    units = {(name, code): tally.units for name in tasks for code, tally in tasks[name].tallies.items()}

    def test(path: Place) -> Difference:
        scores, draws = (np.array([at(summary, path) for summary in found]) for found in (observed, drawn))
        sides = Side(scores[: len(a)], draws[: len(a)]), Side(scores[len(a) :], draws[len(a) :])
        own = [count for (name, _), count in units.items() if name == path[0]] or units.values()
        interval, p = interval_and_p(*sides, units[path[0], path[2]] if len(path) > 2 else max(own))
        first, second = (fmean(side.scores) for side in sides)
        a_sd, b_sd = (stdev(side.scores.tolist()) if len(side.scores) > 1 else None for side in sides)
        return Difference(path, first, second, second - first, interval, p, p, a_sd=a_sd, b_sd=b_sd)

    return _corrected(test, tasks, observed[0])


def _with_one_source(runs: Sequence[Scored]) -> list[Scored]:
    """Runs that were trained on different languages have no targets in common."""
    mixed = {name for name in runs[0] if len({run[name].source for run in runs}) > 1}
    return [{name: replace(one, source=None) if name in mixed else one for name, one in run.items()} for run in runs]


def _overall(tasks: Scored) -> Callable[[Mapping[str, Summary]], Summary]:
    one = next(iter(tasks.values()))
    is_whole = tasks.keys() == set(one.groups.get(one.overall or "", ()))
    is_partial = not is_whole or any(task.partial_reasons for task in tasks.values())
    return partial(with_overall, scored=tasks, partial=is_partial)


def _corrected(test: Callable[[Place], Difference], tasks: Scored, summary: Summary) -> list[Difference]:
    differences = []
    for paths in _related(tasks, summary):
        tests = list(map(test, paths))
        adjusted = zip(tests, resampling.holm([found.p for found in tests]), strict=True)
        differences += [replace(found, p_adjusted=p, tests=len(tests)) for found, p in adjusted]
    return differences


def _related(tasks: Scored, summary: Summary) -> list[list[Place]]:
    """The tests that are corrected together."""
    related: dict[object, list[Place]] = defaultdict(list)
    for name, task in tasks.items():
        for metric in next(iter(task.by_language.values())):
            related[name, metric] = [(name, metric, code) for code in task.by_language]
        related["tasks"].append((name, "avg_metric"))
    for name, task in tasks.items():
        # The average of an only headline metric is the task's, which is tested above.
        twice = f"avg_{' '.join(task.task.scorer.headline)}"
        for key in summary[name]:
            if key not in ("avg_metric", "transfer_gap", twice) and not isinstance(summary[name][key], dict):
                related[key].append((name, key))
    overall = next(iter(tasks.values())).overall
    for key in summary:
        if key not in tasks:
            related[key if key in (overall, "partial_mean") else "groups"].append((key,))
    return list(related.values())
