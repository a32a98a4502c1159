"""Span precision, recall and F1 over tag sequences, by seqeval's lenient rules."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Sentences = Sequence[Sequence[str]]
TagParser = Callable[[str], tuple[str, str]]
# Its type, its first word, and the word after its last.
Span = tuple[str, int, int]
# From each position's marker and type, to the type (or -1) and the start of the span that ends just before it.
SpanFinder = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def parse_prefixed(tag: str) -> tuple[str, str]:
    """(marker, type) as in seqeval 1.2.2. A tag with no prefix loses its first letter."""
    return tag[0], tag[1:].split("-", 1)[-1] or "_"


def parse_suffixed(tag: str) -> tuple[str, str]:
    """(marker, type) of a tag such as PER-B."""
    return tag[-1], tag[:-1].rsplit("-", 1)[0] or "_"


def parse_prefixed_2020(tag: str) -> tuple[str, str]:
    """(marker, type) as in seqeval up to 0.0.15, which scored the XTREME paper."""
    return tag[0], tag.split("-")[-1]


@dataclass(frozen=True)
class SpanCounts:
    """For each span type: how many are gold, predicted, and both."""

    types: list[str]
    gold: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray


def count_spans(
    predictions: Sentences, references: Sentences, parse: TagParser = parse_prefixed, find: SpanFinder | None = None
) -> SpanCounts:
    """Both sides must have the same sentence lengths."""
    flat = [_join(references), _join(predictions)]
    tags = sorted(set(flat[0]).union(flat[1]))
    parsed = [parse(tag) for tag in tags]
    types = sorted({kind for _, kind in parsed})
    marker_of = np.array([ord(marker) for marker, _ in parsed], np.int32)
    type_of = np.array([types.index(kind) for _, kind in parsed], np.int32)
    index = {tag: position for position, tag in enumerate(tags)}
    sides = []
    for side in flat:
        ids = np.fromiter(map(index.__getitem__, side), np.int32, len(side))
        sides.append((find or spans_by_end)(marker_of[ids], type_of[ids]))
    (gold_type, gold_start), (predicted_type, predicted_start) = sides
    same = (gold_type == predicted_type) & (gold_start == predicted_start)

    def tally(kinds: np.ndarray) -> np.ndarray:
        return np.bincount(kinds[kinds >= 0], minlength=len(types))

    return SpanCounts(types, tally(gold_type), tally(predicted_type), tally(gold_type[same]))


def list_spans(sentences: Sentences, parse: TagParser) -> list[Span]:
    """Places count through all sentences, with one more between each two."""
    markers, kinds = zip(*map(functools.cache(parse), _join(sentences)), strict=True)
    types, numbers = np.unique(kinds, return_inverse=True)
    ended, starts = spans_by_end(np.fromiter(map(ord, markers), np.int32), numbers)
    return [(str(types[ended[end]]), int(starts[end]), int(end)) for end in np.flatnonzero(ended >= 0)]


def precision_recall_f1(correct: float, predicted: float, gold: float) -> tuple[float, float, float]:
    """Each is 0 where it is undefined."""
    if not correct:
        return 0.0, 0.0, 0.0
    precision, recall = float(correct / predicted), float(correct / gold)
    return precision, recall, 2 * precision * recall / (precision + recall)


def _join(sentences: Sentences) -> list[str]:
    closed = itertools.chain.from_iterable(zip(sentences, itertools.repeat(("O",))))
    return [*itertools.chain.from_iterable(closed), "O"]


def spans_by_end(marker: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per position: the type (or -1) and the start of the span that ends just before it."""
    previous_marker = np.concatenate(([ord("O")], marker[:-1]))
    previous_kind = np.concatenate(([-1], kind[:-1]))
    changed = previous_kind != kind

    def among(markers: np.ndarray, letters: str) -> np.ndarray:
        return np.logical_or.reduce([markers == ord(letter) for letter in letters])

    ends = (
        among(previous_marker, "ES")
        | (among(previous_marker, "BI") & among(marker, "BSO"))
        | (~among(previous_marker, "O.") & changed)
    )
    starts = (
        among(marker, "BS") | (among(marker, "IE") & among(previous_marker, "ESO")) | (~among(marker, "O.") & changed)
    )
    latest_start = np.maximum.accumulate(np.where(starts, np.arange(len(marker)), 0))
    return np.where(ends, previous_kind, -1), np.concatenate(([0], latest_start[:-1]))
