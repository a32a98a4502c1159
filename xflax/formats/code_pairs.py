"""Intents with their code, as CoNaLa stores them: a JSON list of records, or one record a line."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.text import read_json, read_lines


@dataclass(frozen=True, slots=True)
class CodePair:
    intent: str
    snippet: str
    # How likely a mined snippet is to answer its question.
    probability: float | None = None


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each JSON object, after the words that place it in a message. The content tells the two forms apart."""
    for where, record in _values(path):
        if not isinstance(record, dict):
            raise UserError(f"{where}: expected a JSON object with a snippet, not {excerpt(json.dumps(record))}.")
        yield where, record


def read_pairs(path: Path) -> list[CodePair]:
    """An annotator's `rewritten_intent` is preferred to the question's title, `intent`."""
    pairs = []
    for where, record in read_records(path):
        key = "intent" if record.get("rewritten_intent") in (None, "") else "rewritten_intent"
        intent, snippet = text_field(where, record, key), text_field(where, record, "snippet")
        probability = record.get("prob")
        if probability is not None and not (type(probability) in (int, float) and math.isfinite(probability)):
            raise UserError(f"{where}: prob must be a number, not {excerpt(json.dumps(probability))}.")
        if not (_is_unicode(intent) and _is_unicode(snippet)):
            raise UserError(f"{where}: holds half of a character (a lone \\ud800 to \\udfff). Mend or remove it.")
        pairs.append(CodePair(intent, snippet, probability))
    if not pairs:
        raise UserError(f"{path}: holds no records. Expected JSON objects with an intent and a snippet.")
    return pairs


def text_field(where: str, record: dict[str, Any], key: str) -> str:
    if key not in record:
        raise UserError(f"{where}: has no {key!r}. Its keys are {excerpt(', '.join(record))}.")
    if not isinstance(value := record[key], str):
        raise UserError(f"{where}: {key} must be a string, not {excerpt(json.dumps(value))}.")
    return value


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    lines = read_lines(path)
    if next((line.lstrip() for line in lines if line.strip()), "").startswith("["):
        yield from ((f"{path}, record {number}", value) for number, value in enumerate(read_json(path), 1))
        return
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield f"{path}, line {number}", json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise error_at(path, number, f"invalid JSON ({cause}). Expected a list, or one object a line.") from None


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
