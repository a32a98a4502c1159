"""A task's model on the mesh: loading it, and predicting with it."""

import copy
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.code_engine import CodeEngine
from xflax.inference.predictor import Predictor
from xflax.learners.encoder.adapting import LANGUAGE, Adapting
from xflax.learners.encoder.masked import CHOSEN_SHARE
from xflax.learners.encoder.objective import Encoded
from xflax.learners.encoder.registry import FAMILIES
from xflax.models import params
from xflax.models.adapters import Stack, slot_of
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import load_tokenizer
from xflax.progress import log
from xflax.runtime.fused_attention import choose_attention
from xflax.runtime.layout import Layout
from xflax.tasks.task import Task
from xflax.training.flops import FlopCount
from xflax.training.pace import Costs


class Engine:
    """`language` chooses the language adapter, where there is one per language."""

    def __init__(self, task: Task, experiment: Experiment, layout: Layout, language: str = "en") -> None:
        self.task, self.experiment, self.layout, self._language = task, experiment, layout, language
        self.pretrained = Pretrained(experiment.model.name)
        if experiment.train.max_length > self.pretrained.config.max_length:
            raise UserError(
                f"Train.max_length is {experiment.train.max_length}, but {experiment.model.name} has positions "
                f"for only {self.pretrained.config.max_length} pieces."
            )
        self.adapting = Adapting(task, experiment, self.pretrained)
        self.tokenizer = load_tokenizer(self.pretrained, lowercase=experiment.model.lowercase)
        self.family = FAMILIES[task.family](self.tokenizer, task.labels, experiment)
        model = experiment.model
        self.precision = layout.precision(model)
        self._options: dict[str, Any] = {
            "dtype": self.precision,
            "remat": model.remat,
            "dropout": model.dropout,
            "attention_dropout": model.attention_dropout,
            "pin": layout.pin_rows,
            "attend": choose_attention(model, self.pretrained.config, self.precision, layout),
        }
        self._by_stack: dict[Stack, Engine] = {}
        self._build(self.adapting.stack(language))

    def _build(self, stack: Stack) -> None:
        family = self.family
        model = self.pretrained.abstract(family.head, family.labels, adapters=stack, **self._options)
        self.head = model.head and model.head.config
        self.graph, self.shapes = params.split(model)
        self.costs = Costs(self.shapes, self.flop_count(), self.layout, self.experiment.model.layers)
        tokens = self.costs.prediction_tokens(scores_vocabulary=self.task.family == "masked")
        self.predictor = Predictor(
            self.graph,
            family.reduce,
            self.layout,
            max_length=family.max_length,
            pooled=family.pooled,
            batch_tokens=self.experiment.train.eval_batch_tokens or tokens,
            stacks=self.costs.prediction_stacks(),
        )
        self._by_stack[stack] = self

    def load_weights(self, trained: Path | None = None) -> params.Params:
        """The weights to start from, or those that training saved in `trained`."""
        family, place = self.family, self.layout.place_weight
        is_whole_model = trained is not None and not self.adapting.trained_slot
        source = Pretrained(str(trained)) if is_whole_model else self.pretrained
        model = source.load(family.head, family.labels, seed=self.experiment.train.seed, place=place, **self._options)
        added = self.adapting.weights(self._language, self.shapes, self.head, trained)
        return params.split(model)[1] | {name: place(weight) for name, weight in added.items()}

    def in_language(self, language: str, weights: params.Params) -> tuple["Engine", params.Params]:
        """With that language's adapter swapped in. Adapters of one shape share one compiled program."""
        if not self.adapting.swaps_by_language:
            return self, weights
        stack = self.adapting.stack(language)
        if stack not in self._by_stack:
            copy.copy(self)._build(stack)
        engine = self._by_stack[stack]
        kept = {name: weight for name, weight in weights.items() if slot_of(name) != LANGUAGE}
        swapped = self.adapting.language_weights(language, engine.shapes)
        return engine, kept | {name: self.layout.place_weight(weight) for name, weight in swapped.items()}

    def flop_count(self) -> FlopCount:
        count, config = FlopCount.of_encoder(self.pretrained.config), self.pretrained.config
        if not self.adapting.trained_slot:
            return count
        adapter_weights = sum(shape.size for name, shape in self.shapes.items() if slot_of(name))
        projected = CHOSEN_SHARE * config.width * config.vocab_size if self.task.family == "masked" else 0
        return count.when_frozen(trained=adapter_weights, also_frozen=projected)

    def encode(self, examples: Any, *, training: bool = False) -> Encoded:
        # The examples' own language: a translated test set is English.
        return self.family.encode(examples, examples[0].language, training=training)

    def predict(self, weights: params.Params, examples: Any, encoded: Encoded, description: str) -> Any:
        outputs: dict[str, np.ndarray] = self.predictor(weights, encoded.sequences, description)
        return self.family.decode(examples, encoded, outputs)

    def answer(self, weights: params.Params, examples: Any, description: str) -> tuple[Any, Counter[str]]:
        """The predictions, and counts of what was cut or changed."""
        encoded = self.encode(examples)
        return self.predict(weights, examples, encoded, description), encoded.changes


def open_engine(task: Task, experiment: Experiment, layout: Layout, language: str = "en") -> Engine | CodeEngine:
    if task.family == "generate":
        return CodeEngine(task, experiment, layout)
    return Engine(task, experiment, layout, language)


def announce(where: str, changes: Counter[str]) -> dict[str, int]:
    """Says what was cut or changed, and gives it for the record."""
    for what, count in changes.items():
        log.info(f"{where}: {what}: {count}")
    return dict(changes)
