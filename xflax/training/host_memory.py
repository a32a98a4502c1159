"""The host's memory, which on a CPU is also the device's."""

import ctypes
import functools
import platform
import tempfile
import weakref
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np

from xflax.training import hosts

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_BYTES_WORTH_A_FILE = 100_000_000


def keep_freed_memory() -> None:
    """For commands only, before JAX starts. On one CPU device, lets each step reuse the last one's scratch memory.

    XLA allocates that memory anew at every call. glibc would hand it back to the kernel each time, and faulting it
    in again takes about a fifth of a train step. Other freed memory is kept too, until `release_freed_memory`.
    """
    settings = jax.config.values
    may_have_accelerator = settings["jax_platforms"] != "cpu" and (find_spec("libtpu") or find_spec("jax_plugins"))
    if may_have_accelerator or settings["jax_num_cpu_devices"] > 1 or hosts.count() > 1 or not (glibc := _glibc()):
        return
    # Only the main thread's heap can hold a block of over 64 MB.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    glibc.mallopt(_MMAP_MAX, 0)
    glibc.mallopt(_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Hands back what loading, compiling, evaluating or saving has left free. It changes no setting."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


def set_aside(array: jax.Array) -> Callable[[], jax.Array]:
    """A way to get the array back. A large one in the host's memory waits in a nameless temporary file."""
    shape, dtype, sharding = array.shape, array.dtype, array.sharding
    devices: set[Any] = sharding.device_set
    if array.nbytes < _BYTES_WORTH_A_FILE or [device.platform for device in devices] != ["cpu"]:
        return lambda: array
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        file.write(np.asarray(array).data)
        file.flush()
    except OSError:  # With no room for it, it stays in memory.
        return lambda: array

    def read() -> jax.Array:
        return jax.device_put(np.memmap(file, dtype, "r", shape=shape), sharding)

    weakref.finalize(read, file.close)
    return read


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
