"""Parts a table by its language and split columns, and joins shards."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from xflax.benchmarks.custom.paths import TABLE_SUFFIXES, split_named
from xflax.errors import UserError, excerpt
from xflax.formats.delimited import MAX_TITLE_ROWS, SEPARATORS
from xflax.formats.own import questions
from xflax.formats.own.columns import Reading, find_column, given_names, no_column, open_table
from xflax.formats.own.lists import has_several, is_list
from xflax.formats.own.tag_lines import WORD_NAMES
from xflax.formats.own.texts import PAIR_NAMES, TEXT_NAMES
from xflax.formats.parquet import is_parquet
from xflax.formats.table import Sheet, find_header_line
from xflax.formats.text import read_text

_NAMES = {"language": ("language", "lang", "locale", "language_code", "lang_code"), "split": ("split", "partition")}
_TOP_CHARACTERS = 100_000
SUFFIXES_WITH_COLUMNS = (*TABLE_SUFFIXES, ".txt")


def language_name(text: str) -> str | None:
    """As it may stand in a file's name. None if it cannot."""
    name = "_".join(text.split())
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        return None
    return name.lower() if len(name) <= 3 else name


def sheet_with(shards: Iterable[Path], reading: Reading, setting: str, *, tags_words: bool) -> Sheet | None:
    """The table, if it may have that column. If not, only the first of the `shards` is asked for."""
    first = next(others := iter(shards))
    if not _may_have_column(first, reading, setting):
        return None
    try:
        return read_sheet([first, *others], reading)
    except UserError:
        # In a file of tagged words, "language" may be just a word.
        if getattr(reading, setting) is None and tags_words and not is_parquet(first):
            return None
        raise


def _may_have_column(path: Path, reading: Reading, setting: str) -> bool:
    """A quick look, which spares most files from being parsed twice."""
    if (given := getattr(reading, setting)) is not None or is_parquet(path):
        return given is not False
    top = read_text(path, encoding=reading.data.encoding)[:_TOP_CHARACTERS]
    if top.lstrip().startswith(("{", "[")):
        return bool(re.search(rf'"({"|".join(_NAMES[setting])})"\s*:', top, re.IGNORECASE))
    lines = re.split(r"[\r\n]+", top)[: MAX_TITLE_ROWS + 1]
    header = find_header_line(lines, _NAMES[setting], [reading.separator] if reading.separator else SEPARATORS)
    return header is not None and header[2] > 1


def read_sheet(paths: Sequence[Path], reading: Reading) -> Sheet:
    """Of one table, or of shards, each of which has a header."""
    settings = [name for name in (reading.language, reading.split) if isinstance(name, str)]
    known = [*_NAMES["language"], *_NAMES["split"], *settings]
    if is_parquet(paths[0]):  # Texts past the limit are then refused before their rows are parted.
        known += [*TEXT_NAMES, *itertools.chain(*PAIR_NAMES), *WORD_NAMES, *questions.NAMES]
    if len(paths) == 1:
        return open_table(paths[0], reading, known)
    first, *others = sheets = [
        open_table(path, replace(reading, header=reading.header is not False), known) for path in paths
    ]
    for sheet in others:
        if sorted(sheet.names) != sorted(first.names) or sheet.width != first.width:
            raise UserError(f"{sheet.path}: has other columns than {first.path.name}. {sheet.describe()}")
    rows = []
    for sheet in sheets:
        order = None if sheet.names == first.names else list(map(sheet.names.index, first.names))
        prefix = "" if sheet is first else f"shard {sheet.path.name}, "
        rows += [(prefix + place, [cells[i] for i in order] if order else cells) for place, cells in sheet.rows]
    return replace(first, rows=rows)


def by_split(sheet: Sheet, reading: Reading) -> dict[str, Sheet]:
    """Empty if it has no such column."""
    if (column := _column(sheet, reading, "split")) is None:
        return {}
    values = _filled(sheet, column)
    if others := Counter(value for value in values if not split_named(value)):
        listed = ", ".join(f"{excerpt(value, 30)} ({count})" for value, count in others.most_common(5))
        if others.total() == len(values):
            raise UserError(f"{sheet.path}: {sheet.title(column)} holds {listed}, and not train, dev or test.")
        reading.note(f"{sheet.path.name}: {others.total()} rows are not read, as their split is {listed}")
    return _grouped(sheet, [split_named(value) for value in values])


def by_language(sheet: Sheet, reading: Reading, *, tags_words: bool) -> dict[str, Sheet]:
    """Empty if it has no such column."""
    column = _column(sheet, reading, "language")
    if column is None or (reading.language is None and _is_of_words(sheet, column, tags_words)):
        return {}
    values = _filled(sheet, column)
    spellings: dict[str, str] = {}
    for value, _ in Counter(values).most_common():
        if not (name := language_name(value)):
            cause = f"{sheet.title(column)} is {excerpt(value)}, which is no language's code or name"
            raise sheet.error(
                sheet.rows[values.index(value)][0],
                f"{cause}. If it holds something else, --set Columns.language=False.",
            )
        spellings[value] = name
    return _grouped(sheet, [spellings[value] for value in values])


def _column(sheet: Sheet, reading: Reading, setting: str) -> int | None:
    """Unless named, none that holds another field, as the label of language identification does."""
    if (given := getattr(reading, setting)) is False:
        return None
    numbers = [number for number in (reading.text, reading.second, reading.label) if isinstance(number, int)]
    taken = [*map(sheet.find, given_names(reading)), *map(sheet.find, numbers)]
    column = find_column(sheet, reading, setting, _NAMES[setting], taken)
    if column is None and given is not None:
        raise no_column(sheet, reading, setting, ())
    return column


def _is_of_words(sheet: Sheet, column: int, tags_words: bool) -> bool:
    """Data on code-switching gives each word a language."""
    rows = [cells for _, cells in sheet.rows[:100]]
    if any(is_list(cells[column]) for cells in rows):
        return True
    sentences = sum(any(has_several(cell) or is_list(cell) for cell in cells) for cells in rows)
    return tags_words and (sentences <= len(rows) / 2 or sum(has_several(c[column]) for c in rows) > len(rows) / 2)


def _filled(sheet: Sheet, column: int) -> list[str]:
    values = [text.strip() for text in sheet.texts(column)]
    if empty := values.count(""):
        cause = f"{sheet.title(column)} is empty, in {empty} of {len(values)} rows. Fill them in or remove them."
        raise sheet.error(sheet.rows[values.index("")][0], cause)
    return values


def _grouped(sheet: Sheet, keys: Sequence[str | None]) -> dict[str, Sheet]:
    """Keys that differ only in case are one, in the commonest spelling."""
    usual = {key.casefold(): key for key, _ in reversed(Counter(keys).most_common()) if key}
    groups = defaultdict(list)
    for key, row in zip(keys, sheet.rows, strict=True):
        if key:
            groups[usual[key.casefold()]].append(row)
    return {key: replace(sheet, rows=rows) for key, rows in groups.items()}
