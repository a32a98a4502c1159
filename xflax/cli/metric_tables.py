"""Which column of a table holds a metric's input, and which rows of two tables belong together."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from xflax.errors import UserError
from xflax.formats.delimited import SEPARATORS, name_key
from xflax.formats.table import Sheet, find_header_line, read_table
from xflax.formats.text import read_lines, suffix_of

TABLE_SUFFIXES = (".csv", ".tsv")


def _keys(names: str) -> frozenset[str]:
    return frozenset(map(name_key, names.split()))


_NAMES = {
    "predictions": _keys(
        "prediction predictions pred preds predicted predicted_label pred_label label_pred y_pred y_hat "
        "predicted_score predicted_text prediction_text hypothesis hyp output mt"
    ),
    "references": _keys(
        "reference references ref gold target truth ground_truth actual expected true_label gold_label label_true "
        "y_true gold_score"
    ),
    "sources": _keys("source sources src input"),
    "id": _keys("id idx index uid guid example_id"),
}
# Where labels are scored, these may name what the model read, as in NLI and stance detection.
_PERHAPS_READ = _keys("hypothesis hyp target")
_LABELS, _TEXT = _keys("label labels"), _keys("text")
# Either side's, so read only where no other column could be meant.
_GENERAL = _LABELS | _keys("score value translation")
_SUMMARIES = _keys("total totals grand_total sum mean average")
_KNOWN = _GENERAL.union(_TEXT, *_NAMES.values())


def read_sheet(path: Path, named: Collection[str], holds_text: bool) -> Sheet | None:
    """None unless the file has a header. `named` are the columns that the user asked for."""
    known, lines = [*_KNOWN, *named], read_lines(path)
    if suffix_of(path) in TABLE_SUFFIXES:
        found = find_header_line(lines, known, SEPARATORS)
    else:  # A line of text may be any one word.
        found = find_header_line(lines[:1], known, SEPARATORS, 2 if holds_text else 1)
    sheet = read_table(path, known) if found else None
    return sheet if sheet and sheet.names else None


def choose_column(sheet: Sheet, role: str, holds_text: bool) -> int:
    def called(names: Collection[str]) -> list[int]:
        return [column for column, name in enumerate(sheet.names) if name_key(name) in names]

    own = called(_NAMES[role])
    if not holds_text:
        own = called(_NAMES[role] - _PERHAPS_READ) or (own and own + called(_LABELS))
    # pandas writes its index with no name.
    rest = [column for column in range(sheet.width) if column not in called({*_NAMES["id"], ""})]
    unclaimed = [column for column in rest if column not in called(_TEXT.union(*_NAMES.values()))]
    if own:
        candidates = own
    elif len(rest) == 1 and (sheet.width == 1 or rest == unclaimed or rest == called(_TEXT)):
        candidates = rest
    elif role == "sources":
        candidates = called(_TEXT)
    elif role == "references" and not holds_text and called(_LABELS):
        candidates = called(_LABELS)
    else:
        candidates = called(_GENERAL) if len(unclaimed) == 1 else []
    if len(candidates) != 1:
        raise UserError(
            f"{sheet.path}: cannot tell which column holds the {role}. {sheet.describe()} "
            f"Name it: --column {role}=NAME."
        )
    return candidates[0]


def check_for_summary(sheet: Sheet) -> None:
    """Spreadsheets close a table of numbers with a row that is no example."""
    for place, cells in sheet.rows[-1:]:
        if name_key(cells[0]) in _SUMMARIES:
            raise sheet.error(place, f"{cells[0]!r} seems to sum up the rows above. Remove that row, or rename it.")


def id_column(sheet: Sheet, name: str | None) -> int | None:
    """An empty name asks that ids be ignored."""
    if name is not None:
        return find_column(sheet, name) if name else None
    found = [column for column, title in enumerate(sheet.names) if name_key(title) in _NAMES["id"]]
    return min(found, key=lambda column: name_key(sheet.names[column]) != "id", default=None)


def find_column(sheet: Sheet, name: str) -> int:
    if (column := sheet.find(name)) is None:
        raise UserError(f"{sheet.path}: has no column called {name!r}. {sheet.describe()}")
    return column


def order_by_id(path: Path, ids: Sequence[str], leading_path: Path, leading: Sequence[str]) -> list[int]:
    """For each of the leading ids, the row that has it."""
    remedy = "To pair the rows in order instead, pass --column id= with no name."
    for here, own, there, others in ((path, ids, leading_path, set(leading)), (leading_path, leading, path, set(ids))):
        if repeated := [key for key, count in Counter(own).items() if count > 1]:
            raise UserError(f"{here}: the id {repeated[0]!r} has several rows, so they cannot be matched. {remedy}")
        if alone := [key for key in own if key not in others]:
            raise UserError(f"{there}: lacks {len(alone)} id(s) of {here}, such as {alone[0]!r}. {remedy}")
    row_of = {key: row for row, key in enumerate(ids)}
    return [row_of[key] for key in leading]
