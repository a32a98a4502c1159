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
from sacrebleu.tokenizers.tokenizer_char import TokenizerChar
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

from xflax.errors import UserError
from xflax.metrics.counting import count_shared, ngrams
from xflax.metrics.schema import warn
from xflax.metrics.unspaced import space_out, suited_tokenizer, texts_of

Tokens = Sequence[str]
Tokenize = Callable[[str], Tokens]

_GLEU_ORDER = 4


def named_tokenizer(name: str) -> Tokenize:
    if name == "unspaced":
        rest = named_tokenizer("13a")
        return lambda text: rest(space_out(text))
    tokenizer = {"13a": Tokenizer13a, "zh": TokenizerZh, "char": TokenizerChar}[name]()
    return lambda text: tokenizer(text).split()


def choose_tokenizer(named: Any, predictions: Any, references: Any) -> tuple[Any, dict[str, str]]:
    """The tokenizer, and what the result should state of it."""
    if named or not isinstance(predictions[0], str):
        return named, {}
    suited = suited_tokenizer(predictions, texts_of(references))
    return (suited, {"tokenizer": suited}) if suited else ("13a", {})


def without_padding(references: Any) -> Any:
    """None takes the place of an empty reference beside others, whose length of 0 would lift the brevity penalty."""
    if not (padded := sum(any(golds) and any(gold in ("", []) for gold in golds) for golds in references)):
        return references
    warn(f"{padded} example(s) have an empty reference beside others, which is taken for padding.")
    return [[gold or None for gold in golds] if any(golds) else golds for golds in references]


def explain_zero(totals: Sequence[int], remedy: str) -> None:
    if totals[0] and not totals[-1]:
        warn(f"BLEU is 0 because no prediction has {len(totals)} tokens. For such short texts use chrf, or {remedy}.")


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
    tokenize = named_tokenizer(tokenizer) if isinstance(tokenizer, str) else checked_tokenizer(tokenizer)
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


def bleu(
    predictions: Any, references: Any, *, tokenizer: Any, max_order: int, smooth: bool, keep_empty_references: bool
) -> dict[str, Any]:
    if not keep_empty_references:
        references = [[gold for gold in golds if gold is not None] for golds in without_padding(references)]
    tokenizer, stated = choose_tokenizer(tokenizer, predictions, references)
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
    if not smooth:
        explain_zero(totals, "a lower max_order")
    return {
        "bleu": penalty * geometric_mean(precisions) if has_gold else 0.0,
        "precisions": precisions,
        "brevity_penalty": penalty,
        "length_ratio": totals[0] / gold_length if gold_length else 0.0,
        "translation_length": totals[0],
        "reference_length": gold_length,
        **stated,
    }


def google_bleu(predictions: Any, references: Any, *, tokenizer: Any, min_len: int, max_len: int) -> dict[str, Any]:
    if min_len > max_len:
        raise UserError(f"min_len is {min_len}, which is above max_len, {max_len}.")
    tokenizer, stated = choose_tokenizer(tokenizer, predictions, references)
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
    return {"google_bleu": all_shared / max(all_counted, 1), **stated}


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
