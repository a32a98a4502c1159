"""Sentence pairs, separated by tabs or as a spreadsheet saves them."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from xflax.errors import error_at, excerpt
from xflax.formats import delimited
from xflax.formats.delimited import Row
from xflax.formats.examples import TextExample
from xflax.formats.text import join_lines, read_lines
from xflax.progress import log

# As MultiNLI's translations spell a label, and as data frames write whole numbers.
_LABEL_SPELLINGS = {"contradictory": "contradiction", "0.0": "0", "1.0": "1"}
_PAIRS = (("premise", "hypo"), ("premise", "hypothesis"), ("sentence1", "sentence2"))
_LABELLED_HEADERS = tuple((*pair, label) for pair in _PAIRS for label in ("label", "gold_label"))


def read_rows(path: Path, *, undo_quoting: bool) -> list[Row]:
    """(line number, fields) of each line that is not blank.

    XTREME's preparation writes CSV quoting; the original files have none. Quoting is undone only
    if every quote in the file follows CSV's rules, so a stray quote never swallows text.
    """
    lines = read_lines(path)
    separator = delimited.declared_separator(lines) or delimited.guess_separator(lines) or "\t"
    if separator != "\t":
        rows = delimited.split_rows(path, lines, separator)
    else:
        rows = delimited.literal_rows(lines, separator)
        # A spreadsheet quotes the header too.
        if undo_quoting or (rows and rows[0][1][0].startswith('"')):
            rows = delimited.without_quoting(rows)
    rows = [(number, cells) for number, cells in rows if len(cells) < 3 or any(map(str.strip, cells))]
    return delimited.without_closing_separators(rows, 2)


def below_header(path: Path, rows: list[Row], *layouts: Sequence[str]) -> tuple[list[int], int, list[Row]] | None:
    """The columns of the first layout whose names a header has, the header's width, and the rows below it."""
    for names in layouts:
        keys = list(map(delimited.name_key, names))
        if (index := delimited.find_header(path, rows, set(keys).issubset)) is not None:
            header = list(map(delimited.name_key, rows[index][1]))
            return [header.index(key) for key in keys], len(header), rows[index + 1 :]
    return None


def checked_label(path: Path, line: int, label: str, labels: Sequence[str]) -> str:
    if (known := _known_label(label, labels)) is None:
        raise error_at(path, line, f"the label {excerpt(label.strip())} is not one of {', '.join(labels)}.")
    return known


def _known_label(label: str, labels: Sequence[str]) -> str | None:
    label = unicodedata.normalize("NFKC", label).strip()
    spellings = (label, label.lower(), _LABEL_SPELLINGS.get(label.lower()))
    return next((spelling for spelling in spellings if spelling in labels), None)


def pairs_from_rows(
    path: Path,
    rows: Sequence[Row],
    language: str,
    labels: Sequence[str],
    *,
    width: int,
    text_columns: tuple[int, int],
    label_column: int | None,
) -> list[TextExample]:
    examples = []
    for index, (line, fields) in enumerate(rows):
        if len(fields) != width:
            raise error_at(path, line, f"expected {width} columns, found {len(fields)}.")
        label = None if label_column is None else checked_label(path, line, fields[label_column], labels)
        first, second = (fields[column].strip() for column in text_columns)
        examples.append(TextExample(str(index), language, first, second, label))
    if hollow := [rows[index][0] for index, example in enumerate(examples) if not (example.text and example.second)]:
        log.warning(f"{path}: {len(hollow)} rows have an empty sentence, first line {hollow[0]}.")
    return examples


def read_pairs(path: Path, language: str, labels: Sequence[str]) -> list[TextExample]:
    """XTREME's prepared form: two sentences and, unless it was removed, the label. It needs no header."""
    rows = read_rows(path, undo_quoting=True)
    if found := below_header(path, rows, *_LABELLED_HEADERS):
        (first, second, label), width, rows = found
        return pairs_from_rows(
            path, rows, language, labels, width=width, text_columns=(first, second), label_column=label
        )
    if found := below_header(path, rows, *_PAIRS):
        (first, second), width, rows = found
        rows = [(line, cells[::-1] if (first, second, width) == (1, 0, 2) else cells) for line, cells in rows]
    labelled = not rows or len(rows[0][1]) != 2
    if not labelled and all(_known_label(fields[-1], labels) for _, fields in rows):
        raise error_at(path, rows[0][0], "expected two sentences before the label, found one.")
    return pairs_from_rows(
        path,
        rows,
        language,
        labels,
        width=3 if labelled else 2,
        text_columns=(0, 1),
        label_column=2 if labelled else None,
    )


def read_translated_pairs(
    path: Path, language: str, labels: Sequence[str]
) -> tuple[list[tuple[TextExample, TextExample]], list[int]] | None:
    """XTREME's five columns as (original, translation), and the malformed rows' lines. None for fewer columns."""
    rows = read_rows(path, undo_quoting=True)
    if sum(len(fields) <= 3 for _, fields in rows) > len(rows) / 2:
        return None
    pairs, malformed = [], []
    for index, (line, row) in enumerate(rows):
        texts, label = [field.strip() for field in row[:-1]], _known_label(row[-1], labels)
        if len(texts) != 4 or label is None or not all(texts[2:]):
            malformed.append(line)
        else:
            original = TextExample(str(index), "", texts[0], texts[1], label)
            pairs.append((original, TextExample(str(index), language, texts[2], texts[3], label)))
    if len(malformed) > len(pairs):
        raise error_at(
            path,
            malformed[0],
            f"expected two originals, two translations and a label ({', '.join(labels)}), separated by tabs; "
            f"{len(malformed)} of the {len(rows)} rows are not that.",
        )
    return pairs, malformed


def format_pairs(examples: Sequence[TextExample]) -> str:
    rows = ((example.text, example.second, example.label) for example in examples)
    return join_lines("\t".join(_quote(field) for field in row if field is not None) for row in rows)


def _quote(field: str) -> str:
    # A row of bare empty fields would read back as a blank line.
    return delimited.quoted_cell(field) if '"' in field or not field else field
