"""An encoder's one stage of fine-tuning."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xflax.data.packing import Sequences
from xflax.data.plan import BatchPlan
from xflax.learners.base import Stage, announce
from xflax.learners.encoder.objective import Encoded
from xflax.models.params import Params
from xflax.models.pretrained import WORDS
from xflax.training.optimizer import decay_factor
from xflax.training.vocabulary import SeenWords, WholeTable

if TYPE_CHECKING:
    from xflax.learners.encoder.learner import EncoderLearner

# So many test examples show which shapes prediction will need.
_SAMPLED_EXAMPLES = 64


def joined(encoded: Sequence[Encoded]) -> tuple[Sequences, np.ndarray | None]:
    """The sequences and their groups' sizes. The column `groups` numbers those from 1."""
    sequences = Sequences.concatenate([part.sequences for part in encoded])
    if not (by_part := [part.group_sizes for part in encoded if part.group_sizes is not None]):
        return sequences, None
    sizes = np.concatenate(by_part)
    numbers = np.repeat(np.arange(1, len(sizes) + 1), sizes)
    return sequences.with_columns(groups=np.repeat(numbers, sequences.lengths)), sizes


class Finetuning(Stage):
    """Dev is encoded once and stays on the devices. Where it is exact, only the words that are read are trained."""

    learner: "EncoderLearner"
    plan: BatchPlan

    def __init__(self, learner: "EncoderLearner") -> None:
        train, parts = learner.experiment.train, learner.splits.train.values()
        encoded = [learner.encode(examples, training=True) for examples in parts]
        changes = announce(f"{learner.task.name} train", sum((part.changes for part in encoded), Counter()))
        sequences, group_sizes = joined(encoded)
        count = len(sequences if group_sizes is None else group_sizes)
        self.seen = SeenWords(sequences, learner.layout) if learner.set_aside() else None
        steps = train.total_steps(count)
        tokens = sequences.lengths.sum() / count * min(train.batch_size, count)
        plan = BatchPlan(
            self.seen.sequences if self.seen else sequences,
            batch_size=train.batch_size,
            row_length=train.max_length,
            seed=train.seed,
            steps=steps,
            row_multiple=learner.layout.row_shards * train.accumulation,
            shape_cost=learner.costs.shape_cost(steps, tokens),
            packed=learner.packs,
            group_sizes=group_sizes,
        )
        shapes = learner.partition(learner.shapes)[0]
        trainer = learner.trainer(self.seen.narrow_shapes(shapes) if self.seen else shapes, train, steps, tokens)
        super().__init__(learner, plan, train, trainer, sum(map(len, parts)), changes)

    def compile_ahead(self) -> None:
        super().compile_ahead()
        learner, splits = self.learner, self.learner.splits
        dev = {language: learner.encode(part) for language, part in splits.dev.items() if self.selects}
        for language, encoded in dev.items():
            announce(f"{learner.task.name} dev {language}", encoded.changes)
        samples = [learner.encode(part[:_SAMPLED_EXAMPLES]) for part in list(splits.test.values())[:1]]
        for encoded in (*dev.values(), *samples):
            learner.predictor.compile_ahead(learner.shapes, encoded.sequences)
        self._dev = {code: (encoded, learner.predictor.prepare(encoded.sequences)) for code, encoded in dev.items()}

    def begin(self, weights: Params) -> tuple[Params, Params]:
        trainable, frozen = super().begin(weights)
        if not self.seen:
            return trainable, frozen
        dev_ids = [encoded.sequences.columns["input_ids"] for encoded, _ in self._dev.values()]
        self._table = WholeTable(trainable[WORDS], self.seen, np.concatenate([[0], *dev_ids]), self.learner.layout)
        return self.seen.narrow(trainable), frozen

    def predict_dev(self, trained: Params, step: int) -> Iterator[Any]:
        weights = self._frozen | (self._table.for_dev(trained, self._decay(step)) if self.seen else trained)
        for language, (encoded, prepared) in self._dev.items():
            reader, swapped = self.learner.in_language(language, weights)
            outputs = reader.predictor(swapped, prepared, f"{reader.task.name}: dev")
            yield reader.objective.decoded(reader.splits.dev[language], encoded, outputs)

    def finish(self, chosen: Params, step: int) -> Params:
        return super().finish(self._table.final(chosen, self._decay(step)) if self.seen else chosen, step)

    def _decay(self, step: int) -> float:
        return decay_factor(self.train, self.plan.steps, step)
