"""Intents with their code, as CoNaLa stores them: a JSON list of records, or one record a line."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.text import read_records


@dataclass(frozen=True, slots=True)
class CodePair:
    intent: str
    snippet: str
    # How likely a mined snippet is to answer its question.
    probability: float | None = None


def read_pairs(path: Path) -> list[CodePair]:
    pairs = [_pair(f"{path}, {place}", record) for place, record in read_records(path)]
    if not pairs:
        raise UserError(f"{path}: holds no records. Expected JSON objects with an intent and a snippet.")
    return pairs


def text_field(where: str, record: Any, key: str) -> str:
    if not isinstance(record, dict):
        raise UserError(f"{where}: expected a JSON object with a {key}, not {excerpt(json.dumps(record))}.")
    if key not in record:
        raise UserError(f"{where}: has no {key!r}. Its keys are {excerpt(', '.join(record))}.")
    if not isinstance(value := record[key], str):
        raise UserError(f"{where}: {key} must be a string, not {excerpt(json.dumps(value))}.")
    return value


def _pair(where: str, record: Any) -> CodePair:
    snippet = text_field(where, record, "snippet")
    # An annotator's exact wording is preferred to the question's title.
    intent = "" if record.get("rewritten_intent") is None else text_field(where, record, "rewritten_intent")
    probability = record.get("prob")
    if not (
        probability is None or type(probability) is int or (type(probability) is float and math.isfinite(probability))
    ):
        raise UserError(f"{where}: prob must be a number, not {excerpt(json.dumps(probability))}.")
    return CodePair(intent if intent.strip() else text_field(where, record, "intent"), snippet, probability)
