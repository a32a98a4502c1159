"""The rows of a batch that one host feeds to its devices."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Share:
    """A batch's rows are cut into `shards` equal stretches, and the host holds those numbered in `held`.

    They need not be adjacent, as JAX orders a pod's chips by their links.
    """

    held: tuple[int, ...] = (0,)
    shards: int = 1

    def rows(self, count: int) -> np.ndarray:
        """The numbers of the host's rows in a batch of `count`, ascending."""
        return np.arange(count).reshape(self.shards, -1)[list(self.held)].ravel()


WHOLE = Share()
