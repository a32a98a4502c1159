"""Applies a model's layers in turn: in a scan where their weights are stacked, and otherwise one by one."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

# (layer, its input, its dropout key) to its output.
Apply = Callable[[Any, jax.Array, jax.Array | None], jax.Array]


def through_layers(
    layers: Sequence[Any],
    apply: Apply,
    x: jax.Array,
    keys: Sequence[Any],
    *,
    remat: bool = False,
    apply_last: Apply | None = None,
) -> list[jax.Array]:
    """The output of each layer, for as many layers as there are keys. `apply_last` stands in for the last one's.

    After `params.merge`, every layer of a stacked run holds the whole run's stacks.
    """
    outputs: list[jax.Array] = []
    alike = len(keys) - bool(apply_last)

    def one(layer: Any) -> None:
        function = apply_last if apply_last and len(outputs) == alike else apply
        outputs.append((jax.checkpoint(function) if remat else function)(layer, x, keys[len(outputs)]))

    while (start := len(outputs)) < len(keys):
        run = layers[start]
        if run.expand.kernel.ndim == 2:
            one(run)
        else:
            size, run = run.expand.kernel.shape[0], _with_kernels_in(x.dtype, run)
            if count := min(size, alike - start):
                outputs += _scan(_part(run, slice(count)), apply, x, keys[start : start + count], remat)
                x = outputs[-1]
            if count < size and apply_last:
                one(_part(run, count))
        x = outputs[-1]
    return outputs


def _with_kernels_in(dtype: Any, run: Any) -> Any:
    """Cast inside the loop, each kernel would be stored once more for the backward pass."""
    return jax.tree.map(lambda stack: stack.astype(dtype) if stack.ndim == 3 else stack, run)


def _part(run: Any, index: int | slice) -> Any:
    return jax.tree.map(lambda stack: stack[index], run)


def _is_costly(primitive: Any, *_: Any, **__: Any) -> bool:
    """A scan stores all that its backward pass reads. The rest is quicker to compute again than to store."""
    return primitive.name in ("dot_general", "pallas_call")


def _scan(run: Any, apply: Apply, x: jax.Array, keys: Sequence[Any], remat: bool) -> list[jax.Array]:
    def turn(x: jax.Array, inputs: tuple[Any, jax.Array | None]) -> tuple[jax.Array, jax.Array]:
        output = apply(inputs[0], x, inputs[1])
        return output, output

    stacked_keys = None if keys[0] is None else jnp.stack(keys)
    body = jax.checkpoint(turn, prevent_cse=False, policy=None if remat else _is_costly)
    x, each = jax.lax.scan(body, x, (run, stacked_keys))
    # The last is the carry, so that `each` is dropped when nothing reads the others.
    return [*(each[number] for number in range(len(keys) - 1)), x]
