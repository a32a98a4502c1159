"""The rows of a batch that one host feeds to its devices."""

from dataclasses import dataclass

import numpy as np

from xflax.data.ops import Array, Ops


@dataclass(frozen=True)
class Share:
    """A batch's rows are cut into `shards` equal stretches, and the host holds those numbered in `held`.

    They need not be adjacent, as JAX orders a pod's chips by their links.
    """

    held: tuple[int, ...] = (0,)
    shards: int = 1

    def rows(self, count: int) -> np.ndarray:
        """The numbers of the host's rows in a batch of `count`, ascending."""
        return np.arange(count).reshape(self.shards, -1)[sorted(self.held)].ravel()

    def own_rows(self, ops: Ops, rows: Array, counts: Array) -> tuple[Array, Array]:
        """For (steps, members) rows in batches of `counts`: their numbers among the host's rows, and its counts.

        Another host's row gets a negative number.
        """
        ranks = np.full(self.shards, -1)
        ranks[sorted(self.held)] = range(len(self.held))
        stretch = counts[:, None] // self.shards
        return ops.take(ops.constant(ranks), rows // stretch) * stretch + rows % stretch, stretch[:, 0] * len(self.held)


WHOLE = Share()
