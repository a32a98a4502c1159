"""Extractive question answering over sliding windows."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Experiment
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.examples import Answer, Question
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import Encoded, Objective, as_floats
from xflax.models.attention import same_segment
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.pretrained import SPAN_LABELS
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.splits import Splits

# The `roles` column: where an answer may end, and where it may also start.
_MAY_END, _MAY_START = 1, 2
# Bits of the `targets` column.
_IS_START, _IS_END = 1, 2
_EXCLUDED = -1e30


@dataclass(frozen=True)
class _Window:
    question: int
    # The characters that each context piece in the window covers, and the first one's position in the row.
    offsets: np.ndarray
    context_position: int


class Span(Objective):
    head, ignores_word_ids = "span", True
    outputs = SPAN_LABELS

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], experiment: Experiment) -> None:
        super().__init__(tokenizer, labels, experiment)
        self.options = experiment.span
        if self.max_length <= self.options.max_question_length + len(tokenizer.pair.tokens):
            raise UserError(
                f"Train.max_length = {self.max_length} leaves no room for a context after a question of "
                f"Span.max_question_length = {self.options.max_question_length}. Change one of them."
            )

    def encode(self, examples: Sequence[Question], language: str, *, training: bool) -> Encoded:
        tokenizer, frame, longest = self.tokenizer, self.tokenizer.pair, self.options.max_question_length

        @functools.lru_cache(1)  # Questions on one context follow each other.
        def read_context(text: str) -> tuple[np.ndarray, np.ndarray]:
            ids, offsets = tokenizer.pieces_with_offsets(text, language)
            return np.asarray(ids, np.int32), np.asarray(offsets, np.int32).reshape(-1, 2)

        changes: Counter[str] = Counter()
        windows, rows = [], []
        questions = first_pieces(tokenizer, [example.question.strip() for example in examples], language, longest)
        for index, (example, question) in enumerate(zip(examples, questions, strict=True)):
            if len(question) > longest:
                changes[f"questions cut to {longest} pieces"] += 1
            opening = [*frame.opening, *question[:longest], *frame.between]
            context, offsets = read_context(example.context)
            spans = list(self._window_spans(len(context), self.max_length - len(opening) - len(frame.closing)))
            owners = _best_windows(spans, len(context))
            answer = _answer_pieces(example.label[0], offsets) if training and example.label else None
            for number, (start, end) in enumerate(spans):
                row = np.zeros((4, len(opening) + end - start + len(frame.closing)), np.int32)
                input_ids, type_ids, roles, targets = row
                input_ids[:] = np.concatenate([opening, context[start:end], frame.closing])
                type_ids[:] = frame.type_ids(min(len(question), longest), end - start)
                roles[len(opening) :][: end - start] = np.where(owners[start:end] == number, _MAY_START, _MAY_END)
                holds_answer = answer is not None and start <= answer[0] and answer[1] < end
                # A window without the answer points at its first token.
                first, last = np.add(answer or 0, len(opening) - start) if holds_answer else (0, 0)
                targets[first] |= _IS_START
                targets[last] |= _IS_END
                rows.append(row)
                windows.append(_Window(index, offsets[start:end], len(opening)))
            if training and not (answer and any(start <= answer[0] and answer[1] < end for start, end in spans)):
                changes["answers that fit in no window, trained as absent"] += 1

        input_ids, type_ids, roles, targets = np.concatenate(rows, axis=1)
        columns = {"input_ids": input_ids, "type_ids": type_ids}
        columns |= {"targets": targets} if training else {"roles": roles}
        sequences = Sequences(columns, np.asarray([row.shape[1] for row in rows]))
        return Encoded(sequences, windows, changes)

    def check(self, splits: Splits) -> None:
        """Offsets that are wrong tend to be so everywhere, so the first context of each language is tried."""
        for language, examples in splits.test.items():
            for example in examples[:1]:
                self.tokenizer.pieces_with_offsets(example.context, example.language or language)

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """The mean of the start and end cross-entropies, each a softmax over one window's own tokens."""
        logits = jnp.moveaxis(model(batch, key), -1, 0)
        together = same_segment(batch["segment_ids"])
        normalisers = jax.nn.logsumexp(jnp.where(together, logits[:, :, None, :], _EXCLUDED), axis=-1)
        chosen = jnp.stack([batch["targets"] & _IS_START, batch["targets"] & _IS_END]) > 0
        return jnp.where(chosen, normalisers - logits, 0).sum(), chosen.sum(dtype=jnp.float32)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        """For each token as a start: the best allowed answer's score and its length less one."""
        start, end = jnp.moveaxis(model(batch), -1, 0)
        together = same_segment(batch["segment_ids"])

        def in_top_k(logits: jax.Array) -> jax.Array:
            return (together & (logits[:, None, :] > logits[:, :, None])).sum(-1) < self.options.top_k

        may_start = in_top_k(start) & (batch["roles"] == _MAY_START)
        may_end = in_top_k(end) & (batch["roles"] >= _MAY_END)
        index = jnp.arange(start.shape[1])
        distance = index[None, :] - index[:, None]
        allowed = together & (distance >= 0) & (distance < self.options.max_answer_length)
        allowed &= may_start[:, :, None] & may_end[:, None, :]
        scores = jnp.where(allowed, start[:, :, None] + end[:, None, :], _EXCLUDED)
        totals = sum(jax.nn.logsumexp(jnp.where(together, own[:, None, :], _EXCLUDED), -1) for own in (start, end))
        best = scores.max(-1)
        return {"score": best, "extent": scores.argmax(-1) - index, "probability": jnp.exp(best - totals)}

    def decode(self, examples: Sequence[Question], encoded: Encoded, outputs: dict[str, np.ndarray]) -> dict[str, str]:
        """Answers are slices of the context, never rebuilt from pieces."""
        answers = dict.fromkeys((example.id for example in examples), "")
        for question, (window, position, token) in _best_starts(encoded, outputs["score"]).items():
            first = position - window.context_position
            start, end = window.offsets[first, 0], window.offsets[first + outputs["extent"][token], 1]
            answers[examples[question].id] = examples[question].context[start:end].strip()
        if empty := sum(not answer for answer in answers.values()):
            encoded.changes["questions with no allowed span, answered with nothing"] = empty
        return answers

    def probabilities(self, examples: Any, encoded: Encoded, outputs: dict[str, np.ndarray], values: Any) -> Any:
        """That of the answer's start times that of its end, within its window."""
        best = _best_starts(encoded, outputs["score"])
        return [as_floats(outputs["probability"][best[n][2]]) if n in best else None for n in range(len(examples))]

    def _window_spans(self, pieces: int, room: int) -> Iterator[tuple[int, int]]:
        start = 0
        while True:
            yield start, min(start + room, pieces)
            if start + room >= pieces:
                return
            start += min(self.options.window_step, room)


def _best_starts(encoded: Encoded, scores: np.ndarray) -> dict[int, tuple[_Window, int, int]]:
    """For each question that has an allowed span: its window, its start in that, and its start among all tokens."""
    best: dict[int, tuple[_Window, int, int]] = {}
    sequences = encoded.sequences
    for window, start, own in zip(encoded.alignment, sequences.starts, sequences.split(scores), strict=True):
        position, earlier = int(own.argmax()), best.get(window.question)
        if own[position] > (scores[earlier[2]] if earlier else _EXCLUDED / 2):
            best[window.question] = window, position, start + position
    return best


def _best_windows(spans: Sequence[tuple[int, int]], pieces: int) -> np.ndarray:
    """For each piece, the window that gives it the most context on its poorer side."""
    owners, best = np.zeros(pieces, np.int32), np.full(pieces, -1.0)
    for number, (start, end) in enumerate(spans):
        left = np.arange(end - start)
        context = np.minimum(left, left[::-1]) + 0.01 * (end - start)
        better = start + np.flatnonzero(context > best[start:end])
        owners[better], best[better] = number, context[better - start]
    return owners


def _answer_pieces(answer: Answer, offsets: np.ndarray) -> tuple[int, int] | None:
    """The first and last piece that overlap the answer."""
    start = answer.start + len(answer.text) - len(answer.text.lstrip())
    end = start + len(answer.text.strip())
    overlapping = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end))
    return (int(overlapping[0]), int(overlapping[-1])) if len(overlapping) else None
