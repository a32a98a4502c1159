"""Slots: the values that an intent quotes get neutral names, in the intent and in its code."""

import ast
import codecs
import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xflax.formats.python_code import parse_code, print_code

__all__ = ["Slotted", "fill_slots", "find_slots", "hide_slots"]

# Latin, Greek and Cyrillic. Japanese has no spaces, so its letters do stand next to quotes.
_LETTER = r"[0-9A-Za-z_À-ÖØ-öø-ԯ]"
# An apostrophe after a letter is prose, unless the letter is a literal's prefix, as in u'text'.
_OPENS = rf"(?:(?<!{_LETTER})|(?<=(?<!{_LETTER})[bfru]))"
_CLOSES = rf"(?!{_LETTER})"
_QUOTED = re.compile(
    "|".join(
        (
            r"``(?P<double_backtick>[^`]+)``",
            r"`(?P<backtick>.*?)`",
            rf"{_OPENS}''(?=\w)([^']+)''",
            rf"{_OPENS}'(.*?)'{_CLOSES}",
            rf"{_OPENS}[‘‚](.*?)[’‘']{_CLOSES}",
            r'"(.*?)"',
            r"[“„](.*?)[”“]",
            *(f"{left}(.*?){right}" for left, right in ("「」", "『』", "＂＂", "＇＇", "｀｀")),
            r"[«‹]\s*(.*?)\s*[»›]",
        )
    ),
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv]|[0-3]?[0-7]{1,2}|[xuU][0-9A-Fa-f]+|N\{[A-Z -]+\})""")
_WORD = re.compile(r"\w+")

# A place in a tree: its parent, what is there, and how to put something else there.
_Place = tuple[ast.AST, Any, Callable[[Any], None]]


@dataclass(frozen=True)
class Slotted:
    intent: str
    values: Mapping[str, str]


def find_slots(intent: str, separator: str = "_") -> Slotted:
    """An identifier in backticks becomes var_0, var_1..., anything else quoted str_0... Equal values share a name."""
    names: dict[str, str] = {}
    prose = set(_WORD.findall(_QUOTED.sub(" ", intent).lower()))

    def name_of(match: re.Match[str]) -> str:
        value, kind = _value_and_kind(match)
        candidates = (f"{kind}{separator}{number}" for number in itertools.count())
        name = names.setdefault(value, next(n for n in candidates if n not in prose and n not in names.values()))
        touches_before = match.start() > 0 and _WORD.match(intent, match.start() - 1)
        touches_after = _WORD.match(intent, match.end()) or _QUOTED.match(intent, match.end())
        return (" " if touches_before else "") + name + (" " if touches_after else "")

    slotted = _QUOTED.sub(name_of, intent)
    return Slotted(slotted, {name: value for value, name in names.items()})


def hide_slots(code: str, slotted: Slotted) -> str:
    """Reprints `code` with a slot's name for each identifier, string or expression that equals its value."""
    tree = parse_code(code)
    print_code(tree)  # What is too deep to print is too deep to walk.
    names = {value: name for name, value in slotted.values.items()}
    expressions = {
        ast.dump(expression): name
        for value, name in names.items()
        if (expression := _expression(value)) and not isinstance(expression, ast.Name)
    }
    for parent, held, put in _places(tree):
        if isinstance(held, str) and held in names:
            put(names[held])
        elif isinstance(held, bytes) and held.decode("latin-1") in names:
            put(names[held.decode("latin-1")].encode())
        elif expressions and isinstance(held, ast.expr) and not isinstance(parent, ast.pattern | ast.JoinedStr):
            name = expressions.get(ast.dump(held))
            if name is not None:
                put(ast.Name(name, ast.Load()))
    return print_code(tree)


def fill_slots(code: str, slotted: Slotted) -> str:
    """Code that parses still does: a name stays where its value cannot stand, as in `x.str_0` for 'a b'."""
    values = slotted.values

    def in_text(text: str) -> str:
        return _WORD.sub(lambda word: values.get(word[0], word[0]), text)

    try:
        tree = parse_code(code)
        filled = print_code(tree)
    except SyntaxError:
        return _WORD.sub(lambda word: _printable(values.get(word[0], word[0])), code)
    for parent, held, put in list(_places(tree)):
        new: Any = held
        if isinstance(held, ast.Name) and held.id in values:
            new = _expression(values[held.id]) or ast.Constant(values[held.id])
        elif isinstance(held, bytes):
            text = in_text(held.decode("latin-1"))
            new = text.encode("latin-1" if max(text, default="") <= "\xff" else "utf-8", "backslashreplace")
        elif isinstance(held, str):
            text = in_text(held)
            if isinstance(parent, ast.Constant) or all(part.isidentifier() for part in text.split(".")):
                new = text
        if new != held:
            put(new)
            try:
                filled = print_code(tree)
            except SyntaxError:
                put(held)
    return filled


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _value_and_kind(match: re.Match[str]) -> tuple[str, str]:
    text = match[match.lastindex or 0]
    if match.lastgroup or text.strip().isidentifier():
        text = text.strip() or text
    if match.lastgroup:  # Only backticks have named groups.
        if text.isidentifier():
            return text, "var"
        literal = _expression(text)
        if isinstance(literal, ast.Constant) and isinstance(literal.value, str):
            return literal.value, "str"
        if isinstance(literal, ast.List | ast.Tuple | ast.Dict | ast.Set):
            return text, "str"  # Its escapes belong to the strings inside.
    return _ESCAPE.sub(_unescaped, text), "str"


def _unescaped(escape: re.Match[str]) -> str:
    with contextlib.suppress(UnicodeError):
        return codecs.decode(escape[0], "unicode_escape")
    return escape[0]


def _expression(text: str) -> ast.expr | None:
    try:
        tree = parse_code(text)
        print_code(tree)
    except SyntaxError:
        return None
    match tree.body:
        case [ast.Expr(value)] if "#" not in text or "#" in ast.unparse(value):
            return value
    return None


def _places(node: ast.AST) -> Iterator[_Place]:
    """Every child node, identifier and literal value, parents first."""
    for field, content in ast.iter_fields(node):
        if field == "kind":  # The u of u'text'.
            continue
        if isinstance(content, list):
            children = [(item, functools.partial(content.__setitem__, index)) for index, item in enumerate(content)]
        else:
            children = [(content, functools.partial(setattr, node, field))]
        for child, put in children:
            yield node, child, put
            if isinstance(child, ast.AST):
                yield from _places(child)
