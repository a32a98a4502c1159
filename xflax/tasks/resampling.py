"""Resamples test items, for bootstrap intervals and permutation tests.

Translations of one item tend to be right or wrong together, so they are drawn together. Languages that share ids
are joined by id. The others are joined by position if they are equally long, which is needed where they are
parallel and does no harm where they are not.

Most scores follow from sums over the items. One that does not, such as a rank correlation, is measured on each draw.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

LEVEL, RESAMPLES, PERMUTATIONS, SEED = 0.95, 2000, 10_000, 0
# Few enough to stay in the processor's cache.
_WEIGHTS_AT_ONCE = 1 << 17
# Scores that differ by less are equal, and their sums were only rounded differently.
_ROUNDING = 1e-9
# Measuring without each item in turn takes quadratic time, so more items than this are left out in groups.
_MOST_LEFT_OUT = 2000

# By language, (columns, draws): the sums of a tally's rows in each draw.
Totals = dict[str, np.ndarray]
# (generator, draws, units) to how often each draw holds each unit.
_Draw = Callable[[np.random.Generator, int, int], np.ndarray]
# How often each draw holds each row, (draws, rows), to what stands in place of the sums, (columns, draws).
Weigh = Callable[[np.ndarray], np.ndarray]
# Does once, for some rows, the work that all their draws share.
Measure = Callable[[np.ndarray], Weigh]


@dataclass(frozen=True)
class Tally:
    """What `Scorer.tally` and `Scorer.item_ids` give for one language."""

    rows: np.ndarray
    ids: Sequence[str] | None = None
    # In place of summing the rows.
    measure: Measure | None = None

    def __post_init__(self) -> None:
        if self.measure and self.ids is not None:
            raise TypeError("Rows that are measured, not summed, are matched by position and take no item ids.")

    @property
    def units(self) -> int:
        """How many things are drawn."""
        return len(self.rows if self.ids is None else set(self.ids))

    @property
    def totals(self) -> np.ndarray:
        """As one draw."""
        if self.measure:
            return self.measure(self.rows)(np.ones((1, len(self.rows))))
        return self.rows.sum(axis=0, dtype=np.float64)[:, None]

    def left_out(self) -> np.ndarray:
        """The totals without each row in turn, or without each group of rows."""
        if not self.measure:
            return self.totals - self.rows.T
        weigh, groups = self.measure(self.rows), np.arange(len(self.rows)) % _MOST_LEFT_OUT
        parts = np.array_split(np.unique(groups), -(-groups.size * (groups.max() + 1) // _WEIGHTS_AT_ONCE))
        return np.hstack([weigh(1.0 * (groups != part[:, None])) for part in parts if len(part)])

    def on(self, ids: Sequence[str]) -> np.ndarray:
        """For each of `ids`, which include its own, the sum of the rows of that name."""
        place = {key: index for index, key in enumerate(ids)}
        rows = np.zeros((len(ids), self.rows.shape[1]))
        np.add.at(rows, [place[key] for key in self.ids or ()], self.rows)
        return rows


def bootstrap(tallies: Mapping[str, Tally], name: str, *, draws: int = RESAMPLES, seed: int = SEED) -> Totals:
    """Totals of items drawn with replacement. Each `name` has its own random numbers."""
    if _are_measured(tallies):
        return _measured_totals(tallies, _with_replacement, name, draws, seed)
    counted = {
        code: Tally(np.column_stack([tally.rows, np.ones(len(tally.rows))]), tally.ids)
        for code, tally in tallies.items()
    }
    totals = _weighted_totals(counted, _with_replacement, name, draws, seed)
    # A draw of shared ids can miss a language that has only a handful of them. It then keeps its own score.
    return {code: np.where(sums[-1] > 0, sums[:-1], tallies[code].totals) for code, sums in totals.items()}


def joint_bootstrap(
    systems: Sequence[Mapping[str, Tally]], name: str, *, draws: int = RESAMPLES, seed: int = SEED
) -> list[Totals]:
    """Several systems' totals on the same draws."""
    if _are_measured(systems[0]):
        return [bootstrap(one, name, draws=draws, seed=seed) for one in systems]
    joined = {code: Tally(np.hstack(rows), ids) for code, ids, rows in _aligned(*systems)}
    return _parted(bootstrap(joined, name, draws=draws, seed=seed), len(systems))


def permute(
    first: Mapping[str, Tally], second: Mapping[str, Tally], name: str, *, draws: int = PERMUTATIONS, seed: int = SEED
) -> list[Totals]:
    """Two systems' totals, when a coin decides for each item whether they swap their outputs."""
    if _are_measured(first):
        pairs = {code: Tally(one.rows, measure=partial(_swapping, second[code])) for code, one in first.items()}
        return _parted(_measured_totals(pairs, _coins, name, draws, seed), 2)
    changes = {code: Tally(rows[1] - rows[0], ids) for code, ids, rows in _aligned(first, second)}
    moved = _weighted_totals(changes, _coins, name, draws, seed)
    return [
        {code: first[code].totals + sums for code, sums in moved.items()},
        {code: second[code].totals - sums for code, sums in moved.items()},
    ]


def interval(draws: np.ndarray) -> list[float]:
    """The percentile interval."""
    return np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()


def p_value(difference: float, permuted: np.ndarray) -> float:
    """Two-sided. The observed assignment counts as one permutation, so that the test keeps its level."""
    return float(1 + np.count_nonzero(np.abs(permuted) >= abs(difference) - _ROUNDING)) / (1 + len(permuted))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them is at most the threshold, however they depend."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _parted(totals: Totals, count: int) -> list[Totals]:
    parts = {code: np.split(sums, count) for code, sums in totals.items()}
    return [{code: own[index] for code, own in parts.items()} for index in range(count)]


def _are_measured(tallies: Mapping[str, Tally]) -> bool:
    return any(tally.measure for tally in tallies.values())


def _swapping(second: Tally, rows: np.ndarray) -> Weigh:
    """From coins to the first system's totals above the second's. Each holds one of an item's two rows."""
    assert second.measure
    weigh = second.measure(np.vstack([rows, second.rows]))
    return lambda coins: np.vstack([weigh(np.hstack([1 - coins, coins])), weigh(np.hstack([coins, 1 - coins]))])


def _aligned(*systems: Mapping[str, Tally]) -> Iterator[tuple[str, list[str] | None, list[np.ndarray]]]:
    for code in systems[0]:
        tallies = [system[code] for system in systems]
        if any(tally.ids is None for tally in tallies):
            yield code, None, [tally.rows.astype(np.float64) for tally in tallies]
            continue
        ids = list(dict.fromkeys(key for tally in tallies for key in tally.ids or ()))
        if any(tally.ids != tallies[0].ids for tally in tallies):
            ids.sort()  # Whichever system comes first.
        yield code, ids, [tally.on(ids) for tally in tallies]


def _blocks(tallies: Mapping[str, Tally]) -> list[dict[str, np.ndarray]]:
    """Groups of languages, each with a row for every unit of its group."""
    uses = Counter(key for tally in tallies.values() for key in set(tally.ids or ()))
    sharing = [code for code, tally in tallies.items() if any(uses[key] > 1 for key in tally.ids or ())]
    by_length: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    if sharing:
        ids = sorted({key for code in sharing for key in tallies[code].ids or ()})
        by_length[len(ids)] = {code: tallies[code].on(ids) for code in sharing}
    for code, tally in tallies.items():
        if code not in sharing:
            rows = tally.rows if tally.ids is None else tally.on(list(dict.fromkeys(tally.ids)))
            by_length[len(rows)][code] = rows
    return list(by_length.values())


def _weighted_totals(tallies: Mapping[str, Tally], draw: _Draw, name: str, draws: int, seed: int) -> Totals:
    totals: Totals = {}
    for block in _blocks(tallies):
        rows = np.hstack(list(block.values()), dtype=np.float64)
        parts = [weights @ rows for weights in _weights(draw, len(rows), name, draws, seed)]
        ends = np.cumsum([columns.shape[1] for columns in block.values()])
        totals |= zip(block, np.split(np.vstack(parts).T, ends[:-1]), strict=True)
    return {code: totals[code] for code in tallies}


def _measured_totals(tallies: Mapping[str, Tally], draw: _Draw, name: str, draws: int, seed: int) -> Totals:
    """Languages that are equally long get the same weights, since the random numbers follow from the length."""
    return {
        code: np.hstack(list(map(tally.measure(tally.rows), _weights(draw, len(tally.rows), name, draws, seed))))
        for code, tally in tallies.items()
        if tally.measure
    }


def _weights(draw: _Draw, units: int, name: str, draws: int, seed: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng([seed, zlib.crc32(name.encode()), units])
    step = max(_WEIGHTS_AT_ONCE // units, 8)
    return (draw(generator, min(step, draws - done), units) for done in range(0, draws, step))


def _with_replacement(generator: np.random.Generator, draws: int, units: int) -> np.ndarray:
    chosen = generator.integers(units, size=(draws, units))
    chosen += units * np.arange(draws)[:, None]
    return np.bincount(chosen.ravel(), minlength=draws * units).reshape(draws, units).astype(np.float64)


def _coins(generator: np.random.Generator, draws: int, units: int) -> np.ndarray:
    octets = generator.integers(256, size=(draws, -(-units // 8)), dtype=np.uint8)
    return np.unpackbits(octets, axis=1, count=units).astype(np.float64)
