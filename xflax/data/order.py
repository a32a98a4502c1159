"""Which examples each step holds."""

import functools

import numpy as np

# Fills the places that an epoch's short last step leaves in a table of members.
NOBODY = -1


class Shuffles:
    """A seeded shuffle of `range(size)` for each epoch, end to end, each padded with NOBODY to whole `multiple`s."""

    def __init__(self, size: int, seed: int, *stream: int, multiple: int = 1) -> None:
        padding = np.full(-size % multiple, NOBODY)
        self._period = size + len(padding)
        self._epoch = functools.lru_cache(2)(
            lambda epoch: np.concatenate([np.random.default_rng([seed, epoch, *stream]).permutation(size), padding])
        )

    def table(self, steps: range, per_step: int) -> np.ndarray:
        """A row of draws for each of some consecutive steps. No earlier epoch is shuffled."""
        start, stop = steps.start * per_step, steps.stop * per_step
        parts = [
            self._epoch(first // self._period)[max(start - first, 0) : stop - first]
            for first in range(start - start % self._period, stop, self._period)
        ]
        return np.concatenate(parts).reshape(len(steps), per_step)
