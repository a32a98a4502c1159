"""CodeXGLUE's ClozeTest files: items, candidate words, and idx<CODESPLIT>word lines."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.delimited import read_cells
from xflax.formats.text import join_lines, read_records

MASK = "<mask>"
_SEPARATOR = "<CODESPLIT>"


@dataclass(frozen=True, slots=True)
class ClozeItem:
    id: str
    language: str
    docstring: tuple[str, ...]
    code: tuple[str, ...]
    label: str | None = None


def read_items(path: Path, language: str) -> list[ClozeItem]:
    items: dict[str, ClozeItem] = {}
    for place, entry in read_records(path):
        if not isinstance(entry, dict) or not isinstance(entry.get("idx"), str | int):
            raise UserError(f"{path}: {place} has no idx. Expected a JSON list of objects with idx and tokens.")
        idx = str(entry["idx"]).strip()
        for key in ("nl_tokens", "pl_tokens"):
            if not isinstance(entry.get(key), list) or not all(isinstance(token, str) for token in entry[key]):
                raise UserError(f"{path}: {key} of item {idx} must be a list of strings.")
        if (masks := entry["pl_tokens"].count(MASK)) != 1:
            raise UserError(f"{path}: item {idx} has {masks} {MASK} tokens in pl_tokens; it needs exactly one.")
        if idx in items:
            raise UserError(f"{path}: the idx {idx} occurs twice.")
        items[idx] = ClozeItem(idx, language, tuple(entry["nl_tokens"]), tuple(entry["pl_tokens"]))
    return list(items.values())


def format_items(items: Sequence[ClozeItem]) -> str:
    entries = ({"idx": item.id, "nl_tokens": item.docstring, "pl_tokens": item.code} for item in items)
    return "[\n" + ",\n".join(json.dumps(entry, ensure_ascii=False) for entry in entries) + "\n]\n"


def read_words(path: Path) -> tuple[str, ...]:
    words = []
    for number, line in enumerate(read_cells(path), 1):
        if len(line.split()) > 1:
            raise error_at(path, number, f"expected one word, found {excerpt(line)}.")
        words += line.split()
    if len(set(words)) < 2:
        raise UserError(f"{path}: needs at least two candidate words, one per line.")
    return tuple(dict.fromkeys(words))


def read_answers(path: Path) -> dict[str, str]:
    """Answers or predictions. As in CodeXGLUE's evaluator, the last line for an idx holds."""
    answers = {}
    for number, line in enumerate(read_cells(path), 1):
        if line.strip():
            idx, separator, word = line.partition(_SEPARATOR)
            if not separator:
                raise error_at(path, number, f"expected idx{_SEPARATOR}word, found {excerpt(line)}.")
            answers[idx.strip()] = word.strip()
    return answers


def format_answers(answers: Mapping[str, str]) -> str:
    return join_lines(f"{idx}{_SEPARATOR}{word}" for idx, word in answers.items())
