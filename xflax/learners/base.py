"""All that a run knows of a model, and of each stage of its training."""

import pkgutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from xflax import files
from xflax.config import Experiment, Train
from xflax.data.plan import Plan
from xflax.models.flops import FlopCount
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.stacking import arrange
from xflax.progress import log
from xflax.runtime.layout import Layout
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task
from xflax.training.optimizer import own_optimizer
from xflax.training.pace import Costs
from xflax.training.step import TrainStep
from xflax.user_code import reporting, resolve

# Fewer equal predictions than this are no sign of a collapse.
COLLAPSE_MINIMUM = 10


@dataclass(frozen=True)
class Predicted:
    # As the task's scorer takes them.
    values: Any
    # How many examples were cut or otherwise changed, by what happened to them.
    changes: Counter[str]
    # For the language's record.
    details: dict[str, Any] = field(default_factory=dict)
    # For each example in turn, where the model gives them. A probability has the shape of its prediction.
    logits: Sequence[np.ndarray] | None = None
    probabilities: list[Any] | None = None


class Program(NamedTuple):
    """The largest step of prediction, for `xflax plan`."""

    name: str
    function: Any
    inputs: tuple[Any, ...]
    shape: tuple[int, int]
    # The shapes of what stays on the devices meanwhile.
    beside: dict[str, Any]
    padding_share: float | None = None


class Learner(ABC):
    """Making one loads no weights. Model.name may be a folder that `save` wrote."""

    # What `params.split` gives for the model, with shapes in place of weights.
    graph: Any
    shapes: Params
    flops: FlopCount
    # Whether a row may hold several examples, and whether the model can apply its layers as stacks.
    packs = stacks_layers = True
    # Whether the loss needs all of a step's rows at once. It then sees to Train.accumulation itself.
    loss_spans_rows = False

    def __init__(self, task: Task, experiment: Experiment, layout: Layout, splits: Splits | None = None) -> None:
        self.task, self.experiment, self.layout, self.splits = task, experiment, layout, splits or Splits()
        self.precision = layout.precision(experiment.model)
        self.open(experiment, layout)

    @abstractmethod
    def open(self, experiment: Experiment, layout: Layout) -> None:
        """Reads the model's config and vocabulary, and sets `graph`, `shapes` and `flops`."""

    @abstractmethod
    def check(self) -> None:
        """Finds now what would otherwise fail, or give a meaningless score, after hours of training."""

    @abstractmethod
    def load(self, trained: Path | None = None) -> Params:
        """On the mesh: the weights to start from, or those that `save` wrote to `trained`."""

    @abstractmethod
    def stages(self) -> list["Stage"]:
        """Each trains on from the weights that the one before chose."""

    @abstractmethod
    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """(sum, weight). Rows may be all padding."""

    @abstractmethod
    def predict(self, weights: Params, examples: Any, description: str = "") -> Predicted:
        """For one language's examples, on every host."""

    @abstractmethod
    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        """Writes the weights that `to_save` chose, and all that loading them needs, into an existing folder."""

    @abstractmethod
    def full_batch(self, rows: int) -> dict[str, tuple[int, int]]:
        """The shapes of a training batch's columns, if every example fills a row."""

    def predict_dev(self, weights: Params, examples: Any, description: str) -> Predicted:
        """As a stage answers when it chooses a checkpoint."""
        return self.predict(weights, examples, description)

    def save_merged(self, folder: Path, weights: Mapping[str, Any]) -> None:
        """Writes a whole model from all the weights, with any LoRA added to its kernels."""
        raise NotImplementedError

    def count_pieces(self, texts: Sequence[str], language: str) -> tuple[int, int] | None:
        """How many pieces the texts become, and how many of those are unknown. None if it reads whole words."""
        return None

    def prediction_program(self) -> Program | None:
        """None if it takes little memory."""
        return None

    def partition(self, weights: Params) -> tuple[Params, Params]:
        """(trainable, frozen)."""
        return weights, {}

    def to_save(self, weights: Params) -> Params:
        """What `save` takes."""
        return self.partition(weights)[0]

    def sequences_per_example(self) -> int:
        """At most, where a step keeps an example's together."""
        return 1

    def set_aside(self) -> Params:
        """The shapes of the pretrained weights that training keeps beside its own copies."""
        return {}

    @property
    def costs(self) -> Costs:
        return Costs(self.shapes, self.flops, self.layout, self.experiment.model.layers, may_stack=self.stacks_layers)

    def trainer(self, shapes: Params, train: Train, steps: int, tokens: float) -> TrainStep:
        """For that many steps of about `tokens`."""
        pace, optimizer = self.costs.training(steps, tokens), None
        if train.optimizer:
            optimizer = own_optimizer(resolve(train.optimizer, self.experiment.bindings), train, steps)
            with reporting(f"An update by {train.optimizer}"):
                jax.eval_shape(lambda weights: optimizer.update(weights, optimizer.init(weights), weights), shapes)
            # It may go by a whole tensor's norm or shape, as LAMB and Adafactor do, and a stack is many tensors.
            pace = replace(pace, stacks=(), scans=False)
        train = replace(train, accumulation=1) if self.loss_spans_rows else train
        return TrainStep(self.graph, self.loss, shapes, train, steps, self.layout, pace, optimizer)


@dataclass
class Stage:
    """Its batches, its step, and how its weights answer on dev."""

    learner: Learner
    plan: Plan
    train: Train
    trainer: TrainStep
    examples: int
    # What was cut or changed among them.
    changes: dict[str, int]
    # Only a stage before the last has these: the sub-folder of its checkpoints and curves, and that of its model.
    name: str = ""
    saved_as: str = ""

    @property
    def selects(self) -> bool:
        """With one evaluation, at the end, there would be nothing to choose between."""
        return bool(self.learner.splits.dev) and self.plan.steps > self.train.eval_every > 0

    def compile_ahead(self) -> None:
        for shapes in self.plan.shapes():
            self.trainer.compile_ahead(self.learner.partition(self.learner.shapes)[1], shapes)

    def begin(self, weights: Params) -> tuple[Params, Params]:
        """The step's trainable and frozen weights. Consumes `weights`."""
        trainable, self._frozen = self.learner.partition(arrange(weights, self.trainer.pace.stacks, consume=True))
        return trainable, self._frozen

    def predict_dev(self, trained: Params, step: int) -> Iterator[Any]:
        """Each dev language's predictions in turn."""
        name, weights = self.learner.task.name, arrange(self._frozen | trained)
        for language, part in self.learner.splits.dev.items():
            predicted = self.learner.predict(weights, part, f"{name}: dev")
            if step == self.train.eval_every:
                announce(f"{name} dev {language}", predicted.changes)
            yield predicted.values

    def finish(self, chosen: Params, step: int) -> Params:
        """The whole model's weights."""
        return arrange(self._frozen, consume=True) | chosen


def learner_class(task: Task, experiment: Experiment) -> type[Learner]:
    return pkgutil.resolve_name(task.family.learner(experiment))


def open_trained(
    task: Task, experiment: Experiment, layout: Layout, splits: Splits, trained: Path | None
) -> tuple[Learner, Params]:
    """With the weights in `trained`, and its own vocabulary. An adapter still needs the model that it lies in."""
    if trained and not experiment.adapter.train:
        name, trained = str(trained if files.is_remote(trained) else trained.absolute()), None
        experiment = replace(experiment, model=replace(experiment.model, name=name))
    learner = learner_class(task, experiment)(task, experiment, layout, splits)
    return learner, learner.load(trained)


def collapse_warning(classes: Sequence[str], *, is_trained: bool) -> str | None:
    """Tables know a collapsed run by how this begins."""
    if len(classes) < COLLAPSE_MINIMUM or len(set(classes)) > 1:
        return None
    advice = (
        " Training was too short or it collapsed: try Train.warmup_steps, a Train.learning_rate of 5e-6, or another "
        "Train.seed."
    )
    return f"the model predicts one class, {classes[0]!r}, for everything.{advice * is_trained}"


def announce(where: str, changes: Counter[str]) -> dict[str, int]:
    """Says what was cut or changed, and gives it for the record."""
    for what, count in (+changes).items():
        log.info(f"{where}: {what}: {count}")
    return dict(+changes)
