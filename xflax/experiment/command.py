"""Sets a process up to run models. For commands only: it changes global settings."""

import contextlib
import gc
import os
from collections.abc import Iterator

from xflax.runtime import cluster, preemption

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


@contextlib.contextmanager
def as_command(worker: int = 0) -> Iterator[None]:
    """Joins the job's other hosts, and sets this process up to run models."""
    # Before JAX is imported. tf.data would warn at every step that lasts ten seconds.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with _collecting_seldom(), cluster.joined(), preemption.handling_sigterm():
        from xflax.experiment.environment import pass_over_idle_libtpu, quieten_orbax, use_compile_cache
        from xflax.runtime.host_memory import keep_freed_memory

        use_compile_cache(worker)
        pass_over_idle_libtpu()
        keep_freed_memory()
        quieten_orbax()
        yield


@contextlib.contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Imports, tokenizers and tracing make millions of lasting objects, which Python would search again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def as_command_or_pool(parallel: int) -> contextlib.AbstractContextManager[None]:
    """A pool leaves JAX and the devices to its workers."""
    return as_command() if parallel == 1 else preemption.handling_sigterm()
