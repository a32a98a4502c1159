"""A module as a graph and a flat dictionary of arrays, the form that is sharded, trained and saved."""

from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx, traverse_util

from xflax.models.stacking import members

Params = dict[str, jax.Array]


@dataclass(frozen=True, eq=False)
class _Graph:
    structure: Any
    rest: Any


def split(module: nnx.Module) -> tuple[Any, Params]:
    """Names are paths, such as encoder/layers/0/query/kernel. What is no nnx.Param stays in the graph, untrained."""
    structure, state, *rest = nnx.split(module, nnx.Param, ...)
    graph = _Graph(structure, *rest)
    flat = traverse_util.flatten_dict(nnx.to_pure_dict(state))
    return graph, {"/".join(map(str, path)): value for path, value in flat.items()}


def merge(graph: Any, params: Params) -> Any:
    """A stack goes whole to each of its layers, which only `through_layers` can then apply."""
    by_path = {
        tuple(int(part) if part.isdecimal() else part for part in member.split("/")): value
        for name, value in params.items()
        for member in members(name)
    }
    return nnx.merge(graph.structure, traverse_util.unflatten_dict(by_path), graph.rest, copy=True)
