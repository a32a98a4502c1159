"""What a system that writes code would cost on a TPU slice."""

from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax import files
from xflax.benchmarks.mconala.splits import CodeSplits, read_code_splits
from xflax.data.plan import round_up
from xflax.errors import UserError
from xflax.experiment.code_engine import CodeEngine
from xflax.experiment.code_training import CodeStage, CodeTraining
from xflax.experiment.step_plan import SAMPLED_STEPS, Planner, Shapes, StepPlan, TaskPlan, placed
from xflax.formats.examples import TextExample
from xflax.learners.code.code_system import CodeSystem
from xflax.learners.code.piece_system import PieceSystem
from xflax.runtime.topology import bytes_per_device
from xflax.tasks.task import Task
from xflax.training.pace import Costs
from xflax.training.step import TrainStep

_STAND_IN = TextExample("0", "en", "a", label="a")


@dataclass(frozen=True)
class CodePlanner(Planner):
    def plan(self, task: Task) -> TaskPlan:
        """Each stage's train step, then the search of mBART and TAE. TranX's takes little memory."""
        experiment, steps = self.experiment, []
        splits, reason = self._local_splits(task)
        engine = CodeEngine(task, experiment, self.layout, splits.corpus if splits else [_STAND_IN])
        if splits and splits.train:
            training = CodeTraining(engine, splits)
            stages = {"pre-train": training.pretraining, "train": training.tuning}
            steps = [self._stage(name, stage) for name, stage in stages.items() if stage]
        elif experiment.train.total_steps(examples=1):
            steps = [self._worst_case(engine.system)]
        if isinstance(engine.system, PieceSystem):
            steps.append(self._search(engine.system))
        if not steps:
            raise UserError("With no training, TranX has no step to plan. Set Train.epochs above 0.")
        return TaskPlan(task.name, experiment.model.name, engine.precision, dict(self.layout.mesh.shape), reason, steps)

    def _local_splits(self, task: Task) -> tuple[CodeSplits | None, str | None]:
        """Data that is named must be sound, as in a run."""
        data = replace(self.experiment.data, download=False)
        if data.folder is None or files.is_remote(data.folder):
            return None, "no --data on this machine is given"
        return read_code_splits(task, replace(self.experiment, data=data)), None

    def _stage(self, name: str, stage: CodeStage) -> StepPlan:
        plan, system = stage.plan, stage.engine.system
        members = [plan.members(step) for step in range(min(plan.steps, SAMPLED_STEPS))]
        lengths = [(plan.pairs.source.lengths[part], plan.pairs.target.lengths[part]) for part in members]
        flops = fmean(system.flops.total(read.sum(), np.square(read).sum(), written.sum()) for read, written in lengths)
        step = StepPlan(name, plan.row_count, sum(plan.widths[-1]), {}, plan.padding_share, flops)
        batch = plan.pairs.assemble([], plan.row_count, plan.widths[-1])
        return self._training(step, stage.train_step(), batch, stage.selects)

    def _worst_case(self, system: CodeSystem) -> StepPlan:
        train, layout = self.experiment.train, self.layout
        rows = round_up(train.batch_size, layout.row_shards * train.accumulation)
        read, written = train.max_length, self.experiment.generate.max_length
        flops = train.batch_size * system.flops.total(read, read**2, written)
        step = StepPlan("train", rows, read + written, {}, 1 - train.batch_size / rows, flops)
        steps, costs = train.steps or 1, Costs(system.shapes, system.flops, layout, self.experiment.model.layers)
        pace = costs.training(steps, rows * (read + written))
        trainer = TrainStep(system.graph, system.loss, system.shapes, train, steps, layout, pace)
        batch = system.encode([_STAND_IN], Counter()).assemble([], rows, (read, written))
        return self._training(step, trainer, batch, train.eval_every > 0)

    def _training(self, step: StepPlan, trainer: TrainStep, batch: Shapes, selects: bool) -> StepPlan:
        state = trainer.abstract_state
        if selects:
            step.beside["best weights"] = bytes_per_device(placed(state.weights, self.layout.of_optimizer_state))
        shapes = {name: column.shape for name, column in batch.items()}
        self.compile(step, trainer.program, *trainer.abstract_inputs({}, shapes))
        if not step.fits:
            step.remedies = [*self.fewer_activations(step.rows), *self.fewer_weights()]
        return step

    def _search(self, system: PieceSystem) -> StepPlan:
        generator, weights = system.generator, placed(system.shapes, self.layout.of_weight)
        shape = generator.shapes[-1]

        def where(array: Any) -> jax.ShapeDtypeStruct:
            sharding = self.layout.rows if array.ndim else self.layout.replicated
            return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

        slots = jax.tree.map(where, generator.empty.eval_shape(weights, shape))
        step = StepPlan("search", shape.slots * system.search.beams, shape.room, {})
        self.compile(step, generator.advance, weights, slots, where(jax.ShapeDtypeStruct((), jnp.int32)))
        if not step.fits:
            halved = f"Train.eval_batch_tokens = {step.rows * step.row_length // 2} halves the cache."
            step.remedies = [*([halved] if shape.slots > self.layout.row_shards else []), *self.fewer_weights()]
        return step
