"""A cell that holds several items: a list, a list as a program prints it, or text with spaces between them."""

import ast
import re
from collections.abc import Callable
from typing import Any, TypeGuard

from xflax.errors import UserError, excerpt
from xflax.formats.table import Sheet
from xflax.formats.text import parse_json

_LIST = re.compile(r"""\s*\[\s*((['"]|-?\d|np\.\w+\().*)?\]\s*""", re.DOTALL)
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?"""
# Python puts commas between the items, and numpy only spaces or line breaks.
_PRINTED = re.compile(rf"\[\s*+(?:(?:{_ITEM})[\s,]*+)*+\]")
_STRUCTURE = re.compile(r"""\s*(\[\s*)?\{\s*['"].*[\]}]\s*""", re.DOTALL)


def has_several(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and len(value.split()) > 1)


def is_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(_LIST.fullmatch(value)))


def is_printed(value: Any) -> TypeGuard[str]:
    """Whether a text looks like a list or a dictionary."""
    return isinstance(value, str) and bool(_LIST.fullmatch(value) or _STRUCTURE.fullmatch(value))


def items_of(table: Sheet, place: str, column: int, value: Any, clean: Callable[[str], str]) -> tuple[str, ...]:
    if not is_list(value):
        return tuple(clean(table.as_text(place, column, value)).split())
    items = value if isinstance(value, list) else parse_printed(f"{table.path}, {place}", value)
    return tuple(clean(table.as_text(place, column, item)) for item in items)


def parse_printed(where: str, text: str) -> Any:
    """A list or a dictionary, as JSON, Python or numpy writes it."""
    text = text.strip()
    try:
        return parse_json(where, text)
    except UserError:
        pass
    try:
        if _PRINTED.fullmatch(text):
            # One by one: as Python, ['a' 'b'] is ['ab'].
            return [ast.literal_eval(item) for item in re.findall(_ITEM, text)]
        # Between dictionaries, too, numpy puts no comma.
        tree = ast.parse(re.sub(r"\}\n \{", "}, {", text), mode="eval")
        if isinstance(value := ast.literal_eval(_WithoutNumpy().visit(tree)), list | dict):
            return value
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise UserError(f"{where}: {excerpt(text)} looks like a list or a dictionary, but cannot be read as one.")


class _WithoutNumpy(ast.NodeTransformer):
    """Takes `array([1], dtype=int32)` and `np.int64(1)` for their values. Nothing is run."""

    def visit_Constant(self, node: ast.Constant) -> Any:
        if node.value is ...:
            raise ValueError("numpy left out the middle of a long array")
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        is_numpy = len(node.args) == 1 and re.fullmatch(r"array|np\.\w+", ast.unparse(node.func))
        return self.visit(node.args[0]) if is_numpy else node
