"""What one program of the attention kernels computes: one block of tokens, for one head of one row.

Matrices are (length, head width) and vectors are (1, length). Scores are in base 2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from xflax.models.layers import is_among_lowest, precision_of, scramble

Ref = Any
T = TypeVar("T")
_Softmax = tuple[jax.Array, jax.Array, jax.Array]

LANES = 128
_LOG2_E = math.log2(math.e)


@dataclass(frozen=True)
class Tiling:
    """A program owns `block` tokens and meets the others `step` at a time. `warps` and `stages` are Triton's."""

    block: int
    step: int
    warps: int = 4
    stages: int = 2


class Program:
    """Where a program stands in the grid, and which pairs of tokens count there."""

    def __init__(
        self,
        segments: Ref,
        seed: Ref,
        *,
        tiling: Tiling,
        is_tpu: bool,
        dropout_rate: float,
        all_heads: int,
        window: int | None,
    ) -> None:
        self.dropout_rate, self._window = dropout_rate, window
        self._segments, self._tiling, self._is_tpu, self._length = segments, tiling, is_tpu, segments.shape[1]
        row, head, number = map(pl.program_id, (0, 1, 2) if is_tpu else (2, 1, 0))
        start = pl.multiple_of(number * tiling.block, LANES) if is_tpu else number * tiling.block
        self.own = pl.Slice(start if tiling.block < self._length else 0, tiling.block)
        self._own_segments = segments[0, self.own]
        self._reach = None if is_tpu or tiling.step == self._length else self._steps_in_reach()
        if dropout_rate:
            # The hash begins with an affine map of the flat index, so a tile needs only a column plus a row.
            self._per_key = seed[0] | jnp.uint32(1)
            self._per_query = self._per_key * jnp.uint32(self._length)
            first_query = ((row * all_heads + head) * self._length).astype(jnp.uint32)
            self._origin = first_query * self._per_query + seed[1]

    def fold(self, visit: Callable[[pl.Slice, T], T], state: T) -> T:
        """Visits each stretch of the row that may share a segment with this block."""
        step = self._tiling.step
        if self._reach is not None:
            return jax.lax.fori_loop(*self._reach, lambda at, state: visit(pl.Slice(at * step, step), state), state)
        for start in range(0, self._length, step):
            state = visit(pl.Slice(start, step), state)
        return state

    def together(self, others: pl.Slice) -> jax.Array:
        same = self._own_segments[:, None] == self._segments[0, others][None, :]
        if self._window is None:
            return same
        column, row = self._places(others)
        return same & (abs(column - row) <= self._window)

    def drop(self, others: pl.Slice, *tiles: jax.Array, owns_keys: bool = False) -> tuple[jax.Array, ...]:
        """Each (block, step) tile, with zeros where `layers.dropout` has them. The rest are not rescaled."""
        if not self.dropout_rate:
            return tiles
        down, across = (self._per_key, self._per_query) if owns_keys else (self._per_query, self._per_key)
        column, row = (places.astype(jnp.uint32) for places in self._places(others))
        is_dropped = is_among_lowest(scramble((column * down + self._origin) + row * across), self.dropout_rate)
        return tuple(jnp.where(is_dropped, 0.0, tile) for tile in tiles)

    def as_row(self, sums: jax.Array) -> jax.Array:
        """A TPU leaves a reduction's result down a column, and turns only whole tiles."""
        return jnp.broadcast_to(sums[:, None], (len(sums), LANES)).T[:1] if self._is_tpu else sums[None, :]

    def _places(self, others: pl.Slice) -> tuple[jax.Array, jax.Array]:
        column = jax.lax.broadcasted_iota(jnp.int32, (self.own.size, 1), 0) + self.own.start
        return column, jax.lax.broadcasted_iota(jnp.int32, (1, others.size), 1) + others.start

    def _steps_in_reach(self) -> tuple[jax.Array, jax.Array]:
        """Spans every token whose id is within this block's range: right for any ids, and tight for packed rows."""

        def rank(ids: jax.Array) -> jax.Array:
            return jnp.where(ids == 0, jnp.iinfo(jnp.int32).max, ids)  # Padding comes last.

        lowest, highest = rank(self._own_segments).min(), rank(self._own_segments).max()
        size = self._length & -self._length  # Triton's arrays have powers of two as sizes.
        first, last = jnp.full(size, self._length, jnp.int32), jnp.zeros(size, jnp.int32)
        for start in range(0, self._length, size):
            ranks, places = rank(self._segments[0, pl.Slice(start, size)]), jax.lax.iota(jnp.int32, size) + start
            first = jnp.minimum(first, jnp.where(ranks >= lowest, places, self._length))
            last = jnp.maximum(last, jnp.where(ranks <= highest, places, 0))
        first, last, step = first.min(), last.max(), jnp.int32(self._tiling.step)
        if self._window is not None:
            first = jnp.maximum(first, self.own.start - self._window)
            last = jnp.minimum(last, self.own.start + self.own.size - 1 + self._window)
        return jax.lax.div(first, step), jax.lax.div(last, step) + 1


def forward(program: Program, query: Ref, keys: Ref, values: Ref, result: Ref, log_sums: Ref | None = None) -> None:
    own_query = query[program.own, :]
    block, width = own_query.shape

    def visit(others: pl.Slice, state: _Softmax) -> _Softmax:
        mixed, peak, total = state
        # The floor is finite, so what a query gathers before it meets its segment decays to 0 and not to NaN.
        scores = jnp.where(program.together(others), _scores(own_query, keys[others, :]), -1e30)
        new_peak = jnp.maximum(peak, scores.max(1))
        weights, decay = jnp.exp2(scores - new_peak[:, None]), jnp.exp2(peak - new_peak)
        (kept,) = program.drop(others, weights)
        return mixed * decay[:, None] + _dot(kept, values[others, :]), new_peak, total * decay + weights.sum(1)

    empty = jnp.zeros((block, width), jnp.float32), jnp.full(block, -1e30, jnp.float32), jnp.zeros(block, jnp.float32)
    mixed, peak, total = program.fold(visit, empty)
    result[program.own, :] = (mixed * (1 / (1 - program.dropout_rate) / total)[:, None]).astype(result.dtype)
    if log_sums is not None:
        log_sums[:, program.own] = program.as_row(peak + jnp.log(total) * _LOG2_E)


def backward(
    program: Program,
    query: Ref,
    keys: Ref,
    values: Ref,
    result: Ref,
    log_sums: Ref,
    d_result: Ref,
    d_query: Ref,
    d_keys: Ref,
    d_values: Ref,
) -> None:
    """The block's gradients as keys, then as queries. No two programs add to one sum, so the order is fixed."""
    own, width, kept_share = program.own, query.shape[1], 1 - program.dropout_rate
    zeros = jnp.zeros((own.size, width), jnp.float32)

    def mean_d_weight(queries: pl.Slice, d_mixed: jax.Array) -> jax.Array:
        return (result[queries, :].astype(jnp.float32) * d_mixed.astype(jnp.float32)).sum(1) * kept_share

    own_keys, own_values = keys[own, :], values[own, :]

    def visit_queries(others: pl.Slice, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        # Tiles are (keys, queries) here, so that none has to be transposed for its product.
        their_query, d_mixed = query[others, :], d_result[others, :]
        weights = jnp.exp2(_scores(own_keys, their_query) - log_sums[0, others][None, :])
        weights = jnp.where(program.together(others), weights, 0.0)
        kept, d_weights = program.drop(others, weights, _dot(own_values, d_mixed, axis=1), owns_keys=True)
        d_scores = weights * (d_weights - program.as_row(mean_d_weight(others, d_mixed)))
        return sums[0] + _dot(d_scores, their_query), sums[1] + _dot(kept, d_mixed)

    for_keys, for_values = program.fold(visit_queries, (zeros, zeros))
    d_keys[own, :] = (for_keys * (width**-0.5 / kept_share)).astype(d_keys.dtype)
    d_values[own, :] = (for_values * (1 / kept_share)).astype(d_values.dtype)

    own_query, own_d_mixed, own_log_sums = query[own, :], d_result[own, :], log_sums[0, own]
    own_mean = mean_d_weight(own, own_d_mixed)

    def visit_keys(others: pl.Slice, total: jax.Array) -> jax.Array:
        their_keys = keys[others, :]
        weights = jnp.exp2(_scores(own_query, their_keys) - own_log_sums[:, None])
        weights = jnp.where(program.together(others), weights, 0.0)
        (d_weights,) = program.drop(others, _dot(own_d_mixed, values[others, :], axis=1))
        return total + _dot(weights * (d_weights - own_mean[:, None]), their_keys)

    d_query[own, :] = (program.fold(visit_keys, zeros) * (width**-0.5 / kept_share)).astype(d_query.dtype)


def _scores(own: jax.Array, others: jax.Array) -> jax.Array:
    return _dot(own, others, axis=1) * (own.shape[1] ** -0.5 * _LOG2_E)


def _dot(left: jax.Array, right: jax.Array, axis: int = 0) -> jax.Array:
    """Sums over `right`'s `axis`, multiplying in its type and adding in float32."""
    dimensions = ((1,), (axis,)), ((), ())
    return jax.lax.dot_general(left.astype(right.dtype), right, dimensions, precision_of(right), jnp.float32)
