"""A metric's inputs, from files."""

import itertools
from pathlib import Path
from typing import Any

from xflax.errors import UserError, error_at
from xflax.formats.delimited import SEPARATORS, read_cells
from xflax.formats.table import find_header_line, is_json, read_table
from xflax.formats.text import read_json, read_json_lines, read_lines, suffix_of
from xflax.metrics import kinds

_GENERAL_NAMES = ("label", "labels", "text", "score", "value")
_COLUMN_NAMES = {
    "predictions": ("prediction", "predictions", "pred", "predicted", "hypothesis", "output", *_GENERAL_NAMES),
    "references": ("reference", "references", "ref", "gold", "target", "truth", *_GENERAL_NAMES),
    "sources": ("source", "sources", "src", "input", "text"),
}


def line_of(path: Path, index: int) -> str:
    """Where an example stands, for a message."""
    if suffix_of(path) in (".csv", ".tsv"):
        return f", example {index + 1}"
    if suffix_of(path) == ".jsonl":
        return "".join(f", line {number}" for number, _ in read_json_lines(path)[index : index + 1])
    return "" if is_json(path) else f", line {index + 1}"


def read_input(paths: list[Path], kind: kinds.Kind, name: str) -> list[Any]:
    # Each file holds one of an example's references.
    by_file = kind.item if isinstance(kind, kinds.ListOf) and isinstance(kind.item, kinds.ListOf) else None
    if len(paths) == 1 and (by_file is None or suffix_of(paths[0]) in (".json", ".jsonl")):
        return _read(paths[0], kind, name)
    if by_file is None and not isinstance(kind, kinds.References):
        raise UserError(f"This metric takes one reference per example, but {len(paths)} files were given.")
    columns = [_read(path, by_file or kinds.TEXT, name) for path in paths]
    for path, column in zip(paths, columns, strict=True):
        if len(column) != len(columns[0]):
            raise UserError(f"{path} has {len(column)} examples, but {paths[0]} has {len(columns[0])}.")
    return [list(example) for example in zip(*columns, strict=True)]


def _read(path: Path, kind: kinds.Kind, name: str) -> list[Any]:
    if suffix_of(path) == ".json":
        if not isinstance(examples := read_json(path), list):
            raise UserError(f"{path}: expected a JSON list with one entry per example.")
        return _code_as_text(examples, kind)
    if suffix_of(path) == ".jsonl":
        return _code_as_text([value for _, value in read_json_lines(path)], kind)
    column = _named_column(path, name)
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
    for number, line in enumerate(lines, 1):
        if not line.strip():
            raise error_at(path, number, f"is blank. Expected {kind.name}.")
    return [_number(line.strip()) for line in lines]


def _named_column(path: Path, name: str) -> list[str] | None:
    """Of a CSV or TSV file with a header, so that one table may hold every input."""
    if suffix_of(path) not in (".csv", ".tsv"):
        return None
    usual = _COLUMN_NAMES.get(name, ())
    known = [title for titles in _COLUMN_NAMES.values() for title in titles]
    if not find_header_line(read_lines(path), known, SEPARATORS):
        return None
    table = read_table(path, known)
    column = next((found for title in usual if (found := table.find(title)) is not None), None)
    if column is None and table.width > 1:
        raise UserError(f"{path}: has no column called {' or '.join(usual[:3])} for the {name}. {table.describe()}")
    return table.texts(column or 0)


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
