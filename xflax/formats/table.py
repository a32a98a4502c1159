"""A file of records with named fields: CSV, TSV, JSON Lines, a JSON list or Parquet."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from xflax.errors import UserError, error_at, excerpt
from xflax.formats import delimited
from xflax.formats.delimited import MAX_TITLE_ROWS, SEPARATORS, Row, name_key
from xflax.formats.parquet import ParquetRows, is_parquet
from xflax.formats.text import parse_records, read_text, split_lines, suffix_of

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
# Splits nothing, since text never holds it: a table of one column.
NO_SEPARATOR = "\0"


@dataclass(frozen=True)
class Sheet:
    path: Path
    # As written. Empty if the file has no header.
    names: list[str]
    # Each row's place, such as "line 3", and its values. All rows are equally wide.
    rows: Sequence[tuple[str, Sequence[Any]]]
    # The columns whose classes the file itself names. In these, None says that an example has no class.
    named: frozenset[int] = frozenset()

    @property
    def width(self) -> int:
        return len(self.names) or (len(self.rows[0][1]) if self.rows else 0)

    def find(self, name: str | int) -> int | None:
        """The index of the column with this name, or this number from 1."""
        if isinstance(name, int):
            return name - 1 if 1 <= name <= self.width else None
        found = [index for index, own in enumerate(self.names) if own.strip() == name]
        found = found or [index for index, own in enumerate(self.names) if name_key(own) == name_key(name) != ""]
        if len(found) > 1:
            raise UserError(f"{self.path}: {len(found)} columns are called {name!r}. Rename or remove one.")
        return found[0] if found else None

    def title(self, column: int) -> str:
        return repr(self.names[column].strip()) if self.names else f"column {column + 1}"

    def describe(self) -> str:
        if self.names:
            return f"Its columns are {', '.join(excerpt(name.strip(), 30) for name in self.names[:12])}."
        return f"Its first row is {excerpt(' | '.join(map(str, self.rows[0][1])))}." if self.rows else "It is empty."

    def error(self, place: str, cause: str) -> UserError:
        return UserError(f"{self.path}, {place}: {cause}")

    def texts(self, column: int) -> list[str]:
        """Each row's value as written. A JSON number or truth value becomes text, and null or NaN an empty one."""
        return [self.as_text(place, column, values[column]) for place, values in self.rows]

    def as_text(self, place: str, column: int, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, bytes):
            raise UserError(f"{self.path}: {self.title(column)} holds bytes, not text.")
        if isinstance(value, list | dict):
            raise self.error(place, f"{self.title(column)} should be one value, but is {excerpt(str(value))}.")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True, slots=True)
class _Fields(Sequence[Any]):
    """A JSON object as a row. A list would need room for every other object's keys too."""

    names: list[str]
    record: dict[str, Any]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, column: Any) -> Any:
        return self.record.get(self.names[column])


def read_table(
    path: Path,
    known: Collection[str],
    *,
    separator: str | None = None,
    header: bool | None = None,
    quoted: bool | None = None,
    encoding: str | None = None,
) -> Sheet:
    """Unless `header` says otherwise, the header is the row near the top that holds the most `known` names."""
    if is_parquet(path):
        keys = set(map(name_key, known))
        stored = ParquetRows(path, lambda name: name_key(name) in keys)
        return Sheet(path, stored.names, stored, stored.named)
    text = read_text(path, encoding=encoding)
    if is_json(path) or starts_as_json(text):
        return table_of_records(path, parse_records(path, text))
    lines = split_lines(path, text)
    declared = delimited.declared_separator(lines)
    separator, width = separator or declared, None
    found = None if header is False else find_names(path, lines, known, [separator] if separator else SEPARATORS)
    if found:
        best, width = found
        separator = separator or (best if width > 1 else NO_SEPARATOR)
    separator = separator or delimited.guess_separator(lines) or NO_SEPARATOR
    rows = delimited.split_rows(path, lines, separator, width, has_quoting=quoted)
    rows = [row for row in rows if any(cell.strip() for cell in row[1])]
    return table_of_rows(path, rows, has_header=bool(header or (found and not _are_values(rows, known))))


def is_json(path: Path) -> bool:
    return suffix_of(path) in JSON_SUFFIXES


def starts_as_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def _are_values(rows: list[Row], known: Collection[str]) -> bool:
    """Whether the first row's known names recur below it, as a label such as "question" would."""
    if not rows:
        return False
    keys, first = set(map(name_key, known)), rows[0][1]
    named = [index for index, cell in enumerate(first) if name_key(cell) in keys]
    others = [cells for _, cells in rows if cells != first and len(cells) == len(first)]
    return len(named) == 1 and any(cells[named[0]] == first[named[0]] for cells in others)


def table_of_records(path: Path, records: Sequence[tuple[str, Any]]) -> Sheet:
    for place, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{path}, {place}: expected a JSON object with named fields, found {excerpt(str(record))}.")
    names = list(dict.fromkeys(name for _, record in records for name in record))
    if len(names) > 10_000:
        raise UserError(f"{path}: its objects have {len(names):,} different keys. Expected one object per example.")
    return Sheet(path, names, [(place, _Fields(names, record)) for place, record in records])


def find_names(
    path: Path, lines: list[str], known: Collection[str], separators: Sequence[str], least: int = 1
) -> tuple[str, int] | None:
    """The separator and width of a header with at least `least` known names. Empties the lines above it."""
    if (found := find_header_line(lines, known, separators, least)) is None:
        return None
    number, separator, width = found
    if any(line.strip() for line in lines[: number - 1]):
        delimited.note_title(path, number)
        lines[: number - 1] = [""] * (number - 1)
    return separator, width


def find_header_line(
    lines: Sequence[str], known: Collection[str], separators: Sequence[str], least: int = 1
) -> tuple[int, str, int] | None:
    """The line number, separator and width."""
    keys = set(map(name_key, known)) - {""}
    top = list(islice(((number, line) for number, line in enumerate(lines, 1) if line.strip()), MAX_TITLE_ROWS + 1))
    best, most = None, least - 1
    for separator in separators:
        widest = 0
        for number, line in top:
            cells = delimited.split_line(line, separator)
            # Split by another separator, `text,a` must not pass for the name text_a.
            matches = len(keys.intersection(name_key(cell) for cell in cells if not set(SEPARATORS) & set(cell)))
            width = sum(bool(cell.strip()) for cell in cells)
            # One name below a row as wide as its own is more likely a value, such as the label "question".
            if matches > most and (matches > 1 or width > widest):
                best, most = (number, separator, len(cells)), matches
            widest = max(widest, width)
    return best


def table_of_rows(path: Path, rows: list[Row], *, has_header: bool) -> Sheet:
    if not rows:
        return Sheet(path, [], [])
    first = rows[0][1]
    width = len(first) if has_header else delimited.usual_width(rows)
    while width > 1 and not any(cells[width - 1].strip() for _, cells in rows if len(cells) >= width):
        width -= 1  # A separator closes every line.
    for number, cells in rows:
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            model = f"the header on line {rows[0][0]} has" if has_header else "most rows have"
            remedy = " Put each cell that holds the separator or a quote in double quotes." * (len(cells) > width)
            raise error_at(path, number, f"has {len(cells)} columns, but {model} {width}.{remedy}")
    # Files that were joined keep the header of each.
    body = [row for row in rows[1:] if width == 1 or row[1] != first] if has_header else rows
    return Sheet(path, first[:width] if has_header else [], [(f"line {n}", cells[:width]) for n, cells in body])
