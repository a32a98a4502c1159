"""BLEU, Google's BLEU and GLEU."""

import functools
import math
import operator
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from xflax.errors import UserError
from xflax.metrics.counting import count_shared, ngrams

Tokens = Sequence[str]
Tokenize = Callable[[str], Tokens]

_GLEU_ORDER = 4


def split_13a() -> Tokenize:
    tokenizer = Tokenizer13a()
    return lambda text: tokenizer(text).split()


def checked_tokenizer(function: Callable[[str], Any]) -> Tokenize:
    """A function that gives a string, as sacreBLEU's do, would have its characters scored."""

    def tokenize(text: str) -> Tokens:
        tokens = function(text)
        if not isinstance(tokens, list | tuple):
            raise UserError(f"tokenizer: expected it to give a list of tokens, but got a {type(tokens).__name__}.")
        return tokens

    return tokenize


def _tokenized(predictions: Any, references: Any, tokenizer: Any) -> Iterator[tuple[Tokens, Sequence[Tokens]]]:
    pairs = zip(predictions, references, strict=True)
    if not isinstance(predictions[0], str):
        return pairs
    tokenize = split_13a() if tokenizer == "13a" else checked_tokenizer(tokenizer)
    return ((tokenize(prediction), [tokenize(gold) for gold in golds]) for prediction, golds in pairs)


def clipped_matches(predicted: Tokens, golds: Sequence[Tokens], order: int) -> int:
    """An n-gram matches as often as the reference with most of it has it."""
    found, wanted = ngrams(predicted, order), [ngrams(gold, order) for gold in golds]
    if len(golds) == 1:
        return count_shared(found, wanted[0])
    if len(distinct := set(found)) == len(found):
        return len(found) - len(distinct.difference(*wanted))
    return (Counter(found) & functools.reduce(operator.or_, map(Counter, wanted))).total()


def brevity_penalty(predicted_length: float, gold_length: float) -> float:
    return math.exp(min(0, 1 - gold_length / predicted_length)) if predicted_length else 0.0


def geometric_mean(values: Sequence[float]) -> float:
    return math.exp(sum(map(math.log, values)) / len(values)) if all(values) else 0.0


def bleu(predictions: Any, references: Any, *, tokenizer: Any, max_order: int, smooth: bool) -> dict[str, Any]:
    matches, totals = [0] * max_order, [0] * max_order
    gold_length, has_gold = 0, False
    for predicted, golds in _tokenized(predictions, references, tokenizer):
        gold_length += min(map(len, golds))
        has_gold = has_gold or any(golds)
        for index in range(min(max_order, len(predicted))):
            matches[index] += clipped_matches(predicted, golds, index + 1)
            totals[index] += len(predicted) - index
    precisions = [(matched + smooth) / max(total + smooth, 1) for matched, total in zip(matches, totals, strict=True)]
    penalty = brevity_penalty(totals[0], gold_length)
    return {
        "bleu": penalty * geometric_mean(precisions) if has_gold else 0.0,
        "precisions": precisions,
        "brevity_penalty": penalty,
        "length_ratio": totals[0] / gold_length if gold_length else 0.0,
        "translation_length": totals[0],
        "reference_length": gold_length,
    }


def google_bleu(predictions: Any, references: Any, *, tokenizer: Any, min_len: int, max_len: int) -> dict[str, float]:
    if min_len > max_len:
        raise UserError(f"min_len is {min_len}, which is above max_len, {max_len}.")
    orders = range(min_len, max_len + 1)
    all_shared = all_counted = 0
    for predicted, golds in _tokenized(predictions, references, tokenizer):
        found = [ngrams(predicted, order) for order in orders]
        candidates = []
        for gold in golds:
            wanted = [ngrams(gold, order) for order in orders]
            if counted := max(sum(map(len, found)), sum(map(len, wanted))):
                candidates.append((sum(map(count_shared, found, wanted)), counted))
        shared, counted = max(candidates, key=lambda counts: counts[0] / counts[1], default=(0, 0))
        all_shared, all_counted = all_shared + shared, all_counted + counted
    return {"google_bleu": all_shared / max(all_counted, 1)}


def gleu(
    sources: Sequence[Tokens],
    predictions: Sequence[Tokens],
    references: Sequence[Sequence[Tokens]],
    *,
    num_iterations: int,
) -> dict[str, float]:
    examples = zip(sources, predictions, references, strict=True)
    rows = np.array([_gleu_row(source, predicted, gold) for source, predicted, golds in examples for gold in golds])
    counts = np.array([len(golds) for golds in references])
    totals = [sum(max(len(tokens) - index, 0) for tokens in predictions) for index in range(_GLEU_ORDER)]
    scores = []
    for iteration in range(num_iterations if counts.max() > 1 else 1):
        # The published script's seeds, and Python 2's way of drawing an integer.
        draw = random.Random(101 * iteration).random
        chosen = (np.array([draw() for _ in references]) * counts).astype(np.int64)
        gold_length, *matches = rows[np.cumsum(counts) - counts + chosen].sum(axis=0).tolist()
        precisions = [matched / max(total, 1) for matched, total in zip(matches, totals, strict=True)]
        scores.append(brevity_penalty(totals[0], gold_length) * geometric_mean(precisions))
    return {"gleu": float(np.mean(scores))}


def _gleu_row(source: Tokens, predicted: Tokens, gold: Tokens) -> list[int]:
    """The reference's length, then per order the matches less the source's uncorrected n-grams."""
    row = [len(gold)]
    for order in range(1, _GLEU_ORDER + 1):
        found, wanted = ngrams(predicted, order), ngrams(gold, order)
        is_wanted = set(wanted).__contains__
        mistakes = [gram for gram in ngrams(source, order) if not is_wanted(gram)]
        row.append(max(count_shared(found, wanted) - count_shared(found, mistakes), 0))
    return row
