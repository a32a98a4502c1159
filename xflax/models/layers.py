"""Building blocks that behave as PyTorch's do."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models.lookup import take_rows

Batch = dict[str, jax.Array]

_tanh_gelu = functools.partial(jax.nn.gelu, approximate=True)


def _exact_gelu(x: jax.Array) -> jax.Array:
    # jax.nn.gelu uses erfc, which XLA expands into several times erf's arithmetic.
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * math.sqrt(0.5)))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": _exact_gelu,
    "gelu_new": _tanh_gelu,
    "gelu_pytorch_tanh": _tanh_gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
    "tanh": jnp.tanh,
}


def precision_of(x: jax.Array) -> str | None:
    """Left alone, TPUs and GPUs multiply float32 at lower precision."""
    return "highest" if x.dtype == jnp.float32 else None


class Dense(nnx.Module):
    """Keeps float32 weights and computes in its input's type."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs, std: float = 0.02, bias: bool = True) -> None:
        self.kernel = nnx.Param(std * jax.random.normal(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        product = jnp.matmul(x, self.kernel[...].astype(x.dtype), precision=precision_of(x))
        return product if self.bias is None else product + self.bias[...].astype(x.dtype)


class LayerNorm(nnx.Module):
    """Takes its statistics in float32 and returns its input's type."""

    def __init__(self, width: int, epsilon: float, *, bias: bool = True) -> None:
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width)) if bias else None
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        centred = x.astype(jnp.float32)
        centred -= centred.mean(-1, keepdims=True)
        normalised = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + self.epsilon)
        scaled = normalised * self.scale[...]
        return (scaled if self.bias is None else scaled + self.bias[...]).astype(x.dtype)


class RmsNorm(nnx.Module):
    """A LayerNorm that neither centres nor shifts."""

    def __init__(self, width: int, epsilon: float) -> None:
        self.scale, self.epsilon = nnx.Param(jnp.ones(width)), epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        normalised = wide * jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + self.epsilon)
        return (normalised * self.scale[...]).astype(x.dtype)


class Embedding(nnx.Module):
    def __init__(self, rows: int, width: int, *, rngs: nnx.Rngs, std: float = 0.02) -> None:
        self.embedding = nnx.Param(std * jax.random.normal(rngs.params(), (rows, width)))

    def __call__(self, ids: jax.Array) -> jax.Array:
        return take_rows(self.embedding[...], ids)


def tied_logits(states: jax.Array, table: jax.Array) -> jax.Array:
    flat, table = states.reshape(-1, states.shape[-1]), table.astype(states.dtype)
    logits = jnp.einsum("tw,vw->tv", flat, table, precision=precision_of(flat), preferred_element_type=jnp.float32)
    return logits.reshape(*states.shape[:-1], -1)


def split_key(key: jax.Array | None, count: int) -> list[jax.Array | None]:
    """Models take a dropout key per call; None means no dropout."""
    return [None] * count if key is None else list(jax.random.split(key, count))


def dropout(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    if key is None or rate == 0:
        return x
    index = jnp.zeros(x.shape, jnp.uint32)
    for axis, size in enumerate(x.shape):
        index = index * jnp.uint32(size) + jax.lax.broadcasted_iota(jnp.uint32, x.shape, axis)
    return jnp.where(chance(key, index, rate), 0, x / (1 - rate))


def chance(key: jax.Array, index: jax.Array, probability: float) -> jax.Array:
    """True with that probability, independently for each distinct index."""
    return is_among_lowest(random_bits(key, index), probability)


def is_among_lowest(bits: jax.Array, share: float) -> jax.Array:
    return bits < jnp.uint32(min(round(share * 2**32), 2**32 - 1))


def random_bits(key: jax.Array, index: jax.Array) -> jax.Array:
    """A keyed hash of each index (MurmurHash3's finaliser).

    It needs far less arithmetic than threefry and, unlike the rbg generator, splits over any mesh
    with no communication and the same result.
    """
    multiplier, offset = jax.random.key_data(key)[:2]
    return scramble(index.astype(jnp.uint32) * (multiplier | 1) + offset)


def scramble(bits: jax.Array) -> jax.Array:
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
