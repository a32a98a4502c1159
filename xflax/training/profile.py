"""Captures a profile of a few train steps, for TensorBoard's profile plugin or Perfetto."""

import tempfile
from pathlib import Path

import jax

from xflax import files
from xflax.progress import log

# The first steps compile.
_SKIPPED_STEPS, _STEPS = 5, 5


class Profile:
    """Covers the steps after `begin`, up to `end`. With no `folder` it traces nothing."""

    def __init__(self, folder: Path | None, first_step: int, steps: int) -> None:
        self.end = min(first_step + _SKIPPED_STEPS + _STEPS, steps)
        self.begin = max(self.end - _STEPS, min(first_step + 1, self.end - 1), first_step)
        self._folder = folder
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def reach(self, step: int) -> None:
        """Call it when `step` has finished on the devices."""
        if step == self.end:
            self.stop()
        elif step == self.begin and self._folder:
            self._scratch = tempfile.TemporaryDirectory()
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Tracing every Python call would slow the steps down.
            jax.profiler.start_trace(self._scratch.name, profiler_options=options)

    def stop(self) -> None:
        scratch, self._scratch = self._scratch, None
        if scratch and self._folder:
            with scratch:
                jax.profiler.stop_trace()
                files.copy_folder(Path(scratch.name), self._folder)
            log.info(f"A profile of steps {self.begin + 1} to {self.end} is in {self._folder}/plugins/profile.")
