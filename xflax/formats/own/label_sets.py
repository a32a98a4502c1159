"""Tables of texts, or of pairs, with any number of labels: listed in one column, or marked in a column for each."""

import re
from dataclasses import dataclass
from pathlib import Path

from xflax.config import Columns
from xflax.errors import UserError, excerpt
from xflax.formats.delimited import name_key
from xflax.formats.examples import TextExample
from xflax.formats.own.beside_texts import open_texts, texts_in
from xflax.formats.own.columns import ID_NAMES, Labels, clean_label, find_column, given_names, no_column
from xflax.formats.own.label_lists import Names, is_label_list, read_label_lists
from xflax.formats.table import Sheet
from xflax.progress import log

LIST_NAMES = (
    "labels", "label", "tags", "categories", "category", "classes", "topics", "genres", "emotions", "intents",
    "aspects", "targets", "target",
)  # fmt: skip
_MARKS = dict.fromkeys(("1", "true", "yes", "x", "✓"), True) | dict.fromkeys(("0", "false", "no"), False)
# As spreadsheets and NumPy write 0 and 1.
_AS_FLOAT = re.compile(r"^\s*([01])(?:[.,]0+)?(?:[eE][-+]?0+)?\s*$")
# What data frames call the column that numbers their rows.
_INDEX = re.compile(r"|index|unnamed\d+|indexlevel\d+")


@dataclass(frozen=True, slots=True)
class LabelledText(TextExample):
    """A text, or a pair of texts, with any number of labels."""

    label: Names | None = None  # type: ignore[assignment]
    # The labels that its file has a column for, if it marks them so. Of any other, it says nothing.
    marked: Names | None = None


def read_label_sets(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[LabelledText]:
    table, columns = open_texts(path, columns, (*LIST_NAMES, *map(str, _named(columns))), is_label_list)
    texts = texts_in(table, language, columns)
    rows, marked = (None, None) if labels == "ignored" else _labels(table, columns, needed=labels == "needed")
    return [
        LabelledText(one.id, one.language, one.text, one.second, rows[index] if rows else None, marked)
        for index, one in enumerate(texts)
    ]


def _labels(table: Sheet, columns: Columns, *, needed: bool) -> tuple[list[Names] | None, Names | None]:
    listing, marking = _label_columns(table, columns)
    if marking:
        return _from_marks(table, marking)
    if listing is None:
        if needed:
            remedy = "Or give each label a column of 0 and 1, and list those: --set \"Columns.label='joy, anger'\"."
            raise UserError(f"{no_column(table, columns, 'label', LIST_NAMES)} {remedy}")
        return None, None
    if table.width > 2 or not table.names:
        log.info(f"{table.path.name}: reading the labels from {table.title(listing)}.")
    if not any(
        isinstance(row[listing], list) or table.as_text(at, listing, row[listing]).strip() for at, row in table.rows
    ):
        return None, None
    return read_label_lists(table, listing, columns.between_labels, is_training=needed), None


def _named(columns: Columns) -> list[str | int]:
    """The columns that Columns.label lists."""
    names = [name.strip() for name in columns.label.split(",")] if isinstance(columns.label, str) else []
    return [int(name) if name.isdecimal() else name for name in names if name]


def _label_columns(table: Sheet, columns: Columns) -> tuple[int | None, list[int]]:
    """The one that lists the labels, or else those that mark one each."""
    if columns.label is not None:
        if (one := table.find(columns.label)) is not None:
            return one, []
        found = {name: table.find(name) for name in _named(columns)}
        chosen = [column for column in found.values() if column is not None]
        if chosen and (lacking := [name for name, column in found.items() if column is None]):
            raise UserError(
                f"{table.path}: has no column {lacking[0]!r}, which Columns.label lists. {table.describe()}"
            )
        return None, list(dict.fromkeys(chosen))
    taken = set(map(name_key, (*ID_NAMES, *given_names(columns))))
    free = [
        n for n, name in enumerate(table.names) if name_key(name) not in taken and not _INDEX.fullmatch(name_key(name))
    ]
    cells = {column: _cells(table, column) for column in free}
    marking = [column for column in free if _are_marks(cells[column])]
    listing = find_column(table, columns, "label", LIST_NAMES, marking if len(marking) > 1 else ())
    if listing is not None and (len(marking) < 2 or name_key(table.names[listing]) in LIST_NAMES[:2]):
        return listing, []
    if listing is not None:
        names = ", ".join(table.names[column].strip() for column in marking)
        raise UserError(
            f"{table.path}: the labels may be listed in {table.title(listing)}, or marked in the columns of 0 and 1. "
            f'Choose with --set "Columns.label={table.title(listing)}" or --set "Columns.label={names!r}".'
        )
    return None, marking and [column for column in free if column in marking or not any(cells[column])]


def _cells(table: Sheet, column: int) -> list[str]:
    values = ((place, row[column]) for place, row in table.rows)
    texts = (str(one) if isinstance(one, list | dict) else table.as_text(place, column, one) for place, one in values)
    plain = (_AS_FLOAT.sub(r"\1", text) for text in texts)
    return [text.strip() if len(text) > 20 else clean_label(text).casefold() for text in plain]


def _are_marks(cells: list[str]) -> bool:
    """Most must be, so that a slip such as 2 or -1 is refused, and does not cost the whole column."""
    filled = list(filter(None, cells))
    return bool(filled) and sum(cell in _MARKS or cell == "-1" for cell in filled) >= len(filled) / 2


def _from_marks(table: Sheet, chosen: list[int]) -> tuple[list[Names] | None, Names | None]:
    """An empty cell is a 0 only in a file that never writes one. Otherwise nobody has judged it."""
    cells = {column: _cells(table, column) for column in chosen}
    if not any(map(any, cells.values())):
        return None, None
    writes_zeros = any(_MARKS.get(cell) is False for own in cells.values() for cell in own)
    cells = {column: own for column, own in cells.items() if any(own) or not writes_zeros}
    names = {column: clean_label(table.names[column]) if table.names else str(column + 1) for column in cells}
    for column, own in cells.items():
        if list(names.values()).count(names[column]) > 1:
            raise UserError(f"{table.path}: two columns are called {names[column]!r}. Rename or remove one.")
        for (place, _), cell in zip(table.rows, own, strict=True):
            if cell not in _MARKS and (cell or writes_zeros):
                raise table.error(
                    place,
                    f"{table.title(column)} is {excerpt(cell) if cell else 'empty'}, not 0 or 1. If that column is no "
                    "label, list those that are: --set \"Columns.label='joy, anger'\".",
                )
    log.info(f"{table.path.name}: reading a label from each of the columns {', '.join(names.values())}.")
    rows = (zip(names.values(), row, strict=True) for row in zip(*cells.values(), strict=True))
    return [tuple(sorted(name for name, cell in row if _MARKS.get(cell))) for row in rows], tuple(
        sorted(names.values())
    )
