"""Runs an attention kernel beside XLA's attention on a device, to learn whether it is right and how fast."""

import functools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.models.attention import attend

Attention = Callable[..., jax.Array]

# A run waits for its trial, so XLA tunes nothing. Nor may it wait for other hosts, which run no trial.
_QUICK_TO_COMPILE: dict[str, Any] = {
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_shard_autotuning": False,
}
# Noise must not decide, since the choice changes a run's rounding.
_CLEARLY_SLOWER = 1.25
_REPEATS = (32, 128, 512)
# Trials compile side by side, but must not time each other.
_timing = threading.Lock()


class Trial:
    """Both sides' result and gradients on packed rows of `shape`, (rows, length, heads, head width), in bfloat16."""

    def __init__(
        self,
        kernel: Attention,
        place: jax.sharding.Sharding,
        shape: tuple[int, int, int, int],
        dropout_rate: float,
        window: int | None = None,
    ) -> None:
        random, (rows, length, _, _) = np.random.default_rng(0), shape
        arrays = list((4 * random.random((4, *shape), np.float32) - 2).astype(jnp.bfloat16))
        segment_ids = (1 + (random.random((rows, length)) < 3 / length).cumsum(1)).astype(np.int32)
        segment_ids[:, length - length // 10 :] = 0
        self._inputs = jax.device_put((arrays, segment_ids, random.integers(2**32, size=2, dtype=np.uint32)), place)
        devices: Any = place.device_set
        options = _QUICK_TO_COMPILE if next(iter(devices)).platform == "gpu" else None

        def compiled(function: Attention) -> Any:
            function = function if window is None else functools.partial(function, window=window)
            return jax.jit(_repeated(function, dropout_rate)).lower(np.int32(1), *self._inputs).compile(options)

        with ThreadPoolExecutor(2) as pool:
            self._programs = list(pool.map(compiled, (kernel, attend)))

    def error(self) -> float:
        """The largest among the result and the three gradients, relative to its norm. Infinite for a NaN."""
        found, expected = (np.asarray(program(np.int32(1), *self._inputs), np.float32) for program in self._programs)
        squares = np.square(found - expected).reshape(4, -1).sum(1) / np.square(expected).reshape(4, -1).sum(1)
        return math.inf if np.isnan(squares).any() else math.sqrt(squares.max())

    def is_clearly_slower(self) -> bool:
        """Only if ever longer timings all say so: other threads may be using the host and the device."""
        timings = ([self._seconds(program, repeats) for program in self._programs] for repeats in _REPEATS)
        with _timing:
            return all(kernel > _CLEARLY_SLOWER * plain for kernel, plain in timings)

    def _seconds(self, program: Any, repeats: int) -> float:
        start = time.perf_counter()
        jax.block_until_ready(program(np.int32(repeats), *self._inputs))
        return time.perf_counter() - start


def _repeated(function: Attention, dropout_rate: float) -> Callable[..., list[jax.Array]]:
    """One program serves both to check and to time, and its loop keeps the host out of the timing."""

    def run(repeats: jax.Array, arrays: list[jax.Array], segment_ids: jax.Array, seed: jax.Array) -> list[jax.Array]:
        def once(number: jax.Array, previous: list[jax.Array]) -> list[jax.Array]:
            # Each round takes the last one's outputs and a new key, or XLA would move work out of the loop.
            *inputs, direction = previous
            key = jax.random.wrap_key_data(seed + number.astype(jnp.uint32), impl="threefry2x32")
            options = {"dropout_rate": dropout_rate, "dropout_key": key}
            result, backward = jax.vjp(lambda *inputs: function(*inputs, segment_ids, **options), *inputs)
            return [result, *backward(direction)]

        return jax.lax.fori_loop(0, repeats, once, arrays)

    return run
