"""Fine-tunes a task's model and saves the chosen weights."""

from collections import Counter
from statistics import fmean
from typing import Any

import numpy as np

from xflax import files
from xflax.data.packing import Sequences
from xflax.data.plan import BatchPlan
from xflax.experiment.engine import Engine, announce
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.stage import Stage
from xflax.models.params import Params
from xflax.models.pretrained import WORDS
from xflax.models.stacking import arrange
from xflax.models.tokenizer import LOWERCASE
from xflax.progress import log
from xflax.tasks.splits import Splits
from xflax.training.optimizer import decay_factor, has_closed_form_decay
from xflax.training.step import TrainStep
from xflax.training.vocabulary import SeenWords, WholeTable

# So many test examples show which shapes prediction will need.
_SAMPLED_EXAMPLES = 64


class Finetuning:
    """A task's training data as a batch plan, and the step that trains on it."""

    def __init__(self, engine: Engine, splits: Splits) -> None:
        self.engine, self.splits = engine, splits
        train = engine.experiment.train
        encoded = [engine.encode(examples, training=True) for examples in splits.train.values()]
        self.changes = announce(f"{engine.task.name} train", sum((part.changes for part in encoded), Counter()))
        sequences = Sequences.concatenate([part.sequences for part in encoded])
        is_compact = not engine.adapting.trained_slot and has_closed_form_decay(train)
        self.seen = SeenWords(sequences, engine.layout) if is_compact else None
        steps = train.total_steps(len(sequences))
        tokens = sequences.lengths.mean() * min(train.batch_size, len(sequences))
        self.plan = BatchPlan(
            self.seen.sequences if self.seen else sequences,
            batch_size=train.batch_size,
            row_length=train.max_length,
            seed=train.seed,
            steps=steps,
            row_multiple=engine.layout.row_shards * train.accumulation,
            shape_cost=engine.costs.shape_cost(steps, tokens),
        )
        shapes, self.frozen_shapes = engine.adapting.partition(engine.shapes)
        self.trainer = TrainStep(
            engine.graph,
            engine.family.loss,
            self.seen.narrow_shapes(shapes) if self.seen else shapes,
            train,
            steps,
            engine.layout,
            engine.costs.training(steps, tokens),
        )

    def run(self, folder: RunFolder) -> tuple[Params, dict[str, Any]]:
        """The chosen weights, and what to record about them."""
        engine, plan, trainer = self.engine, self.plan, self.trainer
        name, train, layout = engine.task.name, engine.experiment.train, engine.layout
        examples = {language: len(part) for language, part in self.splits.train.items()}
        stage = Stage(name, plan, train, layout, engine.flop_count(), engine.experiment.run.profile)
        log.info(stage.describe(sum(examples.values()), engine.precision))
        for shapes in plan.shapes():
            trainer.compile_ahead(self.frozen_shapes, shapes)

        # With one evaluation, at the end, there would be nothing to choose between.
        dev = self.splits.dev if plan.steps > train.eval_every else {}
        dev_encoded = {language: engine.encode(part) for language, part in dev.items()}
        for language, encoded in dev_encoded.items():
            announce(f"{name} dev {language}", encoded.changes)
        samples = [engine.encode(part[:_SAMPLED_EXAMPLES]) for part in list(self.splits.test.values())[:1]]
        for encoded in (*dev_encoded.values(), *samples):
            engine.predictor.compile_ahead(engine.shapes, encoded.sequences)
        prepared = {language: engine.predictor.prepare(encoded.sequences) for language, encoded in dev_encoded.items()}

        weights, frozen = engine.adapting.partition(arrange(engine.load_weights(), trainer.pace.stacks, consume=True))
        if self.seen:
            dev_ids = [encoded.sequences.columns["input_ids"] for encoded in dev_encoded.values()]
            table = WholeTable(weights[WORDS], self.seen, np.concatenate([[0], *dev_ids]), layout)
            weights = self.seen.narrow(weights)

        def evaluate(trained: Params, step: int) -> float:
            current = table.for_dev(trained, decay_factor(train, plan.steps, step)) if self.seen else frozen | trained
            scorer, scores = engine.task.scorer, []
            for language, part in dev.items():
                reader, swapped = engine.in_language(language, current)
                outputs = reader.predictor(swapped, prepared[language], f"{name}: dev")
                predictions = reader.family.decode(part, dev_encoded[language], outputs)
                scores.append(scorer.score(predictions, scorer.gold(part), language)[scorer.headline[0]])
            return -fmean(scores) if scorer.lower_is_better else fmean(scores)

        chosen, record = stage.run(folder, trainer, weights, frozen, evaluate if dev else None)
        if self.seen:
            whole = table.final(chosen.weights, decay_factor(train, plan.steps, chosen.step))
        else:
            whole = arrange(frozen, consume=True) | chosen.weights
        return whole, {"examples": examples, "changes": self.changes, **record}

    def save(self, weights: Params, folder: RunFolder) -> None:
        engine = self.engine
        trained, _ = engine.adapting.partition(weights)
        on_host = {name: engine.layout.fetch(weight) for name, weight in trained.items()}
        path = folder.model(engine.task.name)

        extra = {LOWERCASE: True} if engine.tokenizer.lowercase else {}

        def write() -> None:
            with files.writing(path), files.atomic_folder(path) as partial:
                if engine.adapting.trained_slot:
                    engine.adapting.save(partial, on_host, engine.head)
                else:
                    engine.pretrained.save(partial, on_host, engine.family.head, engine.family.labels, **extra)
                    engine.tokenizer.save(partial)

        folder.write(write)
