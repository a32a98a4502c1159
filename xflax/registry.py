"""Things by name. Built-in ones are imported when first asked for, so no import points upwards."""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TypeVar

from xflax.errors import UserError, suggest

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """`built_in` says where each lies, as "module:name": the entry itself, or a class to make it of."""

    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        self._kind, self.built_in = kind, built_in
        self._entries: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            found = pkgutil.resolve_name(self.built_in[name])
            self._entries[name] = found() if isinstance(found, type) else found
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.built_in, **self._entries})

    def __len__(self) -> int:
        return len({*self.built_in, *self._entries})

    def find(self, name: str) -> T:
        if name not in self:
            raise UserError(f"There is no {self._kind} {name!r}. {suggest(name, self)}")
        return self[name]

    def add(self, name: str, entry: T) -> None:
        """In place of any that was added under the name."""
        if name in self.built_in:
            raise UserError(f"{name!r} is a built-in {self._kind}. Give yours another name.")
        self._entries[name] = entry
