"""Packs and assembles a chunk of steps at once, in numpy or TensorFlow, so that no operation is paid for per step."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xflax.data.ops import NUMPY, Array, Ops
from xflax.data.order import NOBODY
from xflax.data.packing import NumpyBatch, Sequences, fill, slots_and_offsets
from xflax.data.share import Share

# From each side's lengths as (steps, members), to the order in which the members are placed and their rows in it.
# Absent members come last, with no length, and must be placed last.
RowChooser = Callable[[Ops, list[Array]], tuple[Array, Array]]
# Each side's columns, with the steps end to end.
Columns = tuple[dict[str, Array], ...]

_TOKENS_PER_CHUNK, _TOKENS_PER_TURN, _MOST_STEPS_PER_CHUNK = 2**18, 2**11, 256


class Packed(NamedTuple):
    """Arrays of (steps, members), in the order of the rows. The lists have one for each side."""

    members: Array
    rows: Array
    slots: Array
    lengths: list[Array]
    offsets: list[Array]
    # The least shape that holds each step.
    needs: Array


@dataclass(frozen=True)
class Packer:
    """An example has a sequence on each of the `sides`, which are named by the prefix of their columns.

    A shape is a number of rows, then each side's width.
    """

    sides: Mapping[str, Sequences]
    choose_rows: RowChooser

    def pack(self, ops: Ops, members: Array) -> Packed:
        present = members != NOBODY
        lengths = [ops.take(ops.constant(side.lengths), ops.maximum(members, 0)) for side in self.sides.values()]
        lengths = [ops.where(present, part, 0) for part in lengths]
        order, rows = self.choose_rows(ops, lengths)
        rows = ops.where(present, rows, 0)
        by_row = ops.descending(-rows)
        order, rows = ops.take_by_row(order, by_row), ops.take_by_row(rows, by_row)
        lengths = [ops.take_by_row(part, order) for part in lengths]
        needed, width = ops.max(rows, 1) + 1, members.shape[1]
        # Numbered through the chunk, the rows of all its steps are laid out as one batch.
        chunk_rows = ops.reshape(rows + (ops.cumsum(needed) - needed)[:, None], [-1])
        slots, offsets = slots_and_offsets(ops, chunk_rows, [ops.reshape(part, [-1]) for part in lengths])
        slots, *offsets = (ops.reshape(part, [-1, width]) for part in (slots, *offsets))
        widths = [ops.max(offset + length, 1) for offset, length in zip(offsets, lengths, strict=True)]
        return Packed(ops.take_by_row(members, order), rows, slots, lengths, offsets, ops.stack([needed, *widths], 1))

    def survey(self, members: np.ndarray) -> np.ndarray:
        """The least shape that holds each of these steps."""
        starts = range(0, len(members), _MOST_STEPS_PER_CHUNK)
        return np.concatenate([self.pack(NUMPY, members[at : at + _MOST_STEPS_PER_CHUNK]).needs for at in starts])

    def assemble(self, ops: Ops, members: Array, shapes: np.ndarray, share: Share) -> tuple[Columns, Array]:
        """A host's share of these steps, each in the first of `shapes` that holds it, and that share's shapes."""
        packed = self.pack(ops, members)
        chosen = first_fitting(ops, shapes, packed.needs)
        rows, counts = share.own_rows(ops, packed.rows, chosen[:, 0])
        members, columns = ops.maximum(packed.members, 0), []
        for number, (prefix, side) in enumerate(self.sides.items()):
            widths = chosen[:, 1 + number]
            sizes = counts * widths
            origins = (ops.cumsum(sizes) - sizes)[:, None] + rows * widths[:, None] + packed.offsets[number]
            lengths = ops.where(rows >= 0, packed.lengths[number], 0)
            flat = (ops.reshape(part, [-1]) for part in (members, lengths, origins, packed.slots))
            columns.append({prefix + name: v for name, v in fill(ops, side, *flat, size=ops.sum(sizes)).items()})
        return tuple(columns), ops.stack([counts, *(chosen[:, 1 + n] for n in range(len(columns)))], 1)

    def column_shapes(self, shapes: np.ndarray) -> list[dict[str, tuple[int, int]]]:
        """For each distinct shape, in order."""
        return [
            {
                prefix + name: (count, width)
                for (prefix, side), width in zip(self.sides.items(), widths, strict=True)
                for name in side.batch_columns()
            }
            for count, *widths in dict.fromkeys(map(tuple, shapes.tolist()))
        ]


def split(columns: Columns, shapes: np.ndarray) -> Iterator[NumpyBatch]:
    """What `Packer.assemble` gave, as views by step."""
    counts, widths = shapes[:, :1], shapes[:, 1:]
    for count, step_widths, ends in zip(
        counts[:, 0].tolist(), widths.tolist(), (counts * widths).cumsum(0).tolist(), strict=True
    ):
        yield {
            name: column[end - count * width : end].reshape(count, width)
            for side, width, end in zip(columns, step_widths, ends, strict=True)
            for name, column in side.items()
        }


def first_fitting(ops: Ops, shapes: np.ndarray, needs: Array) -> Array:
    options = ops.constant(shapes)
    excess = ops.max(ops.maximum(needs[:, None] - options, 0), 2)
    return ops.take(options, ops.argmin(excess, 1))


def steps_per_chunk(mean_tokens: float, batch_size: int) -> int:
    """Few enough to stay in the cache, but enough to repay packing's loop, which takes a turn for each member."""
    tokens = max(_TOKENS_PER_CHUNK, _TOKENS_PER_TURN * batch_size)
    return int(np.clip(tokens // mean_tokens, 1, _MOST_STEPS_PER_CHUNK))
