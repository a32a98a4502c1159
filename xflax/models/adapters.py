"""Bottleneck and invertible adapters."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.models.layers import ACTIVATIONS, Dense

Site = Literal["attention", "output"]
# The slots of a stack.
LANGUAGE, TASK = "language", "task"
_INIT_STD = 0.02


@dataclass(frozen=True, kw_only=True)
class AdapterConfig:
    sites: tuple[Site, ...]
    # Whether it reads the sub-layer's normalised output, LN(x + f), as Pfeiffer's does, or f, as Houlsby's.
    reads_normalised: bool
    activation: str
    # The inner width in each layer; 0 where the layer is left out.
    widths: tuple[int, ...]
    invertible_width: int = 0

    @classmethod
    def named(
        cls,
        style: str,
        width: int,
        layers: int,
        *,
        reduction: int = 16,
        activation: str | None = None,
        invertible: bool = False,
        leave_out: Collection[int] = (),
    ) -> "AdapterConfig":
        is_pfeiffer = style == "pfeiffer"
        return cls(
            sites=("output",) if is_pfeiffer else ("attention", "output"),
            reads_normalised=is_pfeiffer,
            activation=activation or ("relu" if is_pfeiffer else "swish"),
            widths=tuple(0 if layer in leave_out else max(width // reduction, 1) for layer in range(layers)),
            invertible_width=width // 4 if invertible else 0,
        )


# (slot, config), from the bottom up. The slot, such as "language", is a part of its parameters' names.
Stack = tuple[tuple[str, AdapterConfig], ...]


class Bottleneck(nnx.Module):
    def __init__(self, width: int, inner: int, activation: str, *, rngs: nnx.Rngs) -> None:
        self.down = Dense(width, inner, rngs=rngs)
        self.up = Dense(inner, width, rngs=rngs)
        self.activation = activation

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.up(ACTIVATIONS[self.activation](self.down(x)))


class StackedAdapters(nnx.Module):
    """The adapters at one site of one layer. With none, it is the plain sub-layer's LN(x + f)."""

    def __init__(self, stack: Stack, layer: int, site: Site, width: int, *, rngs: nnx.Rngs) -> None:
        self.stack = tuple((slot, config) for slot, config in stack if site in config.sites and config.widths[layer])
        for slot, config in self.stack:
            setattr(self, slot, Bottleneck(width, config.widths[layer], config.activation, rngs=rngs))

    def __call__(self, x: jax.Array, update: jax.Array, norm: Callable[[jax.Array], jax.Array]) -> jax.Array:
        for slot, config in self.stack:
            update = update + getattr(self, slot)(norm(x + update) if config.reads_normalised else update)
        return norm(x + update)


class Invertible(nnx.Module):
    """NICE's additive coupling, on the embeddings. Only the first adapter of a stack contributes one."""

    def __init__(self, stack: Stack, width: int, *, rngs: nnx.Rngs) -> None:
        self.slot = stack[0][0] if stack and stack[0][1].invertible_width else None
        if self.slot:
            config = stack[0][1]
            halves = {
                name: Bottleneck(width // 2, config.invertible_width, config.activation, rngs=rngs) for name in "FG"
            }
            setattr(self, self.slot, nnx.Dict(halves))

    def __call__(self, x: jax.Array) -> jax.Array:
        if not self.slot:
            return x
        coupling = getattr(self, self.slot)
        first, second = jnp.split(x, 2, axis=-1)
        first = first + coupling["F"](second)
        return jnp.concatenate([first, second + coupling["G"](first)], axis=-1)

    def inverse(self, x: jax.Array) -> jax.Array:
        if not self.slot:
            return x
        coupling = getattr(self, self.slot)
        first, second = jnp.split(x, 2, axis=-1)
        second = second - coupling["G"](first)
        return jnp.concatenate([first - coupling["F"](second), second], axis=-1)


def slot_of(parameter: str) -> str | None:
    """The adapter that a parameter belongs to, if any."""
    _, found, rest = parameter.partition("adapters/")
    return rest.partition("/")[0] if found else None


def layer_of(parameter: str) -> int | None:
    parts = parameter.split("/")
    return int(parts[2]) if parts[1] == "layers" else None


def draw_weights(shapes: Mapping[str, jax.Array], slot: str, seed: int) -> dict[str, np.ndarray]:
    """A new adapter: normal kernels and zero biases, so it starts near the identity but not at it."""
    rng = np.random.default_rng(seed)
    return {
        name: rng.normal(0, _INIT_STD * name.endswith("kernel"), shapes[name].shape).astype(np.float32)
        for name in sorted(shapes)
        if slot_of(name) == slot
    }


def switched_off(weights: Mapping[str, jax.Array], layers: Collection[int] | None = None) -> dict[str, jax.Array]:
    """Drops the adapters of these layers, or with none given all, the invertible one too.

    A zero up-projection adds exactly nothing, so the shapes, and the compiled program, stay the same.
    """
    return {
        name: weight * 0
        if slot_of(name) and "/up/" in name and (layers is None or layer_of(name) in layers)
        else weight
        for name, weight in weights.items()
    }
