"""Tables of questions with several choices each."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xflax.config import Columns
from xflax.errors import UserError, excerpt
from xflax.formats.delimited import name_key
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    clean_label,
    filled_texts,
    find_column,
    ids_of,
    label_column,
    need_column,
    open_table,
    text_cleaner,
)
from xflax.formats.own.lists import is_list, items_of
from xflax.formats.table import Sheet

_TEXT_NAMES = ("text", "context", "passage", "premise", "article", "sentence", "prompt")
_QUESTION_NAMES = ("question", "query")
_LABEL_NAMES = ("label", "answer", "correct", "gold_label")
_LIST_NAMES = ("choices", "options", "endings")
_NUMBERED = re.compile(r"(?:choice|option|ending)(\d+)")
MOST_CHOICES = 256


@dataclass(frozen=True, slots=True)
class ChoiceQuestion:
    id: str
    language: str
    text: str
    choices: tuple[str, ...]
    # The right choice, from 0.
    label: int | None = None
    # It follows the text, and is kept where that is cut.
    question: str | None = None


def read_choices(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[ChoiceQuestion]:
    usual = (*_TEXT_NAMES, *_QUESTION_NAMES, *_LABEL_NAMES, *_LIST_NAMES, "choice1", "choice2")
    table, clean = open_table(path, columns, usual), text_cleaner(columns)
    choices = [tuple(map(clean, row)) for row in _choices_in(table)]
    asked = None
    if columns.question is not None or find_column(table, columns, "question", _QUESTION_NAMES) is not None:
        asked = need_column(table, columns, "question", _QUESTION_NAMES)
    if asked is not None and columns.text is None and find_column(table, columns, "text", _TEXT_NAMES) is None:
        text, asked = asked, None
    else:
        text = need_column(table, columns, "text", _TEXT_NAMES)
    absent = [None] * len(choices)
    label = label_column(table, columns, _LABEL_NAMES, [text, asked], labels)
    is_labelled = label is not None and all_or_none(table, label, [cell.strip() for cell in table.texts(label)])
    fields = zip(
        ids_of(table, columns),
        filled_texts(table, text, clean),
        choices,
        right_choices(table, label, list(map(len, choices))) if label is not None and is_labelled else absent,
        absent if asked in (None, text) else [clean(cell) or None for cell in table.texts(int(asked or 0))],
        strict=True,
    )
    return [ChoiceQuestion(key, language, *rest) for key, *rest in fields]  # type: ignore[arg-type]


def right_choices(table: Sheet, column: int, counts: Sequence[int], *, first: int = 0) -> list[int]:
    """From 0, of a column that counts from `first`, or has letters from A."""
    numbers = []
    for (place, _), cell, count in zip(table.rows, map(clean_label, table.texts(column)), counts, strict=True):
        is_letter = len(cell) == 1 and cell in string.ascii_letters
        number = ord(cell.upper()) - ord("A") if is_letter else int(cell[:9]) - first if cell.isdecimal() else -2
        if not 0 <= number < count:
            other_base = not is_letter and number == (-1 if first else count)
            raise table.error(
                place,
                f"{table.title(column)} is {excerpt(cell)}, but the {count} choices count from {first} to "
                f"{first + count - 1}.{f' Does the file count from {1 - first}?' * other_base}",
            )
        numbers.append(number)
    return numbers


def _choices_in(table: Sheet) -> list[list[str]]:
    """A row with fewer choices than others leaves the last columns empty."""
    matches = ((_NUMBERED.fullmatch(name_key(name)), column) for column, name in enumerate(table.names))
    numbered = sorted((int(match[1]), column) for match, column in matches if match)
    listed = next((column for name in _LIST_NAMES if (column := table.find(name)) is not None), None)
    if numbered:
        if [number for number, _ in numbered] not in (list(range(first, first + len(numbered))) for first in (0, 1)):
            found = ", ".join(table.title(column) for _, column in numbered)
            raise UserError(f"{table.path}: the choices' columns are {found}. Number them from 1, with no gap.")
        rows = [list(row) for row in zip(*(table.texts(column) for _, column in numbered), strict=True)]
    elif listed is not None and all(is_list(row[listed]) for _, row in table.rows):
        rows = [list(items_of(table, place, listed, row[listed], str.strip)) for place, row in table.rows]
    else:
        raise UserError(
            f"{table.path}: has no columns choice1, choice2 and so on, nor a list called choices. {table.describe()}"
        )
    for (place, _), row in zip(table.rows, rows, strict=True):
        while row and not row[-1].strip():
            row.pop()
        if not 2 <= len(row) <= MOST_CHOICES:
            raise table.error(place, f"has {len(row)} choices, and a question needs from 2 to {MOST_CHOICES}.")
        if not all(map(str.strip, row)):
            raise table.error(place, "a choice before the last is empty.")
    return rows
