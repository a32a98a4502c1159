"""Watches training: the progress bar, TensorBoard, speed, and the check for a NaN loss."""

import collections
import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.models.flops import FlopCount
from xflax.progress import progress_bar
from xflax.runtime import hosts
from xflax.runtime.layout import Layout
from xflax.runtime.peaks import peak_flops
from xflax.training.events import EventLog
from xflax.training.profile import Profile
from xflax.training.step import StepReport


class Monitor:
    """Only the first host writes to `folder`."""

    def __init__(
        self, name: str, steps: int, folder: Path | None, flops: FlopCount, layout: Layout, *, profile: bool = False
    ) -> None:
        self._name, self._steps, self._flops, self._lag = name, steps, flops, layout.lag
        self._folder, self._wants_profile = folder if hosts.is_first() else None, profile
        self._profile: Profile | None = None
        peak = peak_flops(layout.mesh.devices.flat[0])
        self._peak = peak and peak * layout.mesh.size
        self._waiting: collections.deque[tuple[int, int, StepReport]] = collections.deque()
        self._writer: EventLog | None = None
        self._bar: Any = None
        self._last_time: float | None = None
        self._running_seconds, self._compile_seconds = 0.0, 0.0
        self._totals: collections.Counter[str] = collections.Counter()

    def start(self, step: int) -> None:
        if self._folder is not None:
            self._writer = EventLog(self._folder, step + 1)
        if self._wants_profile:  # On every host, since all must end their dispatches at the same steps.
            self._profile = Profile(self._folder, step, self._steps)
            self._profile.reach(step)
        self._bar = progress_bar(f"{self._name}: training", self._steps, "step", initial=step)

    @property
    def stops(self) -> tuple[int, ...]:
        """The steps that must each be the last of a dispatch."""
        return tuple(range(self._profile.begin, self._profile.end + 1)) if self._profile else ()

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        self.catch_up()
        began = time.perf_counter()
        yield
        self._compile_seconds += time.perf_counter() - began

    @contextlib.contextmanager
    def running(self, *, is_timed: bool = True) -> Iterator[None]:
        """Around a dispatch, or a wait for one's result. A program's first run also loads it, and is not timed."""
        began = time.perf_counter()
        if is_timed and self._last_time is None:
            self._last_time, self._running_seconds = began, 0.0
        yield
        self._running_seconds += time.perf_counter() - began

    def record(self, step: int, count: int, report: StepReport) -> None:
        """A dispatch of `count` steps, up to `step`."""
        for values in report:
            values.copy_to_host_async()
        self._waiting.append((step, count, report))
        while len(self._waiting) > self._lag:
            self._read(*self._waiting.popleft())
        if self._profile is not None and step in (self._profile.begin, self._profile.end):
            self.catch_up()
            self._profile.reach(step)

    def catch_up(self) -> None:
        """Checks every step so far. The pause that follows is not counted as training time."""
        while self._waiting:
            self._read(*self._waiting.popleft())
        self._last_time = None

    def scalar(self, name: str, value: float, step: int) -> None:
        if self._writer is not None:
            self._writer.scalar(name, value, step)

    def speed(self) -> dict[str, float]:
        """Over the whole run. The host's share is the time spent neither dispatching steps nor waiting for them."""
        totals, figures = self._totals, {"compile_seconds": self._compile_seconds}
        if not totals:
            return figures
        figures["step_seconds"] = totals["seconds"] / totals["steps"]
        return figures | {"host_share": 1 - totals["running"] / totals["seconds"]} | self._speed(totals)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._profile is not None:
            self._profile.stop()
        if self._writer is not None:
            self._writer.close()

    def _read(self, step: int, count: int, report: StepReport) -> None:
        with self.running(is_timed=False):
            losses, *counts = (np.atleast_1d(values)[:count].tolist() for values in report)
        now, first = time.perf_counter(), step - count + 1
        for number, loss in enumerate(losses, first):
            if not math.isfinite(loss):
                raise UserError(
                    f"{self._name}: the loss or its gradient became NaN at step {number}, so training stopped. "
                    "Lower Train.learning_rate, add Train.warmup_steps, or set Model.precision = 'float32'."
                )
            self.scalar("train/loss", loss, number)
        if self._last_time is not None:
            tokens, token_pairs, target_tokens = map(sum, counts)
            work: Any = {"steps": count, "seconds": now - self._last_time, "running": self._running_seconds}
            work |= {"tokens": tokens + target_tokens, "flops": self._flops.total(tokens, token_pairs, target_tokens)}
            self._totals.update(work)
            for name, value in self._speed(work).items():
                self.scalar(f"train/{name}", value, step)
            self._last_time, self._running_seconds = now, 0.0
        rate = f", {self._totals['tokens'] / self._totals['seconds']:,.0f} tokens/s" if self._totals else ""
        self._bar.set_postfix_str(f"loss {losses[-1]:.3f}{rate}", refresh=False)
        self._bar.update(count)

    def _speed(self, work: Any) -> dict[str, float]:
        flops = work["flops"] / work["seconds"]
        speed = {"tokens_per_second": work["tokens"] / work["seconds"], "model_flops_per_second": flops}
        return speed | ({"mfu": flops / self._peak} if self._peak else {})
