"""What a task would cost on a TPU slice, found by compiling its real steps from shapes alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import jax
import numpy as np

from xflax import files
from xflax.config import Experiment
from xflax.data.hub_data import is_on_hub
from xflax.data.plan import round_up
from xflax.errors import UserError
from xflax.learners.base import Learner, Program, Stage, learner_class
from xflax.progress import log
from xflax.runtime.layout import Layout
from xflax.runtime.topology import Cost, OutOfMemoryError, bytes_per_device, compiled_cost
from xflax.tasks.registry import benchmark_of, task_of
from xflax.tasks.splits import Splits, read_splits, trains
from xflax.tasks.task import Task
from xflax.training.step import TrainStep

_SAMPLED_STEPS = 200


@dataclass
class StepEstimate:
    """One compiled step, at its largest batch. Sizes are bytes on one chip."""

    name: str
    rows: int
    row_length: int
    # What stays on the chip while the step runs, without being its input.
    beside: dict[str, int]
    padding_share: float | None = None
    # The arithmetic that an average step's real tokens need, on all chips together.
    model_flops: float | None = None
    fused_attention: bool = False
    cost: Cost | None = None
    refusal: str | None = None
    memory: int | None = None
    fits: bool = False
    remedies: list[str] = field(default_factory=list)


@dataclass
class TaskEstimate:
    task: str
    model: str
    precision: str
    mesh: dict[str, int]
    # Why this is the worst case; None if it is of the real data.
    worst_case_reason: str | None
    steps: list[StepEstimate]


def estimate_task(experiment: Experiment, devices: Sequence[Any]) -> TaskEstimate:
    task, layout = task_of(experiment), Layout(experiment.mesh, devices)
    if files.is_remote(experiment.model.name):
        raise UserError(
            f"Reading {experiment.model.name} would download its weights. Give --model the model that it was "
            "trained from, or a folder with its config.json and tokenizer files."
        )
    splits, reason = _local_splits(task, experiment)
    if splits is None:
        if task.read_labels or (task.family.has_classes and not task.labels):
            raise UserError(f"{task.name} takes its labels from its data, but {reason}.")
        stand_ins = {"en": [task.family.stand_in("0", "abcd", task.labels)]}
        splits = Splits(train=stand_ins, test=stand_ins if experiment.is_tested else {}, labels=task.labels)
    learner = learner_class(task, experiment)(replace(task, labels=splits.labels), experiment, layout, splits)
    estimator, steps = Estimator(learner, devices[0].device_memory_bytes_limit), []
    if trains(task, experiment):
        steps = [estimator.worst_case()] if reason else list(map(estimator.stage, learner.stages()))
    if splits.test and (program := learner.prediction_program()):
        steps.append(estimator.prediction(program._replace(padding_share=None) if reason else program))
    if not steps:
        raise UserError("With no training, this model has no step to plan. Set Train.epochs above 0.")
    return TaskEstimate(task.name, experiment.model.name, learner.precision, dict(layout.mesh.shape), reason, steps)


def _local_splits(task: Task, experiment: Experiment) -> tuple[Splits | None, str | None]:
    """The data if it is on this machine, or else why not. Data that is here but faulty raises, as in a run."""
    data = replace(experiment.data, download=False)
    if data.folder is not None and files.is_remote(data.folder) and not is_on_hub(data.folder):
        return None, f"{data.folder} is not on this machine"
    try:
        return read_splits(task, replace(experiment, data=data)), None
    except UserError:
        supply, asked = benchmark_of(task.name).supply(task, data), experiment.run.languages
        for split in ("train", data.split) if trains(task, experiment) else (data.split,):
            codes = task.read_languages(supply.folder, split) if task.read_languages else task.languages
            codes = (task.source_language, *codes) if split == "train" else tuple(set(codes) & set(asked or codes))
            if all(supply.read(split, code) is None for code in codes):
                return None, f"{supply.folder.root} holds no {split} data for {task.name}"
        raise


class Estimator:
    def __init__(self, learner: Learner, chip_memory: int) -> None:
        self._learner, self._layout, self._chip_memory = learner, learner.layout, chip_memory
        # What training holds while dev is predicted, if it is.
        self._held: dict[str, int] = {}

    def stage(self, stage: Stage) -> StepEstimate:
        plan, flops = stage.plan, []
        for step in range(min(plan.steps, _SAMPLED_STEPS)):
            read, *written = (side.lengths[plan.members(step)] for side in plan.packer.sides.values())
            flops.append(self._learner.flops.total(read.sum(), np.square(read).sum(), sum(map(np.sum, written))))
        largest = max(plan.shapes(), key=lambda shapes: sum(map(math.prod, shapes.values())))
        name = "pre-train" if stage.name else "train"
        return self._training(name, stage.trainer, largest, plan.padding_share, fmean(flops), stage.selects)

    def worst_case(self) -> StepEstimate:
        learner, train = self._learner, self._learner.experiment.train
        count = train.batch_size * learner.sequences_per_example()
        rows = round_up(count, self._layout.row_shards * train.accumulation)
        read, written = _widths(batch := learner.full_batch(rows))
        trainer = learner.trainer(
            learner.partition(learner.shapes)[0], train, train.steps or 1, rows * (read + written)
        )
        flops = count * learner.flops.total(read, read**2, written)
        selects = 0 < train.eval_every < (train.steps or math.inf)
        return self._training("train", trainer, batch, 1 - count / rows, flops, selects)

    def prediction(self, program: Program) -> StepEstimate:
        beside = {name: bytes_per_device(shapes) for name, shapes in program.beside.items()}
        if self._held:
            beside.pop("unstacked layers", None)
        step = StepEstimate(program.name, *program.shape, self._held | beside, program.padding_share)
        self.compile(step, program.function, *program.inputs)
        if not step.fits:
            halved = f"Train.eval_batch_tokens = {math.prod(program.shape) // 2} halves the batch."
            step.remedies = [*[halved][: step.rows > self._layout.row_shards], *self._fewer_weights()]
        return step

    def compile(self, step: StepEstimate, function: Any, *inputs: Any) -> None:
        log.info(f"{self._learner.task.name}: compiling the {step.name} step.")
        lowered = function.lower(*inputs)
        step.fused_attention = "tpu_custom_call" in lowered.as_text()
        try:
            step.cost = compiled_cost(lowered)
        except OutOfMemoryError as error:
            step.refusal = str(error)
            return
        step.memory = step.cost.memory + sum(step.beside.values())
        step.fits = step.memory <= self._chip_memory

    def _training(
        self, name: str, trainer: TrainStep, batch: Mapping[str, Any], padding: float, flops: float, selects: bool
    ) -> StepEstimate:
        learner, layout, state = self._learner, self._layout, trainer.abstract_state
        aside, beside = layout.abstract_weights(learner.set_aside()), {}
        if selects:
            beside["best weights"] = bytes_per_device(
                [
                    jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=layout.of_optimizer_state(array.shape, key))
                    for key, array in state.weights.items()
                ]
            )
            # Predicting on dev reads the state's own weights, but for those that are set aside.
            rest = state.optimizer, [state.weights[key] for key in aside]
            self._held = beside | {"train state": bytes_per_device(rest)}
        beside = ({"pretrained word table": bytes_per_device(aside)} if aside else {}) | beside
        step = StepEstimate(name, batch["segment_ids"][0], sum(_widths(batch)), beside, padding, flops)
        self.compile(step, trainer.program, *trainer.abstract_inputs(learner.partition(learner.shapes)[1], batch))
        if not step.fits:
            step.remedies = [*self._fewer_activations(step.rows), *self._fewer_weights()]
        return step

    def _fewer_activations(self, rows: int) -> Iterator[str]:
        experiment = self._learner.experiment
        parts = experiment.train.accumulation
        if rows > self._layout.row_shards * parts:
            yield f"Train.accumulation = {2 * parts} halves the activations and keeps the batch size."
        if not experiment.model.remat:
            yield "Model.remat = True recomputes each layer's activations instead of keeping them."
        if self._learner.precision == "float32":
            yield "Model.precision = 'bfloat16' halves the activations."

    def _fewer_weights(self) -> Iterator[str]:
        if self._layout.mesh.shape["data"] > 1:
            yield "Mesh.fsdp = -1 with Mesh.data = 1 splits the weights over the chips."
        yield "A larger slice, or chips with more memory."


def _widths(batch: Mapping[str, Any]) -> tuple[int, int]:
    """Of what the model reads, and of what it writes."""
    return batch["segment_ids"][1], batch.get("target_segment_ids", (0, 0))[1]
