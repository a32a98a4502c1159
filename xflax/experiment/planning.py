"""What a task would cost on a TPU slice, found by compiling its real steps from shapes alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import jax
import numpy as np

from xflax import files
from xflax.benchmarks.xtreme.supply import Supply
from xflax.config import Experiment
from xflax.data.plan import round_up
from xflax.errors import UserError
from xflax.experiment.code_planning import CodePlanner
from xflax.experiment.engine import Engine
from xflax.experiment.finetune import Finetuning
from xflax.experiment.step_plan import SAMPLED_STEPS, Planner, StepPlan, TaskPlan, placed
from xflax.formats.cloze import MASK, ClozeItem
from xflax.formats.examples import Answer, Bitext, Question, TaggedSentence, TextExample
from xflax.inference.predictor import BATCHES_IN_FLIGHT
from xflax.models.pretrained import WORDS
from xflax.models.stacking import arrange
from xflax.runtime.layout import Layout
from xflax.runtime.topology import bytes_per_device
from xflax.tasks.registry import find_task
from xflax.tasks.splits import Splits, read_splits, trains
from xflax.tasks.task import Task
from xflax.training.step import TrainStep

# Encoding one of these shows which columns a family's batches have.
_STAND_INS: dict[str, Callable[[Task], Any]] = {
    "classify": lambda task: TextExample("0", "en", "a", "a", task.labels[0]),
    "tag": lambda task: TaggedSentence("0", "en", ("a",), task.labels[:1]),
    "span": lambda task: Question("0", "en", "a", "a", (Answer("a", 0),)),
    "retrieve": lambda task: "a",
    "cloze": lambda task: ClozeItem("0", "en", (), (MASK,)),
    "masked": lambda task: TextExample("0", "en", "a"),
}


def plan_task(experiment: Experiment, devices: Sequence[Any]) -> TaskPlan:
    task, layout = find_task(experiment.task), Layout(experiment.mesh, devices)
    if files.is_remote(experiment.model.name):
        raise UserError(
            f"Reading {experiment.model.name} would download its weights. Give --model the model that it was "
            "trained from, or a folder with its config.json and tokenizer files."
        )
    if task.family == "generate":
        return CodePlanner(experiment, layout, devices[0].device_memory_bytes_limit).plan(task)
    splits, reason = _local_splits(task, experiment)
    if splits is None and task.read_labels:
        raise UserError(f"{task.name} takes its labels from its data, but {reason}.")
    task = replace(task, labels=splits.labels) if splits else task
    engine = Engine(task, experiment, layout, next(iter(splits.train or splits.test)) if splits else "en")
    planner = _EncoderPlanner(experiment, layout, devices[0].device_memory_bytes_limit, engine, splits)
    steps = planner.training() if trains(task, experiment) else [planner.prediction()]
    return TaskPlan(task.name, experiment.model.name, engine.precision, dict(layout.mesh.shape), reason, steps)


def _local_splits(task: Task, experiment: Experiment) -> tuple[Splits | None, str | None]:
    """The data if it is on this machine, or else why not. Data that is here but faulty raises, as in a run."""
    data = replace(experiment.data, download=False)
    if data.folder is not None and files.is_remote(data.folder):
        return None, f"{data.folder} is not on this machine"
    try:
        return read_splits(task, replace(experiment, data=data)), None
    except UserError:
        supply, asked = Supply(task, data), experiment.run.languages
        needed = {"train": [task.source_language]} if trains(task, experiment) else {}
        needed[data.split] = [code for code in task.languages if asked is None or code in asked]
        for split, languages in needed.items():
            if all(supply.read(split, code) is None for code in languages):
                return None, f"{supply.folder.root} holds no {split} data for {task.name}"
        raise


@dataclass(frozen=True)
class _EncoderPlanner(Planner):
    engine: Engine
    splits: Splits | None

    def training(self) -> list[StepPlan]:
        """The train step, then the prediction step."""
        engine, layout, train = self.engine, self.engine.layout, self.engine.experiment.train
        table, length = engine.shapes[WORDS], train.max_length
        shapes, frozen = engine.adapting.partition(engine.shapes)
        if self.splits is None:
            rows = round_up(train.batch_size, layout.row_shards * train.accumulation)
            pace = engine.costs.training(train.steps or 1, rows * length)
            trainer = TrainStep(engine.graph, engine.family.loss, shapes, train, train.steps or 1, layout, pace)
            selects = train.eval_every > 0 and (train.steps is None or train.steps > train.eval_every)
            padding, lengths = 1 - train.batch_size / rows, [np.full(train.batch_size, length)]
        else:
            finetuning = Finetuning(engine, self.splits)
            plan = finetuning.plan
            trainer, rows, padding = finetuning.trainer, plan.row_counts[-1], plan.padding_share
            selects = bool(self.splits.dev) and plan.steps > train.eval_every
            lengths = [plan.sequences.lengths[plan.members(step)] for step in range(min(plan.steps, SAMPLED_STEPS))]

        state = trainer.abstract_state
        beside = {} if frozen else {"pretrained word table": bytes_per_device(layout.abstract_weights({WORDS: table}))}
        if selects:
            beside["best weights"] = bytes_per_device(placed(state.weights, layout.of_optimizer_state))
        count = engine.flop_count()
        model_flops = fmean(count.total(part.sum(), np.square(part).sum()) for part in lengths)
        step = StepPlan("train", rows, length, beside, padding, model_flops)
        self.compile(step, trainer.program, *trainer.abstract_inputs(frozen, self._batch(step, training=True)))
        if not step.fits:
            step.remedies = [*self.fewer_activations(rows), *self.fewer_weights()]
        if not selects:
            return [step, self.prediction()]
        # Predicting on dev reads the state's own weights, but for the word table, where it reads the pretrained one.
        beside = {name: size for name, size in beside.items() if name != "pretrained word table"}
        rest = bytes_per_device((state.optimizer, state.weights.get(WORDS)))
        return [step, self.prediction({**beside, "train state": rest})]

    def prediction(self, beside: dict[str, int] | None = None) -> StepPlan:
        """`beside` is what training holds, if this is on dev."""
        engine, layout = self.engine, self.engine.layout
        weights = arrange(layout.abstract_weights(engine.shapes), engine.predictor.stacks)
        if beside is None:
            beside = {"unstacked layers": bytes_per_device([weights[name] for name in engine.predictor.stacks])}
        rows, length = engine.predictor.shape(engine.family.max_length)
        name = "embed" if engine.task.family == "retrieve" else "predict"
        step = StepPlan(name, rows, length, beside, self._prediction_padding())
        inputs = weights, layout.abstract_batch(self._batch(step, training=False))
        results = placed(jax.eval_shape(engine.predictor.apply, *inputs), lambda *_: layout.replicated)
        beside["results in flight"] = BATCHES_IN_FLIGHT * bytes_per_device(results)
        self.compile(step, engine.predictor.apply, *inputs)
        if not step.fits:
            if rows > layout.row_shards:
                step.remedies = [f"Train.eval_batch_tokens = {rows * length // 2} halves the batch."]
            step.remedies += self.fewer_weights()
        return step

    def _batch(self, step: StepPlan, *, training: bool) -> dict[str, tuple[int, int]]:
        engine = self.engine
        encoded = engine.family.encode([_STAND_INS[engine.task.family](engine.task)], "en", training=training)
        return dict.fromkeys(encoded.sequences.batch_columns(), (step.rows, step.row_length))

    def _prediction_padding(self) -> float | None:
        """In the first language to be tested."""
        if self.splits is None:
            return None
        examples = next(iter(self.splits.test.values()))
        if isinstance(examples, Bitext):
            sentences = list(examples.foreign.values())
            sequences = self.engine.family.encode(sentences, examples.language, training=False).sequences
        else:
            sequences = self.engine.encode(examples).sequences
        return self.engine.predictor.padding_share(sequences)
