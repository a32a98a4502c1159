"""Questions about a context: SQuAD's JSON, or a table with a row for each."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats.examples import Question
from xflax.formats.own.answers import answers_in, with_placed_answers
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    filled_texts,
    ids_of,
    label_column,
    need_column,
    noter,
    open_table,
    text_cleaner,
)
from xflax.formats.squad import parse_loose_squad
from xflax.formats.table import Sheet

_QUESTION_NAMES = ("question", "query", "question_text")
_CONTEXT_NAMES = ("context", "passage", "paragraph", "document", "text")
_ANSWER_NAMES = ("answers", "answer", "answer_text", "label")
NAMES = (*_QUESTION_NAMES, *_CONTEXT_NAMES, *_ANSWER_NAMES)


def read_questions(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[Question]:
    table = open_table(path, columns, NAMES)
    if "paragraphs" in table.names or ("data" in table.names and len(table.rows) == 1):
        questions = _from_articles(table, language, labels)
        places = [f"{path}, question {question.id}" for question in questions]
    else:
        questions = _from_rows(table, language, columns, labels)
        places = [f"{path}, {place}" for place, _ in table.rows]
    return with_placed_answers(questions, places, noter(path, language, columns), trains=labels == "needed")


def _from_rows(table: Sheet, language: str, columns: Columns, labels: Labels) -> list[Question]:
    question = need_column(table, columns, "question", _QUESTION_NAMES)
    context = need_column(table, columns, "context", _CONTEXT_NAMES, [question])
    answer = label_column(table, columns, _ANSWER_NAMES, [question, context], labels)
    filled_texts(table, context, str.strip)
    contexts = table.texts(context)  # As written, since offsets count every character.
    answers: list[Any] = [None] * len(contexts)
    if answer is not None and all_or_none(table, answer, found := answers_in(table, answer, contexts)):
        answers = found
    texts = filled_texts(table, question, text_cleaner(columns))
    fields = zip(ids_of(table, columns, unique=True), texts, contexts, answers, strict=True)
    return [Question(key, language, asked, text, label) for key, asked, text, label in fields]


def _from_articles(table: Sheet, language: str, labels: Labels) -> list[Question]:
    """SQuAD's one object, or a row for each of its articles."""
    if "data" in table.names:
        articles = table.rows[0][1][table.names.index("data")]
    else:
        articles = [{"paragraphs": values[table.names.index("paragraphs")]} for _, values in table.rows]
    if not (questions := parse_loose_squad(table.path, {"data": articles}, language)):
        raise UserError(f"{table.path}: holds no questions.")
    if labels == "ignored":
        return [replace(question, label=None) for question in questions]
    if 0 < len(bare := [question.id for question in questions if not question.label]) < len(questions):
        raise UserError(
            f"{table.path}: {len(bare)} questions, such as {bare[0]}, have no answer. The model always gives one, so "
            "remove unanswerable questions such as SQuAD 2's."
        )
    return questions
