"""Attention within the segments of packed rows."""

from typing import Any

import jax
import jax.numpy as jnp

from xflax.models.layers import dropout, precision_of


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
) -> jax.Array:
    """Inputs and output are (rows, length, heads, head width)."""
    return attend_where(query, keys, values, same_segment(segment_ids), dropout_rate, dropout_key)


def attend_where(
    query: jax.Array, keys: jax.Array, values: jax.Array, allowed: jax.Array, dropout_rate: float, dropout_key: Any
) -> jax.Array:
    """`allowed` is (rows, queries, keys). A query that is allowed no key gets the mean of its row's values."""
    query, keys, values = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, keys, values))
    return attend_by_head(query, keys, values, allowed, dropout_rate, dropout_key, "rhkd").swapaxes(1, 2)


def attend_by_head(
    query: jax.Array, keys: jax.Array, values: jax.Array, allowed: jax.Array, rate: float, key: Any, key_axes: str
) -> jax.Array:
    """For (rows, heads, length, head width), with a query that is scaled. A cache keeps its keys as "rhdk"."""
    options: dict[str, Any] = {"precision": precision_of(query), "preferred_element_type": jnp.float32}
    scores = jnp.einsum(f"rhqd,{key_axes}->rhqk", query, keys, **options)
    scores = jnp.where(allowed[:, None], scores, -1e30)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    mixed = jnp.einsum("rhqk,rhkd->rhqd", dropout(weights, rate, key).astype(values.dtype), values, **options)
    # Dividing the output by softmax's sum spares a pass over all the scores.
    return (mixed / weights.sum(-1, keepdims=True)).astype(values.dtype)
