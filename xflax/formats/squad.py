"""SQuAD's JSON, which all of XTREME's question answering uses."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.examples import Answer, Question
from xflax.formats.text import read_json

# The start of an answer that is known by its text alone.
NO_START = -1


def read_squad(path: Path, language: str, *, check_offsets: bool = True, id_prefix: str = "") -> list[Question]:
    """Contexts stay exactly as written, since answer offsets count every character."""
    found = _questions(path, read_json(path), language, _answer)
    questions = _distinct(path, (question for question in found if question.id.startswith(id_prefix)))
    for question in questions if check_offsets else ():
        check_answers(path, question)
    return questions


def parse_loose_squad(path: Path, document: Any, language: str) -> list[Question]:
    """Offsets are not checked, and an answer may lack one, be a number or be a bare text, as in CMRC 2018."""
    return _distinct(path, _questions(path, document, language, _loose_answer))


def read_translated_squad(path: Path, language: str) -> list[Question]:
    """XTREME's translations repeat a question once for each answer. Offsets are not checked."""
    questions: dict[str, Question] = {}
    for question in _questions(path, read_json(path), language, _answer):
        if (first := questions.setdefault(question.id, question)) is not question:
            questions[question.id] = replace(first, label=(*(first.label or ()), *(question.label or ())) or None)
    return list(questions.values())


def parse_start(where: str, value: Any) -> int:
    """An answer_start as a table or a data frame may write it."""
    if value is None or not (written := str(value).strip()) or (isinstance(value, float) and math.isnan(value)):
        return NO_START
    if not re.fullmatch(r"-?\d{1,9}(\.0+)?", written):
        raise UserError(f"{where}: answer_start is {excerpt(written)}, not a count of characters.")
    return int(float(written))


def is_in_place(answer: Answer, context: str) -> bool:
    return answer.start >= 0 and context.startswith(answer.text, answer.start)


def format_squad(questions: Sequence[Question]) -> str:
    paragraphs: list[dict[str, Any]] = []
    for question in questions:
        if not paragraphs or paragraphs[-1]["context"] != question.context:
            paragraphs.append({"context": question.context, "qas": []})
        answers = [{"text": answer.text, "answer_start": answer.start} for answer in question.label or ()]
        paragraphs[-1]["qas"].append({"id": question.id, "question": question.question, "answers": answers})
    return json.dumps({"version": "1.1", "data": [{"paragraphs": paragraphs}]}, ensure_ascii=False) + "\n"


def _distinct(path: Path, questions: Iterable[Question]) -> list[Question]:
    by_id: dict[str, Question] = {}
    for question in questions:
        if by_id.setdefault(question.id, question) is not question:
            raise UserError(f"{path}: the question id {question.id} occurs twice.")
    return list(by_id.values())


def _questions(path: Path, document: Any, language: str, read_answer: Callable[..., Answer]) -> Iterator[Question]:
    for article_number, article in enumerate(_field(path, document, "data", list, "the file"), 1):
        place = f"article {article_number}"
        for paragraph in _field(path, article, "paragraphs", list, place):
            context = _field(path, paragraph, "context", str, f"a paragraph of {place}")
            for entry in _field(path, paragraph, "qas", list, f"a paragraph of {place}"):
                yield _question(path, entry, context, language, place, read_answer)


def _question(
    path: Path, entry: Any, context: str, language: str, article: str, read_answer: Callable[..., Answer]
) -> Question:
    question_id = str(_field(path, entry, "id", (str, int), f"a question of {article}"))
    place = f"question {question_id}"
    listed = _field(path, entry, "answers", list, place) if "answers" in entry else ()
    answers = tuple(read_answer(path, answer, place) for answer in listed)
    # XTREME hides a test answer by writing an empty one.
    label = answers if any(answer.text for answer in answers) else None
    return Question(question_id, language, _field(path, entry, "question", str, place), context, label)


def _answer(path: Path, answer: Any, place: str) -> Answer:
    return Answer(_field(path, answer, "text", str, place), _field(path, answer, "answer_start", int, place))


def _loose_answer(path: Path, answer: Any, place: str) -> Answer:
    fields = answer if isinstance(answer, dict) else {"text": answer}
    start = parse_start(f"{path}, {place}", fields.get("answer_start"))
    return Answer(str(_field(path, fields, "text", (str, int, float), place)), start)


def check_answers(path: object, question: Question) -> None:
    for answer in question.label or ():
        if not is_in_place(answer, question.context):
            found = question.context[answer.start : answer.start + len(answer.text)]
            raise UserError(
                f"{path}: question {question.id}: the answer is {excerpt(answer.text)}, but the context has "
                f"{excerpt(found)} at answer_start {answer.start}. Offsets count characters of the context "
                "as written: do not strip or normalise it."
            )


def _field(path: Path, holder: Any, key: str, kind: type | tuple[type, ...], place: str) -> Any:
    if not isinstance(holder, dict) or key not in holder:
        raise UserError(f"{path}: {place} has no '{key}'. Expected SQuAD's JSON layout.")
    if not isinstance(holder[key], kind):
        raise UserError(f"{path}: '{key}' of {place} has the wrong type: {excerpt(str(holder[key]))}.")
    return holder[key]
