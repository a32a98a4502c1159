"""Runs a model over any number of sequences, in a few compiled shapes."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from xflax.data.packing import Placement, Sequences, max_segments, pack, with_floats
from xflax.data.plan import assemble_share, round_up
from xflax.errors import UserError
from xflax.models import params
from xflax.models.layers import Batch
from xflax.models.stacking import arrange
from xflax.progress import progress_bar
from xflax.runtime.compiling import Programs
from xflax.runtime.layout import Layout
from xflax.runtime.preemption import Votes

Reduce = Callable[[Any, Batch], dict[str, jax.Array]]

# Attention costs the square of a row's length, so short sequences get short rows.
_SHORTER_ROWS = (1024, 128)
BATCHES_IN_FLIGHT = 2


class Prepared(NamedTuple):
    """Sequences with their batches, which are on the devices."""

    sequences: Sequences
    batches: Iterable[tuple[Placement, Batch]]


class Predictor:
    """`reduce` gives arrays of (rows, length, ...), or if `pooled` of (rows, max_segments(length), ...).

    It scans over `stacks`, and takes weights whether they are stacked or not. Unless `packed`, each sequence has a
    row of `max_length` to itself, as in training: such a model may see its padding.
    """

    def __init__(
        self,
        graph: Any,
        reduce: Reduce,
        layout: Layout,
        *,
        max_length: int,
        batch_tokens: int,
        pooled: bool = False,
        stacks: Sequence[str] = (),
        packed: bool = True,
    ) -> None:
        self._layout, self._max_length, self._pooled = layout, max_length, pooled
        self._batch_tokens, self.stacks, self._packed = batch_tokens, stacks, packed
        self.apply = layout.jit(
            lambda weights, batch: reduce(params.merge(graph, layout.for_products(weights)), with_floats(batch)),
            out_shardings=layout.replicated,
        )
        self._compiled = Programs(self.apply)

    def shape(self, row_length: int) -> tuple[int, int]:
        return round_up(max(self._batch_tokens // row_length, 1), self._layout.row_shards), row_length

    def compile_ahead(self, shapes: params.Params, sequences: Sequences) -> None:
        """Starts on the programs that such sequences need, for weights of these shapes. It returns at once."""
        weights = arrange(self._layout.abstract_weights(shapes), self.stacks)
        for shape in {shape for _, shape in self.batches(sequences)}:
            columns = dict.fromkeys(sequences.batch_columns(), shape)
            self._compiled.start(columns, (weights, self._layout.abstract_batch(columns)))

    def prepare(self, sequences: Sequences) -> Prepared:
        """For sequences that are predicted again and again."""
        return Prepared(sequences, list(self._placed(sequences)))

    def __call__(
        self, weights: params.Params, inputs: Sequences | Prepared, description: str = ""
    ) -> dict[str, np.ndarray]:
        """A value per token, or if pooled per sequence, in the order of the sequences, on every host.

        Equal sequences run once.
        """
        sequences, batches = inputs if isinstance(inputs, Prepared) else (inputs, self._placed(inputs))
        weights, votes = arrange(weights, self.stacks), Votes(self._layout)
        originals = sequences.originals
        is_copy = originals != np.arange(len(sequences))
        outputs: dict[str, np.ndarray] = {}
        waiting: collections.deque[tuple[Placement, dict[str, jax.Array]]] = collections.deque()
        with progress_bar(description, int((~is_copy).sum()), "seq", leave=False) as bar:
            for placement, batch in batches:
                votes.stop_if_asked()
                shapes = {name: column.shape for name, column in batch.items()}
                waiting.append((placement, self._compiled[shapes](weights, batch)))
                if len(waiting) > BATCHES_IN_FLIGHT:
                    bar.update(self._collect(*waiting.popleft(), sequences, outputs))
            for placement, results in waiting:
                bar.update(self._collect(placement, results, sequences, outputs))
        if not is_copy.any():
            return outputs
        sources = originals
        if not self._pooled:
            sources = np.repeat(sequences.starts[originals], sequences.lengths) + sequences.positions()
            is_copy = np.repeat(is_copy, sequences.lengths)
        for values in outputs.values():
            values[is_copy] = values[sources[is_copy]]
        return outputs

    def batches(self, sequences: Sequences) -> Iterator[tuple[list[list[int]], tuple[int, int]]]:
        """The distinct sequences. Long ones go first, and short ones fill the gaps in their rows."""
        lengths, left = sequences.lengths, np.unique(sequences.originals)
        shorter = [size for size in _SHORTER_ROWS if size < self._max_length and self._packed]
        for row_length, longer_than in itertools.pairwise([self._max_length, *shorter, -1]):
            if not (lengths[left] > longer_than).any():
                continue
            limit = 1 if not self._packed else max_segments(row_length) if self._pooled else None
            rows = [row for row in pack(lengths, left, row_length, limit) if lengths[row[0]] > longer_than]
            left = np.setdiff1d(left, np.concatenate(rows))
            shape = self.shape(row_length)
            for start in range(0, len(rows), shape[0]):
                yield rows[start : start + shape[0]], shape

    def padding_share(self, sequences: Sequences) -> float:
        padded = sum(rows * length for _, (rows, length) in self.batches(sequences))
        return 1 - int(sequences.lengths[np.unique(sequences.originals)].sum()) / padded

    def _placed(self, sequences: Sequences) -> Iterator[tuple[Placement, Batch]]:
        layout = self._layout
        for rows, shape in self.batches(sequences):
            batch = layout.place_batch(assemble_share(sequences, rows, shape, layout.share))
            yield Placement.of(sequences, rows, shape[1]), batch

    def _collect(
        self,
        placement: Placement,
        results: dict[str, jax.Array],
        sequences: Sequences,
        outputs: dict[str, np.ndarray],
    ) -> int:
        for name, result in jax.device_get(results).items():
            if self._pooled:
                places, values = placement.members, result[placement.member_rows, placement.member_slots]
            else:
                places, values = placement.sources, result.reshape(-1, *result.shape[2:])[placement.targets]
            if np.isnan(values).any():
                raise UserError("The model's output is NaN, so its weights are damaged or training diverged.")
            if name not in outputs:
                count = len(sequences) if self._pooled else sequences.lengths.sum()
                outputs[name] = np.empty((count, *values.shape[1:]), values.dtype)
            outputs[name][places] = values
        return len(placement.members)
