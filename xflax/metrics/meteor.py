"""METEOR, as NLTK computes it, with each word's stem and synonyms looked up once."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import nltk
from nltk.corpus import wordnet
from nltk.stem.porter import PorterStemmer

from xflax.errors import UserError
from xflax.metrics.unspaced import into_words

# Words that are not yet matched, by their place in the sentence.
Unmatched = dict[int, str]

_REMEMBERED_WORDS = 1 << 17
_stem = functools.lru_cache(_REMEMBERED_WORDS)(PorterStemmer().stem)


@functools.lru_cache(_REMEMBERED_WORDS)
def _synonyms(word: str) -> frozenset[str]:
    names = (name for synset in wordnet.synsets(word) for name in synset.lemma_names())
    return frozenset([word, *(name for name in names if "_" not in name)])


def meteor(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    alpha: float,
    beta: float,
    gamma: float,
    split_unspaced: bool | None,
) -> dict[str, Any]:
    _require_data()
    predictions, references, stated = into_words(split_unspaced, predictions, references)

    def score(predicted: list[str], gold: list[str]) -> float:
        pairs = _align(predicted, gold)
        if not pairs:
            return 0.0
        chunks = 1 + sum(after != (i + 1, j + 1) for (i, j), after in itertools.pairwise(pairs))
        weighted_f = len(pairs) / (alpha * len(gold) + (1 - alpha) * len(predicted))
        return weighted_f * (1 - gamma * (chunks / len(pairs)) ** beta)

    total = 0.0
    for prediction, golds in zip(predictions, references, strict=True):
        predicted, *wanted = ([word.lower() for word in nltk.word_tokenize(text)] for text in (prediction, *golds))
        total += max(score(predicted, gold) for gold in wanted)
    return {"meteor": total / len(predictions), **stated}


def _require_data() -> None:
    try:
        nltk.word_tokenize("Loaded.")
        wordnet.ensure_loaded()
    except LookupError:
        raise UserError(
            "it needs NLTK's WordNet and Punkt data. Run `python -m nltk.downloader wordnet omw-1.4 punkt_tab`, "
            f"or set NLTK_DATA to a folder that has them. Searched: {', '.join(map(str, nltk.data.path))}."
        ) from None


def _align(predicted: list[str], gold: list[str]) -> list[tuple[int, int]]:
    found, wanted = dict(enumerate(predicted)), dict(enumerate(gold))
    pairs = _take_matches(found, wanted, lambda word: (word,))
    found, wanted = ({place: _stem(word) for place, word in side.items()} for side in (found, wanted))
    pairs += _take_matches(found, wanted, lambda word: (word,))
    # NLTK looks up the synonyms of the stems, not of the words.
    return sorted(pairs + _take_matches(found, wanted, _synonyms))


def _take_matches(
    found: Unmatched, wanted: Unmatched, equivalents: Callable[[str], Collection[str]]
) -> list[tuple[int, int]]:
    """From the right, each word takes the last equivalent word that is left. Both are removed."""
    pairs = []
    for place, word in reversed(list(found.items())):
        accepted = equivalents(word) if wanted else ()
        for other, candidate in reversed(wanted.items()):
            if candidate in accepted:
                pairs.append((place, other))
                del found[place], wanted[other]
                break
    return pairs
