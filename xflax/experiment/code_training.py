"""Trains a system that writes code: pre-training if there is any, then tuning."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from xflax import files
from xflax.benchmarks.mconala.splits import CodeSplits
from xflax.config import Train
from xflax.data.pairs import PairPlan, Pairs
from xflax.errors import UserError
from xflax.experiment.code_engine import CodeEngine
from xflax.experiment.engine import announce
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.stage import Stage
from xflax.formats.examples import TextExample
from xflax.formats.text import read_json
from xflax.models.params import Params
from xflax.models.stacking import arrange
from xflax.progress import log
from xflax.runtime import hosts
from xflax.training.pace import Costs
from xflax.training.step import TrainStep

_PRETRAINING = "pretraining"
_RECORD = "xflax_training.json"


class CodeStage:
    """Some examples as a batch plan."""

    def __init__(
        self, engine: CodeEngine, splits: CodeSplits, examples: Sequence[TextExample], train: Train, part: str = ""
    ) -> None:
        self.engine, self.splits, self.train, self.examples = engine, splits, train, len(examples)
        system, layout, changes = engine.system, engine.layout, Counter[str]()
        pairs, extra = system.encode(examples, changes), system.encode_unpaired(splits.monolingual, changes)
        self.changes = announce(f"{engine.task.name} {part or 'train'}", +changes)
        if not len(pairs):
            causes = "; ".join(f"{cause}: {count}" for cause, count in (+changes).items())
            raise UserError(f"{engine.task.name}: none of the {len(examples)} training pairs can be used ({causes}).")
        batch_size, extra_per_step = system.split_batch(train.batch_size) if extra else (train.batch_size, 0)
        self.steps_per_epoch = math.ceil(len(pairs) / batch_size)
        steps = replace(train, batch_size=batch_size).total_steps(len(pairs))
        tokens = (pairs.source.lengths.mean() + pairs.target.lengths.mean()) * train.batch_size
        costs = Costs(system.shapes, system.flops, layout, engine.experiment.model.layers)
        self.plan = PairPlan(
            Pairs.concatenate([pairs, extra]) if extra else pairs,
            batch_size=batch_size,
            seed=train.seed,
            steps=steps,
            row_multiple=layout.row_shards * train.accumulation,
            shape_cost=costs.shape_cost(steps, tokens),
            packed=system.packs,
            extra=len(extra) if extra else 0,
            extra_per_step=extra_per_step,
        )
        self._part, self._pace = part, costs.training(steps, tokens)

    def train_step(self) -> TrainStep:
        system, layout = self.engine.system, self.engine.layout
        return TrainStep(system.graph, system.loss, system.shapes, self.train, self.plan.steps, layout, self._pace)

    @property
    def selects(self) -> bool:
        """With one evaluation, at the end, there would be nothing to choose between."""
        return bool(self.splits.dev) and self.plan.steps > self.train.eval_every > 0

    def run(self, folder: RunFolder, load_weights: Callable[[], Params]) -> tuple[Params, dict[str, Any]]:
        engine, name, profile = self.engine, self.engine.task.name, self.engine.experiment.run.profile
        stage = Stage(name, self.plan, self.train, engine.layout, engine.system.flops, profile, self._part)
        log.info(stage.describe(self.examples, engine.precision))
        trainer = self.train_step()
        for shapes in self.plan.shapes():
            trainer.compile_ahead({}, shapes)

        def evaluate(trained: Params, step: int) -> float:
            scorer, scores, trained = engine.task.scorer, [], arrange(trained)
            for language, part in self.splits.dev.items():
                predictions, changes = engine.answer(trained, part, f"{name}: dev")
                if step == self.train.eval_every:
                    announce(f"{name} dev {language}", changes)
                scores.append(scorer.score(predictions, scorer.gold(part), language)[scorer.headline[0]])
            return fmean(scores)

        chosen, record = stage.run(folder, trainer, load_weights(), {}, evaluate if self.selects else None)
        return chosen.weights, {"changes": self.changes, **record}


class CodeTraining:
    def __init__(self, engine: CodeEngine, splits: CodeSplits) -> None:
        self.engine, self.splits = engine, splits
        train, pretrain = engine.experiment.train, engine.experiment.pretrain
        self.tuning = CodeStage(engine, splits, [pair for part in splits.train.values() for pair in part], train)
        self.pretraining = None
        if splits.pretrain and pretrain.epochs:
            first = replace(train, epochs=pretrain.epochs, batch_size=pretrain.batch_size, steps=None)
            self.pretraining = CodeStage(engine, splits, splits.pretrain, first, _PRETRAINING)
            # Patience counts evaluations, so both stages have as many in an epoch.
            every = math.ceil(train.eval_every * self.pretraining.steps_per_epoch / self.tuning.steps_per_epoch)
            self.pretraining.train = replace(first, eval_every=every)

    def run(self, folder: RunFolder) -> tuple[Params, dict[str, Any]]:
        """The chosen weights, and what to record about them."""
        record: dict[str, Any] = {"examples": {language: len(part) for language, part in self.splits.train.items()}}
        if self.pretraining:
            weights, record[_PRETRAINING] = self._pretrained(self.pretraining, folder)
        weights, tuning = self.tuning.run(folder, (lambda: weights) if self.pretraining else self.engine.load_weights)
        tuning["seconds"] += record.get(_PRETRAINING, {}).get("seconds", 0)
        return weights, record | tuning

    def save(self, weights: Params, folder: RunFolder) -> None:
        self._save(weights, folder, folder.model(self.engine.task.name))

    def _pretrained(self, stage: CodeStage, folder: RunFolder) -> tuple[Params, dict[str, Any]]:
        path = folder.model(self.engine.task.name).with_name("pretrained")
        if folder.exists(path / "config.json"):
            log.info(f"{self.engine.task.name}: pre-training is already finished.")
            return self.engine.system.load_weights(path), hosts.on_first(lambda: read_json(path / _RECORD))
        weights, record = stage.run(folder, self.engine.load_weights)
        record["examples"] = stage.examples
        self._save(weights, folder, path, record)
        return weights, record

    def _save(self, weights: Params, folder: RunFolder, path: Path, record: dict[str, Any] | None = None) -> None:
        on_host = {name: self.engine.layout.fetch(weight) for name, weight in weights.items()}

        def write() -> None:
            with files.writing(path), files.atomic_folder(path) as partial:
                self.engine.system.save(partial, on_host)
                if record:
                    files.write_json(partial / _RECORD, record)

        folder.write(write)
