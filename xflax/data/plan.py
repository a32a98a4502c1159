"""The batch at step n, as a pure function of the sequences, the seed and n."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from xflax.data.chunks import Packer, first_fitting, split
from xflax.data.ops import NUMPY, Array, Ops
from xflax.data.order import NOBODY, Shuffles
from xflax.data.packing import NumpyBatch, Sequences, assemble, check_fit, max_segments
from xflax.data.share import WHOLE, Share

# Each row count is a compilation, so a run has only a few.
_MAX_ROW_COUNTS = 4
# A further count must save at least this share of the run's rows.
_WORTHWHILE_SHARE = 0.02
_SAMPLED_STEPS = 2000


class Plan(ABC):
    steps: int
    batch_size: int
    packer: Packer

    @abstractmethod
    def member_table(self, steps: range) -> np.ndarray:
        """The examples of consecutive steps, a row for each, with NOBODY at the end of a short one."""

    def members(self, step: int) -> np.ndarray:
        members = self.member_table(range(step, step + 1))
        return members[members != NOBODY]

    def batch(self, step: int, share: Share = WHOLE) -> NumpyBatch:
        """One step alone. For a run of steps, `pipeline.batches` is quicker."""
        members = self.member_table(range(step, step + 1))
        return next(split(*self.packer.assemble(NUMPY, members, self.possible_shapes, share)))

    def shapes(self) -> list[dict[str, tuple[int, int]]]:
        """The global shapes of the int32 columns, for each batch shape that the plan expects, in order of first use."""
        return self.packer.column_shapes(self._sampled_shapes)

    def _settle(self, shapes: Sequence[Sequence[int]], sample: np.ndarray, needs: np.ndarray) -> None:
        """A step takes the first of `shapes` that holds it. `needs` are those of the steps in `sample`."""
        self.possible_shapes = np.array(shapes)
        self._sampled_shapes = chosen = first_fitting(NUMPY, self.possible_shapes, needs)
        padded = int(chosen[:, 0] @ chosen[:, 1:].sum(1))
        real = sum(int(side.lengths[sample[sample != NOBODY]].sum()) for side in self.packer.sides.values())
        self.mean_tokens, self.padding_share = padded / len(sample), 1 - real / padded


class BatchPlan(Plan):
    """Each epoch is a seeded shuffle cut into steps of `batch_size` sequences; its last may be smaller.

    Which sequences a step holds never depends on `row_multiple`, and so not on the mesh.
    `shape_cost` is how many tokens the devices train on in the time that one more shape takes to compile.
    Unless `packed`, a row holds one sequence.
    `group_sizes` says how many sequences in turn belong together. Such groups are then what is shuffled and counted.
    """

    def __init__(
        self,
        sequences: Sequences,
        *,
        batch_size: int,
        row_length: int,
        seed: int,
        steps: int,
        row_multiple: int = 1,
        shape_cost: float = 0,
        packed: bool = True,
        group_sizes: np.ndarray | None = None,
    ) -> None:
        self.sequences, self.row_length, self.steps = sequences, row_length, steps
        self._sizes = np.ones(len(sequences), np.int64) if group_sizes is None else group_sizes
        self._firsts, self._groups_per_step = np.cumsum(self._sizes) - self._sizes, batch_size
        self.batch_size = batch_size * int(self._sizes.max(initial=1))
        check_fit(sequences.lengths, row_length)
        self.packer = Packer(
            {"": sequences}, functools.partial(_best_fit, row_length=row_length) if packed else one_per_row
        )
        self._shuffles = Shuffles(len(self._sizes), seed, multiple=batch_size)
        sample = self.member_table(range(min(steps, _SAMPLED_STEPS)))
        needs = self.packer.survey(sample)
        self.row_counts = _choose_row_counts(needs[:, 0] + -needs[:, 0] % row_multiple, steps, shape_cost / row_length)
        # A step beyond the sample may need more than any in it; coarse sizes keep such shapes few.
        stride = round_up(math.ceil(self.row_counts[-1] / 4), row_multiple)
        counts = [*self.row_counts[:-1], *range(self.row_counts[-1], self.batch_size + stride, stride)]
        self._settle([(count, row_length) for count in counts], sample, needs)

    def member_table(self, steps: range) -> np.ndarray:
        groups = self._shuffles.table(steps, self._groups_per_step)
        if self.batch_size == self._groups_per_step:
            return groups
        within, groups = np.arange(self.batch_size // self._groups_per_step), groups[..., None]
        members = np.where((groups != NOBODY) & (within < self._sizes[groups]), self._firsts[groups] + within, NOBODY)
        members = members.reshape(len(steps), self.batch_size)
        return np.take_along_axis(members, np.argsort(members == NOBODY, axis=1, kind="stable"), axis=1)


def assemble_share(
    sequences: Sequences, rows: Sequence[Sequence[int]], shape: tuple[int, int], share: Share
) -> NumpyBatch:
    held = share.rows(shape[0]).tolist()
    return assemble(sequences, [rows[row] for row in held if row < len(rows)], (len(held), shape[1]))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def one_per_row(ops: Ops, sides: list[Array]) -> tuple[Array, Array]:
    order = sides[0] * 0 + ops.arange(sides[0].shape[1])
    return order, order


def _best_fit(ops: Ops, sides: list[Array], *, row_length: int) -> tuple[Array, Array]:
    """The rows that `pack` gives, for many steps at once."""
    order = ops.descending(sides[0])
    lengths = ops.take_by_row(sides[0], order)
    steps, size, limit = ops.count(lengths), lengths.shape[1], max_segments(row_length)
    # Best fit leaves at most one row half empty, but for those that reach the limit.
    rows = ops.minimum(2 * ops.max(ops.sum(lengths, 1)) // row_length + 1 + size // limit, size)
    # A row's key is its gap in units, plus a rank for ties: the last to change first, then the unused in order.
    unit, firsts = 2 * size, ops.arange(steps) * rows
    unused = row_length * unit + size + ops.arange(steps * rows) % rows

    def place(state: Any, inputs: list[Array]) -> tuple[Any, Array]:
        (keys, counts), (needed, rank) = state, inputs
        left = ops.reshape(keys, [steps, rows]) - needed[:, None]
        row = ops.argmin(ops.where(left >= 0, left, (row_length + 1) * unit), 1)
        at = firsts + row
        gap, count = ops.take(keys, at) // unit * unit - needed, ops.take(counts, at) + 1
        key = ops.where((gap > 0) & (count < limit), gap + rank, -1)
        return (ops.put(keys, at, key), ops.put(counts, at, count)), row

    return order, ops.scan(place, (unused, unused * 0), [lengths * unit, size - 1 - ops.arange(size)[None]])


def _choose_row_counts(needs: np.ndarray, steps: int, least_saving: float) -> tuple[int, ...]:
    """The few counts that pad these steps least."""
    sizes, frequencies = np.unique(needs, return_counts=True)

    def rows_over_run(counts: tuple[int, ...]) -> float:
        return float(np.asarray(counts)[np.searchsorted(counts, sizes)] @ frequencies) * steps / len(needs)

    largest = int(sizes[-1])
    smaller = np.unique(np.quantile(needs, np.linspace(0, 1, 24), method="lower")).tolist()[:-1]
    best: tuple[int, ...] = (largest,)
    for extra in range(1, min(_MAX_ROW_COUNTS, len(smaller) + 1)):
        trial = min(((*some, largest) for some in itertools.combinations(smaller, extra)), key=rows_over_run)
        cost = rows_over_run(best)
        if cost - rows_over_run(trial) < max(least_saving, _WORTHWHILE_SHARE * cost):
            break
        best = trial
    return best
