"""Which column holds what."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from xflax.config import Columns, Data, Experiment
from xflax.errors import UserError
from xflax.formats.delimited import SEPARATORS
from xflax.formats.table import Sheet, find_header_line, read_table
from xflax.formats.text import read_lines
from xflax.progress import log

Labels = Literal["needed", "optional", "ignored"]

ID_NAMES = ("id", "idx", "uid", "guid", "qid", "question_id", "pair_id")


def _warn(text: str) -> None:
    log.warning(f"{text}.")


@dataclass(frozen=True, kw_only=True)
class Reading(Columns):
    """What a family's `read_own` is given: the Columns, with all else that says how a file is read."""

    data: Data = field(default_factory=Data)
    # The rows to read in place of the file's: one language of a table that has several, or several shards as one.
    sheet: Sheet | None = None
    # Is told what is left out or amiss, in a sentence with no full stop.
    note: Callable[[str], None] = _warn

    def __post_init__(self) -> None:
        """The sections that it is made of have checked themselves."""


def columns_of(experiment: Experiment) -> Reading:
    return Reading(**asdict(experiment.columns), data=experiment.data)


def as_reading(columns: Columns) -> Reading:
    """A program may call `read_own` with plain Columns."""
    return columns if isinstance(columns, Reading) else Reading(**asdict(columns))


def noter(path: Path, language: str, columns: Columns) -> Callable[[str], None]:
    """Notes go into results, so they name no folder, though each language's file may have the same name."""
    note, name = as_reading(columns).note, f"{path.name} ({language})" if language else path.name
    return lambda text: note(f"{name}: {text}")


def given_names(columns: Columns) -> list[str]:
    settings = (columns.text, columns.second, columns.label, columns.question, columns.context, columns.id)
    return [name for name in settings if isinstance(name, str)]


def open_table(path: Path, columns: Columns, usual: Iterable[str], separator: str | None = None) -> Sheet:
    if (sheet := as_reading(columns).sheet) is not None:
        return sheet
    known, encoding = [*usual, *ID_NAMES, *given_names(columns)], as_reading(columns).data.encoding
    if separator and find_header_line(read_lines(path, encoding=encoding)[:1], known, SEPARATORS, least=2):
        separator = None  # A header shows the real one.
    table = read_table(
        path,
        known,
        separator=columns.separator or separator,
        header=columns.header,
        quoted=columns.quoted,
        encoding=encoding,
    )
    if not table.rows:
        raise UserError(f"{path}: holds no examples.")
    return table


def find_column(
    table: Sheet, columns: Columns, setting: str, usual: Sequence[str], taken: Iterable[int | None] = ()
) -> int | None:
    """The column that the setting gives, or else that of a usual name. The first usual name beats the others."""
    if (given := getattr(columns, setting)) is not None:
        return table.find(given)
    found = [column for name in usual if (column := table.find(name)) is not None and column not in taken]
    if len(set(found)) > 1 and found[0] != table.find(usual[0]):
        raise UserError(
            f"{table.path}: {' and '.join(map(table.title, found))} could each be the {setting}. "
            f'Choose with --set "Columns.{setting}={table.title(found[0])}".'
        )
    return found[0] if found else None


def need_column(
    table: Sheet, columns: Columns, setting: str, usual: Sequence[str], taken: Iterable[int | None] = ()
) -> int:
    column = find_column(table, columns, setting, usual, taken)
    if column is None:
        raise no_column(table, columns, setting, usual)
    if column in taken:
        raise UserError(f"{table.path}: Columns.{setting} is {table.title(column)}, which holds another field too.")
    return column


def label_column(
    table: Sheet, columns: Columns, usual: Sequence[str], taken: Sequence[int | None], labels: Labels
) -> int | None:
    if labels == "ignored" or (labels == "optional" and find_column(table, columns, "label", usual, taken) is None):
        return None
    return need_column(table, columns, "label", usual, taken)


def no_column(table: Sheet, columns: Columns, setting: str, usual: Sequence[str]) -> UserError:
    if (given := getattr(columns, setting)) is not None:
        return UserError(f"{table.path}: has no column {given!r}, which Columns.{setting} asks for. {table.describe()}")
    lack = "column called" if table.names else "header that names a column"
    return UserError(
        f"{table.path}: has no {lack} {' or '.join(usual[:3])}. {table.describe()} Set Columns.{setting} to "
        "the column's name, or to its number from 1."
    )


def ids_of(table: Sheet, columns: Columns, *, unique: bool = False) -> list[str]:
    """The rows' own ids, if they have any, or else their numbers from 0."""
    if columns.id is not None:
        column: int | None = need_column(table, columns, "id", ID_NAMES)
    else:
        column = next((found for name in ID_NAMES if (found := table.find(name)) is not None), None)
    if column is None:
        return [str(index) for index in range(len(table.rows))]
    ids, seen = [clean_label(text) for text in table.texts(column)], set()
    for (place, _), own in zip(table.rows, ids, strict=True) if unique else ():
        if own in seen:
            raise table.error(place, f"the id {own!r} occurs twice. Each example needs its own.")
        seen.add(own)
    return ids


def composed(text: str) -> str:
    """With é as one character, where a file may have two."""
    return unicodedata.normalize("NFC", text).strip()


def text_cleaner(columns: Columns) -> Callable[[str], str]:
    """Accents stay as written unless asked, since an exported tokenizer will get them so."""
    return composed if as_reading(columns).data.compose_accents else str.strip


def filled_texts(table: Sheet, column: int, clean: Callable[[str], str]) -> list[str]:
    texts = list(map(clean, table.texts(column)))
    if not any(texts):
        raise UserError(f"{table.path}: {table.title(column)} is empty in every row.")
    return texts


def all_or_none(table: Sheet, column: int, values: Sequence[object]) -> bool:
    """Whether the rows have labels. Some with and some without is a mistake."""
    if any(values) and not all(values):
        places = [place for (place, _), value in zip(table.rows, values, strict=True) if not value]
        raise table.error(
            places[0],
            f"{table.title(column)} is empty, in {len(places)} of {len(values)} rows. Fill them in or remove them.",
        )
    return any(values)


def only_labelled(examples: list[Any], note: Callable[[str], None]) -> list[Any]:
    """Of a file that names its classes, and so says itself which examples have none."""
    kept = [example for example in examples if example.label]
    if not kept:
        return [replace(example, label=None) for example in examples]
    if len(kept) < len(examples):
        note(f"{len(examples) - len(kept)} of {len(examples)} examples have no label, and are left out")
    return kept


def clean_label(text: str) -> str:
    """One spelling for what looks alike: accents composed, spaces single, and a data frame's 1.0 as 1."""
    label = " ".join(composed(text).split())
    return label.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", label) else label
