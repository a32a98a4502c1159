"""CoNaLa's BLEU over code tokens, and the other figures that its baselines report."""

import ast
import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sacrebleu.metrics import BLEU

from xflax.formats.python_code import parse_code, print_code
from xflax.metrics.ngram_scores import brevity_penalty, clipped_matches, geometric_mean

ORDER = 4
_CAMEL_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TOKEN = re.compile(r"[A-Za-z0-9_]+|\S")
_ONE_QUOTE = str.maketrans("'\"", "``")


def code_tokens(code: str) -> list[str]:
    return _TOKEN.findall(_CAMEL_JOINT.sub(" ", code).translate(_ONE_QUOTE))


def parses(code: str) -> bool:
    """Whether this Python reads it as one or more statements. No output at all is not code."""
    tree = _tree(code)
    return tree is not None and bool(tree.body)


def item_counts(prediction: str, references: Sequence[str]) -> list[int]:
    """Matches for each order, candidates for each order, and the reference's length. They add up over items."""
    predicted, golds = code_tokens(prediction), [code_tokens(reference) for reference in references]
    matches = [clipped_matches(predicted, golds, order + 1) for order in range(ORDER)]
    return [*matches, *(max(len(predicted) - order, 0) for order in range(ORDER)), min(map(len, golds))]


def bleu_of(counts: Sequence[float], *, add: int = 0) -> float:
    """From 0 to 100, given the sum of some items' counts."""
    return 100 * brevity_penalty(counts[ORDER], counts[-1]) * geometric_mean(_precisions(counts, add))


def is_exact(prediction: str, references: Sequence[str]) -> bool:
    return code_tokens(prediction) in map(code_tokens, references)


def conala_bleu(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    counts = _summed(predictions, references)
    return {
        "score": bleu_of(counts),
        "exact_match": fmean(map(is_exact, predictions, references)),
        "parse_rate": fmean(map(parses, predictions)),
        "precisions": _precisions(counts),
        "brevity_penalty": brevity_penalty(counts[ORDER], counts[-1]),
        "hyp_len": counts[ORDER],
        "ref_len": counts[-1],
    }


def originals(predictions: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    pairs = list(zip(predictions, references, strict=True))
    tranx = [(prediction, reference) for prediction, reference in pairs if _tree(reference)]
    reprinted = ((_as_tae(prediction) or prediction.lower(), _as_tae(reference)) for prediction, reference in pairs)
    tae = [(prediction, reference) for prediction, reference in reprinted if reference is not None]
    spaced = ([" ".join(code_tokens(code)) for code in side] for side in (predictions, references))
    escaped = ([code.replace("\n", "\\n") for code in side] for side in (predictions, references))
    return {
        "tranx_bleu": _bleu_of_pairs(tranx),
        "tranx_items": len(tranx),
        "tae_bleu": _bleu_of_pairs(tae),
        "tae_items": len(tae),
        "mbart_sacrebleu_13a": _sacrebleu(*escaped, tokenize="13a"),
        "code_tokens_sacrebleu": _sacrebleu(*spaced, tokenize="none"),
        "avg_sentence_bleu": fmean(_sentence_bleu(prediction, reference) for prediction, reference in pairs),
        "code_bleu_add_one": _bleu_of_pairs(pairs, add=1),
    }


def _summed(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> list[int]:
    return [sum(column) for column in zip(*map(item_counts, predictions, references), strict=True)]


def _precisions(counts: Sequence[float], add: int = 0) -> list[float]:
    return [(counts[order] + add) / max(counts[ORDER + order] + add, 1) for order in range(ORDER)]


def _bleu_of_pairs(pairs: Sequence[tuple[str, str]], add: int = 0) -> float | None:
    if not pairs:
        return None
    return bleu_of(_summed([prediction for prediction, _ in pairs], [[gold] for _, gold in pairs]), add=add)


def _tree(code: str) -> ast.Module | None:
    try:
        return parse_code(code)
    except SyntaxError:
        return None


def _as_tae(code: str) -> str | None:
    try:
        return print_code(parse_code(code.lower().strip()))
    except SyntaxError:
        return None


def _sacrebleu(predictions: Sequence[str], references: Sequence[str], *, tokenize: str) -> float:
    return BLEU(tokenize=tokenize, force=True).corpus_score(predictions, [references]).score


def _sentence_bleu(prediction: str, reference: str) -> float:
    """NLTK's third smoothing: the k-th order that has no match counts as 1/2**k of one."""
    counts = item_counts(prediction, [reference])
    if not counts[0]:
        return 0.0
    share = 1.0
    smoothed = [matches or (share := share / 2) for matches in counts[:ORDER]]
    return bleu_of([*smoothed, *counts[ORDER:]])
