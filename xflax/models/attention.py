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
    allowed = same_segment(segment_ids)
    return attend_where(query, keys, values, allowed, dropout_rate=dropout_rate, dropout_key=dropout_key)


def attend_where(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    allowed: jax.Array,
    *,
    dropout_rate: float = 0.0,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """`allowed` is (rows, queries, keys). A query that is allowed no key gets the mean of its row's values."""
    options: dict[str, Any] = {"precision": precision_of(query), "preferred_element_type": jnp.float32}
    query, keys, values = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, keys, values))
    scores = jnp.where(allowed[:, None], jnp.einsum("rhqd,rhkd->rhqk", query, keys, **options), -1e30)
    # Scaling the queries, and dividing the output by softmax's sum, each spare a pass over all the scores.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    kept = dropout(weights, dropout_rate, dropout_key).astype(values.dtype)
    mixed = jnp.einsum("rhqk,rhkd->rhqd", kept, values, **options) / weights.sum(-1, keepdims=True)
    return mixed.astype(values.dtype).swapaxes(1, 2)
