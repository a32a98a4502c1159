"""Sentence collections for retrieval: plain lines, or an id and a tab before each."""

import re
from collections import Counter
from pathlib import Path

from xflax.errors import UserError, error_at, excerpt
from xflax.formats import delimited
from xflax.formats.text import read_lines
from xflax.progress import log

_KEY_NAMES = ("id", "label", "topic")
_VALUE_NAMES = (["text"], ["sentence"])


def read_sentences(path: Path) -> list[str]:
    """Lines are aligned with another file's by number, so a blank one cannot be passed over."""
    sentences = _unquoted([line.strip() for line in read_lines(path)])
    if "" in sentences:
        raise error_at(path, sentences.index("") + 1, "the line is blank; every line must hold a sentence.")
    return sentences


def read_keyed_lines(path: Path, expected: str) -> list[tuple[int, str, str]]:
    """(line number, what stands before the first tab, what follows it)."""
    lines = read_lines(path)
    separator = delimited.declared_separator(lines) or _key_separator(lines)
    rows = delimited.literal_rows(lines, separator)
    if separator != "\t":
        rows = delimited.without_closing_separators(delimited.split_rows(path, lines, separator), 2)
    elif rows and rows[-1][1][0].startswith('"'):
        rows = delimited.without_quoting(rows)
    header = delimited.find_header(path, rows, lambda keys: keys[0] in _KEY_NAMES and keys[1:2] in _VALUE_NAMES)
    entries = []
    for number, (key, *rest) in rows if header is None else rows[header + 1 :]:
        if not rest or not key.strip():
            raise error_at(path, number, f"expected {expected}, found {excerpt(lines[number - 1])}.")
        entries.append((number, key.strip(), separator.join(rest).strip()))
    return entries


def _key_separator(lines: list[str]) -> str:
    """A key is one word, so what follows it is the separator, whatever the rest of the line holds."""
    marks = Counter(found[1] for line in lines[:200] if (found := re.match(r'\s*"?[\w.-]+"? *([\t,;|])', line)))
    has_tabs = sum("\t" in line for line in lines[:200]) > sum(marks.values()) / 2
    return "\t" if has_tabs or not marks else marks.most_common(1)[0][0]


def _unquoted(sentences: list[str]) -> list[str]:
    if not all(sentence.startswith('"') for sentence in sentences):
        return sentences
    return [cells[0] for _, cells in delimited.without_quoting([(0, [sentence]) for sentence in sentences])]


def read_sentences_by_id(path: Path) -> dict[str, str]:
    sentences: dict[str, str] = {}
    for number, key, sentence in read_keyed_lines(path, "an id, a tab and a sentence"):
        if not sentences and not sentence:
            raise error_at(path, number, f"{excerpt(key)} has no sentence. If it is a title, remove the line.")
        if key in sentences:
            raise error_at(path, number, f"the id {excerpt(key)} occurs twice.")
        sentences[key] = sentence
    if sum(" " in key or not key.isascii() for key in sentences) > len(sentences) / 2:
        raise UserError(f"{path}: most ids look like text. Each line is an id, a tab and a sentence, in that order.")
    if odd := [key for key, sentence in sentences.items() if not sentence or "\t" in sentence]:
        log.warning(f"{path}: {len(odd)} ids, such as {excerpt(odd[0])}, have no sentence or a further column.")
    return sentences
