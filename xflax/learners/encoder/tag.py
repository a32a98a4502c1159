"""One tag for every word."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from xflax.data.packing import Sequences
from xflax.formats.examples import TaggedSentence
from xflax.learners.encoder.objective import Encoded, Objective, as_floats, best_label
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch


class Tag(Objective):
    """A word's first piece carries its tag. A long sentence is split between words and rejoined."""

    head, ignores_word_ids = "token", True

    def encode(self, examples: Sequence[TaggedSentence], language: str, *, training: bool) -> Encoded:
        tokenizer, frame = self.tokenizer, self.tokenizer.tagged
        budget = self.max_length - len(frame.tokens)
        words = list(dict.fromkeys(word for example in examples for word in example.words))
        pieces_of = dict(zip(words, tokenizer.word_pieces(words, language), strict=True))

        changes: Counter[str] = Counter()
        rows: list[list[int]] = []
        word_rows, word_positions = [], []
        for example in examples:
            first_row = len(rows)
            rows.append([])
            for word in example.words:
                pieces = pieces_of[word]
                if not 0 < len(pieces) <= budget:
                    changes["words of no pieces, or too many, read as unknown"] += 1
                    pieces = [tokenizer.unknown_id]
                if len(rows[-1]) + len(pieces) > budget:
                    rows.append([])
                word_rows.append(len(rows) - 1)
                word_positions.append(len(frame.opening) + len(rows[-1]))
                rows[-1] += pieces
            if len(rows) > first_row + 1:
                changes[f"sentences over {self.max_length} pieces split between words"] += 1

        sequences = Sequences.from_lists(input_ids=[frame.around(row) for row in rows])
        first_pieces = sequences.starts[word_rows] + np.asarray(word_positions, np.int64)
        if training:
            numbers = self._target_numbers()
            found = [numbers.get(tag, 0) for example in examples for tag in example.label or ()]
            if untagged := found.count(0):
                changes["untagged words left out of the loss"] = untagged
            targets = np.zeros(sequences.lengths.sum(), np.int32)
            targets[first_pieces] = found
            sequences = sequences.with_columns(targets=targets)
        return Encoded(sequences, first_pieces, changes)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        return best_label(model(batch))

    def decode(
        self, examples: Sequence[TaggedSentence], encoded: Encoded, outputs: dict[str, np.ndarray]
    ) -> list[list[str]]:
        tags = (self.labels[number] for number in outputs["label"][encoded.alignment])
        return [[next(tags) for _ in example.words] for example in examples]

    def logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        return by_word(examples, encoded, outputs["logits"])

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        return list(map(as_floats, by_word(examples, encoded, outputs["probability"])))


def by_word(examples: Sequence[TaggedSentence], encoded: Encoded, by_token: np.ndarray) -> list[np.ndarray]:
    """For each sentence, the values at its words' first pieces."""
    return np.split(by_token[encoded.alignment], np.cumsum([len(example.words) for example in examples])[:-1])
