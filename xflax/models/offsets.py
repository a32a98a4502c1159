"""Which characters of a text each of its pieces covers. Answers are sliced by these."""

import functools
import itertools
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

Offsets = list[tuple[int, int]]

# What WordPiece, subword-nmt, XLM and SentencePiece add to a piece's letters.
_MARKS = regex.compile(r"^##(?=.)|(?<=.)@@$|</w>$|▁")
# Accents, and the parts of a Korean or half-width Japanese syllable that a normaliser joins to its first.
_JOINED = regex.compile(r"[\p{M}\p{Hangul_Syllable_Type=V}\p{Hangul_Syllable_Type=T}\uff9e\uff9f]")
# So many letters that a tokenizer spelt otherwise may lie between two pieces.
_SLACK = 2


def located(pieces: Sequence[str | None], text: str) -> Offsets:
    """By spelling, for a tokenizer that reports no offsets. None stands for an unknown piece.

    A piece that is not found takes the characters between its found neighbours.
    """
    letters = [(place, letter) for place, character in enumerate(text) for letter in _plain(character)]
    plain, spans = "".join(letter for _, letter in letters), list[tuple[int, int] | None]()
    spellings = [None if piece is None else "".join(map(_plain, _MARKS.sub("", piece))) for piece in pieces]
    position, slack = 0, _SLACK
    for number, spelt in enumerate(spellings):
        if spelt is not None and number and spellings[number - 1] is None:
            position, slack = _after_unknown(spellings[number:], plain, position)
        # A match further ahead is a later repeat of the piece, not the piece.
        start = plain.find(spelt, position, position + slack + len(spelt)) if spelt else -1
        if start < 0:
            spans.append(None)
            slack += len(spelt or "")
        else:
            position, slack = start + len(spelt or ""), _SLACK
            spans.append((letters[start][0], letters[position - 1][0] + 1))
    return _between_neighbours(spans, text)


def _after_unknown(rest: Sequence[str | None], plain: str, position: int) -> tuple[int, int]:
    """Where the next piece may start, and how much later. The unknown word may well contain that piece's letters."""
    known = list(itertools.takewhile(lambda spelt: spelt is not None, rest))
    search = plain.rfind if len(known) == len(rest) else plain.find
    start = search("".join(map(str, known)), position + 1)
    return (position, len(plain)) if start < 0 else (start, 0)


def with_joined(offsets: Offsets, text: str) -> Offsets:
    """A normaliser that composes or strips an accent leaves it out of its letter's piece."""
    if not _JOINED.search(text):
        return offsets
    is_free = ~covered(offsets, len(text))

    def extended(end: int) -> int:
        while end < len(text) and is_free[end] and _JOINED.match(text, end):
            end += 1
        return end

    return [(start, extended(end)) for start, end in offsets]


def covered(offsets: Offsets, length: int) -> np.ndarray:
    """For each character, whether a piece has it."""
    starts, ends = (np.bincount(side, minlength=length + 1) for side in np.array(offsets, int).reshape(-1, 2).T)
    return (starts[:length] - ends[:length]).cumsum() > 0


@functools.lru_cache(1 << 16)
def _plain(character: str) -> str:
    """Without what tokenizers change: case, width, accents and spacing."""
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(
        part for part in parts if not part.isspace() and unicodedata.category(part) not in ("Mn", "Cf", "Cc")
    )


def _between_neighbours(spans: Sequence[tuple[int, int] | None], text: str) -> Offsets:
    following, next_starts = len(text), []
    for span in reversed(spans):
        following = span[0] if span else following
        next_starts.append(following)
    offsets, end = [], 0
    for span, start in zip(spans, reversed(next_starts), strict=True):
        end = span[1] if span else end
        gap = text[end:start]
        first = end + len(gap) - len(gap.lstrip())
        offsets.append(span or (first, first + len(gap.strip())))
    return offsets
