"""Sources with their targets, and the batch of them at step n."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xflax.data.packing import NumpyBatch, Sequences, assemble
from xflax.data.plan import round_up
from xflax.data.share import WHOLE, Share

Rows = Sequence[Sequence[int]]
Widths = tuple[int, int]

# Each pair of widths is a compilation. A further one must save this share of the run's tokens.
_MAX_SHAPES, _WORTHWHILE_SHARE = 4, 0.04
_WIDTH_MULTIPLE = 8
# Attention costs the square of a row's length, so a step's tokens are spread over rows about this long.
_PACKED_ROW = 400
_SAMPLED_STEPS = 5000


@dataclass(frozen=True)
class Pairs:
    """In a batch, the target's columns have `target_` before their names, and a pair has one row and segment id."""

    source: Sequences
    target: Sequences

    @classmethod
    def concatenate(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(*(Sequences.concatenate([getattr(part, side) for part in parts]) for side in ("source", "target")))

    def __len__(self) -> int:
        return len(self.source)

    def assemble(self, rows: Rows, row_count: int, widths: Widths) -> NumpyBatch:
        target = assemble(self.target, rows, (row_count, widths[1]))
        return assemble(self.source, rows, (row_count, widths[0])) | {f"target_{n}": v for n, v in target.items()}


class PairPlan:
    """Each epoch is a seeded shuffle cut into steps of `batch_size` pairs; its last may be smaller.

    The last `extra` pairs are a pool of their own, which adds `extra_per_step` to every step, round and round.
    The number of rows is fixed, and their widths are a few chosen from the data. Unless `packed`, a row holds one pair.
    `shape_cost` is as for BatchPlan.
    """

    def __init__(
        self,
        pairs: Pairs,
        *,
        batch_size: int,
        seed: int,
        steps: int,
        row_multiple: int = 1,
        shape_cost: float = 0,
        packed: bool = True,
        extra: int = 0,
        extra_per_step: int = 0,
    ) -> None:
        self.pairs, self.batch_size, self.steps, self._packed = pairs, batch_size, steps, packed
        self._sizes, self._extra_per_step = (len(pairs) - extra, extra), extra_per_step if extra else 0
        self._lengths = np.stack([pairs.source.lengths, pairs.target.lengths], 1)
        self._order = functools.lru_cache(4)(
            lambda pool, epoch: np.random.default_rng([seed, epoch, pool]).permutation(self._sizes[pool])
        )
        sampled = range(min(steps, _SAMPLED_STEPS))
        tokens = np.array([self._lengths[self.members(step)].sum(0) for step in sampled])
        rows = math.ceil(tokens.mean(0).max() / _PACKED_ROW) if packed else batch_size + self._extra_per_step
        self.row_count = round_up(rows, row_multiple)
        needs = np.array([self._need(self.rows(step)) for step in sampled])
        self.widths = _choose_widths(needs, steps * self.row_count, shape_cost)
        widths = list(map(self._fitting, needs))
        self._used = list(dict.fromkeys(widths))
        self.mean_tokens = self.row_count * sum(map(sum, widths)) / len(widths)
        self.padding_share = 1 - int(tokens.sum()) / len(widths) / self.mean_tokens

    def shapes(self) -> list[dict[str, tuple[int, int]]]:
        return [
            dict.fromkeys(self.pairs.source.batch_columns(), (self.row_count, source))
            | {f"target_{name}": (self.row_count, target) for name in self.pairs.target.batch_columns()}
            for source, target in self._used
        ]

    def members(self, step: int) -> np.ndarray:
        (main, extra), count = self._sizes, self._extra_per_step
        epoch, index = divmod(step, math.ceil(main / self.batch_size))
        draws = (divmod(draw, extra) for draw in range(step * count, (step + 1) * count))
        added = np.array([main + self._order(1, turn)[place] for turn, place in draws], np.int64)
        return np.concatenate([self._order(0, epoch)[index * self.batch_size : (index + 1) * self.batch_size], added])

    def rows(self, step: int) -> list[list[int]]:
        """Longest first, each pair goes where it leaves the row's fuller side least full."""
        members = self.members(step)
        if not self._packed:
            return [[member] for member in members.tolist()]
        rows: list[list[int]] = [[] for _ in range(self.row_count)]
        filled = np.zeros((self.row_count, 2))
        shares = self._lengths[members] / self._lengths[members].sum(0)
        for index in np.argsort(-shares.max(1), kind="stable"):
            row = (filled + shares[index]).max(1).argmin()
            filled[row] += shares[index]
            rows[row].append(int(members[index]))
        return rows

    def batch(self, step: int, share: Share = WHOLE) -> NumpyBatch:
        rows = self.rows(step)
        held = share.rows(self.row_count).tolist()
        own = [rows[row] for row in held if row < len(rows)]
        return self.pairs.assemble(own, len(held), self._fitting(self._need(rows)))

    def _need(self, rows: Rows) -> np.ndarray:
        longest = np.max([self._lengths[row].sum(0) for row in rows if row], 0)
        return longest + -longest % _WIDTH_MULTIPLE

    def _fitting(self, need: np.ndarray) -> Widths:
        widths = next((widths for widths in self.widths if (need <= widths).all()), self.widths[-1])
        # A step beyond the sample may need more than any in it; coarse sizes keep such shapes few.
        while (need > widths).any():
            widths = (round_up(widths[0] * 3 // 2, _WIDTH_MULTIPLE), round_up(widths[1] * 3 // 2, _WIDTH_MULTIPLE))
        return widths


def _choose_widths(needs: np.ndarray, rows_in_run: int, least_saving: float) -> list[Widths]:
    """The few pairs of widths that pad these steps least, narrowest first. The last fits them all."""

    def tokens(chosen: Sequence[Widths]) -> float:
        fits = (needs[:, None] <= np.array(chosen)).all(-1)
        return float(np.where(fits, np.sum(chosen, 1), np.inf).min(1).mean()) * rows_in_run

    steps = np.quantile(needs, np.linspace(0.1, 1, 19), axis=0, method="higher")
    candidates = list(itertools.product(*(np.unique(side).tolist() for side in steps.T)))
    chosen: list[Widths] = [candidates[-1]]
    while len(chosen) < _MAX_SHAPES:
        trial = min(([*chosen, widths] for widths in candidates), key=tokens)
        if tokens(chosen) - tokens(trial) < max(least_saving, _WORTHWHILE_SHARE * tokens(chosen)):
            break
        chosen = trial
    return sorted(chosen, key=sum)
