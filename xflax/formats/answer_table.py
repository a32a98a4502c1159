"""A table of some system's answers: which column holds them, and what else tells the items apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.delimited import SEPARATORS, name_key
from xflax.formats.own.columns import ID_NAMES, clean_label
from xflax.formats.parquet import is_parquet
from xflax.formats.table import Sheet, find_header_line, is_json, read_table, starts_as_json, table_of_records
from xflax.formats.text import parse_json, parse_records, read_text, split_lines, suffix_of

_SURE = (
    "prediction", "predictions", "pred", "preds", "predicted", "predicted_label", "predicted_labels", "predicted_tags",
    "predicted_answer", "prediction_text", "pred_label", "pred_tags", "y_pred", "model_output",
)  # fmt: skip
# A column of one of these names may as well hold the gold labels.
_LIKELY = (
    "output", "response", "completion", "generation", "answer", "label", "labels", "tags", "ner_tags", "score",
    "snippet", "code", "choice", "slots",
)  # fmt: skip
_TEXTS = ("text", "words", "tokens", "question", "sentence", "premise", "sentence1", "query", "input", "intent")
_GOLD = ("gold", "gold_label", "reference", "true_label", "y_true", "label")
_LANGUAGES = ("language", "lang")
_OTHERS = (
    "second", "context", "hypothesis", "sentence2", "choices", "prompt", "probability", "probabilities", "entities",
    "right", "format", "passage",
)  # fmt: skip
# These may hold the model's input, or its output beside the gold.
_TWO_WAYS = ("hypothesis", "text")
_OFFICIAL = (("idx", "label"), ("question_id", "snippet"))
# With the column that pandas writes for its index.
_LIKE_ID = re.compile(r"(?i:(.*[\W_])?(id|idx|index)|key|row|unnamed: 0|)|.*[a-z]I[dD]")
_KNOWN = (*_SURE, *_LIKELY, *_TEXTS, *_GOLD, *_LANGUAGES, *_OTHERS, *ID_NAMES)


@dataclass(frozen=True)
class Row:
    place: str
    answer: Any
    id: str | None = None
    # These three are None where the file has no such column.
    text: str | None = None
    gold: Any = None
    language: str | None = None


@dataclass(frozen=True)
class Rows:
    rows: list[Row]
    # The error of each line that is no JSON object, and so has no id.
    broken: list[str] = field(default_factory=list)
    # Whether `xflax predict` may have written it as CSV, with an apostrophe before what looks like a formula.
    is_guarded: bool = False
    # The title of the answers' column, if only a name that gold labels have too says so.
    guessed: str | None = None
    # Then, by title, the bare texts of the columns that hold the answers unless they hold the items' inputs.
    rivals: dict[str, list[str]] = field(default_factory=dict)


def read_answers(path: Path, *, column: str | None, id_column: str | None, is_own_place: bool) -> Rows | None:
    """None if the file is no such table. Where its scorer would read it, only ids or a sure name make it one."""
    given = [name for name in (column, id_column) if name]
    sheet, broken, text = _sheet(path, given)
    if sheet is None:
        return None
    ids = _named(sheet, id_column, "--id-column") if id_column else _id_column(sheet)
    # XCOPA's and CoNaLa's own files have these beside their answers, and are scored in their order.
    is_official = any(ids == sheet.find(key) and sheet.find(answer) is not None for key, answer in _OFFICIAL)
    is_own_form = is_own_place and is_json(path) and (ids is None or is_official)
    if not given and _first(sheet, _SURE) is None and (is_own_form or (ids is None and _first(sheet, _LIKELY) is None)):
        return None
    answers = _named(sheet, column, "--column") if column else _answer_column(sheet, ids)
    texts, gold, language, intent = (
        _first(sheet, names, but=(answers, ids)) for names in (_TEXTS, _GOLD, _LANGUAGES, ["intent"])
    )
    has_parse = intent is not None and answers == sheet.find("slots")
    texts = None if has_parse and texts == intent else texts

    def cell(place: str, cells: Sequence[Any], index: int | None) -> str | None:
        return None if index is None else clean_label(sheet.as_text(place, index, cells[index]))

    rows = [
        Row(
            place,
            {"intent": cells[intent], "slots": cells[answers]} if has_parse and intent is not None else cells[answers],
            cell(place, cells, ids),
            None if texts is None else bare_text("" if cells[texts] is None else cells[texts]),
            None if gold is None else cells[gold],
            cell(place, cells, language),
        )
        for place, cells in sheet.rows
    ]
    is_guarded = bool(re.match(r'"id",.*"prediction"', text))
    if column or _first(sheet, _SURE) is not None:
        return Rows(rows, broken, is_guarded)
    others = (index for name in _TWO_WAYS if (index := sheet.find(name)) is not None and index != ids)
    rivals = {sheet.title(index): [bare_text(cells[index] or "") for _, cells in sheet.rows] for index in others}
    return Rows(rows, broken, is_guarded, sheet.title(answers), rivals)


def bare_text(value: Any) -> str:
    """A text or its words, without what differs between copies of it."""
    return "".join(clean_label(" ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)).split())


def _sheet(path: Path, given: Sequence[str]) -> tuple[Sheet | None, list[str], str]:
    known = (*_KNOWN, *given)
    if is_parquet(path):
        return read_table(path, known), [], ""
    text = read_text(path)
    if is_json(path) or starts_as_json(text):
        records, broken = _records(path, text)
        objects = [(place, record) for place, record in records if isinstance(record, dict)]
        is_mapping = len(objects) == 1 and {*_SURE, *given, "id"}.isdisjoint(objects[0][1])  # From ids to answers.
        if is_mapping or len(objects) <= len(records) / 2:
            return None, [], text
        strays = ((place, record) for place, record in records if not isinstance(record, dict))
        broken += [f"{path}, {place}: expected a JSON object, found {excerpt(str(one))}." for place, one in strays]
        return table_of_records(path, objects), broken, text
    # A line of plain text, or one word above its tag, may look like a header.
    lines, suffix = split_lines(path, text), suffix_of(path)
    found = find_header_line(lines[:1] if suffix == ".txt" else lines, known, SEPARATORS, least=2)
    if not found and suffix != ".txt":
        found = find_header_line(lines, (*_SURE, *given), SEPARATORS)
    if not found and suffix == ".csv":
        found = find_header_line(lines[:1], known, SEPARATORS)
    return read_table(path, known, header=True) if found and (found[2] > 1 or suffix == ".csv") else None, [], text


def _records(path: Path, text: str) -> tuple[list[tuple[str, Any]], list[str]]:
    """A model may cut a line of JSON Lines short, and the other lines are then still of use."""
    try:
        return parse_records(path, text), []
    except UserError:
        records, broken = [], []
        for number, line in enumerate(split_lines(path, text), 1):
            try:
                records += [(f"line {number}", parse_json(path, line.lstrip("\ufeff"), number))] if line.strip() else []
            except UserError as error:
                broken.append(str(error))
        if len(broken) > len(records):
            raise
        return records, broken


def _first(sheet: Sheet, names: Sequence[str], but: Sequence[int | None] = ()) -> int | None:
    return next((found for name in names if (found := sheet.find(name)) is not None and found not in but), None)


def _id_column(sheet: Sheet) -> int | None:
    """Rows must not be taken in their order just because their ids have an unusual name."""
    if (found := _first(sheet, ID_NAMES)) is not None:
        return found
    in_order = [str(number) for number in range(len(sheet.rows))]
    alike = [index for index, name in enumerate(sheet.names) if _LIKE_ID.fullmatch(name.strip())]
    if not (alike := [index for index in alike if sheet.texts(index) != in_order]):
        return None
    if len(alike) > 1:
        titles = " and ".join(map(sheet.title, alike[:4]))
        raise UserError(f"{sheet.path}: {titles} could each hold the ids. Choose with --id-column NAME.")
    return alike[0]


def _named(sheet: Sheet, name: str, flag: str) -> int:
    if (found := sheet.find(name)) is None:
        raise UserError(f"{sheet.path}: has no column {name!r}, which {flag} asks for. {sheet.describe()}")
    return found


def _answer_column(sheet: Sheet, ids: int | None) -> int:
    """A file that holds the gold labels too must not be scored on those."""
    if (found := sheet.find(_SURE[0])) is not None:
        return found
    sure, likely = ([i for name in names if (i := sheet.find(name)) is not None] for names in (_SURE, _LIKELY))
    usual = {"", "unnamed0", *map(name_key, _KNOWN)}
    others = [i for i, name in enumerate(sheet.names) if name_key(name) not in usual and i != ids]
    choices = sure or ([*likely, *others] if likely else [])
    if len(choices) == 1:
        return choices[0]
    if choices:
        titles = " and ".join(map(sheet.title, choices[:4]))
        raise UserError(f"{sheet.path}: {titles} could each hold the predictions. Choose with --column NAME.")
    raise UserError(f"{sheet.path}: has no column called prediction. {sheet.describe()} Choose with --column NAME.")
