"""Questions about a context: SQuAD's JSON, or a table with a row for each."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.config import Columns
from xflax.errors import UserError, excerpt
from xflax.formats.examples import Answer, Question
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    filled_texts,
    ids_of,
    label_column,
    need_column,
    open_table,
    text_cleaner,
)
from xflax.formats.squad import check_answers, read_squad
from xflax.formats.table import Sheet
from xflax.progress import log

_QUESTION_NAMES = ("question", "query", "question_text")
_CONTEXT_NAMES = ("context", "passage", "paragraph", "document", "text")
_ANSWER_NAMES = ("answers", "answer", "answer_text", "label")


def read_questions(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[Question]:
    table = open_table(path, columns, (*_QUESTION_NAMES, *_CONTEXT_NAMES, *_ANSWER_NAMES))
    if "data" in table.names and len(table.rows) == 1:
        return _read_nested(path, language) if labels != "ignored" else _read_without_answers(path, language)
    question = need_column(table, columns, "question", _QUESTION_NAMES)
    context = need_column(table, columns, "context", _CONTEXT_NAMES, [question])
    answer = label_column(table, columns, _ANSWER_NAMES, [question, context], labels)
    filled_texts(table, context, str.strip)
    contexts = table.texts(context)  # As written, since offsets count every character.
    answers: list[Any] = [None] * len(contexts)
    if answer is not None and all_or_none(table, answer, found := _answers(table, answer, contexts)):
        answers = found
    texts = filled_texts(table, question, text_cleaner(columns))
    fields = zip(ids_of(table, columns, unique=True), texts, contexts, answers, strict=True)
    questions = [Question(key, language, asked, text, label) for key, asked, text, label in fields]
    for (place, _), entry in zip(table.rows, questions, strict=True):
        check_answers(f"{path}, {place}", entry)
    return questions


def _read_without_answers(path: Path, language: str) -> list[Question]:
    if not (questions := read_squad(path, language, check_offsets=False)):
        raise UserError(f"{path}: holds no questions.")
    return [replace(question, label=None) for question in questions]


def _read_nested(path: Path, language: str) -> list[Question]:
    questions = read_squad(path, language)
    if 0 < len(bare := [question.id for question in questions if not question.label]) < len(questions):
        raise UserError(
            f"{path}: {len(bare)} questions, such as {bare[0]}, have no answer. The model always gives one, so "
            "remove unanswerable questions such as SQuAD 2's."
        )
    return questions


def _answers(table: Sheet, column: int, contexts: list[str]) -> list[tuple[Answer, ...]]:
    start_column, found, repeated = table.find("answer_start"), [], 0
    for (place, values), context in zip(table.rows, contexts, strict=True):
        answers = []
        for given, start in _spans(values[column], None if start_column is None else values[start_column]):
            if not (text := table.as_text(place, column, given)).strip():
                continue
            if start is None or not str(start).strip():
                text = text.strip()
                if text not in context:
                    raise table.error(place, f"the answer {excerpt(text)} does not occur in its context.")
                repeated += context.count(text) > 1
                start = context.index(text)
            elif not re.fullmatch(r"\s*\d{1,9}(\.0+)?\s*", str(start)):
                raise table.error(place, f"answer_start is {excerpt(str(start))}, not a count of characters.")
            answers.append(Answer(text, int(float(start))))
        found.append(tuple(answers))
    if repeated:
        log.warning(f"{table.path}: {repeated} answers occur twice in their context; without answer_start, the first.")
    return found


def _spans(value: Any, start: Any) -> list[tuple[Any, Any]]:
    """(text, start) from one answer, a list of them, or Hugging Face's lists under `text` and `answer_start`."""
    if isinstance(value, dict) and "text" in value:
        value, start = value["text"], value.get("answer_start")
    if not isinstance(value, list):
        return [(value, start)]
    starts = start if isinstance(start, list) and len(start) == len(value) else [None] * len(value)
    return [span for item, own in zip(value, starts, strict=True) for span in _spans(item, own)]
