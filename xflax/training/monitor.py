"""Watches training: the progress bar, TensorBoard, speed, and the check for a NaN loss."""

import collections
import math
import time
from pathlib import Path
from typing import Any

import jax

from xflax.errors import UserError
from xflax.progress import progress_bar
from xflax.training import hosts
from xflax.training.events import EventLog
from xflax.training.flops import FlopCount, peak_flops
from xflax.training.layout import Layout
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
        self._waiting: collections.deque[tuple[int, StepReport]] = collections.deque()
        self._writer: EventLog | None = None
        self._bar: Any = None
        self._last_time: float | None = None
        self._totals: collections.Counter[str] = collections.Counter()

    def start(self, step: int) -> None:
        if self._folder is not None:
            self._writer = EventLog(self._folder, step + 1)
            if self._wants_profile:
                self._profile = Profile(self._folder, step, self._steps)
                self._profile.reach(step)
        self._bar = progress_bar(f"{self._name}: training", self._steps, "step", initial=step)

    def record(self, step: int, report: StepReport) -> None:
        self._waiting.append((step, report))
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
        return self._speed(self._totals) if self._totals else {}

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._profile is not None:
            self._profile.stop()
        if self._writer is not None:
            self._writer.flush()

    def _read(self, step: int, report: StepReport) -> None:
        loss, tokens, token_pairs, target_tokens = map(float, jax.device_get(report))
        if not math.isfinite(loss):
            raise UserError(
                f"{self._name}: the loss or its gradient became NaN at step {step}, so training stopped. "
                "Lower Train.learning_rate, add Train.warmup_steps, or set Model.precision = 'float32'."
            )
        now = time.perf_counter()
        figures = {"loss": loss}
        if self._last_time is not None:
            work: Any = {"seconds": now - self._last_time, "tokens": tokens + target_tokens}
            work["flops"] = self._flops.total(tokens, token_pairs, target_tokens)
            self._totals.update(work)
            figures |= self._speed(work)
        self._last_time = now
        for name, value in figures.items():
            self.scalar(f"train/{name}", value, step)
        rate = f", {self.speed()['tokens_per_second']:,.0f} tokens/s" if self._totals else ""
        self._bar.set_postfix_str(f"loss {loss:.3f}{rate}", refresh=False)
        self._bar.update()

    def _speed(self, work: Any) -> dict[str, float]:
        flops = work["flops"] / work["seconds"]
        speed = {"tokens_per_second": work["tokens"] / work["seconds"], "model_flops_per_second": flops}
        return speed | ({"mfu": flops / self._peak} if self._peak else {})
