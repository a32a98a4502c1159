"""A module as a graph and a flat dictionary of arrays, the form that is sharded, trained and saved."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from flax import nnx, traverse_util

from xflax.models.stacking import members

Params = dict[str, jax.Array]


@dataclass(frozen=True, eq=False)
class _Graph:
    structure: Any
    rest: Any
    prepare: Callable[[Params], Params] = dict


def split(module: nnx.Module) -> tuple[Any, Params]:
    """Names are paths, such as encoder/layers/0/query/kernel. What is no nnx.Param stays in the graph, untrained."""
    structure, state, *rest = nnx.split(module, nnx.Param, ...)
    graph = _Graph(structure, rest[0])
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(state))
    return graph, {"/".join(map(str, path)): value for path, value in flat.items()}


def preparing(graph: Any, prepare: Callable[[Params], Params]) -> Any:
    """A graph whose module gets what `prepare` makes of the weights."""
    return replace(graph, prepare=prepare)


def merge(graph: Any, params: Params) -> Any:
    """A stack goes whole to each of its layers, which only `through_layers` can then apply."""
    by_path = {
        tuple(int(part) if part.isdecimal() else part for part in member.split("/")): value
        for name, value in graph.prepare(params).items()
        for member in members(name)
    }
    return nnx.merge(graph.structure, traverse_util.unflatten_dict(by_path), graph.rest, copy=True)
