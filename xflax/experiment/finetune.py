"""Fine-tunes a task's model and saves the chosen weights."""

from collections import Counter
from statistics import fmean
from typing import Any

from xflax import files
from xflax.data.packing import Sequences
from xflax.data.plan import BatchPlan
from xflax.experiment.engine import Engine, announce
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.splits import Splits
from xflax.experiment.stage import Stage
from xflax.models.params import Params
from xflax.models.pretrained import WORDS
from xflax.models.tokenizer import LOWERCASE
from xflax.progress import log
from xflax.training.host_memory import set_aside
from xflax.training.optimizer import decay_factor, has_closed_form_decay
from xflax.training.step import TrainStep
from xflax.training.vocabulary import SeenWords


class Finetuning:
    """A task's training data as a batch plan."""

    def __init__(self, engine: Engine, splits: Splits) -> None:
        self.engine, self.splits = engine, splits
        train = engine.experiment.train
        encoded = [engine.encode(examples, training=True) for examples in splits.train.values()]
        self.changes = announce(f"{engine.task.name} train", sum((part.changes for part in encoded), Counter()))
        sequences = Sequences.concatenate([part.sequences for part in encoded])
        is_compact = not engine.adapting.trained_slot and has_closed_form_decay(train)
        self.seen = SeenWords(sequences, engine.layout) if is_compact else None
        self.plan = BatchPlan(
            self.seen.sequences if self.seen else sequences,
            batch_size=train.batch_size,
            row_length=train.max_length,
            seed=train.seed,
            steps=train.total_steps(len(sequences)),
            row_multiple=engine.layout.row_shards * train.accumulation,
        )

    def train_step(self, shapes: Params) -> TrainStep:
        engine = self.engine
        return TrainStep(
            engine.graph, engine.family.loss, shapes, engine.experiment.train, self.plan.steps, engine.layout
        )

    def run(self, folder: RunFolder) -> tuple[Params, dict[str, Any]]:
        """The chosen weights, and what to record about them."""
        engine, plan = self.engine, self.plan
        name, train, layout = engine.task.name, engine.experiment.train, engine.layout
        examples = {language: len(part) for language, part in self.splits.train.items()}
        stage = Stage(name, plan, train, layout, engine.flop_count(), engine.experiment.run.profile)
        log.info(stage.describe(sum(examples.values()), engine.precision))
        weights, frozen = engine.adapting.partition(engine.load_weights())
        if self.seen:
            pretrained_table = set_aside(weights[WORDS])
            weights = self.seen.narrow(weights)

        def whole(trained: Params, step: int) -> Params:
            if not self.seen:
                return frozen | trained
            return self.seen.widen(trained, pretrained_table(), decay_factor(train, plan.steps, step))

        # With one evaluation, at the end, there would be nothing to choose between.
        dev = self.splits.dev if plan.steps > train.eval_every else {}
        dev_encoded = {language: engine.encode(part) for language, part in dev.items()}
        for language, encoded in dev_encoded.items():
            announce(f"{name} dev {language}", encoded.changes)

        def evaluate(trained: Params, step: int) -> float:
            scorer, current, scores = engine.task.scorer, whole(trained, step), []
            for language, part in dev.items():
                reader, swapped = engine.in_language(language, current)
                predictions = reader.predict(swapped, part, dev_encoded[language], f"{name}: dev")
                scores.append(scorer.score(predictions, scorer.gold(part), language)[scorer.headline[0]])
            return -fmean(scores) if scorer.lower_is_better else fmean(scores)

        chosen, record = stage.run(folder, self.train_step(weights), weights, frozen, evaluate if dev else None)
        return whole(chosen.weights, chosen.step), {"examples": examples, "changes": self.changes, **record}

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
