"""Prediction files: for each problem, the snippet of one of our generators, or completions of its prompt."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax.benchmarks.odex.problems import Solution, as_completion, cut, problem_id
from xflax.errors import UserError, excerpt
from xflax.formats.code_pairs import text_field
from xflax.formats.text import join_lines, read_records

# A snippet, or a list of completions.
Answer = str | list[str]

# "predictions" is the authors' name for completions.
_KEYS = ("completions", "predictions", "completion", "snippet")
_ID = re.compile(r"([a-z]+)-([0-9]{1,9})")
_HOW = (
    "ODEX's task ids repeat, so give one record for each problem in the test file's order, or give every record an id "
    "such as 'en-0': the language, and the problem's place from 0."
)


class _Read(list[Answer]):
    # Where the file gives a task id: the problem's place, the id, and the record's place in the file.
    claims: Sequence[tuple[int, Any, str]] = ()
    # That of the ids, if it has any.
    language: str | None = None


def completions_of(answer: Answer) -> list[str]:
    return [as_completion(answer)] if isinstance(answer, str) else list(map(cut, answer))


def format_answers(answers: Sequence[Answer]) -> str:
    return join_lines(json.dumps({"snippet" if isinstance(one, str) else "completions": one}) for one in answers)


def read_answers(path: Path) -> list[Answer]:
    language, records = None, read_records(path)
    has_ids = any(isinstance(record, dict) and "id" in record for _, record in records)
    found: dict[int, Answer] = {}
    claims = []
    for number, (line, record) in enumerate(records):
        answer = _answer(where := f"{path}, {line}", record)
        language, place = _named(where, record, language) if has_ids else (None, number)
        if (earlier := found.get(place)) is None:
            found[place] = answer
        elif isinstance(earlier, str) or isinstance(answer, str):
            raise UserError(f"{where}: {record['id']} is given twice, and only completions may be.")
        else:
            earlier += answer
        if "task_id" in record:
            claims.append((place, record["task_id"], where))
    if lacking := [place for place in range(len(found)) if place not in found]:
        raise UserError(
            f"{path}: has nothing for {problem_id(str(language), lacking[0])}. Every problem needs an answer."
        )
    answers = _Read(found[place] for place in range(len(found)))
    answers.claims, answers.language = claims, language
    return answers


def check_answers(answers: Sequence[Answer], gold: Sequence[Solution], path: Path) -> None:
    if len(answers) != len(gold):
        raise UserError(f"{path}: answers {len(answers)} problems, but the test set has {len(gold)}. {_HOW}")
    for place, task_id, where in answers.claims if isinstance(answers, _Read) else ():
        if str(task_id) != str(expected := gold[place].problem.task_id):
            raise UserError(f"{where}: task_id is {task_id!r}, but that problem's is {expected!r}. {_HOW}")


def check_language(answers: Sequence[Answer], language: str) -> None:
    if isinstance(answers, _Read) and answers.language not in (None, language):
        raise UserError(f"odex {language}: the answers' ids are those of {answers.language}.")


def _answer(where: str, record: Any) -> Answer:
    keys = [key for key in _KEYS if isinstance(record, dict) and key in record]
    if len(keys) != 1:
        found = excerpt(json.dumps(record))
        raise UserError(f"{where}: expected a JSON object with just one of {', '.join(_KEYS)}, not {found}.")
    if (key := keys[0]) in ("snippet", "completion"):
        text = text_field(where, record, key)
        return text if key == "snippet" else [text]
    if not (isinstance(texts := record[key], list) and texts and all(isinstance(text, str) for text in texts)):
        raise UserError(f"{where}: {key} must be a list of one or more strings, not {excerpt(json.dumps(texts))}.")
    return texts


def _named(where: str, record: dict[str, Any], language: str | None) -> tuple[str, int]:
    """The language and the place in a record's id. `language` is that of the records before it."""
    key = record.get("id")
    if not (match := isinstance(key, str) and _ID.fullmatch(key)) or language not in (None, match[1]):
        whose = f"{language} problem's" if language else "problem's"
        raise UserError(f"{where}: the id is {excerpt(json.dumps(key))}, which is no {whose}. {_HOW}")
    return match[1], int(match[2])
