"""Token sequences, and their packing into fixed rows."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

NumpyBatch = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sequences:
    """Ragged int32 columns, one value per token, stored end to end. Padding is 0 in every column."""

    columns: Mapping[str, np.ndarray]
    lengths: np.ndarray
    starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "starts", np.cumsum(self.lengths) - self.lengths)

    @classmethod
    def from_lists(cls, **columns: Sequence[Sequence[int]]) -> "Sequences":
        lengths = np.fromiter(map(len, columns["input_ids"]), np.int64)
        flat = {name: np.fromiter(itertools.chain.from_iterable(rows), np.int32) for name, rows in columns.items()}
        return cls(flat, lengths)

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(columns, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def with_columns(self, **columns: np.ndarray) -> "Sequences":
        added = {name: np.asarray(values, np.int32) for name, values in columns.items()}
        return Sequences({**self.columns, **added}, self.lengths)

    def batch_columns(self) -> list[str]:
        """The names of the columns that `assemble` gives."""
        return list(dict.fromkeys([*self.columns, "segment_ids", "positions"]))

    def positions(self) -> np.ndarray:
        """Each token's index within its sequence."""
        return np.arange(self.lengths.sum()) - np.repeat(self.starts, self.lengths)

    @functools.cached_property
    def originals(self) -> np.ndarray:
        """For each sequence, the number of the first that equals it in every column."""
        tokens = np.stack(list(self.columns.values()), 1)
        firsts: dict[bytes, int] = {}
        parts = enumerate(zip(self.starts.tolist(), self.lengths.tolist(), strict=True))
        return np.array([firsts.setdefault(tokens[at : at + size].tobytes(), n) for n, (at, size) in parts], np.int64)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """A value per token, as an array per sequence."""
        return np.split(values, self.starts[1:])


def pack(
    lengths: np.ndarray, members: Iterable[int], row_length: int, max_segments: int | None = None
) -> list[list[int]]:
    """Rows of sequence numbers, by best fit, longest first."""
    chosen = np.fromiter(members, np.int64)
    chosen = chosen[np.argsort(-lengths[chosen], kind="stable")]
    rows: list[list[int]] = []
    gaps: list[int] = []  # The distinct sizes of free space, ascending.
    rows_by_gap: dict[int, list[list[int]]] = {}
    for member, length in zip(chosen.tolist(), lengths[chosen].tolist(), strict=True):
        if length > row_length:
            raise ValueError(f"A sequence of {length} tokens does not fit in a row of {row_length}.")
        at = bisect.bisect_left(gaps, length)
        if at == len(gaps):
            rows.append([])
            gap, row = row_length, rows[-1]
        else:
            gap = gaps[at]
            row = rows_by_gap[gap].pop()
            if not rows_by_gap[gap]:
                del rows_by_gap[gap], gaps[at]
        row.append(member)
        if (gap := gap - length) and len(row) != max_segments:
            if gap not in rows_by_gap:
                bisect.insort(gaps, gap)
            rows_by_gap.setdefault(gap, []).append(row)
    return rows


@dataclass(frozen=True)
class Placement:
    """Where the sequences of some rows, and each of their tokens, lie in a batch."""

    members: np.ndarray
    member_rows: np.ndarray
    member_slots: np.ndarray
    # Per token: its index in the Sequences, its index in the flattened batch, and its position.
    sources: np.ndarray
    targets: np.ndarray
    positions: np.ndarray

    @classmethod
    def of(cls, sequences: Sequences, rows: Sequence[Sequence[int]], row_length: int) -> "Placement":
        members = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        counts = np.fromiter(map(len, rows), np.int64)
        member_rows = np.repeat(np.arange(len(rows)), counts)
        first_of_row = (np.cumsum(counts) - counts)[member_rows]
        lengths = sequences.lengths[members]
        before = np.cumsum(lengths) - lengths
        positions = np.arange(lengths.sum()) - np.repeat(before, lengths)
        origins = member_rows * row_length + before - before[first_of_row]
        return cls(
            members,
            member_rows,
            np.arange(len(members)) - first_of_row,
            np.repeat(sequences.starts[members], lengths) + positions,
            np.repeat(origins, lengths) + positions,
            positions,
        )


def assemble(sequences: Sequences, rows: Sequence[Sequence[int]], shape: tuple[int, int]) -> NumpyBatch:
    """The columns, `segment_ids` (from 1 in each row; 0 is padding) and restarted `positions`."""
    placement = Placement.of(sequences, rows, shape[1])
    values = {name: column[placement.sources] for name, column in sequences.columns.items()}
    values["segment_ids"] = np.repeat(placement.member_slots + 1, sequences.lengths[placement.members])
    values["positions"] = placement.positions
    batch = {name: np.zeros(shape, np.int32) for name in values}
    for name, array in batch.items():
        array.reshape(-1)[placement.targets] = values[name]
    return batch


def max_segments(row_length: int) -> int:
    """How many sequences a row may hold where the model gives an output per sequence."""
    return max(row_length // 4, 1)
