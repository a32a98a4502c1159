"""T5's bias of attention scores, which depends on the distance between a query and a key."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.models.attention import along_diagonals, diagonals
from xflax.models.layers import Embedding


class DistanceBias(Embedding):
    """Near distances have a row each, and far ones share theirs. A decoder spends no rows on later tokens."""

    def __init__(self, buckets: int, farthest: int, heads: int, *, looks_ahead: bool, rngs: nnx.Rngs) -> None:
        super().__init__(buckets, heads, rngs=rngs)
        self.buckets, self.farthest, self.looks_ahead = buckets, farthest, looks_ahead

    def at(self, ahead: Any) -> jax.Array:
        """(heads, distances), for keys that lie so far ahead of their query."""
        return self(jnp.take(self._rows(), ahead + self.farthest, mode="clip")).T

    def square(self, length: int, offset: Any = 0) -> jax.Array:
        """(1, heads, queries, keys), where the first key lies `offset` ahead of the first query."""
        values = self.at(offset + diagonals(length))
        return along_diagonals(jnp.broadcast_to(values[None, :, None], (1, len(values), length, 2 * length)))

    def _rows(self) -> np.ndarray:
        """From the farthest distance behind to the farthest ahead. In float32, as Transformers rounds the edges."""
        ahead = np.arange(-self.farthest, self.farthest + 1)
        each_way = self.buckets // 2 if self.looks_ahead else self.buckets
        distances, exact = abs(ahead) if self.looks_ahead else np.maximum(-ahead, 0), each_way // 2
        ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
        far = exact + (np.log(ratios) / np.float32(math.log(self.farthest / exact)) * (each_way - exact)).astype(int)
        rows = np.where(distances < exact, distances, np.minimum(far, each_way - 1))
        return (rows + each_way * (self.looks_ahead & (ahead > 0))).astype(np.int32)
