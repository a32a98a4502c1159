"""LoRA: a product of two thin matrices that is added to a kernel before the model sees it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Adapter
from xflax.errors import UserError, suggest
from xflax.models import params
from xflax.models.adapters import slot_of
from xflax.models.checkpoint import Naming
from xflax.models.params import Params

# Between a module's path and an adapter's slot, in the names of its two matrices.
_MARK = "/low_rank_adapters/"
_ALL = "all-linear"
_USUAL_TARGETS = ("/query", "/value", "/query_key_value")


@dataclass(frozen=True)
class LoraConfig:
    # By the path of each module that it changes.
    ranks: tuple[tuple[str, int], ...]
    # A saved adapter's scale is multiplied into its matrices, unless it is the one being trained.
    scale: float = 1.0


@dataclass(frozen=True)
class Base:
    """What LoRA needs to know of the model that it lies in."""

    # Its hub name, or its folder's name.
    name: str
    shapes: Params
    name_of: Naming
    # What the names of its tensors may or may not start with, and the starts of those that the task has no use for.
    prefix: str = ""
    unused: tuple[str, ...] = ()

    @functools.cached_property
    def linears(self) -> dict[str, str]:
        """Transformers' name for each linear layer, by its path."""
        return {
            name.removesuffix("/kernel"): self.name_of(name).removesuffix(".weight")
            for name, shape in self.shapes.items()
            if name.endswith("/kernel") and shape.ndim == 2
        }

    def new_config(self, settings: Adapter) -> LoraConfig:
        """As in PEFT, a target is the end of a module's name. Heads are trained whole, and so are never one."""
        inner = {path: name for path, name in self.linears.items() if "/layers/" in path}
        chosen = {path for path in inner if path.endswith(_USUAL_TARGETS) and not settings.targets}
        for target in settings.targets:
            found = {path for path, name in inner.items() if target == _ALL or f".{name}".endswith(f".{target}")}
            if not found:
                known = [*dict.fromkeys(name.rpartition(".")[2] for name in inner.values()), _ALL]
                raise UserError(
                    f"Adapter.targets: {self.name} has no linear layer {target!r}. {suggest(target, known)}"
                )
            chosen |= found
        if not (kept := [path for path in inner if path in chosen and _layer(path) not in settings.leave_out]):  # type: ignore[operator]
            raise UserError(f"LoRA would change no layer of {self.name}. Check Adapter.targets and Adapter.leave_out.")
        return LoraConfig(tuple((path, settings.rank) for path in kept), settings.alpha / settings.rank)


def matrices(path: str, slot: str) -> tuple[str, str]:
    """The names of PEFT's A and B."""
    return f"{path}{_MARK}{slot}/down/kernel", f"{path}{_MARK}{slot}/up/kernel"


def attached(graph: Any, shapes: Params, adapters: Sequence[tuple[str, LoraConfig]]) -> tuple[Any, Params]:
    """A model's graph and shapes, with an adapter in each slot."""
    added: dict[str, Any] = {}
    for slot, config in adapters:
        for path, rank in config.ranks:
            (inputs, outputs), (down, up) = shapes[f"{path}/kernel"].shape, matrices(path, slot)
            added[down], added[up] = (
                jax.ShapeDtypeStruct(size, np.float32) for size in ((inputs, rank), (rank, outputs))
            )
    scales = {slot: config.scale for slot, config in adapters}
    return (params.preparing(graph, functools.partial(folded, scales=scales)) if added else graph), shapes | added


def folded(weights: Mapping[str, Any], scales: Mapping[str, float]) -> Params:
    """With each adapter added to its kernel, in float32: bfloat16 would round a small update away."""
    whole = {name: weight for name, weight in weights.items() if _MARK not in name}
    for name in sorted(name for name in weights if _MARK in name and name.endswith("/down/kernel")):
        path, slot = name.partition(_MARK)[0], str(slot_of(name))
        update = jnp.matmul(*(weights[matrix] for matrix in matrices(path, slot)), precision="highest")
        whole[f"{path}/kernel"] = whole[f"{path}/kernel"] + scales[slot] * update
    return whole


def draw_weights(shapes: Params, slot: str, seed: int) -> dict[str, np.ndarray]:
    """As PEFT's: A is uniform and B is zero, so a new adapter changes nothing."""
    rng, own = np.random.default_rng(seed), [name for name in sorted(shapes) if slot_of(name) == slot]
    limits = {name: shapes[name].shape[0] ** -0.5 * name.endswith("/down/kernel") for name in own}
    return {name: rng.uniform(-limit, limit, shapes[name].shape).astype(np.float32) for name, limit in limits.items()}


def _layer(path: str) -> int:
    return int(path.partition("/layers/")[2].partition("/")[0])
