"""A metric's inputs, from files."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xflax.cli.metric_tables import (
    TABLE_SUFFIXES,
    check_for_summary,
    choose_column,
    find_column,
    id_column,
    order_by_id,
    read_sheet,
)
from xflax.errors import UserError
from xflax.formats.delimited import guess_separator, read_cells
from xflax.formats.text import read_json, read_json_lines, read_lines, suffix_of
from xflax.metrics import kinds
from xflax.metrics.schema import Form
from xflax.progress import log

_JSON_SUFFIXES = (".json", ".jsonl")


@dataclass(frozen=True)
class Column:
    """One value per example, from one file."""

    path: Path
    values: list[Any]
    # Where each value stands, such as "line 3", if that is known.
    places: Sequence[str] = ()
    # Only a table has these.
    title: str | None = None
    ids: list[str] | None = None


def read_inputs(
    paths: Mapping[str, list[Path]], form: Form, named: Mapping[str, list[str]], *, aligned: bool
) -> tuple[dict[str, list[Any]], dict[str, list[Column]]]:
    """Each input's examples, and the columns that they came from. `named` holds the titles that the user chose."""
    columns = {name: _columns_of(name, found, form[name], named) for name, found in paths.items()}
    seen: dict[tuple[Path, str], str] = {}
    for name, column in ((role, one) for role, found in columns.items() for one in found):
        if column.title is not None:
            if (first := seen.setdefault((column.path.resolve(), column.title), name)) != name:
                raise UserError(
                    f"{column.path}: the column {column.title} cannot be both the {first} and the {name}. "
                    f"Name each: --column {first}=NAME --column {name}=NAME."
                )
            log.info(f"{name}: the column {column.title} of {column.path}.")
    if isinstance(form.get("predictions"), kinds.Label):
        _check_spelling(columns["predictions"][0], columns["references"][0])
    with_ids = [column for name in columns for column in columns[name] if column.ids is not None]
    if aligned and with_ids:
        columns = {name: [_in_order_of(with_ids[-1], column) for column in columns[name]] for name in columns}
        is_moved = any(column.ids != with_ids[-1].ids for column in with_ids)
        if is_moved and len(with_ids) < sum(map(len, columns.values())):
            raise UserError("The tables list their ids in different orders, and another file has no ids to follow.")
    return {name: _examples(found, form[name]) for name, found in columns.items()}, columns


def _check_spelling(predicted: Column, gold: Column) -> None:
    """A label that is a reference's but for its case, encoding or full stop would pass for a wrong prediction."""

    def plain(label: str) -> str:
        return unicodedata.normalize("NFKC", label).casefold().rstrip(".")

    if suffix_of(predicted.path) in _JSON_SUFFIXES:
        return
    labels = {label for label in gold.values if isinstance(label, str)}
    spellings = {plain(label): label for label in sorted(labels)}
    for place, label in zip(predicted.places, predicted.values, strict=True):
        if isinstance(label, str) and label not in labels and plain(label) in spellings:
            raise UserError(
                f"{predicted.path}, {place}: no reference is {label!a}, but some are {spellings[plain(label)]!a}. "
                "Spell them alike. If they are two classes, give the predictions as JSON, which is read as it is."
            )


def _in_order_of(leading: Column, column: Column) -> Column:
    if column.ids is None or leading.ids is None or column.ids == leading.ids:
        return column
    rows = order_by_id(column.path, column.ids, leading.path, leading.ids)
    log.info(f"{column.path}: its rows are matched by id with those of {leading.path}.")
    return replace(column, values=[column.values[row] for row in rows], places=[column.places[row] for row in rows])


def _one_reference(kind: kinds.Kind, path: Path, count: int) -> kinds.Kind | None:
    """The kind of each of `count` columns, if each holds one of an example's references."""
    by_file = kind.item if isinstance(kind, kinds.ListOf) and isinstance(kind.item, kinds.ListOf) else None
    if count == 1 and (by_file is None or suffix_of(path) in _JSON_SUFFIXES):
        return None
    if by_file is None and not isinstance(kind, kinds.References):
        raise UserError(f"This metric takes one reference per example, but {count} files or columns were given.")
    return by_file or kinds.TEXT


def _columns_of(name: str, paths: list[Path], kind: kinds.Kind, named: Mapping[str, list[str]]) -> list[Column]:
    wanted = list(itertools.product(paths, named.get(name, [""])))
    kind = _one_reference(kind, paths[0], len(wanted)) or kind
    return [_read(path, kind, name, title, named) for path, title in wanted]


def _examples(columns: list[Column], kind: kinds.Kind) -> list[Any]:
    first = columns[0]
    if _one_reference(kind, first.path, len(columns)) is None:
        return first.values
    for other in columns:
        if len(other.values) != len(first.values):
            raise UserError(f"{other.path} has {len(other.values)} examples, but {first.path} has {len(first.values)}.")
    return [list(example) for example in zip(*(column.values for column in columns), strict=True)]


def _read(path: Path, kind: kinds.Kind, name: str, title: str, named: Mapping[str, list[str]]) -> Column:
    holds_text = isinstance(kind, kinds.Text | kinds.References)
    is_json = suffix_of(path) in _JSON_SUFFIXES
    if not is_json and (sheet := read_sheet(path, list(itertools.chain(*named.values())), holds_text)):
        column = find_column(sheet, title) if title else choose_column(sheet, name, holds_text)
        places, key = [place for place, _ in sheet.rows], id_column(sheet, named["id"][-1] if "id" in named else None)
        if isinstance(kind, kinds.Number):
            check_for_summary(sheet)
        # pandas writes whole numbers with a point once their column has had a gap.
        ids = None if key is None else [re.sub(r"^(\d+)\.0$", r"\1", text.strip()) for text in sheet.texts(key)]
        return Column(path, _parse(path, kind, sheet.texts(column), places), places, sheet.title(column), ids)
    if title:
        raise UserError(f"{path}: is no CSV or TSV table with a column called {title!r}.")
    if suffix_of(path) == ".json":
        if not isinstance(examples := read_json(path), list):
            raise UserError(f"{path}: expected a JSON list with one entry per example.")
        return Column(path, _code_as_text(examples, kind))
    if is_json:
        lines = read_json_lines(path)
        return Column(path, _code_as_text([value for _, value in lines], kind), [f"line {n}" for n, _ in lines])
    if suffix_of(path) in TABLE_SUFFIXES:
        if separator := guess_separator(read_cells(path)):
            raise UserError(
                f"{path}: has columns parted by {separator!r}, but no header that names the {name}. Add one, or "
                f"name yours: --column {name}=NAME. If each whole line is an example, end the file's name in .txt."
            )
        log.info(f"{name}: every line of {path}, the first too. If that is a header, pass --column {name}=NAME.")
    values = _parse(path, kind, None, ())
    return Column(path, values, [f"line {number + 1}" for number in range(len(values))])


def _parse(path: Path, kind: kinds.Kind, column: list[str] | None, places: Sequence[str]) -> list[Any]:
    """A table's column, or else the file's lines."""
    if isinstance(kind, kinds.Text | kinds.References):
        # An empty prediction is an example too, even at the end.
        return read_lines(path, keep_closing_blanks=True) if column is None else column
    if isinstance(kind, kinds.ListOf) and kind.spaced:
        if column is not None:
            return [text.split() for text in column]
        rows = [line.split() for line in read_lines(path, keep_closing_blanks=True)]
        if any(len(row) > 1 for row in rows):
            return rows
        # CoNLL's layout. Read as a sentence per line, its spans would fall apart.
        return [[item for (item,) in block] for is_filled, block in itertools.groupby(rows, bool) if is_filled]
    lines = read_cells(path) if column is None else column
    if isinstance(kind, kinds.Row):
        return [[_number(word) for word in line.split()] for line in lines]
    if not isinstance(kind, kinds.Label | kinds.Integer | kinds.Number):
        raise UserError(f"{path}: each example is {kind.name}, which needs a .json or .jsonl file.")
    for index, line in enumerate(lines):
        if not line.strip():
            place = places[index] if places else f"line {index + 1}"
            raise UserError(f"{path}, {place}: is blank. Expected {kind.name}.")
    return [_number(line.strip()) for line in lines]


def _code_as_text(examples: list[Any], kind: kinds.Kind) -> list[Any]:
    """The files of code generation hold objects."""
    is_code = all(isinstance(example, dict) and isinstance(example.get("snippet"), str) for example in examples)
    takes_text = isinstance(kind, kinds.Text | kinds.References)
    return [example["snippet"] for example in examples] if is_code and takes_text else examples


def _number(word: str) -> int | float | str:
    """What is not a number stays text: a label's name, or something for the schema to refuse."""
    for convert in (int, float) if "_" not in word else ():
        try:
            return convert(word)
        except ValueError:
            continue
    return word
