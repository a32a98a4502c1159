"""Which of some candidate words stands at a mask."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from xflax.config import Experiment
from xflax.data.packing import Sequences
from xflax.errors import UserError, excerpt
from xflax.formats.cloze import MASK, ClozeItem
from xflax.formats.examples import is_labelled
from xflax.learners.base import Predicted
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.objective import Encoded, Objective, as_floats, picks_at
from xflax.models.adapters import switched_off
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.splits import Splits


class Cloze(Objective):
    """The labels are the candidates. Only their logits are computed, and only at the mask."""

    head = "masked"
    pooled = True

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], experiment: Experiment) -> None:
        super().__init__(tokenizer, labels, experiment)
        ids = tokenizer.entry_ids(labels)
        if absent := [word for word, entry in zip(labels, ids, strict=True) if entry is None]:
            raise UserError(
                f"{len(absent)} of the {len(labels)} candidate words, such as {excerpt(absent[0])}, are not single "
                f"entries in the vocabulary of {experiment.model.name}. Remove them, or use another model."
            )
        self._candidate_ids = np.asarray(ids, np.int32)

    def encode(self, examples: Sequence[ClozeItem], language: str, *, training: bool) -> Encoded:
        tokenizer, frame = self.tokenizer, self.tokenizer.single
        budget = self.max_length - len(frame.tokens)
        openings, closings = [], []
        for item in examples:
            at = item.code.index(MASK)
            docstring = item.docstring if self.experiment.cloze.docstring else ()
            # The mask swallows the space before it, and leaves the one after.
            openings.append(" ".join((*docstring, *item.code[:at])).rstrip())
            closings.append("".join(f" {token}" for token in item.code[at + 1 :]))

        changes: Counter[str] = Counter()
        rows, mask_positions = [], []
        for before, after in zip(
            tokenizer.pieces(openings, language), tokenizer.pieces(closings, language), strict=True
        ):
            pieces, start = [*before, tokenizer.mask_id, *after], 0
            if len(before) >= budget:
                changes[f"items cut to a window of {self.max_length} pieces around the mask"] += 1
                start = min(len(before) - budget // 2, len(pieces) - budget)
            elif len(pieces) > budget:
                changes[f"items cut to their first {self.max_length} pieces"] += 1
            rows.append(frame.around(pieces[start : start + budget]))
            mask_positions.append(len(frame.opening) + len(before) - start)
        sequences = Sequences.from_lists(input_ids=rows)
        is_mask = sequences.positions() == np.repeat(mask_positions, sequences.lengths)
        return Encoded(sequences.with_columns(is_mask=is_mask), changes=changes)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        states = model.states(batch, picks=picks_at(batch, batch["is_mask"] > 0))
        return {"logits": model.word_logits(states, jnp.asarray(self._candidate_ids))}

    def decode(self, examples: Sequence[ClozeItem], encoded: Encoded, outputs: dict[str, np.ndarray]) -> dict[str, str]:
        best = outputs["logits"].argmax(1)
        return {item.id: self.labels[number] for item, number in zip(examples, best, strict=True)}

    def check(self, splits: Splits) -> None:
        if self.experiment.cloze.drop_study and not all(map(is_labelled, splits.test.values())):
            raise UserError("The drop study measures accuracy, so it needs answers: see `xflax cloze build`.")

    def predict(self, learner: EncoderLearner, weights: Params, examples: Any, description: str) -> Predicted:
        """The drop study drops the adapters from each layer upwards. All variants share one compiled program."""
        settings, scorer, encoded = self.experiment.cloze, learner.task.scorer, learner.encode(examples)
        weights = switched_off(weights, cast(tuple[int, ...], settings.drop_layers))
        outputs = learner.predictor(weights, encoded.sequences, description)
        words, chances = self.decoded(examples, encoded, outputs), as_floats(softmax(outputs["logits"], -1).max(-1))
        if not settings.drop_study:
            return Predicted(words, encoded.changes, probabilities=chances)

        def accuracy(layers: Sequence[int] | None, name: str) -> float:
            found = learner.decode(switched_off(weights, layers), examples, encoded, name) if layers != () else words
            return scorer.score(found, scorer.gold(examples), examples[0].language)["accuracy"]

        # The last entry, one past the top layer, drops nothing.
        layers = tuple(range(learner.pretrained.config.layers))
        curve = [accuracy(layers[first:], f"{description}, from layer {first}") for first in range(len(layers) + 1)]
        plain = accuracy(None, f"{description}, no adapter")
        study = {"accuracy_by_first_dropped_layer": curve, "accuracy_without_adapter": plain}
        return Predicted(words, encoded.changes, study, probabilities=chances)
