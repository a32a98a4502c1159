"""The leaves of a tree, as tokens: which tokens each kind takes, and the value that they stand for."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_DECIMAL = r"(?:0|[1-9][0-9]{0,4000}|[0-9]+\.[0-9]+(?:e[+-]?[0-9]+)?|[0-9]+e[+-]?[0-9]+)"
_CONVERSIONS = {"": -1, "!s": ord("s"), "!r": ord("r"), "!a": ord("a")}


@dataclass(frozen=True)
class Primitive:
    types: tuple[type, ...]
    takes: Callable[[str], Any]
    read: Callable[[str], Any] = str
    write: Callable[[Any], str] = str
    # Whether a value is any number of tokens, with spaces between them.
    is_text: bool = False


def _is_identifier(token: str) -> bool:
    return token.isidentifier() and not keyword.iskeyword(token) and unicodedata.is_normalized("NFKC", token)


def _write_number(value: complex) -> str:
    return ast.unparse(ast.Constant(value))  # Unlike repr, it can write infinity.


PRIMITIVES = {
    "identifier": Primitive((str,), _is_identifier),
    "dotted": Primitive((str,), lambda token: all(map(_is_identifier, token.split(".")))),
    "capture": Primitive((str,), lambda token: _is_identifier(token) and token != "_"),
    "real": Primitive((int, float), re.compile(_DECIMAL).fullmatch, ast.literal_eval, _write_number),
    "imaginary": Primitive((complex,), re.compile(f"{_DECIMAL}j").fullmatch, complex, _write_number),
    "level": Primitive((int,), re.compile("[1-9][0-9]?").fullmatch, int),
    "conversion": Primitive(
        (int,), _CONVERSIONS.__contains__, _CONVERSIONS.__getitem__, lambda code: "" if code < 0 else f"!{code:c}"
    ),
    "string": Primitive((str,), lambda token: True, is_text=True),
    "bytes": Primitive(
        (bytes,),
        lambda token: max(token, default="") <= "\xff",
        lambda text: text.encode("latin-1"),
        lambda value: value.decode("latin-1"),
        is_text=True,
    ),
}
# Every vocabulary holds these, so that the search has a token for each kind.
BASIC_TOKENS = ("x", "1", "1j", "")
