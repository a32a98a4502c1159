"""The process that a run works in: its compile cache, and what to record about it."""

import importlib.metadata
import logging
import platform
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import jax

import xflax
from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.runtime import hosts
from xflax.runtime.layout import Layout

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "transformers", "tokenizers")


def use_compile_cache(worker: int = 0) -> None:
    """For commands only: it changes JAX's global settings. A cache that the user set is kept."""
    # Only host 0 writes to it. The others would compile anyway, and on GPUs may wait for its share of the autotuning.
    if jax.config.values["jax_compilation_cache_dir"] is None and hosts.count() == 1:
        # JAX's writes are not atomic, and workers side by side compile the same programs at the same moment.
        name = f"compiled-{worker}" if worker else "compiled"
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder(name)))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def pass_over_idle_libtpu() -> None:
    """For commands only. With libtpu installed and no TPU, starting JAX would print a screen of errors."""
    # On a TPU VM, importing JAX has already set the platforms. GPUs come as plug-ins.
    if jax.config.values["jax_platforms"] is None and find_spec("libtpu") and not find_spec("jax_plugins"):
        jax.config.update("jax_platforms", "cpu")


def quieten_orbax() -> None:
    """For commands only. Orbax logs a traceback for each failure that it then raises."""
    logging.getLogger("absl").addFilter(lambda record: record.levelno >= logging.CRITICAL)
    report = sys.unraisablehook

    def unless_loop_is_closed(unraisable: Any) -> None:
        # After one write has failed, Orbax closes its event loop under those still on their way.
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = unless_loop_is_closed


def check_hosts(experiments: Sequence[Experiment]) -> None:
    if jax.process_count() != hosts.count():
        raise UserError(
            f"JAX sees {jax.process_count()} host(s), but the environment names {hosts.count()}. Set "
            "XFLAX_COORDINATOR, XFLAX_PROCESSES and XFLAX_PROCESS_ID on each, or on a TPU slice XFLAX_COORDINATOR=auto."
        )
    # Paths may differ from host to host; what lies there is compared later.
    paths = ("Run.out", "Run.import_paths", "Data.folder", "Model.name")
    settings = {
        f"{experiment.task}/{name}": repr(value)
        for experiment in experiments
        for name, value in experiment.settings().items()
        if name not in paths
    }
    hosts.check_same("settings", {"the version of xflax": xflax.__version__, **settings})


def describe(layout: Layout) -> dict[str, Any]:
    versions = {"xflax": xflax.__version__, "python": platform.python_version()}
    devices = {
        "platform": layout.platform,
        "kind": layout.mesh.devices.flat[0].device_kind,
        "count": layout.mesh.size,
        "hosts": jax.process_count(),
        "mesh": dict(layout.mesh.shape),
    }
    return {
        "versions": versions | {name: importlib.metadata.version(name) for name in _PACKAGES},
        "devices": devices,
    }
