"""One step compiled for a TPU slice: its memory, and what would make it fit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax

from xflax.config import Experiment
from xflax.progress import log
from xflax.runtime.layout import Layout
from xflax.runtime.topology import Cost, OutOfMemoryError, compiled_cost

SAMPLED_STEPS = 200
Shapes = dict[str, Any]


@dataclass
class StepPlan:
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
class TaskPlan:
    task: str
    model: str
    precision: str
    mesh: dict[str, int]
    # Why the worst case was planned; None if the real data was.
    worst_case_reason: str | None
    steps: list[StepPlan]


@dataclass(frozen=True)
class Planner:
    experiment: Experiment
    layout: Layout
    chip_memory: int

    def compile(self, step: StepPlan, function: Any, *inputs: Any) -> None:
        log.info(f"{self.experiment.task}: compiling the {step.name} step.")
        lowered = function.lower(*inputs)
        step.fused_attention = "tpu_custom_call" in lowered.as_text()
        try:
            step.cost = compiled_cost(lowered)
        except OutOfMemoryError as error:
            step.refusal = str(error)
            return
        step.memory = step.cost.memory + sum(step.beside.values())
        step.fits = step.memory <= self.chip_memory

    def fewer_activations(self, rows: int) -> Iterable[str]:
        experiment = self.experiment
        parts = experiment.train.accumulation
        if rows > self.layout.row_shards * parts:
            yield f"Train.accumulation = {2 * parts} halves the activations and keeps the batch size."
        if not experiment.model.remat:
            yield "Model.remat = True recomputes each layer's activations instead of keeping them."
        if self.layout.precision(experiment.model) == "float32":
            yield "Model.precision = 'bfloat16' halves the activations."

    def fewer_weights(self) -> Iterable[str]:
        if self.layout.mesh.shape["data"] > 1:
            yield "Mesh.fsdp = -1 with Mesh.data = 1 splits the weights over the chips."
        yield "A larger slice, or chips with more memory."


def placed(shapes: Shapes, sharding_of: Callable[[Sequence[int], str], Any]) -> Shapes:
    return {
        name: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding_of(array.shape, name))
        for name, array in shapes.items()
    }
