"""Unicode can encode an accented letter in several ways, which must not count as different letters."""

import functools
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any


def recode_accents(columns: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The inputs in the references' form, and how many texts that changed.

    References that have no one form are composed too, but only if another input spells a letter otherwise.
    """
    others = "\n".join(_joined(column) for name, column in columns.items() if name != "references")
    if others.isascii():
        return dict(columns), 0
    golds = _joined(columns["references"])
    form = next((form for form in ("NFC", "NFD") if unicodedata.is_normalized(form, golds)), None)
    if unicodedata.is_normalized(form, others) if form else not _spell_otherwise(others, golds):  # type: ignore[arg-type]
        return dict(columns), 0
    normalize, changed = functools.partial(unicodedata.normalize, form or "NFC"), 0  # type: ignore[arg-type]

    def recode(text: str) -> str:
        nonlocal changed
        recoded = normalize(text)
        changed += recoded != text
        return recoded

    return {name: map_texts(recode, column) for name, column in columns.items()}, changed


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """Changes every string in nested lists and tuples."""
    if isinstance(value, list | tuple):
        return [map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _joined(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join([item if isinstance(item, str) else _joined(item) for item in value])
    return ""


def _spell_otherwise(first: str, second: str) -> bool:
    import regex

    sides = [set(regex.findall(r"\X", text)) for text in (first, second)]
    letters = [{unicodedata.normalize("NFC", spelling) for spelling in side} for side in sides]
    shared = letters[0] & letters[1]
    return sum(unicodedata.normalize("NFC", spelling) in shared for spelling in sides[0] | sides[1]) > len(shared)
