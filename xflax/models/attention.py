"""Attention within the segments of packed rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.models.layers import chance, dropout, precision_of

# What to add to the scores of as many scaled queries as keys, which are each (rows, heads, length, head width).
# It also gets how far the first key lies ahead of the first query.
Bias = Callable[[jax.Array, jax.Array, Any], jax.Array]

# A longer row's scores are computed for one block of queries at a time, and again in the backward pass.
LONGEST_WHOLE_ROW, _BLOCK = 1024, 256


def same_segment(segment_ids: jax.Array) -> jax.Array:
    """(rows, length, length). Padding is segment 0 and sees only itself, so no softmax is empty."""
    return segment_ids[:, :, None] == segment_ids[:, None, :]


def attend(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    segment_ids: jax.Array,
    *,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
    window: int | None = None,
    bias: Bias | None = None,
    scale: float | None = None,
) -> jax.Array:
    """Inputs and output are (rows, length, heads, head width). A token sees no further than `window` to either side.

    Distances are those in the row, which are an example's own since packing never parts its tokens.
    """
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    query, keys, values = (x.swapaxes(1, 2) for x in (query, keys, values))
    if (length := segment_ids.shape[1]) > LONGEST_WHOLE_ROW:
        return _in_blocks(query, keys, values, segment_ids, dropout_rate, dropout_key, window, bias).swapaxes(1, 2)
    allowed = same_segment(segment_ids)
    if window is not None:
        allowed &= abs(jnp.arange(length)[:, None] - jnp.arange(length)) <= window
    added = bias(query, keys, 0) if bias else None
    return attend_by_head(query, keys, values, allowed, dropout_rate, dropout_key, "rhkd", added).swapaxes(1, 2)


def attend_where(
    query: jax.Array, keys: jax.Array, values: jax.Array, allowed: jax.Array, dropout_rate: float, dropout_key: Any
) -> jax.Array:
    """`allowed` is (rows, queries, keys). A query that is allowed no key gets the mean of its row's values."""
    query, keys, values = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, keys, values))
    return attend_by_head(query, keys, values, allowed, dropout_rate, dropout_key, "rhkd").swapaxes(1, 2)


def attend_by_head(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    allowed: jax.Array,
    rate: float,
    key: Any,
    key_axes: str,
    added: jax.Array | None = None,
    numbers: jax.Array | None = None,
) -> jax.Array:
    """For (rows, heads, length, head width), with a query that is scaled. A cache keeps its keys as "rhdk".

    `added` goes onto the scores. Where these are a part of a batch's, `numbers` are their flat indices in the whole.
    """
    options: dict[str, Any] = {"precision": precision_of(query), "preferred_element_type": jnp.float32}
    scores = jnp.einsum(f"rhqd,{key_axes}->rhqk", query, keys, **options)
    scores = jnp.where(allowed[:, None], scores if added is None else scores + added, -1e30)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    if numbers is None or key is None or not rate:
        kept = dropout(weights, rate, key)
    else:
        kept = jnp.where(chance(key, numbers, rate), 0, weights / (1 - rate))
    mixed = jnp.einsum("rhqk,rhkd->rhqd", kept.astype(values.dtype), values, **options)
    # Dividing the output by softmax's sum spares a pass over all the scores.
    return (mixed / weights.sum(-1, keepdims=True)).astype(values.dtype)


def diagonals(length: int) -> np.ndarray:
    """How far a key may lie ahead of a query, among `length` of each. One further value makes the count even."""
    return np.arange(1 - length, length + 1)


def along_diagonals(values: jax.Array) -> jax.Array:
    """From (..., queries, diagonals) to (..., queries, keys), by reshaping: a gather's gradient would be a scatter."""
    *batch, length, _ = values.shape
    flat = values.reshape(*batch, -1)[..., length - 1 : -1]
    return flat.reshape(*batch, length, 2 * length - 1)[..., :length]


def _in_blocks(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    segment_ids: jax.Array,
    rate: float,
    key: Any,
    window: int | None,
    bias: Bias | None,
) -> jax.Array:
    rows, heads, length, width = query.shape
    spare = -length % _BLOCK
    query, keys, values = (jnp.pad(x, ((0, 0), (0, 0), (0, spare), (0, 0))) for x in (query, keys, values))
    segment_ids, padded = jnp.pad(segment_ids, ((0, 0), (0, spare)), constant_values=-1), length + spare
    # How many keys a block of queries may need. A bias takes them in whole blocks.
    reach = padded if window is None or bias else min(_BLOCK + 2 * window, padded)
    part = jax.lax.dynamic_slice_in_dim

    def block(start: jax.Array) -> jax.Array:
        first = 0 if reach == padded else jnp.clip(start - (reach - _BLOCK) // 2, 0, padded - reach)
        own, near_keys, near_values = part(query, start, _BLOCK, 2), *(part(x, first, reach, 2) for x in (keys, values))
        down, across = (start + jnp.arange(_BLOCK))[:, None], first + jnp.arange(reach)
        allowed = part(segment_ids, start, _BLOCK, 1)[:, :, None] == part(segment_ids, first, reach, 1)[:, None]
        allowed &= window is None or abs(down - across) <= window
        added = None
        if bias:
            tiles, offsets = keys.reshape(rows, heads, -1, _BLOCK, width), jnp.arange(0, padded, _BLOCK) - start
            added = jax.vmap(bias, (None, 2, 0), 3)(own, tiles, offsets).reshape(-1, heads, _BLOCK, padded)
        earlier_queries = jnp.arange(rows * heads, dtype=jnp.uint32).reshape(rows, heads, 1, 1) * length
        numbers = (earlier_queries + down.astype(jnp.uint32)) * length + across.astype(jnp.uint32)
        return attend_by_head(own, near_keys, near_values, allowed, rate, key, "rhkd", added, numbers)

    blocks = jax.lax.map(jax.checkpoint(block, prevent_cse=False), jnp.arange(0, padded, _BLOCK))
    return jnp.moveaxis(blocks, 0, 2).reshape(query.shape)[:, :, :length]
