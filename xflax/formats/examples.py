"""What readers yield. A label of None means that the file does not give it."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class TextExample:
    """A text, or a pair of texts, with one label."""

    id: str
    language: str
    text: str
    second: str | None = None
    label: str | None = None


@dataclass(frozen=True, slots=True)
class TaggedSentence:
    id: str
    language: str
    words: tuple[str, ...]
    label: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    start: int


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    language: str
    question: str
    context: str
    label: tuple[Answer, ...] | None = None


@dataclass(frozen=True, slots=True)
class Bitext:
    """Two collections of sentences by id, and the (foreign id, English id) pairs that are translations."""

    language: str
    foreign: dict[str, str]
    english: dict[str, str]
    label: tuple[tuple[str, str], ...] | None = None


def count(examples: Any) -> int:
    return len(examples.english if isinstance(examples, Bitext) else examples)


def is_labelled(examples: Any) -> bool:
    return all(example.label is not None for example in ([examples] if isinstance(examples, Bitext) else examples))


def without_labels(examples: Any) -> Any:
    if isinstance(examples, Bitext):
        return replace(examples, label=None)
    return [replace(example, label=None) for example in examples]


def language_of(examples: Any) -> str:
    """That of the texts themselves: a translated test set is English."""
    return examples.language if isinstance(examples, Bitext) else examples[0].language
