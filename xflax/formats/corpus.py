"""Unlabelled code or prose: JSON or JSON Lines of objects, or plain text with one example per line."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax.errors import UserError
from xflax.formats.text import read_lines, read_records, suffix_of

SUFFIXES = (".json", ".jsonl", ".txt")


def read_corpus(path: Path) -> list[str]:
    if suffix_of(path) not in SUFFIXES:
        raise UserError(f"{path}: expected a file ending in {', '.join(SUFFIXES)}.")
    if suffix_of(path) == ".txt":
        return [line for line in read_lines(path) if line.strip()]
    return [_text_of(entry, f"{path}, {place}") for place, entry in read_records(path)]


def format_corpus(texts: Sequence[str]) -> str:
    return json.dumps([{"text": text} for text in texts], ensure_ascii=False, indent=1) + "\n"


def _text_of(entry: Any, place: str) -> str:
    text = entry.get("code", entry.get("text")) if isinstance(entry, dict) else entry
    if not isinstance(text, str):
        raise UserError(f"{place}: expected a string under 'code' or 'text'.")
    return text
