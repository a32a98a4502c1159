"""From resampled scores to intervals, widened where the percentiles alone are known to be too narrow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from xflax.tasks.averages import ScoredTask, Summary
from xflax.tasks.registry import is_built_in
from xflax.tasks.resampling import LEVEL, Totals, interval

# Below either, the bootstrap misses too often: test items, and the equivalent of right or of wrong answers.
FEW_ITEMS, _FEW_EVENTS = 50, 15
# A lower BLEU rests on the few items that have a matching 4-gram, unless there are this many items.
_LOW_BLEU, _ENOUGH_FOR_LOW_BLEU = 5, 1000
# Test sets whose lengths are this close may be translations that have lost some rows.
_NEARLY_AS_LONG = 0.8
_ROUNDING = 1e-9
_NO_SHARES = ("pearson", "spearman", "transfer_gap")


def maybe_parallel(scored: ScoredTask) -> list[list[str]]:
    """Groups of languages that may be translations of one another, but cannot be joined by id or by position."""
    if scored.task.languages and is_built_in(scored.task):
        return []
    lengths = {code: len(tally.rows) for code, tally in scored.tallies.items() if tally.ids is None}
    groups: list[list[str]] = []
    for code in sorted(lengths, key=lengths.__getitem__):
        if groups and lengths[groups[-1][-1]] >= _NEARLY_AS_LONG * lengths[code]:
            groups[-1].append(code)
        else:
            groups.append([code])
    return [group for group in groups if lengths[group[0]] < lengths[group[-1]]]


def resampled(scored: ScoredTask, totals: Totals) -> Summary:
    """Means allow for the worst: that languages which may be parallel rise and fall together."""
    draws = {code: scored.task.scorer.from_totals(sums) for code, sums in totals.items()}
    apart = scored.summarise(draws)
    for group in maybe_parallel(scored):
        ranks = np.argsort(np.argsort(draws[group[0]][scored.task.scorer.headline[0]]))
        draws |= {code: {name: np.sort(values)[ranks] for name, values in draws[code].items()} for code in group}
    # For a difference between languages, the worst is that they do not.
    return scored.summarise(draws) | {name: apart[name] for name in apart.keys() & {"transfer_gap"}}


def task_bounds(scored: ScoredTask, draws: Summary) -> Summary:
    """[low, high] in the shape of `draws`, without the scores that get no interval."""
    scores, scorer = scored.summary(), scored.task.scorer
    items = {code: tally.units for code, tally in scored.tallies.items()}
    unsure = {
        code
        for code, own in scored.by_language.items()
        if own.get("bleu", _LOW_BLEU) < _LOW_BLEU and items[code] < _ENOUGH_FOR_LOW_BLEU
    }

    def bounds(metrics: tuple[str, ...], score: float, values: np.ndarray, count: int) -> list[float]:
        is_share = not scorer.lower_is_better and not set(metrics) & set(_NO_SHARES)
        is_share = is_share and values.min() >= 0 and values.max() <= 100 + _ROUNDING
        return _widened(score, values, count, is_share=is_share, is_loss=scorer.lower_is_better and values.min() >= 0)

    found: dict[str, Any] = {}
    for key, values in draws.items():
        if isinstance(values, Mapping):
            kept = (code for code in values if key != "bleu" or code not in unsure)
            found[key] = {code: bounds((key,), scores[key][code], values[code], items[code]) for code in kept}
            continue
        metrics = scorer.headline if key == "avg_metric" else (key.removeprefix("avg_").removeprefix("targets_"),)
        if not (unsure and "bleu" in (scorer.headline[:1] if key == "transfer_gap" else metrics)):
            found[key] = bounds(metrics, scores[key], values, max(items.values()))
    return found


def _widened(score: float, draws: np.ndarray, items: int, *, is_share: bool, is_loss: bool) -> list[float]:
    """For a share, it also spans Wilson's interval for as many coin tosses as would vary as much as the draws do."""
    low, high = interval(draws)
    share, variance = min(max(score / 100, 0), 1), float(np.var(draws / 100))
    tosses = share * (1 - share) / variance if variance > 1e-18 and 0 < share < 1 else items
    if items >= FEW_ITEMS and not (is_share and tosses * min(share, 1 - share) < _FEW_EVENTS):
        return [low, high]
    from scipy.special import ndtri, stdtrit

    z = float(ndtri((1 + LEVEL) / 2))
    if is_share:
        centre, half = share + z**2 / (2 * tosses), z * math.sqrt((share * (1 - share) + z**2 / (4 * tosses)) / tosses)
        ends = [100 * (centre + sign * half) / (1 + z**2 / tosses) for sign in (-1, 1)]
        return [max(min(low, ends[0]), 0.0), min(max(high, ends[1]), 100.0)]
    count = max(items, 2)
    factor = float(stdtrit(count - 1, (1 + LEVEL) / 2)) / z * math.sqrt(count / (count - 1))
    wide = [score + factor * (end - score) for end in (low, high)]
    # A correlation or a gap lies between -100 and 100.
    least, most = 0.0 if is_loss else min(-100.0, low), 100.0 if high <= 100 and not is_loss else math.inf
    return [max(min(low, wide[0]), least), min(max(high, wide[1]), most)]
