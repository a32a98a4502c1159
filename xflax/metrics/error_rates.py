"""Word and character error rates."""

import re
from collections.abc import Callable, Sequence

from rapidfuzz.distance import Levenshtein

from xflax.errors import UserError
from xflax.metrics.schema import stating
from xflax.metrics.unspaced import into_words

_BLANK_RUN = re.compile(r"\s\s+")


def _between_spaces(text: str) -> list[str]:
    """As jiwer splits: a lone tab or no-break space joins two words."""
    text = _BLANK_RUN.sub(" ", text).strip()
    return text.split(" ") if text else []


def _error_rate(predictions: Sequence[str], references: Sequence[str], split: Callable[[str], Sequence[str]]) -> float:
    edits = length = 0
    for predicted, gold in zip(map(split, predictions), map(split, references), strict=True):
        edits += Levenshtein.distance(predicted, gold)
        length += len(gold)
    if not length:
        raise UserError("every one of the references is empty, so there is no rate of errors.")
    return edits / length


def wer(
    predictions: Sequence[str],
    references: Sequence[str],
    *,
    concatenate_texts: bool,
    split_unspaced: bool | None,
    spaces_only: bool,
) -> float:
    """jiwer 4 aligns each pair on its own even if given them all at once, so `concatenate_texts` changes nothing."""
    predictions, references, stated = into_words(split_unspaced, predictions, references)
    return stating(_error_rate(predictions, references, _between_spaces if spaces_only else str.split), stated)


def cer(predictions: Sequence[str], references: Sequence[str], *, concatenate_texts: bool = False) -> float:
    return _error_rate(predictions, references, str.strip)
