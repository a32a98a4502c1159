"""SARI, and WikiSplit's scores."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xflax.metrics.answers import score_answer
from xflax.metrics.counting import ngrams
from xflax.metrics.ngram_scores import Tokens, named_tokenizer
from xflax.metrics.sacre import sacrebleu
from xflax.metrics.unspaced import into_words

_ORDERS = (1, 2, 3, 4)


def sari(
    sources: Sequence[str],
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    split_unspaced: bool | None,
) -> dict[str, Any]:
    *_, stated = into_words(split_unspaced, [*sources, *predictions], references)
    split = named_tokenizer("unspaced" if stated else "13a")
    total = 0.0
    for source, prediction, golds in zip(sources, predictions, references, strict=True):
        # The published scorer reads an empty text as one empty token.
        original, predicted, *wanted = (split(text.lower()) or [""] for text in (source, prediction, *golds))
        total += sum(_operations_score(original, predicted, wanted, order) for order in _ORDERS)
    return {"sari": 100 * total / len(_ORDERS) / len(sources), **stated}


def _operations_score(source: Tokens, predicted: Tokens, golds: Sequence[Tokens], order: int) -> float:
    """The mean of keeping's F1, adding's F1 and deleting's precision."""
    in_source, in_prediction = Counter(ngrams(source, order)), Counter(ngrams(predicted, order))
    in_golds = Counter([gram for gold in golds for gram in ngrams(gold, order)])
    keep_precisions, delete_precisions = [], []
    rightly_kept = should_keep = 0
    for gram, count in in_source.items():
        # References are summed, so the other counts are scaled to match.
        had, wanted = count * len(golds), in_golds.get(gram, 0)
        kept = min(had, in_prediction.get(gram, 0) * len(golds))
        should_keep += min(had, wanted)
        if kept:
            rightly_kept += min(kept, wanted)
            keep_precisions.append(min(kept, wanted) / kept)
        if deleted := had - kept:
            delete_precisions.append(max(deleted - wanted, 0) / deleted)
    added, should_add = in_prediction.keys() - in_source.keys(), in_golds.keys() - in_source.keys()
    rightly_added = len(added & should_add)
    keeping = _harmonic(_ratio(sum(keep_precisions), len(keep_precisions)), _ratio(rightly_kept, should_keep))
    adding = _harmonic(_ratio(rightly_added, len(added)), _ratio(rightly_added, len(should_add)))
    return (keeping + adding + _ratio(sum(delete_precisions), len(delete_precisions))) / 3


def _ratio(above: float, below: int) -> float:
    return above / below if below else 1.0


def _harmonic(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision else 0.0


def wiki_split(
    sources: Sequence[str],
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    split_unspaced: bool | None,
    keep_empty_references: bool,
) -> dict[str, Any]:
    exact = sum(score_answer(*example)[0] for example in zip(predictions, references, strict=True))
    result = sari(sources, predictions, references, split_unspaced=split_unspaced)
    tokenize = result.get("tokenizer", "13a")
    bleu = sacrebleu(predictions, references, tokenize=tokenize, keep_empty_references=keep_empty_references)
    return result | {"sacrebleu": bleu["score"], "exact": 100 * exact / len(predictions)}
