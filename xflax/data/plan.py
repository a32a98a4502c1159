"""The batch at step n, as a pure function of the sequences, the seed and n."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from xflax.data.packing import NumpyBatch, Sequences, assemble, max_segments, pack
from xflax.data.share import WHOLE, Share

# Each row count is a compilation, so a run has only a few.
_MAX_ROW_COUNTS = 4
# A further count must save at least this share of the run's rows.
_WORTHWHILE_SHARE = 0.02
_SAMPLED_STEPS = 2000


class BatchPlan:
    """Each epoch is a seeded shuffle cut into steps of `batch_size` sequences; its last may be smaller.

    Which sequences a step holds never depends on `row_multiple`, and so not on the mesh.
    `shape_cost` is how many tokens the devices train on in the time that one more shape takes to compile.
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
    ) -> None:
        self.sequences = sequences
        self.batch_size = batch_size
        self.row_length = row_length
        self.steps = steps
        self._row_multiple = row_multiple
        self._epoch_order = functools.lru_cache(2)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(sequences))
        )
        sampled = range(min(steps, _SAMPLED_STEPS))
        needs = [round_up(len(self.rows(step)), row_multiple) for step in sampled]
        self.row_counts = _choose_row_counts(needs, steps, shape_cost / row_length)
        counts = list(map(self._row_count, needs))
        self._used = list(dict.fromkeys(counts))
        self.mean_tokens = sum(counts) * row_length / len(counts)
        self.padding_share = 1 - sum(map(self.tokens, sampled)) / (sum(counts) * row_length)

    def shapes(self) -> list[dict[str, tuple[int, int]]]:
        return [dict.fromkeys(self.sequences.batch_columns(), (count, self.row_length)) for count in self._used]

    def members(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, math.ceil(len(self.sequences) / self.batch_size))
        return self._epoch_order(epoch)[index * self.batch_size : (index + 1) * self.batch_size]

    def tokens(self, step: int) -> int:
        """Real tokens, without padding."""
        return int(self.sequences.lengths[self.members(step)].sum())

    def rows(self, step: int) -> list[list[int]]:
        return pack(self.sequences.lengths, self.members(step), self.row_length, max_segments(self.row_length))

    def batch(self, step: int, share: Share = WHOLE) -> NumpyBatch:
        rows = self.rows(step)
        return assemble_share(self.sequences, rows, (self._row_count(len(rows)), self.row_length), share)

    def _row_count(self, needed: int) -> int:
        for count in self.row_counts:
            if needed <= count:
                return count
        # A step beyond the sample may need more than any in it; coarse sizes keep such shapes few.
        largest = self.row_counts[-1]
        return largest + round_up(needed - largest, round_up(math.ceil(largest / 4), self._row_multiple))


def assemble_share(
    sequences: Sequences, rows: Sequence[Sequence[int]], shape: tuple[int, int], share: Share
) -> NumpyBatch:
    held = share.rows(shape[0]).tolist()
    return assemble(sequences, [rows[row] for row in held if row < len(rows)], (len(held), shape[1]))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def _choose_row_counts(needs: Sequence[int], steps: int, least_saving: float) -> tuple[int, ...]:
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
