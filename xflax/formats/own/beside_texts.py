"""Tables whose texts are found as for classification, but which have another kind of label beside them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.config import Columns
from xflax.formats.examples import TextExample
from xflax.formats.own.columns import as_reading, no_column, open_table
from xflax.formats.own.texts import PAIR_NAMES, TEXT_NAMES, read_classified
from xflax.formats.table import Sheet
from xflax.formats.text import suffix_of

_ID = re.compile(r"\s*[\w.:-]*\d[\w.:-]*\s*", re.ASCII)


def open_texts(
    path: Path, columns: Columns, label_names: Iterable[str], is_label: Callable[[Any], bool]
) -> tuple[Sheet, Columns]:
    """With no header, the one column whose cells pass `is_label` is the label, beside one or two of text."""
    usual = (*TEXT_NAMES, *(name for pair in PAIR_NAMES for name in pair), *label_names)
    table = open_table(path, columns, usual, "\t" if suffix_of(path) == ".txt" else None)
    if table.names or table.width == 1:
        return table, columns
    cells = {number: [row[number - 1] for _, row in table.rows] for number in range(1, table.width + 1)}
    # The first must pass, or else it may be a column's name. A few slips further down get their own message.
    found = [n for n, own in cells.items() if is_label(own[0]) and sum(map(is_label, own)) > len(own) / 2]
    if columns.label in found and columns.text is not None:
        return table, replace(columns, header=False)
    if columns.text is not None:
        return table, columns
    others = [number for number in cells if number not in found]
    has_ids = any(all(_ID.fullmatch(str(cell)) for cell in cells[number]) for number in others)
    if len(found) != 1 or len(others) > 2 or has_ids or _counts_rows(cells[found[0]]) or columns.label in others:
        raise no_column(table, columns, "text", TEXT_NAMES)
    second = others[1] if others[1:] else None
    return table, replace(columns, text=others[0], second=second, label=found[0], header=False)


def texts_in(table: Sheet, language: str, columns: Columns) -> list[TextExample]:
    """One for each row, with no label."""
    return read_classified(table.path, language, replace(as_reading(columns), sheet=table), labels="ignored")


def _counts_rows(cells: list[Any]) -> bool:
    texts = [str(cell).strip() for cell in cells]
    return len(texts) > 2 and texts[0].isdecimal() and texts == [str(int(texts[0]) + n) for n in range(len(texts))]
