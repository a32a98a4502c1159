"""Gin's @references, kept as names. Nothing here imports what they name."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

from xflax.errors import UserError

_SYNTAX = re.compile(r"@?(?:(?P<scope>[\w./]+)/)?(?P<name>\w+(?:\.\w+)*)(?P<call>\(\))?")


class Reference(str):
    """`@scope/mine.Net`, or `@mine.make()` for what a call gives. Gin gets it as it is, and JSON as text."""

    @classmethod
    def to(cls, target: str | Callable[..., Any]) -> "Reference":
        """Of a name, or of a class or function that another process could import."""
        name = target if isinstance(target, str) else _importable_name(target)
        if not _SYNTAX.fullmatch(name):
            raise UserError(f"{name!r} is not a name such as @mine.Net.")
        return cls(f"@{name.removeprefix('@')}")

    @property
    def scope(self) -> str:
        return self._part("scope")

    @property
    def name(self) -> str:
        return self._part("name")

    @property
    def is_called(self) -> bool:
        return bool(self._part("call"))

    def __repr__(self) -> str:
        return str(self)

    def _part(self, name: str) -> str:
        found = _SYNTAX.fullmatch(self)
        return (found and found[name]) or ""


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """With `change` of each item that is no list, tuple or dictionary."""
    if isinstance(value, dict):
        return {mapped(key, change): mapped(item, change) for key, item in value.items()}
    return type(value)(mapped(item, change) for item in value) if type(value) in (list, tuple) else change(value)


def items_of(value: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    mapped(value, lambda item: found.append(item) if isinstance(item, kind) else None)
    return found


def split_key(key: str) -> tuple[str, str, str]:
    """The scope, the configurable and the parameter of a binding such as small/mine.Net.depth."""
    scope, _, rest = key.rpartition("/")
    configurable, _, parameter = rest.rpartition(".")
    return scope, configurable, parameter


def recordable(key: str, value: Any) -> Any:
    """A binding's value, with references for its classes and functions, if a run folder can hold it."""
    value = mapped(value, lambda item: Reference.to(item) if callable(item) else item)
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise UserError(f"{key} must be made of numbers, text, lists and @references, not {value!r}.") from None
    return value


def _importable_name(target: Any) -> str:
    """The shortest: optax.lion, and not that of the private module which defines it."""
    parts, name = getattr(target, "__module__", "").split("."), getattr(target, "__qualname__", "")
    for module in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
        if name and getattr(sys.modules.get(module), name, None) is target:
            return f"{module}.{name}"
    raise UserError(
        f"{target!r} cannot be recorded. Give a class or function from the top level of a module, and its arguments "
        "in Experiment.bindings."
    )
