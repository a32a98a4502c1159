"""Multiple choice: each choice is its own pair with one logit, and those of a question compete."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from xflax.data.packing import Sequences
from xflax.formats.own.choices import ChoiceQuestion
from xflax.learners.encoder.classify import cut_longest_first
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import (
    Encoded,
    Objective,
    as_floats,
    chosen_among,
    first_tokens,
    group_members,
    per_sequence,
)
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.pretrained import LONE_OUTPUT

# Python's lists of ids are many times the size of the arrays, so only this many are held at once.
_EXAMPLES_PER_PART = 4000


class Choice(Objective):
    head, outputs = "choice", LONE_OUTPUT
    pooled = ignores_word_ids = spans_rows = True

    def encode(self, examples: Sequence[ChoiceQuestion], language: str, *, training: bool) -> Encoded:
        changes: Counter[str] = Counter()
        starts = range(0, len(examples), _EXAMPLES_PER_PART)
        parts = [self._encode_part(examples[start : start + _EXAMPLES_PER_PART], language, changes) for start in starts]
        sequences, sizes = Sequences.concatenate(parts), np.array([len(one.choices) for one in examples])
        if training:
            is_right = [number == one.label for one in examples for number in range(len(one.choices))]
            sequences = sequences.with_columns(is_right=np.repeat(is_right, sequences.lengths))
        return Encoded(sequences, changes=changes, group_sizes=sizes)

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        logits = self.in_parts(lambda part, key: model(part, key, first_tokens(part)), batch, key).ravel()
        members = group_members(batch, self.experiment.train.batch_size)
        return chosen_among(logits, members, members & (per_sequence(batch, "is_right").ravel() > 0))

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        return {"logit": model(batch, picks=first_tokens(batch))[..., 0]}

    def decode(self, examples: Sequence[ChoiceQuestion], encoded: Encoded, outputs: dict[str, np.ndarray]) -> list[int]:
        return [int(logits.argmax()) for logits in self.logits(examples, encoded, outputs)]

    def logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        return np.split(outputs["logit"], np.cumsum([len(example.choices) for example in examples])[:-1])

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        return [as_floats(softmax(logits).max()) for logits in self.logits(examples, encoded, outputs)]

    def _encode_part(self, examples: Sequence[ChoiceQuestion], language: str, changes: Counter[str]) -> Sequences:
        def pieces(texts: list[str]) -> list[list[int]]:
            return first_pieces(self.tokenizer, texts, language, self.max_length)

        frame, rows, types = self.tokenizer.pair, [], []
        budget = self.max_length - len(frame.tokens)
        firsts = pieces([f"{one.text} {one.question}" if one.question else one.text for one in examples])
        questions = pieces([f" {one.question}" if one.question else "" for one in examples])
        seconds = iter(pieces([choice for one in examples for choice in one.choices]))
        for example, whole, question in zip(examples, firsts, questions, strict=True):
            choices = [next(seconds) for _ in example.choices]
            changes[f"questions cut to {self.max_length} pieces"] += len(whole) + max(map(len, choices)) > budget
            for choice in choices:
                first, second = cut_longest_first(whole, choice, budget)
                if example.question and len(first) < len(whole):
                    first = (first[: max(len(first) - len(question), 0)] + question)[: len(first)]
                rows.append(frame.around(first, second))
                types.append(frame.type_ids(len(first), len(second)))
        return Sequences.from_lists(input_ids=rows, type_ids=types)
