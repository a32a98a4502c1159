"""BLEU, chrF and TER, by the sacreBLEU library."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF, TER

from xflax.errors import UserError, suggest
from xflax.metrics.accents import map_texts
from xflax.metrics.ngram_scores import choose_tokenizer, explain_zero, without_padding
from xflax.metrics.unspaced import into_words, space_out

References = Sequence[Sequence[str | None]]


def _by_reference(references: References, keep_empty: bool) -> Any:
    """sacreBLEU wants [reference][example], and silently scores too little if given the other way round."""
    count = len(references[0])
    for index, golds in enumerate(references):
        if len(golds) != count:
            raise UserError(
                f"references[{index}]: expected {count} references, like the first, but got {len(golds)}. "
                "Fill the shorter lists with None."
            )
        if golds.count(None) == count:
            raise UserError(f"references[{index}]: expected at least one string, but got only None.")
    return list(zip(*(references if keep_empty else without_padding(references)), strict=True))


def sacrebleu(
    predictions: Sequence[str],
    references: References,
    *,
    tokenize: str | None = None,
    use_effective_order: bool = False,
    keep_empty_references: bool = False,
    **options: Any,
) -> dict[str, Any]:
    tokenize, stated = choose_tokenizer(tokenize, predictions, references)
    if tokenize not in (known := [*BLEU.TOKENIZERS, "unspaced"]):
        raise UserError(f"tokenize: there is no tokeniser {tokenize!r}. {suggest(str(tokenize), known)}")
    if tokenize == "unspaced":
        tokenize, (predictions, references) = "13a", map_texts(space_out, (predictions, references))
    try:
        scorer = BLEU(tokenize=tokenize, effective_order=use_effective_order, **options)
    except (ImportError, RuntimeError) as error:
        raise UserError(f"tokenize={tokenize!r}: {' '.join(str(error).split())}") from None
    result = scorer.corpus_score(predictions, _by_reference(references, keep_empty_references))
    if not result.score and not use_effective_order:
        explain_zero(result.totals, "use_effective_order=True")
    return _fields(result, "score counts totals precisions bp sys_len ref_len") | stated


def chrf(
    predictions: Sequence[str],
    references: References,
    *,
    split_unspaced: bool | None,
    keep_empty_references: bool,
    **options: Any,
) -> dict[str, Any]:
    if not options["char_order"] + options["word_order"]:
        raise UserError("char_order and word_order are both 0, so there is nothing to compare.")
    predictions, references, stated = into_words(options["word_order"] > 0 and split_unspaced, predictions, references)
    if stated and options["whitespace"] and split_unspaced is None:
        raise UserError(
            "word_order needs spaces put into this script, and whitespace=True would count them as characters. "
            "Leave one of the two out, or set split_unspaced to True or False."
        )
    result = CHRF(**options).corpus_score(predictions, _by_reference(references, keep_empty_references))
    return _fields(result, "score char_order word_order beta") | stated


def ter(
    predictions: Sequence[str],
    references: References,
    *,
    ignore_punct: bool,
    support_zh_ja_chars: bool,
    split_unspaced: bool | None,
    keep_empty_references: bool,
    **options: Any,
) -> dict[str, Any]:
    if split_unspaced is None and support_zh_ja_chars and options["normalized"]:
        split_unspaced = False  # The caller has named TER's own way.
    predictions, references, stated = into_words(split_unspaced, predictions, references)
    scorer = TER(no_punct=ignore_punct, asian_support=support_zh_ja_chars or bool(stated), **options)
    result = scorer.corpus_score(predictions, _by_reference(references, keep_empty_references))
    return _fields(result, "score num_edits ref_length") | stated


def _fields(result: Any, names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names.split()}
