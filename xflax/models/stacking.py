"""Runs of like layers as stacked arrays, so that a loop over them compiles one layer rather than each.

A stack is named for its run: encoder/layers/0-11/query/kernel. Stacks live only in memory. Whatever is stored has
a name for each layer.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

_LAYER = re.compile(r"(.*\blayers/)(\d+)(/.*)")
_RUN = re.compile(r"(.*\blayers/)(\d+)-(\d+)(/.*)")


def is_stack(name: str) -> bool:
    return _RUN.fullmatch(name) is not None


def members(name: str) -> list[str]:
    """The names of a stack's layers. Any other weight is its own only member."""
    if not (run := _RUN.fullmatch(name)):
        return [name]
    return [f"{run[1]}{number}{run[4]}" for number in range(int(run[2]), int(run[3]) + 1)]


def find_stacks(shapes: Mapping[str, Any]) -> tuple[str, ...]:
    """The stacks that a whole model's weights make. Neighbours are alike if their weights' names and shapes are."""
    layers: dict[tuple[str, int], set[tuple[str, tuple[int, ...]]]] = defaultdict(set)
    for name, weight in shapes.items():
        if layer := _LAYER.fullmatch(name):
            layers[layer[1], int(layer[2])].add((layer[3], weight.shape))
    stacks = []
    for (prefix, weights), run in itertools.groupby(sorted(layers), lambda layer: (layer[0], layers[layer])):
        numbers = [number for _, number in run]
        if len(numbers) > 1:
            stacks += [f"{prefix}{numbers[0]}-{numbers[-1]}{suffix}" for suffix, _ in sorted(weights)]
    return tuple(stacks)


def arrange(weights: Mapping[str, Any], stacks: Sequence[str] = (), *, consume: bool = False) -> dict[str, Any]:
    """The same weights, or shapes, with just these stacks. `consume` frees each old array once it is copied."""
    arranged: dict[str, Any] = {}
    for name, weight in weights.items():
        if is_stack(name) and name not in stacks:
            arranged.update(zip(members(name), _unstack(weight), strict=True))
            _free([weight] if consume else [])
        else:
            arranged[name] = weight
    for name in stacks:
        if name not in arranged and (names := members(name))[0] in arranged:
            layers = [arranged.pop(member) for member in names]
            arranged[name] = _stack(layers)
            _free(layers if consume else [])
    return arranged


def _stack(layers: Sequence[Any]) -> Any:
    first = layers[0]
    sharding = _with_spec(first, lambda spec: (None, *spec) if spec else ())
    if isinstance(first, jax.ShapeDtypeStruct):
        return jax.ShapeDtypeStruct((len(layers), *first.shape), first.dtype, sharding=sharding)
    return _jitted(jnp.stack, sharding)(layers)


def _unstack(stack: Any) -> list[Any]:
    sharding = _with_spec(stack, lambda spec: spec[1:])
    if isinstance(stack, jax.ShapeDtypeStruct):
        return [jax.ShapeDtypeStruct(stack.shape[1:], stack.dtype, sharding=sharding)] * stack.shape[0]
    return [_jitted(_layer_of, sharding)(stack, number) for number in range(len(stack))]


def _layer_of(stack: jax.Array, number: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(stack, number, keepdims=False)


@functools.cache
def _jitted(function: Any, sharding: NamedSharding | None) -> Any:
    return jax.jit(function, out_shardings=sharding)


def _with_spec(array: Any, change: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> NamedSharding | None:
    """A stack is split over the devices as each of its layers is."""
    sharding = getattr(array, "sharding", None)
    if not isinstance(sharding, NamedSharding):
        return None
    return NamedSharding(sharding.mesh, PartitionSpec(*change(tuple(sharding.spec))))


def _free(arrays: Sequence[Any]) -> None:
    for array in arrays:
        array.delete()
