"""What the systems that write code share: their stages, and their predictions."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xflax.config import Train
from xflax.data.pairs import PairPlan, Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample, language_of
from xflax.learners.base import Learner, Predicted, Stage, announce
from xflax.models.params import Params


class CodeLearner(Learner):
    """Whatever is cut or left out is counted in `changes`."""

    # Whether some of the weights to start from are drawn at random.
    is_untrained: bool

    @abstractmethod
    def encode(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs:
        """Training pairs."""

    @abstractmethod
    def write(
        self, weights: Params, intents: Sequence[str], changes: Counter[str], description: str, language: str = "en"
    ) -> list[str]:
        """Code for every intent, in order, on every host."""

    def encode_unpaired(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs | None:
        """What the system makes of code with no intent, if it trains on that."""
        return None

    def split_batch(self, size: int) -> tuple[int, int]:
        """How many pairs a step holds, and how many of `encode_unpaired`'s."""
        return size, 0

    @property
    def tuning_pairs(self) -> list[TextExample]:
        return [pair for part in self.splits.train.values() for pair in part]

    @property
    def corpus(self) -> list[TextExample]:
        """The pairs of all stages, for a system that builds its own vocabulary."""
        return [*self.splits.pretrain, *self.tuning_pairs]

    def check(self) -> None:
        if self.is_untrained and not self.splits.train:
            raise UserError(
                f"Model.name is {self.experiment.model.name!r}, which is not a trained "
                f"{self.experiment.generate.system}, so it cannot write code. Set Train.epochs above 0, or give "
                "--model a run's checkpoints/<task>/model."
            )

    def stages(self) -> list[Stage]:
        train, pretrain = self.experiment.train, self.experiment.pretrain
        tuning, tuning_epoch = self._stage(self.tuning_pairs, train)
        if not self.splits.pretrain:
            return [tuning]
        first = replace(train, epochs=pretrain.epochs, batch_size=pretrain.batch_size, steps=None)
        stage, epoch = self._stage(self.splits.pretrain, first, "pretraining")
        # Patience counts evaluations, so both stages have as many in an epoch.
        first = replace(first, eval_every=math.ceil(train.eval_every * epoch / tuning_epoch))
        return [replace(stage, train=first, saved_as="pretrained"), tuning]

    def predict(self, weights: Params, examples: Sequence[TextExample], description: str = "") -> Predicted:
        changes: Counter[str] = Counter()
        intents = [example.text for example in examples]
        return Predicted(self.write(weights, intents, changes, description, language_of(examples)), changes)

    def full_batch(self, rows: int) -> dict[str, tuple[int, int]]:
        widths = self.experiment.train.max_length, self.experiment.generate.max_length
        batch = self.encode(self.tuning_pairs, Counter()).assemble([], rows, widths)
        return {name: (rows, column.shape[1]) for name, column in batch.items()}

    def _stage(self, examples: Sequence[TextExample], train: Train, name: str = "") -> tuple[Stage, int]:
        """With the steps in one of its epochs."""
        changes = Counter[str]()
        pairs, extra = self.encode(examples, changes), self.encode_unpaired(self.splits.unpaired, changes)
        announced = announce(f"{self.task.name} {name or 'train'}", changes)
        if not len(pairs):
            causes = "; ".join(f"{cause}: {count}" for cause, count in announced.items())
            raise UserError(f"{self.task.name}: none of the {len(examples)} training pairs can be used ({causes}).")
        batch_size, extra_per_step = self.split_batch(train.batch_size) if extra else (train.batch_size, 0)
        steps = replace(train, batch_size=batch_size).total_steps(len(pairs))
        tokens = (pairs.source.lengths.mean() + pairs.target.lengths.mean()) * train.batch_size
        plan = PairPlan(
            Pairs.concatenate([pairs, extra]) if extra else pairs,
            batch_size=batch_size,
            seed=train.seed,
            steps=steps,
            row_multiple=self.layout.row_shards * train.accumulation,
            shape_cost=self.costs.shape_cost(steps, tokens),
            packed=self.packs,
            extra=len(extra) if extra else 0,
            extra_per_step=extra_per_step,
        )
        trainer = self.trainer(self.partition(self.shapes)[0], train, steps, tokens)
        return Stage(self, plan, train, trainer, len(examples), announced, name), math.ceil(len(pairs) / batch_size)
