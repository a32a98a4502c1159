"""The hashes by which a run folder recognises its examples.

Run folders hold them, so they must outlast changes to the code. The list below is version 1's: never edit it.
"""

import dataclasses
import functools
import hashlib
import json
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xflax.formats.examples import Bitext

# The name under which each kind of example is hashed, and its fields. Ours are known by their fields alone.
_KINDS = {
    "TextExample": "id language text second label",
    "TaggedSentence": "id language words label",
    "Question": "id language question context label",
    "Answer": "text start",
    "Bitext": "language foreign english label",
    "ClozeItem": "id language docstring code label",
}


def examples_digest(*parts: Any) -> str:
    """Of lists of examples, such lists by language, or bitexts."""
    return _sha256(_spelt(item) for part in parts for item in (part if isinstance(part, list) else [part]))


def texts_digest(examples: Any) -> str:
    """Without ids, which differ between the layouts of one test set."""
    if isinstance(examples, Bitext):
        texts = [sorted(side.values()) for side in (examples.foreign, examples.english)]
    else:
        title = _first_version_name(type(examples[0]))
        fields = _KINDS[title].split() if title else [field.name for field in dataclasses.fields(examples[0])]
        names = [name for name in fields if name not in ("id", "language", "label")]
        texts = [[getattr(example, name) for name in names] for example in examples]
    return _sha256([json.dumps(texts, default=repr)])


def json_digest(value: Any) -> str:
    return _sha256([json.dumps(value, sort_keys=True)])


def _sha256(texts: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for text in texts:
        digest.update(text.encode())
    return digest.hexdigest()


def _spelt(value: Any) -> str:
    kind: type = type(value)
    return _speller(kind)(value)


@functools.cache
def _speller(kind: type) -> Callable[[Any], str]:
    """Writes a value as `repr` wrote it in version 1."""
    if kind in (tuple, list):
        return _spelt_sequence
    if kind is dict:
        return lambda items: f"{{{', '.join(f'{key!r}: {_spelt(item)}' for key, item in items.items())}}}"
    if not dataclasses.is_dataclass(kind):
        return repr
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if title := _first_version_name(kind):
        names = _KINDS[title].split()
        template, read = f"{title}({', '.join(f'{name}=%s' for name in names)})", operator.attrgetter(*names)
        return lambda example: template % tuple(map(_spelt, read(example)))
    # A newer kind leaves out its defaults, so that it too can gain fields.
    return lambda example: repr(
        [(name, _spelt(value)) for name in sorted(fields) if (value := getattr(example, name)) != fields[name].default]
    )


def _first_version_name(kind: type) -> str | None:
    """A user's class may have the same fields and more, all of which count."""
    fields = {field.name for field in dataclasses.fields(kind)}
    alike = (title for title, listed in _KINDS.items() if fields >= set(listed.split()))
    return next(alike, None) if kind.__module__.startswith("xflax.") else None


def _spelt_sequence(items: Sequence[Any]) -> str:
    if not items or not dataclasses.is_dataclass(items[0]):
        return repr(items)
    inner = ", ".join(map(_spelt, items))
    return f"[{inner}]" if isinstance(items, list) else f"({inner}{',' * (len(items) == 1)})"
