"""Sources with their targets, and the batch of them at step n."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xflax.data.chunks import Packer
from xflax.data.ops import NUMPY, Array, Ops
from xflax.data.order import NOBODY, Shuffles
from xflax.data.packing import NumpyBatch, Sequences, assemble
from xflax.data.plan import Plan, one_per_row, round_up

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


class PairPlan(Plan):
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
        self.pairs, self.batch_size, self.steps = pairs, batch_size, steps
        self._first_extra, self._extra_per_step = len(pairs) - extra, extra_per_step if extra else 0
        self._main, self._extra = Shuffles(self._first_extra, seed, 0, multiple=batch_size), Shuffles(extra, seed, 1)
        sides = {"": pairs.source, "target_": pairs.target}
        sample = self.member_table(range(min(steps, _SAMPLED_STEPS)))
        tokens = [int(side.lengths[sample[sample != NOBODY]].sum()) for side in sides.values()]
        rows = math.ceil(max(tokens) / len(sample) / _PACKED_ROW) if packed else sample.shape[1]
        self.row_count = round_up(rows, row_multiple)
        self.packer = Packer(sides, functools.partial(_balance, rows=self.row_count) if packed else one_per_row)
        needs = self.packer.survey(sample)
        self.widths = _choose_widths(needs[:, 1:] + -needs[:, 1:] % _WIDTH_MULTIPLE, steps * self.row_count, shape_cost)
        # A step beyond the sample may need more than any in it; coarse sizes keep such shapes few.
        widths, most = list(self.widths), [side.lengths.max() * sample.shape[1] for side in sides.values()]
        while np.less(widths[-1], most).any():
            source, target = (round_up(max(width * 3 // 2, 1), _WIDTH_MULTIPLE) for width in widths[-1])
            widths.append((source, target))
        self._settle([(self.row_count, *pair) for pair in widths], sample, needs)

    def member_table(self, steps: range) -> np.ndarray:
        table = self._main.table(steps, self.batch_size)
        if not self._extra_per_step:
            return table
        table = np.hstack([table, self._first_extra + self._extra.table(steps, self._extra_per_step)])
        return NUMPY.take_by_row(table, np.argsort(table == NOBODY, 1, kind="stable"))


def _balance(ops: Ops, sides: list[Array], *, rows: int) -> tuple[Array, Array]:
    """Longest first, each pair goes where it leaves the row's fuller side least full."""
    shares = [lengths / ops.maximum(ops.sum(lengths, 1), 1)[:, None] for lengths in sides]
    order = ops.descending(ops.maximum(*shares))
    steps = ops.count(order)
    firsts = ops.arange(steps) * rows

    def place(filled: Any, added: list[Array]) -> tuple[Any, Array]:
        trials = [ops.reshape(side, [steps, rows]) + share[:, None] for side, share in zip(filled, added, strict=True)]
        row = ops.argmin(ops.maximum(*trials), 1)
        at = firsts + row
        return [ops.put(side, at, ops.take(side, at) + share) for side, share in zip(filled, added, strict=True)], row

    empty = [ops.full([steps * rows], 0.0) for _ in sides]
    return order, ops.scan(place, empty, [ops.take_by_row(side, order) for side in shares])


def _choose_widths(needs: np.ndarray, rows_in_run: int, least_saving: float) -> list[Widths]:
    """The few pairs of widths that pad these steps least, narrowest first. The last fits them all."""
    sizes, frequencies = np.unique(needs, axis=0, return_counts=True)

    def tokens(chosen: Sequence[Widths]) -> float:
        fits = (sizes[:, None] <= np.array(chosen)).all(-1)
        return float(np.where(fits, np.sum(chosen, 1), np.inf).min(1) @ frequencies) / len(needs) * rows_in_run

    steps = np.quantile(needs, np.linspace(0.1, 1, 19), axis=0, method="higher")
    candidates = list(itertools.product(*(np.unique(side).tolist() for side in steps.T)))
    chosen: list[Widths] = [candidates[-1]]
    while len(chosen) < _MAX_SHAPES:
        trial = min(([*chosen, widths] for widths in candidates), key=tokens)
        if tokens(chosen) - tokens(trial) < max(least_saving, _WORTHWHILE_SHARE * tokens(chosen)):
            break
        chosen = trial
    return sorted(chosen, key=sum)
