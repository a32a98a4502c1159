"""The host's memory, which on a CPU is also the device's, and what an accelerator has to spare."""

import ctypes
import functools
import platform
from importlib.util import find_spec
from typing import Any

import jax

from xflax.runtime import hosts

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
# Free memory comes in pieces.
_ROOM_MARGIN = 1.5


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


def has_room_for_copy(tree: Any) -> bool:
    """Whether the devices can hold these arrays twice, on top of the most that they have held. A CPU never says so."""
    shards = [array.addressable_shards[0] for array in jax.tree.leaves(tree)]
    memory = shards[0].device.memory_stats() or {}
    spare = memory.get("bytes_limit", 0) - memory.get("peak_bytes_in_use", 0)
    return spare > _ROOM_MARGIN * sum(shard.data.nbytes for shard in shards)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
