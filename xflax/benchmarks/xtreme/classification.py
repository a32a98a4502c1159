"""Readers for XNLI and PAWS-X."""

from dataclasses import replace
from pathlib import Path

from xflax.benchmarks.xtreme.languages import XNLI
from xflax.data.folder import DataFolder
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.delimited import Row, read_cells
from xflax.formats.examples import TextExample
from xflax.formats.pairs import below_header, checked_label, pairs_from_rows, read_pairs, read_rows

XNLI_LABELS = ("contradiction", "entailment", "neutral")
PAWSX_LABELS = ("0", "1")
# What PAWS-X has in place of a sentence that was not translated.
_NO_SENTENCE = "NS"


def read_xnli(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if (prepared := _read_prepared(folder, split, language, XNLI_LABELS)) is not None:
        return prepared
    if split == "train":
        # The other languages' files beside it are machine translations.
        path = folder.find("multinli.train.en.tsv") if language == "en" else None
        return read_multinli(path, language) if path else None
    if not (path := folder.find(f"xnli.{split}.tsv")):
        return None
    (*columns, code), width, rows = _below_header(
        path, {"sentence1": 6, "sentence2": 7, "gold_label": 1, "language": 0}
    )
    for line, fields in rows:
        if len(fields) == width and fields[code].strip() not in XNLI:
            raise error_at(path, line, f"{excerpt(fields[code])} is not one of XNLI's languages: {' '.join(XNLI)}.")
    rows = [(line, fields) for line, fields in rows if len(fields) != width or fields[code].strip() == language]
    return _pairs(path, rows, language, XNLI_LABELS, columns, width) or None


def read_multinli(path: Path, language: str) -> list[TextExample]:
    columns, width, rows = _below_header(path, {"premise": 0, "hypo": 1, "label": 2})
    return _pairs(path, rows, language, XNLI_LABELS, columns, width)


def read_pawsx(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if (prepared := _read_prepared(folder, split, language, PAWSX_LABELS)) is not None:
        return prepared
    if not (path := folder.find(f"{language}/{'train' if split == 'train' else split + '_2k'}.tsv")):
        return None
    (*columns, key), width, rows = _below_header(path, {"sentence1": 1, "sentence2": 2, "label": 3, "id": 0})
    for line, fields in rows:
        if len(fields) == width and not fields[key].strip().removesuffix(".0").isdecimal():
            raise error_at(path, line, f"expected a number as the id, found {excerpt(fields[key])}.")
    return _pairs(path, rows, language, PAWSX_LABELS, columns, width)


def placeholder_note(split: str, language: str, examples: list[TextExample]) -> str | None:
    """Of PAWS-X. No model can know such a row's label, but XTREME scores it, and so xflax does."""
    if not (found := sum(_NO_SENTENCE in (example.text, example.second) for example in examples)):
        return None
    rows = f"{found} of the {len(examples)} {language} {split} rows"
    return f"{rows} {'has' if found == 1 else 'have'} the placeholder NS for a sentence; XTREME keeps such rows"


def _pairs(
    path: Path, rows: list[Row], language: str, labels: tuple[str, ...], columns: list[int], width: int
) -> list[TextExample]:
    first, second, label = columns
    return pairs_from_rows(path, rows, language, labels, width=width, text_columns=(first, second), label_column=label)


def _below_header(path: Path, places: dict[str, int]) -> tuple[list[int], int, list[Row]]:
    """The header is checked, so that a file without one does not lose its first example."""
    rows = read_rows(path, undo_quoting=False)
    if found := below_header(path, rows, list(places)):
        return found
    # With other names, the columns must stand where the original has them.
    first = min(places, key=places.__getitem__)
    if not rows or rows[0][1][0].strip().lower() != first or len(rows[0][1]) <= max(places.values()):
        line = rows[0][0] if rows else 1
        raise error_at(path, line, f"expected the original header, with {', '.join(places)}.")
    return list(places.values()), len(rows[0][1]), rows[1:]


def _read_prepared(folder: DataFolder, split: str, language: str, labels: tuple[str, ...]) -> list[TextExample] | None:
    if not (path := folder.prepared(f"{split}-{language}.tsv")):
        return None
    examples = read_pairs(path, language, labels)
    if split != "test":
        return examples
    gold = (
        folder.gold(f"test-{language}.tsv")
        or folder.prepared(f"test-labels-{language}.txt")
        # XNLI's rows are parallel; PAWS-X's labels differ between languages.
        or (folder.prepared("test-labels.txt") if labels == XNLI_LABELS else None)
    )
    if gold is None:
        return examples
    lines = read_cells(gold)
    if len(lines) != len(examples):
        raise UserError(f"{gold}: has {len(lines)} labels, but {path} has {len(examples)} examples.")
    return [
        replace(example, label=checked_label(gold, number, line, labels))
        for number, (example, line) in enumerate(zip(examples, lines, strict=True), 1)
    ]
