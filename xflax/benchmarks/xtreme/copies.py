"""XTREME's data on the Hugging Face hub, and how the authors' files are rebuilt from it.

Only copies that keep every example as it is are here. These configs of google/xtreme do not: XNLI and PAWS-X were read
with CSV quoting, which changes or loses rows; udpos has other treebanks and tokens; bucc18 has only the gold pairs; and
XQuAD, MLQA, SQuAD and tydiqa strip their contexts and questions.
"""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from xflax.benchmarks.xtreme.languages import ADDED
from xflax.data.download import Remote
from xflax.data.hub_file import HubFile
from xflax.data.sources import Source
from xflax.errors import UserError
from xflax.formats.parquet import ParquetRows
from xflax.formats.text import join_lines
from xflax.tasks.language_codes import THREE_LETTER_CODES

_XNLI = ("facebook/xnli", "b8dd5d7af51114dbda02c0e3f6133f332186418e")
_PAWSX = ("google-research-datasets/paws-x", "4cd8187c404bda33cb1f62b49b001115862acf37")
_WIKIANN = ("unimelb-nlp/wikiann", "f0a3be6dc5564c0cc4150bb660144800a1f539d4")
_XTREME = ("google/xtreme", "ec5f1f46e9af79639a90684a7a70a956c4998f04")


def copies_of(task: str, split: str, language: str, originals: Sequence[Remote]) -> list[Source]:
    """For a part that the authors publish as `originals`."""
    stored = "validation" if split == "dev" or task == "tatoeba" else split
    match task:
        case "xnli":
            homes, rebuild = [(_XNLI, language)], partial(_xnli, split, language)
        case "pawsx":
            homes, rebuild = [(_PAWSX, language)], partial(_pawsx, split, language)
        case "panx":
            homes, rebuild = [(_XTREME, f"PAN-X.{language}"), (_WIKIANN, language)], partial(_panx, split, language)
        case "tatoeba":
            homes, rebuild = [(_XTREME, f"tatoeba.{THREE_LETTER_CODES[language]}")], partial(_tatoeba, originals)
        case _:
            return []
    homes = [(home, config) for home, config in homes if home != _XTREME or language not in ADDED[task]]
    return [
        Source.on_hub(HubFile(*home, f"{config}/{stored}-00000-of-00001.parquet"), rebuild) for home, config in homes
    ]


def _xnli(split: str, language: str, path: Path) -> dict[str, str]:
    rows = _rows(path, {"premise": str, "hypothesis": str, "label": str}, classes="label")
    if split == "train":
        return {"multinli.train.en.tsv": _table("premise hypo label", rows)}
    return {f"xnli.{split}.tsv": _table("language sentence1 sentence2 gold_label", [(language, *row) for row in rows])}


def _pawsx(split: str, language: str, path: Path) -> dict[str, str]:
    rows = _rows(path, {"id": int, "sentence1": str, "sentence2": str, "label": str}, classes="label")
    name = "train" if split == "train" else f"{split}_2k"
    return {f"{language}/{name}.tsv": _table("id sentence1 sentence2 label", rows)}


def _panx(split: str, language: str, path: Path) -> dict[str, str]:
    lines = []
    for number, (words, tags) in enumerate(_rows(path, {"tokens": list, "ner_tags": list}, classes="ner_tags"), 1):
        if len(words) != len(tags) or None in (*words, *tags):
            raise UserError(f"{path}, row {number}: its words and tags do not pair up.")
        lines += [*(f"{language}:{word}\t{tag}" for word, tag in zip(words, tags, strict=True)), ""]
    return {f"{language}/{split}": join_lines(lines)}


def _tatoeba(originals: Sequence[Remote], path: Path) -> dict[str, str]:
    """Sentences keep their line ends there, so the authors' checksums apply."""
    rows, texts = _rows(path, {"source_sentence": str, "target_sentence": str}), {}
    for side, original in enumerate(originals):
        name, text = PurePosixPath(original.path).name, "".join(row[side] for row in rows)
        if original.sha256 not in (None, hashlib.sha256(text.encode()).hexdigest()):
            raise UserError(f"{path}: its sentences are not those of {name}, by that file's SHA-256.")
        texts[name] = text
    return texts


def _rows(path: Path, kinds: dict[str, type], classes: str | None = None) -> list[tuple[Any, ...]]:
    """The columns of `kinds`. Classes come by the file's own names, since it numbers them otherwise than xflax."""
    table = ParquetRows(path, kinds.__contains__)
    if missing := [name for name in kinds if name not in table.names]:
        raise UserError(f"{path}: has no column {missing[0]!r}.")
    if classes is not None and table.names.index(classes) not in table.named:
        raise UserError(f"{path}: does not name the classes of {classes!r}.")
    columns = []
    for name, kind in kinds.items():
        place = table.names.index(name)
        columns.append(cells := [table.cell(row, place) for row in range(len(table))])
        if hollow := [number for number, cell in enumerate(cells, 1) if not isinstance(cell, kind)]:
            raise UserError(f"{path}: {len(hollow):,} rows have no {name}, first row {hollow[0]}.")
    return list(zip(*columns, strict=True))


def _table(header: str, rows: Sequence[Sequence[Any]]) -> str:
    return join_lines("\t".join(map(str, row)) for row in (header.split(), *rows))
