"""A cell that holds several items: a list, a list as a program prints it, or text with spaces between them."""

import ast
import re
from collections.abc import Callable
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.table import Sheet
from xflax.formats.text import parse_json

_LIST = re.compile(r"""\s*\[\s*(['"\d].*)?\]\s*""", re.DOTALL)
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?"""
# Python puts commas between the items, and numpy only spaces or line breaks.
_PRINTED = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")


def has_several(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and len(value.split()) > 1)


def is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(_LIST.fullmatch(value)))


def items_of(table: Sheet, place: str, column: int, value: Any, clean: Callable[[str], str]) -> tuple[str, ...]:
    if not is_list(value):
        return tuple(clean(table.as_text(place, column, value)).split())
    items = value if isinstance(value, list) else _parsed(f"{table.path}, {place}", value.strip())
    return tuple(clean(table.as_text(place, column, item)) for item in items)


def _parsed(where: str, text: str) -> list[Any]:
    try:
        return list(parse_json(where, text))
    except UserError:
        pass
    try:
        if _PRINTED.fullmatch(text):
            # One by one: as Python, ['a' 'b'] is ['ab'].
            return [ast.literal_eval(item) for item in re.findall(_ITEM, text)]
    except (SyntaxError, ValueError):
        pass
    raise UserError(f"{where}: {excerpt(text)} looks like a list, but cannot be read as one.")
