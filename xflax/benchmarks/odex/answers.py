"""Prediction files: for each problem, the snippet of one of our generators, or completions of its prompt."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax.benchmarks.odex.problems import Problem, Solution, cut, problem_id
from xflax.errors import UserError, excerpt
from xflax.formats.text import join_lines, read_records
from xflax.metrics.programs import Program
from xflax.tasks.scorers import Reading

# A snippet, or a list of completions.
Answer = str | list[str]
# Stands for a completion that is missing. It compiles after no prompt, whereas an empty one may pass.
NO_ANSWER = "<no answer>"
WAY_OUT = "--malformed wrong"

_STRICTLY = Reading()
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


def programs_of(answer: Answer, problem: Problem) -> list[Program]:
    if isinstance(answer, str):
        return [problem.program_around(answer)]
    return [problem.program(cut(completion)) for completion in answer]


def count_of(answer: Answer) -> int:
    return 1 if isinstance(answer, str) else len(answer)


def format_answers(answers: Sequence[Answer]) -> str:
    return join_lines(json.dumps({"snippet" if isinstance(one, str) else "completions": one}) for one in answers)


def read_answers(path: Path, reading: Reading = _STRICTLY, count: int = 0) -> list[Answer]:
    """`count` is that of the problems, for a lenient reading to know which are missing."""
    language, records, id_key = None, read_records(path), reading.id_column or "id"
    present = {key for _, record in records if isinstance(record, dict) for key in record}
    for flag, name in (("--column", reading.column), ("--id-column", reading.id_column)):
        if name and name not in present:
            raise UserError(f"{path}: no record has the key {name!r}, which {flag} asks for.")
    found: dict[int, Answer] = {}
    claims = []
    for number, (line, record) in enumerate(records):
        answer = _answer(where := f"{path}, {line}", record, reading)
        language, place = _named(where, record, id_key, language) if id_key in present else (None, number)
        if (earlier := found.get(place)) is None:
            found[place] = answer
        elif isinstance(earlier, str) or isinstance(answer, str):
            raise UserError(f"{where}: {record[id_key]} is given twice, and only completions may be.")
        else:
            earlier += answer
        if isinstance(record, dict) and "task_id" in record and id_key != "task_id":
            claims.append((place, record["task_id"], where))
    # Without the first, the ids may count from 1.
    if reading.is_lenient and language and 0 in found:
        found = {place: [NO_ANSWER] for place in range(count)} | found
    if lacking := [place for place in range(len(found)) if place not in found]:
        remedy = f"Places count from 0. To count it as wrong, give it a null completion, and {WAY_OUT}."
        raise UserError(f"{path}: has nothing for {problem_id(str(language), lacking[0])}. {remedy}")
    answers = _Read(_filled([found[place] for place in range(len(found))], path))
    answers.claims, answers.language = claims, language
    return answers


def _filled(answers: list[Answer], path: Path) -> list[Answer]:
    """A problem with no answer fails as often as the others are tried, so that it costs no pass@k."""
    is_given = [isinstance(answer, str) or set(answer) != {NO_ANSWER} for answer in answers]
    if answers and not any(is_given):
        raise UserError(f"{path}: no record has a completion under one of {', '.join(_KEYS)}, or --column's key.")
    fewest = min((count_of(answer) for answer, given in zip(answers, is_given, strict=True) if given), default=1)
    pairs = zip(answers, is_given, strict=True)
    return [answer if given else [NO_ANSWER] * max(fewest, len(answer)) for answer, given in pairs]


def check_answers(answers: Sequence[Answer], gold: Sequence[Solution], path: Path) -> None:
    if len(answers) != len(gold):
        raise UserError(f"{path}: answers {len(answers)} problems, but the test set has {len(gold)}. {_HOW}")
    for place, task_id, where in answers.claims if isinstance(answers, _Read) else ():
        if str(task_id) != str(expected := gold[place].problem.task_id):
            raise UserError(f"{where}: task_id is {task_id!r}, but that problem's is {expected!r}. {_HOW}")


def check_language(answers: Sequence[Answer], language: str) -> None:
    if isinstance(answers, _Read) and answers.language not in (None, language):
        raise UserError(f"odex {language}: the answers' ids are those of {answers.language}.")


def _answer(where: str, record: Any, reading: Reading) -> Answer:
    """Under --column's key, a text is a completion unless the key is `snippet`."""
    names = (reading.column,) if reading.column else _KEYS
    keys = [key for key in names if isinstance(record, dict) and key in record]
    if not keys and reading.is_lenient:
        return [NO_ANSWER]
    if len(keys) != 1:
        found = excerpt(json.dumps(record))
        raise UserError(f"{where}: expected a JSON object with just one of {', '.join(names)}, not {found}.")
    value = record[key := keys[0]]
    is_one = key in ("snippet", "completion") or (key not in _KEYS and not isinstance(value, list))
    texts = [value] if is_one else value
    if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
        return value if key == "snippet" else texts
    is_absent = not texts or (isinstance(texts, list) and all(text is None or isinstance(text, str) for text in texts))
    if is_absent and reading.is_lenient:
        return [NO_ANSWER if text is None else text for text in texts or [None]]
    wanted = "a string" if is_one else "a list of one or more strings"
    remedy = f" {WAY_OUT} counts what is missing as wrong." * is_absent
    raise UserError(f"{where}: {key} must be {wanted}, not {excerpt(json.dumps(value))}.{remedy}")


def _named(where: str, record: Any, id_key: str, language: str | None) -> tuple[str, int]:
    """The language and the place in a record's id. `language` is that of the records before it."""
    key = record.get(id_key) if isinstance(record, dict) else None
    if not (match := isinstance(key, str) and _ID.fullmatch(key)) or language not in (None, match[1]):
        whose = f"{language} problem's" if language else "problem's"
        raise UserError(f"{where}: the id is {excerpt(json.dumps(key))}, which is no {whose}. {_HOW}")
    return match[1], int(match[2])
