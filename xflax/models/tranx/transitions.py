"""A syntax tree as the actions that build it, depth first and left to right, and back."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from xflax.models.tranx.grammar import Field, Grammar, Pair, Production
from xflax.models.tranx.primitives import PRIMITIVES

# Apply a production, write a token, or close the field.
Action = Production | str | None

# Lists that the grammar sees as one, named `pairs`.
_PAIRED: dict[type[ast.AST], tuple[str, str]] = {
    ast.Dict: ("keys", "values"),
    ast.Compare: ("ops", "comparators"),
    ast.arguments: ("kwonlyargs", "kw_defaults"),
    ast.MatchMapping: ("keys", "patterns"),
    ast.MatchClass: ("kwd_attrs", "kwd_patterns"),
}
# These follow from the rest of the tree. `str` is the source text of a template's expression.
_IMPLIED = ("ctx", "str")


class Step(NamedTuple):
    action: Action
    field: Field
    # The step that made the node which has this field; -1 at the root.
    parent: int


class OutsideGrammar(ValueError):
    pass


def derive(grammar: Grammar, tree: ast.AST) -> list[Step]:
    steps: list[Step] = []

    def add_value(value: Any, field: Field, parent: int) -> None:
        if field.is_primitive:
            steps.extend(Step(token, field, parent) for token in _tokens(value, field))
            return
        start = len(steps)
        for rule in grammar.choices[field.type]:
            if rule.node is type(value):
                try:
                    steps.append(Step(rule, field, parent))
                    return add_children(_attributes(value), rule, start)
                except OutsideGrammar:
                    del steps[start:]
        raise OutsideGrammar(field)

    def add_children(attributes: dict[str, Any], rule: Production, parent: int) -> None:
        named = {field.name for field in rule.fields}
        for name, value in attributes.items():
            if name not in named and value != [] and repr(value) != repr(rule.fixed.get(name)):
                raise OutsideGrammar(rule.name)
        for field in rule.fields:
            value = attributes.pop(field.name, None)
            if field.mark == "!":
                value, *attributes[field.name] = value or [None]
            values = (value or []) if field.mark == "*" else [] if field.mark == "?" and value is None else [value]
            for item in values:
                add_value(item, field, parent)
            if field.repeats or not values:
                steps.append(Step(None, field, parent))
        if any(map(attributes.get, named)):
            raise OutsideGrammar(rule.name)

    add_value(tree, grammar.root, -1)
    return steps


def build(grammar: Grammar, actions: Iterable[Action]) -> ast.AST:
    """The tree of a whole derivation. It is for printing: its names do not say whether they are read or set."""
    return _values(grammar.root, iter(actions))[0]


def _tokens(value: Any, field: Field) -> list[str]:
    kind = PRIMITIVES[field.type]
    if type(value) in kind.types:
        text = kind.write(value)
        tokens = [text] if not kind.is_text else text.split(" ") if text else []
        if all(map(kind.takes, tokens)):
            return tokens
    raise OutsideGrammar(field)


def _attributes(node: ast.AST) -> dict[str, Any]:
    attributes = {name: value for name, value in ast.iter_fields(node) if name not in _IMPLIED}
    if paired := _PAIRED.get(type(node)):
        attributes["pairs"] = [Pair(*items) for items in zip(*map(attributes.pop, paired), strict=True)]
    return attributes


def _values(field: Field, actions: Iterator[Action]) -> list[Any]:
    values: list[Any] = []
    while (field.repeats or not values) and (action := next(actions)) is not None:
        values.append(action if isinstance(action, str) else _node(action, actions))
    if not field.is_primitive:
        return values
    return list(map(PRIMITIVES[field.type].read, [" ".join(values)] if field.is_text else values))


def _node(rule: Production, actions: Iterator[Action]) -> ast.AST:
    assert rule.node is not None
    attributes: dict[str, Any] = {name: [] for name in _lists_in(rule.node.__doc__)} | {"ctx": ast.Load(), **rule.fixed}
    for field in rule.fields:
        values = _values(field, actions)
        if field.mark in ("*", "!"):
            attributes.setdefault(field.name, []).extend(values)
        elif values:
            attributes[field.name] = values[0]
    if paired := _PAIRED.get(rule.node):
        for name, side in zip(paired, Pair._fields, strict=True):
            attributes[name] = [getattr(pair, side) for pair in attributes.get("pairs", ())]
    if "str" in rule.node._fields:
        attributes["str"] = ast.unparse(attributes["value"])
    return rule.node(**{name: attributes.get(name) for name in rule.node._fields})


@functools.cache
def _lists_in(docstring: str | None) -> list[str]:
    """Before Python 3.13 only a class's docstring, such as `Set(expr* elts)`, tells which attributes are lists."""
    return re.findall(r"\* (\w+)", docstring or "")
