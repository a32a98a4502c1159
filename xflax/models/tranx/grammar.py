"""A grammar of syntax trees, read from text.

    index = expr | Slice(expr? lower, expr? upper) | Slices:Tuple(dimension+ elts)

A type lists productions, and other types or productions whose trees it also takes. A production builds the `ast`
class of its name, or the one after its colon. A field has a type, a mark and the name of an attribute. The marks are
? (optional), * (a list), + (a list of one or more) and ! (a list of one). `name=value` fixes an attribute, and those
that go unnamed are empty.
"""

import ast
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xflax.models.tranx.primitives import PRIMITIVES


class Pair(ast.AST):
    """An item from each of two lists that must be equally long, such as a dictionary's keys and values."""

    _fields = ("first", "second")


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    # A + is written as a ! and then a *.
    mark: str

    @property
    def is_primitive(self) -> bool:
        return self.type in PRIMITIVES

    @property
    def is_text(self) -> bool:
        return self.is_primitive and PRIMITIVES[self.type].is_text

    @property
    def repeats(self) -> bool:
        return self.mark == "*" or self.is_text

    @property
    def may_close(self) -> bool:
        return self.mark == "?" or self.repeats


@dataclass(frozen=True, eq=False)
class Production:
    name: str
    # None if this version of Python has no such class.
    node: type[ast.AST] | None
    fields: tuple[Field, ...]
    fixed: Mapping[str, Any]


class Grammar:
    """The first type is the root. Raises ValueError if `text` is not a grammar."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._by_name: dict[str, Production] = {}
        self._alternatives: dict[str, list[str]] = {}
        for definition in re.split(r"\n+(?=\w)", text.strip()):
            name, alternatives = definition.split(" = ")
            self._alternatives[name] = [self._define(part.strip()) for part in alternatives.split("|")]
        self.productions = list(self._by_name.values())
        self.choices = {name: self._expand(name) for name in self._alternatives}
        self.types = [*self.choices, *PRIMITIVES]
        self.root = Field("root", self.types[0], "")
        self.fields = list(dict.fromkeys([self.root, *(field for rule in self.productions for field in rule.fields)]))
        if unknown := {field.type for field in self.fields}.difference(self.types):
            raise ValueError(f"the grammar does not define {min(unknown)}")

    def fewest_actions(self) -> dict[Field, float]:
        """How many actions each field needs at least. Infinite where this Python has no class to fill it with."""
        fewest = {field: 1 if field.may_close or field.is_primitive else math.inf for field in self.fields}
        while True:
            before = dict(fewest)
            for field in self.fields:
                for rule in self.choices.get(field.type, ()):
                    if rule.node:
                        fewest[field] = min(fewest[field], 1 + sum(fewest[child] for child in rule.fields))
            if fewest == before:
                return fewest

    def _define(self, alternative: str) -> str:
        if not (match := re.fullmatch(r"(?:(\w+):)?(\w+)\((.*)\)", alternative, re.DOTALL)):
            return alternative
        fields, fixed = [], {}
        for part in filter(None, map(str.strip, match[3].split(","))):
            if field := re.fullmatch(r"(\w+)([?*+!]?) (\w+)", part):
                fields += [Field(field[3], field[1], mark) for mark in ("!*" if field[2] == "+" else [field[2]])]
            else:
                attribute, value = part.split("=")
                fixed[attribute] = ast.literal_eval(value)
        name, node = match[1] or match[2], Pair if match[2] == "Pair" else getattr(ast, match[2], None)
        if name in self._by_name or (node and not (isinstance(node, type) and issubclass(node, ast.AST))):
            raise ValueError(f"the grammar's {name} is repeated, or is no part of a syntax tree")
        self._by_name[name] = Production(name, node, tuple(fields), fixed)
        return name

    def _expand(self, name: str) -> list[Production]:
        if name in self._by_name:
            return [self._by_name[name]]
        if name not in self._alternatives:
            raise ValueError(f"the grammar does not define {name}")
        return [rule for alternative in self._alternatives[name] for rule in self._expand(alternative)]
