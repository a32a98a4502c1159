"""The answers of a user's questions: from cells, and to their places in the context."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.examples import Answer, Question
from xflax.formats.own.lists import is_printed, parse_printed
from xflax.formats.squad import NO_START, is_in_place, parse_start
from xflax.formats.table import Sheet


def answers_in(table: Sheet, column: int, contexts: Sequence[str]) -> list[tuple[Answer, ...]]:
    start_column, found = table.find("answer_start"), []
    for (place, values), context in zip(table.rows, contexts, strict=True):
        value, starts = values[column], None if start_column is None else values[start_column]
        # An answer may itself look like a list: [1].
        if is_printed(value) and value.strip() not in context:
            value = parse_printed(f"{table.path}, {place}", value)
        if is_printed(starts):
            starts = parse_printed(f"{table.path}, {place}", starts)
        answers = []
        for given, start in _spans(value, starts):
            if not (text := table.as_text(place, column, given)).strip():
                continue
            start = parse_start(f"{table.path}, {place}", start)
            answers.append(Answer(text.strip() if start == NO_START else text, start))
        found.append(tuple(answers))
    return found


def _spans(value: Any, start: Any) -> list[tuple[Any, Any]]:
    """(text, start) from one answer, a list of them, or Hugging Face's lists under `text` and `answer_start`."""
    if isinstance(value, dict) and "text" in value:
        value, start = value["text"], value.get("answer_start")
    starts = start if isinstance(start, list) else [start]
    if not isinstance(value, list):
        return [(value, starts[0] if len(starts) == 1 else None)]
    starts = starts if len(starts) == len(value) else [None] * len(value)
    return [span for item, own in zip(value, starts, strict=True) for span in _spans(item, own)]


def with_placed_answers(
    questions: Sequence[Question], places: Sequence[str], note: Callable[[str], None], *, trains: bool
) -> list[Question]:
    """Scoring needs only an answer's text. Training needs its place too, so answers that have one come first."""
    placed, lost, moved, absent, repeated = [], [], [], [], 0
    for place, question in zip(places, questions, strict=True):
        context, answers = question.context, []
        for answer in question.label or ():
            answers.append(new := _placed(answer, context) if answer.text else answer)
            if new.start == NO_START and answer.text:
                absent.append(question.id)
            elif answer.start == NO_START:
                repeated += context.count(new.text) > 1
            elif new != answer:
                moved.append(question.id)
        answers.sort(key=lambda answer: answer.start == NO_START)
        if is_lost := bool(answers) and answers[0].start == NO_START:
            lost.append((place, answers[0].text))
        if not (is_lost and trains):
            placed.append(replace(question, label=tuple(answers) or None))
    if len(lost) > len(questions) / 2:
        raise UserError(
            f"{lost[0][0]}: the answer {excerpt(lost[0][1])} does not occur in its context. That is so for "
            f"{len(lost)} of the {len(questions)} questions, and the model can only answer with a part of the context."
        )
    if moved:
        note(
            f"{len(moved)} answers, first in question {moved[0]}, are not at their answer_start, and are taken at "
            "the nearest place that has their text"
        )
    if absent:
        left_out = f"{len(lost)} of {len(questions)} questions have no other, and are left out"
        note(
            f"{len(absent)} answers, first in question {absent[0]}, do not occur in their context; "
            f"{left_out if trains else 'they are scored by their text'}"
        )
    if repeated and trains:
        note(f"{repeated} answers have no answer_start and occur twice in their context; the first place is taken")
    return placed


def _placed(answer: Answer, context: str) -> Answer:
    if is_in_place(answer, context):
        return answer
    text, near = answer.text.strip() or answer.text, max(answer.start, 0)
    spellings = (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    text = next((spelling for spelling in spellings if spelling in context), text)
    found = [start for start in (context.rfind(text, 0, near + len(text)), context.find(text, near)) if start >= 0]
    return Answer(text, min(found, key=lambda start: abs(start - near), default=NO_START))
