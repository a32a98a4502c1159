"""Looking rows up in a table, with a gradient that is the same in every run.

That gradient adds rows that have the same id. A GPU adds them in any order, and XLA's repeatable way goes row by
row, so there a matrix product does the adding.
"""

import math

import jax
import jax.numpy as jnp

# The product costs this many multiplications for each value.
_CHUNK = 768


def take_rows(table: jax.Array, ids: jax.Array) -> jax.Array:
    """An id past the table gives NaN rather than another row."""
    return _take_rows(table, ids, len(table))


def take_along(values: jax.Array, places: jax.Array) -> jax.Array:
    """For each row, its values at `places`, which are distinct and so need no adding up in the gradient."""
    if places.ndim > 1:
        return jax.vmap(take_along)(values, places)
    return values.at[places].get(unique_indices=True, mode="promise_in_bounds")


def merge_repeats(ids: jax.Array, values: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Distinct ids, and for each the sum of its rows of `values`. A repeat gets an id from `size` up, to be dropped."""
    same, places = ids[:, None] == ids, jnp.arange(len(ids))
    is_first = (same.argmax(1) == places) & (ids < size)
    return jnp.where(is_first, ids, size + places), _product(same, values)


def sum_by_id(ids: jax.Array, rows: jax.Array, size: int) -> jax.Array:
    """What `zeros.at[ids].add(rows)` gives, with no two additions to one place at the same time."""
    if size <= _CHUNK:
        return _product(jnp.arange(size)[:, None] == ids, rows)
    chunks = math.ceil(len(ids) / _CHUNK)
    spare = -len(ids) % chunks
    ids = jnp.pad(ids, (0, spare), constant_values=size).reshape(chunks, -1)
    rows = jnp.pad(rows, ((0, spare), (0, 0))).reshape(*ids.shape, -1)

    def add(sums: jax.Array, chunk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return sums.at[chunk[0]].add(chunk[1], mode="drop", unique_indices=True), None

    merged = jax.vmap(merge_repeats, (0, 0, None))(ids, rows, size)
    return jax.lax.scan(add, jnp.zeros((size, rows.shape[-1]), rows.dtype), merged, unroll=16)[0]


def _product(chosen: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.matmul(chosen.astype(values.dtype), values, precision="highest")


def _taken(table: jax.Array, ids: jax.Array, size: int) -> jax.Array:
    return jnp.take(table, ids, axis=0)


def _gradient(size: int, ids: jax.Array, rows: jax.Array) -> tuple[jax.Array, None]:
    def scattered(ids: jax.Array, rows: jax.Array) -> jax.Array:
        return jnp.zeros((size, rows.shape[-1]), rows.dtype).at[ids].add(rows, mode="drop")

    def multiplied(ids: jax.Array, rows: jax.Array) -> jax.Array:
        return sum_by_id(jnp.where(ids < 0, ids + size, ids).ravel(), rows.reshape(ids.size, -1), size)

    return jax.lax.platform_dependent(ids, rows, cuda=multiplied, rocm=multiplied, default=scattered), None


_take_rows = jax.custom_vjp(_taken, nondiff_argnums=(2,))
_take_rows.defvjp(lambda table, ids, size: (_taken(table, ids, size), ids), _gradient)
