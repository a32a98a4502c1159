"""Applies a model's layers in turn: in a scan where their weights are stacked, and otherwise one by one."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

# (layer, its input, its dropout key) to its output.
Apply = Callable[[Any, jax.Array, jax.Array | None], jax.Array]


def through_layers(
    layers: Sequence[Any],
    applies: Sequence[Apply],
    x: jax.Array,
    keys: Sequence[Any],
    *,
    remat: bool = False,
    dtype: Any = None,
    stores_scores: bool = True,
) -> list[jax.Array]:
    """The output of each layer, for as many layers as there are keys. Layers that work alike share one of `applies`.

    After `params.merge`, every layer of a stacked run holds the whole run's stacks. Products are in `dtype`, or `x`'s.
    """
    outputs: list[jax.Array] = []
    policy = None if remat else functools.partial(_is_costly, stores_scores)

    def one(layer: Any) -> jax.Array:
        function = applies[len(outputs)]
        outputs.append((jax.checkpoint(function) if remat else function)(layer, x, keys[len(outputs)]))
        return outputs[-1]

    while (start := len(outputs)) < len(keys):
        run = layers[start]
        if run.expand.kernel.ndim == 2:
            x = one(run)
            continue
        end, run = min(start + run.expand.kernel.shape[0], len(keys)), _with_kernels_in(dtype or x.dtype, run)
        period, count = _repeating(applies[start:end])
        cycle, own_keys = applies[start : start + period], keys[start : start + count]
        outputs += _scan(_part(run, slice(count)), cycle, x, own_keys, policy)
        x = outputs[-1]
        for number in range(count, end - start):
            x = one(_part(run, number))
    return outputs


def _repeating(applies: Sequence[Apply]) -> tuple[int, int]:
    """The cycle that leaves the fewest layers to compile: its length, and how many of the first layers follow it."""

    def covered(period: int) -> int:
        breaks = (number for number, apply in enumerate(applies) if apply is not applies[number % period])
        return next(breaks, len(applies)) // period * period

    period = min(range(1, len(applies) + 1), key=lambda period: period - covered(period))
    return period, covered(period)


def _with_kernels_in(dtype: Any, run: Any) -> Any:
    """Cast inside the loop, each kernel would be stored once more for the backward pass."""
    return jax.tree.map(lambda stack: stack.astype(dtype) if stack.ndim == 3 else stack, run)


def _part(run: Any, index: int | slice) -> Any:
    return jax.tree.map(lambda stack: stack[index], run)


def _is_costly(stores_scores: bool, primitive: Any, *_: Any, **options: Any) -> bool:
    """A scan stores all that its backward pass reads. The rest is quicker to compute again than to store."""
    if primitive.name != "dot_general":
        return primitive.name == "pallas_call"
    # Only attention's products are batched.
    return stores_scores or not options["dimension_numbers"][1][0]


def _scan(run: Any, cycle: Sequence[Apply], x: jax.Array, keys: Sequence[Any], policy: Any) -> list[jax.Array]:
    def turn(x: jax.Array, inputs: list[tuple[Any, jax.Array | None]]) -> tuple[jax.Array, list[jax.Array]]:
        outputs = []
        for apply, (layer, key) in zip(cycle, inputs, strict=True):
            x = jax.checkpoint(apply, prevent_cse=False, policy=policy)(layer, x, key)
            outputs.append(x)
        return x, outputs

    period, stacked = len(cycle), (run, None if keys[0] is None else jnp.stack(keys))
    x, each = jax.lax.scan(turn, x, [_part(stacked, slice(phase, None, period)) for phase in range(period)])
    # The last is the carry, so that `each` is dropped when nothing reads the others.
    return [*(each[number % period][number // period] for number in range(len(keys) - 1)), x]
