"""Schemas of the metrics over text."""

from xflax.metrics import kinds
from xflax.metrics.catalogue.numeric import both
from xflax.metrics.kinds import FLAG, FUNCTION, POSITIVE, REFERENCES, TEXT, TEXTS, Choice, Either, ListOf, References
from xflax.metrics.schema import Option, Spec, Variant

WITH_REFERENCES = {"predictions": TEXT, "references": REFERENCES}
_WITH_SOURCES = {"sources": TEXT, **WITH_REFERENCES}
_TOKENS = ListOf(TEXT, "a list of tokens", spaced=True)
_TOKENISED = {"predictions": _TOKENS, "references": ListOf(_TOKENS, "a list of one or more token lists", 1)}
_WITH_GAPS = {"predictions": TEXT, "references": References(Either(TEXT, Choice(None)))}
_TOKENIZER = {
    "tokenizer": Option(
        Either(Choice("13a", "zh", "char", "unspaced"), FUNCTION), None, "by default one that suits the references"
    )
}
ACCENTS = {"recode_accents": Option(FLAG, True, "encode accents as the references do")}
UNSPACED = {
    "split_unspaced": Option(
        FLAG,
        None,
        "a character of Chinese, Japanese, Thai and the like is a word; by default if the references need it",
    )
}
_PADDING = {"keep_empty_references": Option(FLAG, False, "score against an empty reference that stands beside others")}
_SUITED = "Text without spaces gets a tokeniser that splits it; evaluate's is always 13a."
_EQUAL_COUNTS = "Every example needs equally many references, listed by example."
_GAPS = "None stands for a reference that an example lacks."
_CONCATENATE = {"concatenate_texts": Option(FLAG, False, "changes nothing, as in evaluate with jiwer 4")}
WER_OPTIONS = {
    **_CONCATENATE,
    **UNSPACED,
    "spaces_only": Option(FLAG, False, "a lone tab or no-break space joins two words, as in evaluate"),
}
_ROUGE_TYPE = Choice(*(f"rouge{order}" for order in range(1, 10)), "rougeL", "rougeLsum")

SACREBLEU_OPTIONS = {
    "tokenize": Option(
        TEXT,
        None,
        "13a, none, zh, intl, char, unspaced, or one that needs sacrebleu's extras; "
        "by default one that suits the references",
    ),
    "smooth_method": Option(Choice("exp", "none", "floor", "add-k"), "exp", "for orders with no match"),
    "smooth_value": Option(kinds.NOT_NEGATIVE, None, "by default 0.1 for floor and 1 for add-k"),
    "lowercase": Option(FLAG, False, "ignore case"),
    "force": Option(FLAG, False, "do not warn about text that looks tokenised"),
    "use_effective_order": Option(FLAG, False, "leave out orders longer than the text"),
    **_PADDING,
}

SPECS = (
    Spec(
        "bleu",
        "Corpus BLEU, from 0 to 1, with the shortest reference's length.",
        (
            Variant(
                "ngram_scores:bleu",
                WITH_REFERENCES,
                "bleu, precisions, brevity_penalty, length_ratio, translation_length, reference_length",
                older_inputs=_TOKENISED,
            ),
        ),
        {
            **_TOKENIZER,
            "max_order": Option(POSITIVE, 4, "the longest n-gram"),
            "smooth": Option(FLAG, False, "add 1 to every order's matches and total"),
            **_PADDING,
            **ACCENTS,
        },
        notes="Texts shorter than max_order score 0 even if identical. To report a score, prefer sacrebleu.",
        differences=f"{_SUITED} A side with no tokens scores 0; evaluate crashes.",
    ),
    Spec(
        "sacrebleu",
        "Corpus BLEU by sacreBLEU, from 0 to 100, with the closest reference's length.",
        (Variant("sacre:sacrebleu", _WITH_GAPS, "score, counts, totals, precisions, bp, sys_len, ref_len"),),
        SACREBLEU_OPTIONS | ACCENTS,
        notes=f"{_EQUAL_COUNTS} sacreBLEU downloads the model of an spm or flores tokeniser.",
        differences=f"{_SUITED} {_GAPS}",
    ),
    Spec(
        "conala_bleu",
        "CoNaLa's and MCoNaLa's BLEU over code tokens, from 0 to 100; not CodeBLEU.",
        (
            Variant(
                "code_bleu:conala_bleu",
                WITH_REFERENCES,
                "score; and from 0 to 1 exact_match, parse_rate, precisions, brevity_penalty; hyp_len, ref_len",
            ),
            Variant(
                "code_bleu:originals",
                both(TEXT),
                "tranx_bleu, tranx_items, tae_bleu, tae_items, mbart_sacrebleu_13a, code_tokens_sacrebleu, "
                "avg_sentence_bleu, code_bleu_add_one",
                configs=("originals",),
            ),
        ),
        notes="Every item is scored, with no smoothing. exact_match compares code tokens. parse_rate is the share of "
        "predictions that the running Python parses; an empty one does not count. The config originals gives the "
        "baselines' own figures, which cannot be compared with score or with each other: tranx_bleu and tae_bleu "
        "leave out the items whose reference does not parse, and are None if that is all of them.",
        differences="evaluate has no such metric. This follows the scorer of CoNaLa and TranX.",
    ),
    Spec(
        "chrf",
        "Character n-gram F-score by sacreBLEU, from 0 to 100.",
        (Variant("sacre:chrf", _WITH_GAPS, "score, char_order, word_order, beta"),),
        {
            "char_order": Option(kinds.COUNT, 6, "the longest character n-gram"),
            "word_order": Option(kinds.COUNT, 0, "2 gives chrF++"),
            "beta": Option(kinds.NOT_NEGATIVE, 2, "the weight of recall"),
            "lowercase": Option(FLAG, False, "ignore case"),
            "whitespace": Option(FLAG, False, "keep blanks in character n-grams"),
            "eps_smoothing": Option(FLAG, False, "smooth as chrF++.py does"),
            **UNSPACED,
            **_PADDING,
            **ACCENTS,
        },
        notes=f"{_EQUAL_COUNTS} split_unspaced matters only with word_order.",
        differences=_GAPS,
    ),
    Spec(
        "ter",
        "Translation edit rate by sacreBLEU, in percent; it may pass 100.",
        (Variant("sacre:ter", _WITH_GAPS, "score, num_edits, ref_length"),),
        {
            "normalized": Option(FLAG, False, "tokenise and normalise first"),
            "ignore_punct": Option(FLAG, False, "remove punctuation"),
            "support_zh_ja_chars": Option(FLAG, False, "with normalized, split Chinese and Japanese characters"),
            "case_sensitive": Option(FLAG, False, "keep case"),
            **UNSPACED,
            **_PADDING,
            **ACCENTS,
        },
        notes=_EQUAL_COUNTS,
        differences=_GAPS,
    ),
    Spec(
        "google_bleu",
        "Shared n-grams over the larger side's n-grams, with each example's best reference.",
        (Variant("ngram_scores:google_bleu", WITH_REFERENCES, "google_bleu", older_inputs=_TOKENISED),),
        {
            **_TOKENIZER,
            "min_len": Option(POSITIVE, 1, "the shortest n-gram"),
            "max_len": Option(POSITIVE, 4, "the longest n-gram"),
            **ACCENTS,
        },
        differences=_SUITED,
    ),
    Spec(
        "gleu",
        "The grammatical error correction score of Napoles et al.; not google_bleu.",
        (Variant("ngram_scores:gleu", {"sources": _TOKENS, **_TOKENISED}, "gleu"),),
        {
            "num_iterations": Option(POSITIVE, 500, "seeded rounds, each with one reference drawn per example"),
            **ACCENTS,
        },
        differences="evaluate has no working gleu. This follows the authors' compute_gleu script.",
    ),
    Spec(
        "rouge",
        "F-scores of shared n-grams and longest common subsequences.",
        (Variant("rouge:rouge", WITH_REFERENCES, "one key per type; lists if use_aggregator is False"),),
        {
            "rouge_types": Option(
                ListOf(_ROUGE_TYPE, "a list of rouge1 to rouge9, rougeL and rougeLsum", 1),
                None,
                "by default rouge1, rouge2, rougeL and rougeLsum",
            ),
            "use_stemmer": Option(FLAG, False, "Porter-stem words of 4 letters or more; not with your own function"),
            "use_aggregator": Option(FLAG, True, "average over the examples"),
            "tokenizer": Option(
                Either(Choice("unicode", "ascii", None), FUNCTION),
                "unicode",
                "'unicode' keeps every script, and splits those written without spaces into characters",
            ),
            **ACCENTS,
        },
        notes="rougeLsum splits sentences at newlines. Each type takes its own best reference.",
        differences="The aggregate is the mean; evaluate's is a random bootstrap median. "
        "evaluate keeps only a-z and 0-9, as tokenizer='ascii' does.",
    ),
    Spec(
        "meteor",
        "Matches words, then stems, then WordNet synonyms, and penalises broken order.",
        (Variant("meteor:meteor", WITH_REFERENCES, "meteor"),),
        {
            "alpha": Option(kinds.FRACTION, 0.9, "the weight of recall"),
            "beta": Option(kinds.NOT_NEGATIVE, 3, "the penalty's exponent"),
            "gamma": Option(kinds.FRACTION, 0.5, "the penalty's weight"),
            **UNSPACED,
            **ACCENTS,
        },
        notes="It needs NLTK's WordNet and Punkt data. Stems and synonyms are English. Identical texts score below 1.",
        differences="It never downloads that data, but says how to.",
    ),
    Spec(
        "wer",
        "Word error rate: all edits over all reference words. It may pass 1.",
        (Variant("error_rates:wer", both(TEXT), "a bare number"),),
        WER_OPTIONS | ACCENTS,
        notes="Case counts.",
    ),
    Spec(
        "cer",
        "Character error rate: all edits over all reference code points. It may pass 1.",
        (Variant("error_rates:cer", both(TEXT), "a bare number"),),
        _CONCATENATE | ACCENTS,
        notes="The ends are trimmed and every inner blank counts.",
    ),
    Spec(
        "sari",
        "How well a simplification keeps, adds and deletes n-grams, from 0 to 100.",
        (Variant("simplification:sari", _WITH_SOURCES, "sari"),),
        UNSPACED | ACCENTS,
    ),
    Spec(
        "wiki_split",
        "SARI, BLEU and exact match for sentence splitting, each from 0 to 100.",
        (Variant("simplification:wiki_split", _WITH_SOURCES, "sari, sacrebleu, exact"),),
        UNSPACED | _PADDING | ACCENTS,
    ),
    Spec(
        "exact_match",
        "The share of predictions that equal their reference.",
        (Variant("matching:exact_match", both(TEXT), "exact_match"),),
        {
            "regexes_to_ignore": Option(TEXTS, None, "patterns that are removed first"),
            "ignore_case": Option(FLAG, False, "then lower the case"),
            "ignore_punctuation": Option(FLAG, False, "then remove punctuation"),
            "ignore_numbers": Option(FLAG, False, "then remove digits"),
            "ascii_only": Option(FLAG, False, "those two remove only ASCII characters, as in evaluate"),
            **ACCENTS,
        },
    ),
    Spec(
        "competition_math",
        "Accuracy of LaTeX answers, tidied as for the MATH data set.",
        (Variant("matching:competition_math", both(TEXT), "accuracy"),),
        ACCENTS,
        notes="It compares strings: 0.5 equals 1/2, but 0.25 is not 1/4 and 2.0 is not 2.",
    ),
    Spec(
        "code_eval",
        "pass@k of Python programs against test code.",
        (
            Variant(
                "code_eval:code_eval",
                {"predictions": ListOf(TEXT, "a list of one or more programs", 1), "references": TEXT},
                "a pair: {pass@k}, and each run's details by task",
            ),
        ),
        {
            "k": Option(ListOf(POSITIVE, "a list of positive integers"), (1, 10, 100), "omitted above a task's count"),
            "num_workers": Option(POSITIVE, 4, "programs run at once"),
            "timeout": Option(kinds.Number("seconds, from 0.001 to a day", 0.001, 86400), 3.0, "for each program"),
            "memory_limit": Option(POSITIVE, 4 << 30, "bytes of memory for each program"),
            "process_limit": Option(POSITIVE, 64, "processes and threads that an isolated program may have at once"),
            "output_limit": Option(POSITIVE, 16 << 20, "bytes that a program may print, or write to any one file"),
            "tests_as_main": Option(FLAG, True, "run the tests as a script; False runs them as evaluate does"),
            "isolation": Option(
                kinds.Choice("bubblewrap", "none"), "bubblewrap", "'none' gives programs your rights, files and network"
            ),
        },
        notes="It runs only if HF_ALLOW_CODE_EVAL=1. Each program runs inside bubblewrap, with no network, and can "
        "write only to a scratch folder.",
        differences="Tests under a `__main__` guard run, and tests that are only defined are refused. Each program "
        "is isolated, has limits on memory, processes and output, and fails if it leaves a process running. evaluate "
        "disables some functions of os, shutil and subprocess, which here work.",
    ),
)
