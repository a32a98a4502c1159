"""The difference between two methods, each trained with some seeds and scored on the same items.

Every run is scored on the same resamples of the items. The variance that resampling the seeds adds to those has a
closed form, which is used in place of draws: a handful of seeds gives too few distinct draws, and they spread too
little. Student's t then allows for how little those seeds say about their own variance.
"""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from xflax.tasks.resampling import LEVEL, PERMUTATIONS

# Scores that differ by less were only rounded differently.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Side:
    # One for each seed.
    scores: np.ndarray
    # (seeds, resamples of the items).
    draws: np.ndarray

    @property
    def seed_variance(self) -> float:
        return float(self.scores.var(ddof=1))

    @property
    def luck_variance(self) -> float:
        """The part of `seed_variance` that comes from which items each seed happens to get right."""
        return float((self.draws - self.draws.mean(1, keepdims=True)).var(0, ddof=1).mean())


def interval_and_p(a: Side, b: Side, items: int) -> tuple[list[float], float]:
    """The interval of B's mean less A's, and its two-sided p. A side of one seed is taken to spread as the other."""
    from scipy.special import stdtr, stdtrit

    difference, several = fmean(b.scores) - fmean(a.scores), [side for side in (a, b) if len(side.scores) > 1]
    by_items = float((b.draws.mean(0) - a.draws.mean(0)).var())
    # Luck with the items is in both the items' variance and the seeds', and must count once.
    by_items = max(by_items - sum(side.luck_variance / len(side.scores) for side in several), 0)
    lone = 2 - len(several)
    by_seeds = [side.seed_variance * (1 / len(side.scores) + lone) for side in several]
    # Seeds that agree by chance still vary by their luck.
    floors = [side.luck_variance / len(side.scores) for side in several]
    parts = [by_items, *map(max, by_seeds, floors)]
    freedoms = [max(items - 1, 1), *(len(side.scores) - 1 for side in several)]
    # No test on the items can give less than all of them favouring one side does.
    least = max(1 / (1 + PERMUTATIONS), 2.0 ** (1 - items))
    if (error := sum(parts) ** 0.5) < _ROUNDING:
        return [difference, difference], 1.0 if abs(difference) < _ROUNDING else least
    freedom = error**4 / sum(part**2 / count for part, count in zip(parts, freedoms, strict=True))
    reach = float(stdtrit(freedom, (1 + LEVEL) / 2)) * error
    return [difference - reach, difference + reach], max(2 * float(stdtr(freedom, -abs(difference) / error)), least)
