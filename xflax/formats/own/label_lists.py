"""A column whose cells each hold any number of labels: as a program prints a list, or as a person types one."""

import re
from collections import Counter
from collections.abc import Container
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.own.columns import clean_label
from xflax.formats.own.lists import is_list, items_of
from xflax.formats.table import Sheet

Names = tuple[str, ...]

NAME_THE_SEPARATOR = (
    "Say what stands between labels, as with --set \"Columns.between_labels=','\" or ' ', or write JSON lists."
)
_COMMA = re.compile("[,，、،]")
_SURE_SEPARATOR = re.compile(r"[;；؛|\t\r\n]")
# These may stand between two labels, or inside one.
_JOINT = re.compile(r"\s+and\s+|\s*[/+&]\s*|\s+")
_BRACKETED = re.compile(r"""[\[({]\s*['"].*[\])}]|\[[^\[\]]*\]|\{[^{}]*\}|\([^()]*\)|set\(\)""", re.DOTALL)
_QUOTED = re.compile(r"""['"].*['"],?""", re.DOTALL)
_NUMBERS = re.compile(r"(\d[\d.,\s]*)?")
_PIECE_OF_LIST = re.compile(r"""^[\[{](?!.*[\]}])|[\[{(,;] ?['"].*['"]|['"] ?[\]}]|^['"].*['"] ?[,;:]""")
_MARKS = {"0": False, "1": True, "false": False, "true": True}
_STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')
_MAY_MEAN_NONE = ("-", "–", "—", "none", "null", "nan", "na", "n/a")


def is_label_list(value: Any) -> bool:
    return is_list(value) or (isinstance(value, str) and bool(_BRACKETED.fullmatch(value.strip())))


def read_label_lists(table: Sheet, column: int, between: str | None, *, is_training: bool = False) -> list[Names]:
    """Each row's labels, sorted. `between` is what stands between typed ones; by default any of the usual marks."""
    listed = [_listed(table, place, column, row[column]) for place, row in table.rows]
    typed = {place: one for (place, _), one in zip(table.rows, listed, strict=True) if isinstance(one, str)}
    if between is None:
        _check_clear(table, typed, is_training=is_training and len(typed) == len(listed))
    rows = [_split(one, between) if isinstance(one, str) else one for one in listed]
    # In quotes, "0" and "1" are names.
    if not any(re.search("['\"]", str(row[column])) for _, row in table.rows) and _are_marks(rows):
        return _by_position(table, rows)
    return [tuple(sorted(set(row))) for row in rows]


def joined_labels(label: str, known: Container[str]) -> list[str]:
    """The `known` labels that this one consists of, if it does."""
    parts = _JOINT.split(label)
    return parts if len(parts) > 1 and all(part in known for part in parts) else []


def _listed(table: Sheet, place: str, column: int, value: Any) -> Names | str:
    """The items of a printed list, or else the text that was typed."""
    if not isinstance(value, list) and not str(value).startswith("[np."):
        text = table.as_text(place, column, value).strip()
        if bracketed := _BRACKETED.fullmatch(text):
            text = text.removeprefix("set")[1:-1].strip()
        if text.startswith(("“", "„", "‘")):
            text = text.translate(_STRAIGHT_QUOTES)
        if not (_QUOTED.fullmatch(text) or (bracketed and _NUMBERS.fullmatch(text))):
            if _PIECE_OF_LIST.search(text):
                raise table.error(place, f"{excerpt(value)} looks like a list, but cannot be read as one.")
            return text
        value = f"[{text}]"
    return tuple(filter(None, items_of(table, place, column, value, clean_label)))


def _split(text: str, between: str | None) -> Names:
    parts = text.split(between) if between else [p for item in _items(text) for p in _COMMA.split(item)]
    return tuple(filter(None, map(clean_label, parts)))


def _items(text: str) -> list[str]:
    return [item.strip() for item in _SURE_SEPARATOR.split(text) if item.strip()]


def _check_clear(table: Sheet, typed: dict[str, str], *, is_training: bool) -> None:
    def doubt(place: str, label: str, cause: str) -> UserError:
        return table.error(place, f"{excerpt(label)} {cause}. {NAME_THE_SEPARATOR}")

    labels = {place: _split(text, None) for place, text in typed.items()}
    first_places = {label: place for place, own in reversed(labels.items()) for label in own}
    has_several = any(len(own) > 1 for own in labels.values())
    for label, place in reversed(first_places.items()):
        if label.casefold() in _MAY_MEAN_NONE:
            raise table.error(
                place,
                f"{label!r} may be a label, or mean that there is none. For none, leave the cell empty or write []. "
                "If it is a label, --set \"Columns.between_labels=','\".",
            )
        is_unparted = is_training and not has_several and _JOINT.search(label)
        is_cut = sum(map(label.count, "([{")) != sum(map(label.count, ")]}"))
        if is_unparted or is_cut or joined_labels(label, first_places):
            raise doubt(place, label, "may be one label, or several, or part of one")
    if any(_SURE_SEPARATOR.search(text) for text in typed.values()):
        # Beside semicolons, a comma parts only what also occurs apart: not "Arts, Culture; Sport".
        items = {_split(item, None): (place, item) for place, text in typed.items() for item in _items(text)}
        uses = Counter(label for item in items for label in item)
        for parts, (place, item) in items.items():
            if len(parts) > 1 and all(uses[label] == 1 for label in parts):
                raise doubt(place, item, "may be one label or several, since the file has other separators too")


def _are_marks(rows: list[Names]) -> bool:
    """Whether lists such as [0, 1, 1] have a mark for each label. Those of labels' numbers repeat none."""
    marks = [row for row in rows if row and all(item.lower() in _MARKS for item in row)]
    if len(marks) == len(rows) and {len(row) for row in rows} == {2}:
        return True
    return len(marks) > len(rows) / 2 and any(len(set(row)) < len(row) for row in marks)


def _by_position(table: Sheet, rows: list[Names]) -> list[Names]:
    """A label is called by its place among the marks, from 0."""
    if set(rows) == {("0", "1")}:
        raise UserError(f'{table.path}: [0, 1] may be two labels, or a mark for each. Write ["0", "1"] or ["1"].')
    width = Counter(map(len, rows)).most_common(1)[0][0]
    for (place, _), row in zip(table.rows, rows, strict=True):
        if len(row) != width or not all(item.lower() in _MARKS for item in row):
            found = excerpt(", ".join(row))
            raise table.error(place, f"most rows have a 0 or 1 for each of {width} labels, but this has {found}.")
    return [tuple(sorted(str(number) for number, item in enumerate(row) if _MARKS[item.lower()])) for row in rows]
