"""Exact nearest neighbours by inner product, in blocks, with the keys sharded over all devices."""

import functools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from xflax.progress import progress_bar
from xflax.runtime.layout import Layout

Best = tuple[jax.Array, jax.Array]
# What callers of `nearest_in_parts` embed at a time.
KEYS_AT_ONCE = 32_768


def nearest(
    queries: np.ndarray, keys: np.ndarray, k: int, layout: Layout, block: int = 1024
) -> tuple[np.ndarray, np.ndarray]:
    """(similarities, key numbers), each (queries, k), best first. Ties go to the lower number.

    Besides its share of the keys, a device holds only one block-by-block square of similarities.
    """
    k = min(k, len(keys))
    devices, width = layout.mesh.size, keys.shape[1]
    blocks = math.ceil(len(keys) / (devices * block))

    def shard(index: tuple[slice, ...] | None) -> np.ndarray:
        assert index is not None
        first = (index[0].start or 0) * blocks * block
        return _padded(keys[first : first + blocks * block], blocks * block).reshape(1, blocks, block, width)

    by_device = NamedSharding(layout.mesh, PartitionSpec(layout.mesh.axis_names))
    sharded_keys = jax.make_array_from_callback((devices, blocks, block, width), by_device, shard)
    search = layout.jit(_search, static_argnums=3, out_shardings=layout.replicated)
    similarities, numbers = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int32)
    with progress_bar("neighbours", len(queries), "seq", leave=False) as bar:
        for start in range(0, len(queries), block):
            part = queries[start : start + block]
            found = search(layout.place(_padded(part, block), layout.replicated), sharded_keys, len(keys), k)
            for whole, values in zip((similarities, numbers), jax.device_get(found), strict=True):
                whole[start : start + block] = values[: len(part)]
            bar.update(len(part))
    return similarities, numbers


def nearest_in_parts(queries: np.ndarray, parts: Iterable[np.ndarray], k: int, layout: Layout) -> np.ndarray:
    """`nearest`'s key numbers, among keys that come a part at a time and are never all held."""
    similarities: np.ndarray = np.empty((len(queries), 0), np.float32)
    numbers, seen = similarities.astype(np.int32), 0
    for keys in parts:
        found, own = nearest(queries, keys, k, layout)
        similarities, numbers, seen = (
            np.hstack([similarities, found]),
            np.hstack([numbers, own + seen]),
            seen + len(keys),
        )
        best = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
        similarities, numbers = (np.take_along_axis(values, best, 1) for values in (similarities, numbers))
    return numbers


def _padded(vectors: np.ndarray, rows: int) -> np.ndarray:
    vectors = np.asarray(vectors, np.float32)
    return vectors if len(vectors) == rows else np.pad(vectors, ((0, rows - len(vectors)), (0, 0)))


def _search(queries: jax.Array, keys: jax.Array, key_count: int, k: int) -> Best:
    numbers = jnp.arange(math.prod(keys.shape[:3])).reshape(keys.shape[:3])
    per_device = jax.vmap(functools.partial(_search_shard, queries, key_count, k))(keys, numbers)
    similarities, numbers = (jnp.moveaxis(part, 0, 1).reshape(len(queries), -1) for part in per_device)
    return _top_k(similarities, numbers, k)


def _search_shard(queries: jax.Array, key_count: int, k: int, keys: jax.Array, numbers: jax.Array) -> Best:
    def with_block(best: Best, block: Best) -> tuple[Best, None]:
        vectors, block_numbers = block
        # By default TPUs and GPUs multiply float32 at lower precision, which reorders close neighbours.
        similarities = jnp.matmul(queries, vectors.T, precision="highest")
        similarities = jnp.where(block_numbers < key_count, similarities, -jnp.inf)
        found = _top_k(similarities, jnp.broadcast_to(block_numbers, similarities.shape), k)
        both = (jnp.concatenate(pair, axis=1) for pair in zip(best, found, strict=True))
        return _top_k(next(both), next(both), k), None

    nothing = jnp.full((len(queries), k), -jnp.inf, jnp.float32), jnp.zeros((len(queries), k), jnp.int32)
    return jax.lax.scan(with_block, nothing, (keys, numbers))[0]


def _top_k(similarities: jax.Array, numbers: jax.Array, k: int) -> Best:
    """k rounds of argmax: lax.top_k may sort whole rows, and k is small."""
    columns = jnp.arange(similarities.shape[1])
    values, places = [], []
    for _ in range(k):
        places.append(similarities.argmax(1))
        values.append(similarities.max(1))
        similarities = jnp.where(columns == places[-1][:, None], -jnp.inf, similarities)
    return jnp.stack(values, 1), jnp.take_along_axis(numbers, jnp.stack(places, 1), 1)
