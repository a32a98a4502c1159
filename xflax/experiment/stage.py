"""One stage of training in a run folder: the shared loop, with its monitor and checkpoints."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.config import Train
from xflax.data import pipeline
from xflax.experiment.run_folder import RunFolder
from xflax.models.params import Params
from xflax.progress import log
from xflax.runtime.layout import Layout
from xflax.training.flops import FlopCount
from xflax.training.loop import Selection, fit
from xflax.training.monitor import Monitor
from xflax.training.step import TrainStep


@dataclass(frozen=True)
class Stage:
    task: str
    plan: pipeline.Plan
    train: Train
    layout: Layout
    flops: FlopCount
    profile: bool
    # The sub-folder for the checkpoints and curves of a stage before the task's last.
    part: str = ""

    @property
    def name(self) -> str:
        return f"{self.task} {self.part}".strip()

    def describe(self, examples: int, precision: str) -> str:
        return (
            f"{self.name}: {self.plan.steps} steps over {examples} examples, in {precision} on "
            f"{self.layout.mesh.size} {self.layout.platform} device(s); "
            f"{self.plan.padding_share:.0%} of the rows is padding."
        )

    def run(
        self,
        folder: RunFolder,
        trainer: TrainStep,
        weights: Params,
        frozen: Params,
        evaluate: Callable[[Params, int], float] | None,
    ) -> tuple[Selection, dict[str, Any]]:
        """The chosen weights, and what to record about them."""
        plan, layout, started = self.plan, self.layout, time.perf_counter()
        if self.train.patience and not evaluate:
            log.warning(f"{self.name}: no dev set is scored during training, so Train.patience has no effect.")
        curves = self._within(folder.tensorboard(self.task))
        monitor = Monitor(self.name, plan.steps, curves, self.flops, layout, profile=self.profile)
        with self._checkpoints(folder) as checkpoints:
            chosen = fit(
                trainer,
                weights,
                frozen,
                lambda step: pipeline.batches(plan, step, layout.share, platform=layout.platform),
                train=self.train,
                steps=plan.steps,
                layout=layout,
                monitor=monitor,
                evaluate=evaluate,
                checkpoints=checkpoints,
            )
        return chosen, {
            "steps": chosen.last_step,
            "chosen_step": chosen.step,
            "dev_score": chosen.score,
            "padding_share": plan.padding_share,
            "seconds": time.perf_counter() - started,
            **monitor.speed(),
        }

    def _within(self, path: Path) -> Path:
        return path / self.part if self.part else path

    def _checkpoints(self, folder: RunFolder) -> contextlib.AbstractContextManager[Any]:
        path = self._within(folder.steps(self.task))
        if not self.train.checkpoint_every and not folder.exists(path):
            return contextlib.nullcontext()
        from xflax.training.checkpoints import Checkpoints  # Orbax takes a second or two to import.

        return Checkpoints(path, self.train.keep_checkpoints, folder.lock.check)
