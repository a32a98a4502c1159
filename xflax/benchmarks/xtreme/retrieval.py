"""Readers for Tatoeba and BUCC 2018."""

from pathlib import Path

from xflax.data.folder import DataFolder
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.examples import Bitext
from xflax.formats.parallel import read_keyed_lines, read_sentences, read_sentences_by_id
from xflax.tasks.language_codes import THREE_LETTER_CODES

_BUCC_SPLITS = {"dev": "sample", "test": "training"}


def read_tatoeba(folder: DataFolder, split: str, language: str) -> Bitext | None:
    """Ids are line numbers."""
    if split != "test":
        return None
    code = THREE_LETTER_CODES[language]
    order: list[str] | None = None
    if sides := _both(*(folder.prepared(f"{language}-en.{side}") for side in (language, "en"))):
        foreign, english = _read_aligned(*sides)
        if gold := folder.gold(f"test-{language}.tsv"):
            order = read_sentences(gold)
            if sorted(order) != sorted(str(line) for line in range(len(english))):
                raise UserError(f"{gold}: expected each line number from 0 to {len(english) - 1} once.")
    elif sides := _both(*(folder.find(f"tatoeba.{code}-eng.{side}") for side in (code, "eng"))):
        return from_aligned(language, *_read_aligned(*sides))
    else:
        return None
    return _tatoeba(language, foreign, english, order)


def from_aligned(language: str, foreign: list[str], english: list[str]) -> Bitext:
    """English is sorted, as XTREME does to hide the alignment."""
    lines = sorted(range(len(english)), key=english.__getitem__)
    return _tatoeba(language, foreign, [english[line] for line in lines], [str(line) for line in lines])


def _tatoeba(language: str, foreign: list[str], english: list[str], order: list[str] | None) -> Bitext:
    label = None if order is None else tuple((line, str(index)) for index, line in enumerate(order))
    return Bitext(language, _numbered(foreign), _numbered(english), label)


def read_bucc(folder: DataFolder, split: str, language: str) -> Bitext | None:
    if split not in _BUCC_SPLITS:
        return None

    def find(ending: str) -> Path | None:
        prepared = folder.prepared(f"{language}-en.{split}.{ending}")
        return prepared or folder.find(f"{language}-en.{_BUCC_SPLITS[split]}.{ending}")

    if not (sides := _both(find(language), find("en"))):
        return None
    foreign, english = (read_sentences_by_id(side) for side in sides)
    gold = (folder.gold(f"test-{language}.tsv") if split == "test" else None) or find("gold")
    if gold is None:
        return Bitext(language, foreign, english)
    pairs = read_keyed_lines(gold, "two ids with a tab between them")
    for number, first, second in pairs:
        if first not in foreign or second not in english:
            unknown = second if first in foreign else first
            raise error_at(gold, number, f"no sentence on that side has the id {excerpt(unknown)}.")
    return Bitext(language, foreign, english, tuple((first, second) for _, first, second in pairs))


def _both(foreign: Path | None, english: Path | None) -> tuple[Path, Path] | None:
    if foreign and english:
        return foreign, english
    if foreign or english:
        raise UserError(f"{foreign or english}: the file with the other language's sentences is missing.")
    return None


def _read_aligned(foreign_path: Path, english_path: Path) -> tuple[list[str], list[str]]:
    foreign, english = read_sentences(foreign_path), read_sentences(english_path)
    if len(foreign) != len(english):
        raise UserError(f"{foreign_path}: has {len(foreign)} lines, but {english_path} has {len(english)}.")
    return foreign, english


def _numbered(sentences: list[str]) -> dict[str, str]:
    return {str(index): sentence for index, sentence in enumerate(sentences)}
