"""One label for a text or a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.data.packing import Sequences
from xflax.formats.examples import TextExample
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import (
    Encoded,
    Objective,
    as_floats,
    best_label,
    cross_entropy,
    first_tokens,
    per_sequence,
)
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch

# Python's lists of ids are many times the size of the arrays, so only this many are held at once.
_EXAMPLES_PER_PART = 20_000


class Classify(Objective):
    head, ignores_word_ids = "sequence", True
    pooled = True

    def encode(self, examples: Sequence[TextExample], language: str, *, training: bool) -> Encoded:
        changes: Counter[str] = Counter()
        parts = [
            self._encode_part(examples[start : start + _EXAMPLES_PER_PART], language, changes)
            for start in range(0, len(examples), _EXAMPLES_PER_PART)
        ]
        sequences = Sequences.concatenate(parts)
        if training:
            numbers = self._target_numbers()
            targets = np.zeros(sequences.lengths.sum(), np.int32)
            targets[sequences.starts] = [numbers[example.label] for example in examples]
            sequences = sequences.with_columns(targets=targets)
        return Encoded(sequences, changes=changes)

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        picks = first_tokens(batch)
        total, count = cross_entropy(model(batch, key, picks), per_sequence(batch, "targets"))
        # A row of more than max_segments would otherwise lose examples silently.
        return jnp.where(batch["segment_ids"].max() > picks.shape[-1], jnp.nan, total), count

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        return best_label(model(batch, picks=first_tokens(batch)))

    def decode(self, examples: Sequence[TextExample], encoded: Encoded, outputs: dict[str, np.ndarray]) -> list[str]:
        return [self.labels[number] for number in outputs["label"]]

    def logits(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray]) -> Any:
        return outputs["logits"]

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        return as_floats(outputs["probability"])

    def _encode_part(self, examples: Sequence[TextExample], language: str, changes: Counter[str]) -> Sequences:
        tokenizer = self.tokenizer
        firsts = first_pieces(tokenizer, [example.text for example in examples], language, self.max_length)
        seconds = first_pieces(tokenizer, [example.second or "" for example in examples], language, self.max_length)
        rows, types = [], []
        for example, first, second in zip(examples, firsts, seconds, strict=True):
            frame, second = (tokenizer.single, []) if example.second is None else (tokenizer.pair, second)
            budget = self.max_length - len(frame.tokens)
            if len(first) + len(second) > budget:
                changes[f"examples cut to {self.max_length} pieces"] += 1
                first, second = cut_longest_first(first, second, budget)
            rows.append(frame.around(first, second))
            types.append(frame.type_ids(len(first), len(second)))
        return Sequences.from_lists(input_ids=rows, type_ids=types)


def cut_longest_first(first: list[int], second: list[int], budget: int) -> tuple[list[int], list[int]]:
    """As if the longer text lost one piece at a time, and the second on a tie."""
    kept_second = min(len(second), max(budget // 2, budget - len(first)))
    return first[: budget - kept_second], second[:kept_second]
