"""Scripts that are written without spaces, in which metrics over words count characters."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import regex

from xflax.metrics.accents import map_texts

# The two marks of a long vowel belong to no one script.
SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = rf"[{SCRIPTS}&&\p{{L}}]"
_compile = functools.partial(regex.compile, flags=regex.V1)
_LETTERS, _HAN = _compile(_LETTER), _compile(r"\p{Han}")
_OTHER_WORDS = _compile(rf"[\p{{L}}--{SCRIPTS}][[\p{{L}}\p{{M}}]--{SCRIPTS}]*")
_GAPS = _compile(rf"{_LETTER}\p{{M}}* (?={_LETTER})")
# With its marks. Chinese and Japanese punctuation has no spaces around it either.
_CHARACTER = _compile(rf"([{SCRIPTS}[\p{{P}}&&[\u3000-\u30ff\uff00-\uffef]]]\p{{M}}*)")
# Text that was cut into words has a space after every few letters. Thai's own spaces are several times rarer.
_MOST_LETTERS_PER_GAP = 5
_NEARLY_ALL = 0.9


def space_out(text: str) -> str:
    """Each character of those scripts becomes a word. Other scripts stay as they are."""
    return text if text.isascii() else _CHARACTER.sub(r" \1 ", text)


def suited_tokenizer(predictions: Iterable[str], references: Sequence[str]) -> str | None:
    """None if spaces part the words. Otherwise sacreBLEU's "zh" or "char", or for a mix of scripts "unspaced".

    The references decide, so that every system is scored alike. A name quoted in a sentence decides nothing.
    """
    unspaced = [text for text in references if not text.isascii() and _is_mostly_unspaced(text)]
    text = "\n".join(unspaced)
    if not unspaced or (_is_cut_into_words(text) and _is_cut_into_words("\n".join(predictions))):
        return None
    if len(unspaced) < _NEARLY_ALL * sum(map(bool, references)):
        return "unspaced"
    return "zh" if len(_HAN.findall(text)) >= _NEARLY_ALL * len(_LETTERS.findall(text)) else "char"


def into_words(split: bool | None, predictions: Any, references: Any) -> tuple[Any, Any, dict[str, str]]:
    """Both sides, spaced out if `split` says so or they need it, and what the result should state of that."""
    if split is None:
        split = suited_tokenizer(texts_of(predictions), texts_of(references)) is not None
    if not split:
        return predictions, references, {}
    return map_texts(space_out, predictions), map_texts(space_out, references), {"tokenizer": "unspaced"}


def texts_of(column: Sequence[Any]) -> list[str]:
    """Of examples that are each a text, or each a list of texts and Nones."""
    if not column or isinstance(column[0], str):
        return list(column)
    return [text for texts in column for text in texts if text is not None]


def _is_mostly_unspaced(text: str) -> bool:
    return bool(_LETTERS.search(text)) and len(_LETTERS.findall(text)) > len(_OTHER_WORDS.findall(text))


def _is_cut_into_words(text: str) -> bool:
    return len(_LETTERS.findall(text)) <= _MOST_LETTERS_PER_GAP * len(_GAPS.findall(text))
