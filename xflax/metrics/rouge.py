"""ROUGE-N, ROUGE-L and ROUGE-Lsum, as the rouge-score package defines them."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import regex
from rapidfuzz.distance import LCSseq

from xflax.metrics.counting import count_shared, ngrams
from xflax.metrics.ngram_scores import Tokenize, Tokens, checked_tokenizer
from xflax.metrics.spans import precision_recall_f1
from xflax.metrics.unspaced import SCRIPTS

_DEFAULT_TYPES = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_ASCII_WORD = re.compile("[a-z0-9]+")
# One character of a script written without spaces, or a run of other letters; marks stay with their letter.
_UNICODE_WORD = regex.compile(rf"(?V1)(?=[\p{{L}}\p{{N}}])(?:{SCRIPTS}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}]--{SCRIPTS}]+)")


def rouge(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    rouge_types: Sequence[str] | None,
    use_stemmer: bool,
    use_aggregator: bool,
    tokenizer: Any,
) -> dict[str, Any]:
    tokenize = checked_tokenizer(tokenizer) if callable(tokenizer) else _built_in(tokenizer, use_stemmer)
    scores: dict[str, list[float]] = {name: [] for name in rouge_types or _DEFAULT_TYPES}
    for prediction, golds in zip(predictions, references, strict=True):
        predicted, *wanted = (_Text(text, tokenize) for text in (prediction, *golds))
        for name, values in scores.items():
            values.append(max(_f_score(name, predicted, gold) for gold in wanted))
    return {name: sum(values) / len(values) for name, values in scores.items()} if use_aggregator else scores


def _built_in(name: str | None, use_stemmer: bool) -> Tokenize:
    def split(text: str) -> Tokens:
        if name == "ascii" or text.isascii():
            return _ASCII_WORD.findall(text.lower())
        return _UNICODE_WORD.findall(unicodedata.normalize("NFKC", text).lower())

    if not use_stemmer:
        return split
    from nltk.stem.porter import PorterStemmer

    stem = functools.cache(PorterStemmer().stem)
    return lambda text: [stem(word) if len(word) > 3 and word.isascii() else word for word in split(text)]


class _Text:
    def __init__(self, text: str, tokenize: Tokenize) -> None:
        self.tokens = tokenize(text)
        self._text, self._tokenize = text, tokenize

    @functools.cached_property
    def lines(self) -> list[Tokens]:
        lines = self._text.split("\n")
        return [self.tokens if len(lines) == 1 else self._tokenize(line) for line in lines if line]


def _f_score(name: str, predicted: _Text, gold: _Text) -> float:
    found: Sequence[Any]
    wanted: Sequence[Any]
    if name == "rougeLsum":
        found, wanted = ([token for line in text.lines for token in line] for text in (predicted, gold))
        if len(predicted.lines) == len(gold.lines) == 1:
            shared = LCSseq.similarity(found, wanted)
        else:
            shared = count_shared(found, [token for line in gold.lines for token in _union_lcs(line, predicted.lines)])
    elif name == "rougeL":
        found, wanted = predicted.tokens, gold.tokens
        shared = LCSseq.similarity(found, wanted)
    else:
        found, wanted = (ngrams(text.tokens, int(name[-1])) for text in (predicted, gold))
        shared = count_shared(found, wanted)
    return precision_recall_f1(shared, len(found), len(wanted))[2]


def _union_lcs(gold: Tokens, lines: Sequence[Tokens]) -> list[str]:
    return [gold[place] for place in {place for line in lines for place in _lcs_places(gold, line)}]


def _lcs_places(gold: Tokens, line: Tokens) -> list[int]:
    """Where in `gold` a longest common subsequence lies. The score depends on which, so ties fall as in rouge-score."""
    where: dict[str, int] = {}
    for place, token in enumerate(line):
        where[token] = where.get(token, 0) | 1 << place
    # The table's rows as bits: bit j is 0 where the length grows at column j + 1.
    rows = [(1 << len(line)) - 1]
    for token in gold:
        matched = rows[-1] & where.get(token, 0)
        rows.append((rows[-1] + matched) | (rows[-1] - matched))

    def length(row: int, column: int) -> int:
        return column - (rows[row] & (1 << column) - 1).bit_count()

    places, row, column = [], len(gold), len(line)
    while row and column:
        if gold[row - 1] == line[column - 1]:
            row, column = row - 1, column - 1
            places.append(row)
        elif length(row, column - 1) > length(row - 1, column):
            column -= 1
        else:
            row -= 1
    return places
