"""`models.attention.attend` as one Pallas launch forward and one backward: Triton on a GPU, Mosaic on a TPU."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl

from xflax.kernels import attention_tiles
from xflax.kernels.attention_tiles import LANES, Program, Ref, Tiling

_GPU_FORWARD = Tiling(block=64, step=64, warps=4, stages=2)
_GPU_BACKWARD = Tiling(block=64, step=64, warps=4, stages=2)
_GPU_SMALLEST_BLOCK, _GPU_HEAD_WIDTHS = 32, (16, 32, 64, 128)
_TPU_LARGEST_BLOCK = 4 * LANES


@dataclass(frozen=True)
class Kernel:
    platform: str
    forward: Tiling
    backward: Tiling
    interpret: bool = False

    def __call__(
        self,
        query: jax.Array,
        keys: jax.Array,
        values: jax.Array,
        segment_ids: jax.Array,
        *,
        dropout_rate: float = 0.0,
        dropout_key: jax.Array | None = None,
        window: int | None = None,
        first_row: jax.Array | int = 0,
        first_head: jax.Array | int = 0,
        all_heads: int | None = None,
    ) -> jax.Array:
        """`attend`. For a part of the batch, the last three say where it lies, so that it drops what the whole does."""
        _, length, heads, _ = query.shape
        all_heads = all_heads or heads
        if dropout_key is None or not dropout_rate:
            dropout_rate, seed = 0.0, jnp.zeros(2, jnp.uint32)
        else:
            seed = jax.random.key_data(dropout_key)[:2]
            earlier_heads = first_row * all_heads + first_head
            if isinstance(earlier_heads, jax.Array) or earlier_heads:
                first_index = jnp.asarray(earlier_heads, jnp.uint32) * np.uint32(length * length)
                seed = jnp.stack([seed[0], seed[1] + first_index * (seed[0] | 1)])
        launcher = _Launcher(self, dropout_rate, all_heads, window)
        return _attend_once_traced(launcher, query, keys, values, segment_ids, seed)


def kernel_for(platform: str, length: int, head_width: int) -> Kernel | None:
    """None for a shape that it cannot tile. A CPU interprets the GPU's kernel, which is good only for checking it."""
    if platform == "tpu":
        if length % LANES:
            return None
        block = max(size for size in range(LANES, _TPU_LARGEST_BLOCK + 1, LANES) if length % size == 0)
        return Kernel("tpu", Tiling(block, block), Tiling(block, block))
    if length % _GPU_SMALLEST_BLOCK or head_width not in _GPU_HEAD_WIDTHS:
        return None
    forward, backward = (
        replace(tiling, block=math.gcd(tiling.block, length), step=math.gcd(tiling.step, length))
        for tiling in (_GPU_FORWARD, _GPU_BACKWARD)
    )
    return Kernel("gpu", forward, backward, interpret=platform == "cpu")


@dataclass(frozen=True)
class _Launcher:
    kernel: Kernel
    dropout_rate: float
    all_heads: int
    window: int | None

    def __call__(
        self,
        body: Callable[..., None],
        tiling: Tiling,
        segment_ids: jax.Array,
        seed: jax.Array,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> list[jax.Array]:
        """Each input and output is (rows, length, heads, head width), or (rows, heads, length)."""
        rows, length, heads, width = inputs[0].shape
        is_tpu = self.kernel.platform == "tpu"

        def spec(shape: tuple[int | None, ...], index: Callable[[Any, Any], tuple[Any, ...]]) -> pl.BlockSpec:
            # A head's blocks are neighbours in the grid, and so find its keys in the cache.
            return pl.BlockSpec(shape, lambda *at: index(at[0 if is_tpu else 2], at[1]))

        def spec_of(x: Any) -> pl.BlockSpec:
            if x.ndim == 3 or is_tpu:
                shape = (1, length) if x.ndim == 3 else (length, width)
                return spec((None, None, *shape), lambda row, head: (row, head, 0, 0))
            return spec((None, length, width), lambda row, head: (row, 0, head))

        def arranged(x: jax.Array) -> jax.Array:
            if x.ndim == 3:
                return x[:, :, None]
            # A TPU's blocks take whole lanes, which one head of a token does not fill.
            return x.swapaxes(1, 2) if is_tpu else x.reshape(rows, length, heads * width)

        def run(segments: Ref, seed: Ref, *refs: Ref) -> None:
            options: Any = {"dropout_rate": self.dropout_rate, "all_heads": self.all_heads, "window": self.window}
            body(Program(segments, seed, tiling=tiling, is_tpu=is_tpu, **options), *refs)

        grid = (rows, heads, length // tiling.block)
        compiler_params, seed_spec = _backend(is_tpu, tiling)
        results = pl.pallas_call(
            run,
            out_shape=[jax.eval_shape(arranged, x) for x in outputs],
            grid=grid if is_tpu else grid[::-1],
            in_specs=[spec((None, 1, length), lambda row, _: (row, 0, 0)), seed_spec, *map(spec_of, inputs)],
            out_specs=[spec_of(x) for x in outputs],
            compiler_params=compiler_params,
            interpret=self.kernel.interpret,
            name=f"attention_{body.__name__}",
        )(segment_ids[:, None].astype(jnp.int32), seed, *map(arranged, inputs))
        return [
            result.swapaxes(1, 2) if is_tpu and x.ndim == 4 else result.reshape(x.shape)
            for result, x in zip(results, outputs, strict=True)
        ]


def _backend(is_tpu: bool, tiling: Tiling) -> tuple[Any, pl.BlockSpec]:
    """The compiler's options, and where the seed lives. Neither backend is imported for the other's sake."""
    if is_tpu:
        from jax.experimental.pallas import tpu

        options = tpu.CompilerParams(dimension_semantics=("parallel", "parallel", "arbitrary"))
        return options, pl.BlockSpec(memory_space=tpu.SMEM)
    from jax.experimental.pallas import triton

    return triton.CompilerParams(num_warps=tiling.warps, num_stages=tiling.stages), pl.BlockSpec((2,), lambda *_: (0,))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    launch: _Launcher, query: jax.Array, keys: jax.Array, values: jax.Array, segment_ids: jax.Array, seed: jax.Array
) -> jax.Array:
    return launch(attention_tiles.forward, launch.kernel.forward, segment_ids, seed, (query, keys, values), [query])[0]


def _forward(
    launch: _Launcher, query: jax.Array, keys: jax.Array, values: jax.Array, segment_ids: jax.Array, seed: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    rows, length, heads, _ = query.shape
    inputs, outputs = (query, keys, values), (query, jax.ShapeDtypeStruct((rows, heads, length), jnp.float32))
    result, log_sums = launch(attention_tiles.forward, launch.kernel.forward, segment_ids, seed, inputs, outputs)
    return result, (segment_ids, seed, *inputs, result, log_sums)


def _backward(launch: _Launcher, saved: tuple[jax.Array, ...], d_result: jax.Array) -> tuple[jax.Array | None, ...]:
    segment_ids, seed, *inputs = *saved, d_result
    return *launch(attention_tiles.backward, launch.kernel.backward, segment_ids, seed, inputs, inputs[:3]), None, None


_attend.defvjp(_forward, _backward)
# Unrolled layers then share one trace and one lowering of each kernel.
_attend_once_traced = jax.jit(_attend, static_argnums=0)
