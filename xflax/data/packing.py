"""Token sequences, and their packing into fixed rows."""

import bisect
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from xflax.data.ops import NUMPY, Array, Ops

NumpyBatch = dict[str, np.ndarray]
# Ends the name of a column that holds the bits of floats.
_FLOATS = ":float32"


@dataclass(frozen=True)
class Sequences:
    """Ragged int32 columns, one value per token, stored end to end. Padding is 0 in every column.

    Floats travel as their bits, and `with_floats` gives them back.
    """

    columns: Mapping[str, np.ndarray]
    lengths: np.ndarray
    starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", dict(itertools.starmap(_as_int32, self.columns.items())))
        object.__setattr__(self, "lengths", np.asarray(self.lengths, np.int64))
        object.__setattr__(self, "starts", np.cumsum(self.lengths) - self.lengths)
        for name, column in self.columns.items():
            if column.shape != (tokens := self.lengths.sum(),):
                raise ValueError(
                    f"The column {name} has shape {column.shape}, not one value for each of {tokens} tokens."
                )

    @classmethod
    def from_lists(cls, **columns: Sequence[Sequence[int]]) -> "Sequences":
        lengths = np.fromiter(map(len, columns["input_ids"]), np.int64)
        flat = {name: itertools.chain.from_iterable(rows) for name, rows in columns.items()}
        ids = np.fromiter(flat["input_ids"], np.int32)
        return cls({name: ids if name == "input_ids" else np.array([*flat[name]]) for name in flat}, lengths)

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(columns, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def with_columns(self, **columns: np.ndarray) -> "Sequences":
        return Sequences({**self.columns, **columns}, self.lengths)

    def batch_columns(self) -> list[str]:
        """The names of the columns that `assemble` gives."""
        return list(dict.fromkeys([*self.columns, "segment_ids", "positions"]))

    def positions(self) -> np.ndarray:
        """Each token's index within its sequence."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    @functools.cached_property
    def originals(self) -> np.ndarray:
        """For each sequence, the number of the first that equals it in every column."""
        # A cheap checksum clears most sequences, and only those that share one are compared.
        sums = np.zeros(self.lengths.sum() + 1, np.int64)
        np.square(next(iter(self.columns.values())), out=sums[1:], dtype=np.int64)
        np.cumsum(sums, out=sums)
        checksums = sums[self.starts + self.lengths] - sums[self.starts]
        _, groups, sizes = np.unique(checksums, return_inverse=True, return_counts=True)
        suspects = np.flatnonzero(sizes[groups] > 1)
        sources = NUMPY.ranges(self.starts[suspects], self.lengths[suspects])
        tokens = np.stack([column[sources] for column in self.columns.values()], 1)
        data, ends = tokens.tobytes(), self.lengths[suspects].cumsum() * tokens.itemsize * len(self.columns)
        keys = (data[start:end] for start, end in itertools.pairwise([0, *ends.tolist()]))
        firsts: dict[bytes, int] = {}
        originals = np.arange(len(self))
        originals[suspects] = list(map(firsts.setdefault, keys, suspects.tolist()))
        return originals

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """A value per token, as an array per sequence."""
        return np.split(values, self.starts[1:])


def with_floats(batch: Mapping[str, Array]) -> dict[str, Array]:
    return {
        name.removesuffix(_FLOATS): column.view(np.float32) if name.endswith(_FLOATS) else column
        for name, column in batch.items()
    }


def _as_int32(name: str, values: np.ndarray) -> tuple[str, np.ndarray]:
    if (values := np.asarray(values)).size and values.dtype.kind == "f":
        return name + _FLOATS, values.astype(np.float32).view(np.int32)
    return name, values.astype(np.int32, copy=False)


def pack(
    lengths: np.ndarray, members: Iterable[int], row_length: int, max_segments: int | None = None
) -> list[list[int]]:
    """Rows of sequence numbers, by best fit, longest first. Of rows with equal gaps, the last to change is taken."""
    chosen = members if isinstance(members, np.ndarray) else np.fromiter(members, np.int64)
    sizes = lengths[chosen]
    check_fit(sizes, row_length)
    # Numpy sorts narrow integers in linear time.
    queue = chosen[np.argsort((row_length - sizes).astype(np.min_scalar_type(row_length)), kind="stable")].tolist()
    limit, placed = max_segments or len(queue), 0
    rows: list[list[int]] = []
    gaps: list[int] = []  # The distinct sizes of free space, ascending.
    # Rows that were filled alike stay in a group, which takes sequences of one length in one go.
    groups_by_gap: dict[int, list[list[list[int]]]] = {}
    for length, left in reversed(list(enumerate(np.bincount(sizes).tolist()))):
        while left:
            at = bisect.bisect_left(gaps, length)
            gap, group = (gaps[at], groups_by_gap[gaps[at]][-1]) if at < len(gaps) else (row_length, [])
            each = min(gap // length if length else left, limit - len(group[0]) if group else limit, left)
            count = min(left // each, len(group) or left)
            parts = [queue[start : start + each] for start in range(placed, placed + count * each, each)]
            placed, left = placed + count * each, left - count * each
            if group:
                filled = [operator.iadd(group.pop(), part) for part in parts]
                if not group:
                    groups_by_gap[gap].pop()
                if not groups_by_gap[gap]:
                    del groups_by_gap[gap], gaps[at]
            else:
                rows += (filled := parts)
            if (gap := gap - each * length) and len(filled[0]) < limit:
                if gap not in groups_by_gap:
                    bisect.insort(gaps, gap)
                groups_by_gap.setdefault(gap, []).append(filled)
    return rows


def check_fit(lengths: np.ndarray, row_length: int) -> None:
    if (longest := lengths.max(initial=0)) > row_length:
        raise ValueError(f"A sequence of {longest} tokens does not fit in a row of {row_length}.")


@dataclass(frozen=True)
class Placement:
    """Where the sequences of some rows, and each of their tokens, lie in a batch."""

    members: np.ndarray
    member_rows: np.ndarray
    member_slots: np.ndarray
    # Per token: its index in the Sequences, and in the flattened batch.
    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, sequences: Sequences, rows: Sequence[Sequence[int]], row_length: int) -> "Placement":
        members, member_rows, slots, lengths, origins = _locate(sequences, rows, row_length)
        sources, targets = NUMPY.ranges(sequences.starts[members], lengths), NUMPY.ranges(origins, lengths)
        return cls(members, member_rows, slots, sources, targets)


def assemble(sequences: Sequences, rows: Sequence[Sequence[int]], shape: tuple[int, int]) -> NumpyBatch:
    """The columns, `segment_ids` (from 1 in each row; 0 is padding) and restarted `positions`."""
    members, _, slots, lengths, origins = _locate(sequences, rows, shape[1])
    columns = fill(NUMPY, sequences, members, lengths, origins, slots, size=shape[0] * shape[1])
    return {name: column.reshape(shape) for name, column in columns.items()}


def slots_and_offsets(ops: Ops, rows: Array, lengths: Sequence[Array]) -> tuple[Array, list[Array]]:
    """For sequences in ascending `rows`: how many precede each in its row, and by each of `lengths` how many tokens."""
    first_of_row = ops.searchsorted(rows, rows)
    before = [ops.cumsum(part) - part for part in lengths]
    return ops.arange(ops.count(rows)) - first_of_row, [part - ops.take(part, first_of_row) for part in before]


def fill(
    ops: Ops, sequences: Sequences, members: Array, lengths: Array, origins: Array, slots: Array, *, size: Array
) -> dict[str, Array]:
    """Flat columns of `size`, with the first `lengths` tokens of the members at their `origins`."""
    sources = ops.ranges(ops.take(ops.constant(sequences.starts), members), lengths)
    spread, positions = ops.spreader(origins, lengths, size), ops.ranges(0, lengths, np.int32)
    columns = {name: spread(ops.take(ops.constant(column), sources)) for name, column in sequences.columns.items()}
    segment_ids = spread(ops.ranges(slots + 1, lengths, np.int32) - positions)
    return columns | {"segment_ids": segment_ids, "positions": spread(positions)}


def _locate(sequences: Sequences, rows: Sequence[Sequence[int]], row_length: int) -> tuple[np.ndarray, ...]:
    """The members, and their rows, slots, lengths and first indices in the flattened batch."""
    members = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    member_rows = np.repeat(np.arange(len(rows)), np.fromiter(map(len, rows), np.int64))
    lengths = sequences.lengths[members]
    slots, (offsets,) = slots_and_offsets(NUMPY, member_rows, [lengths])
    return members, member_rows, slots, lengths, member_rows * row_length + offsets


def max_segments(row_length: int) -> int:
    """How many sequences a row may hold where the model gives an output per sequence."""
    return max(row_length // 4, 1)
