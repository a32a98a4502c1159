"""Tables of texts, or of pairs, with a number for each."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from xflax.config import Columns
from xflax.formats.examples import TextExample
from xflax.formats.own.beside_texts import open_texts, texts_in
from xflax.formats.own.columns import Labels, all_or_none, label_column
from xflax.formats.own.numbers import is_number, read_numbers
from xflax.formats.table import Sheet
from xflax.progress import log

# The first beats the others. It is a rare one, since a `label` beside a `score` may well be a class.
SCORE_NAMES = (
    "gold_score", "score", "label", "labels", "similarity_score", "similarity", "relatedness_score", "rating", "stars",
    "target", "value",
)  # fmt: skip
_SUMMARY = re.compile(r"((grand )?total|sum|average|mean)\W*", re.IGNORECASE)
# Among this many rows, it is no chance that the last is the sum of the others.
_ENOUGH_ROWS = 20


@dataclass(frozen=True, slots=True)
class ScoredText(TextExample):
    """A text, or a pair of texts, with a number."""

    label: float | None = None  # type: ignore[assignment]


def read_scored(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[ScoredText]:
    table, columns = open_texts(path, columns, SCORE_NAMES, is_number)
    if not table.names and not columns.separator:
        _check_not_cut_at_decimal_commas(table)
    texts, column = texts_in(table, language, columns), label_column(table, columns, SCORE_NAMES, [], labels)
    scores: list[float] | list[None] = [None] * len(texts)
    if column is not None and all_or_none(table, column, [text.strip() for text in table.texts(column)]):
        if table.width > 2 or not table.names:
            log.info(f"{path.name}: reading the score from {table.title(column)}.")
        scores = read_numbers(path, [(place, row[column]) for place, row in table.rows])
        _check_no_total(table, texts[-1].text, scores)
    return [
        ScoredText(one.id, one.language, one.text, one.second, score) for one, score in zip(texts, scores, strict=True)
    ]


def _check_not_cut_at_decimal_commas(table: Sheet) -> None:
    """Lines such as `Good;3,5` are as regular when parted at the comma."""
    if table.width > 1 and all(text.strip().isdecimal() for text in table.texts(table.width - 1)):
        ends = [re.search(r"([;|]) *-?\d+$", text) for text in table.texts(table.width - 2)]
        if all(ends) and (first := ends[0]):
            raise table.error(
                table.rows[0][0],
                "with no header, it is not clear whether the comma marks decimals or parts the columns. Add a header, "
                f'or --set "Columns.separator={first[1]!r}".',
            )


def _check_no_total(table: Sheet, last_text: str, scores: list[float]) -> None:
    """One row with a spreadsheet's sum would decide the correlation."""
    *others, last = scores
    if len(others) < 2:
        return
    total = math.fsum(others)
    is_sum = math.isclose(last, total, rel_tol=0.01)
    is_mean = math.isclose(last, total / len(others), rel_tol=0.01)
    stands_out = is_sum and len(others) >= _ENOUGH_ROWS and last > 3 * max(map(abs, others))
    if stands_out or ((is_sum or is_mean) and _SUMMARY.fullmatch(last_text)):
        cause = (
            f"{last:g} is the {'sum' if is_sum else 'mean'} of the scores above it, so this is no example. Remove it."
        )
        raise table.error(table.rows[-1][0], cause)
