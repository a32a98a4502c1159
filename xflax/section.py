"""A group of settings that checks its own types and ranges. `xflax.config` lists the settings."""

import dataclasses
import math
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from xflax.errors import UserError
from xflax.references import Reference

# A class or function of the user's. It is held as a Reference, and imported only when a model is built.
Code = Reference | Callable[..., Any] | None
# Layer numbers from 0, each written 10 or 'l10'.
Layers = tuple[int | str, ...] | int | str


@dataclass(frozen=True, kw_only=True)
class Section:
    def __post_init__(self) -> None:
        for entry in dataclasses.fields(self):
            object.__setattr__(self, entry.name, self.checked(entry.name, getattr(self, entry.name)))

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """`value` in the field's own type, if it is of that kind and in range."""
        hint, limits = typing.get_type_hints(cls)[name], cls.__dataclass_fields__[name].metadata
        if hint == Layers:
            return _layer_numbers(f"{cls.__name__}.{name}", value)
        if hint == Code:
            if not (value is None or isinstance(value, str) or callable(value)):
                raise UserError(f"{cls.__name__}.{name} must be an @reference or None, not {value!r}.")
            return None if value is None else Reference.to(value)
        try:
            converted = _as_type(value, hint)
        except TypeError:
            raise UserError(f"{cls.__name__}.{name} must be {_describe(hint)}, not {value!r}.") from None
        if isinstance(converted, int | float):
            if limits.get("least") is not None and converted < limits["least"]:
                raise UserError(f"{cls.__name__}.{name} must be at least {limits['least']}, not {value!r}.")
            if limits.get("below") is not None and converted >= limits["below"]:
                raise UserError(f"{cls.__name__}.{name} must be below {limits['below']}, not {value!r}.")
        return converted


def _layer_numbers(setting: str, value: Any) -> tuple[int, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    words = [word.removeprefix("l") for item in items for word in str(item).replace(",", " ").split()]
    if not all(word.isdecimal() for word in words):
        raise UserError(f"{setting} must list layer numbers, such as [10, 11] or ['l10', 'l11'], not {value!r}.")
    return tuple(sorted(set(map(int, words))))


def _as_type(value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for option in arguments:
            try:
                return _as_type(value, option)
            except TypeError:
                continue
    elif origin is Literal:
        if any(type(value) is type(option) and value == option for option in arguments):
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_as_type(item, arguments[0]) for item in value)
    elif hint is float:
        if type(value) in (int, float) and math.isfinite(value):
            return value
    elif type(value) is hint:
        return value
    raise TypeError


def _describe(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "one of " * (len(arguments) > 1) + ", ".join(map(repr, arguments))
    if origin is tuple:
        return f"a list (each {_describe(arguments[0])})"
    if arguments:
        return " or ".join(map(_describe, arguments))
    names = {int: "a whole number", float: "a number", str: "a quoted string", bool: "True or False"}
    return names.get(hint, "None")
