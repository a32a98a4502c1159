"""Schemas of the benchmark suites, whose config names a task."""

from collections.abc import Mapping
from typing import Any

from xflax.metrics.catalogue.numeric import both
from xflax.metrics.catalogue.structured import REPEATS
from xflax.metrics.catalogue.text import ACCENTS, SACREBLEU_OPTIONS, WER_OPTIONS
from xflax.metrics.kinds import FLOAT, INTEGER, TEXT, TEXTS, VECTOR, Checked, Record
from xflax.metrics.schema import Option, Spec, Variant, check_options


def _labelled(function: str, outputs: str, configs: str) -> Variant:
    return Variant(f"suites:{function}", both(INTEGER), outputs, tuple(configs.split()), uses_options=False)


def _nested(declared: Mapping[str, Option], purpose: str) -> Option:
    def convert(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping | None):
            raise TypeError
        return check_options(declared, value or {})

    return Option(Checked("a dictionary", convert), {}, purpose)


_QUERY = Record({"query": INTEGER})

SPECS = (
    Spec(
        "glue",
        "Each GLUE task's scores.",
        (
            _labelled("accuracy", "accuracy", "sst2 mnli mnli_matched mnli_mismatched qnli rte wnli hans"),
            _labelled("matthews_correlation", "matthews_correlation", "cola"),
            _labelled("accuracy_and_f1", "accuracy, f1", "mrpc qqp"),
            Variant("suites:correlations", both(FLOAT), "pearson, spearmanr", ("stsb",)),
        ),
    ),
    Spec(
        "super_glue",
        "Each SuperGLUE task's scores, from 0 to 1.",
        (
            _labelled("accuracy", "accuracy", "boolq copa rte wic wsc wsc.fixed axg"),
            _labelled("matthews_correlation", "matthews_correlation", "axb"),
            _labelled("accuracy_and_macro_f1", "accuracy, f1 (macro)", "cb"),
            Variant(
                "suites:record",
                {
                    "predictions": Record({"idx": _QUERY, "prediction_text": TEXT}),
                    "references": Record({"idx": _QUERY, "answers": TEXTS}),
                },
                "exact_match, f1",
                ("record",),
            ),
            Variant(
                "suites:multirc",
                {
                    "predictions": Record(
                        {"idx": Record({"paragraph": INTEGER, "question": INTEGER}), "prediction": INTEGER}
                    ),
                    "references": INTEGER,
                },
                "exact_match, f1_m (the mean of each question's macro F1), f1_a",
                ("multirc",),
                uses_options=False,
            ),
        ),
        REPEATS,
        notes="record joins examples by query alone, and no other config reads the option.",
    ),
    Spec(
        "indic_glue",
        "Each IndicGLUE task's scores.",
        (
            _labelled("accuracy", "accuracy", "wnli copa sna csqa wstp inltkh bbca iitp-mr iitp-pr actsa-sc md"),
            _labelled("accuracy_and_f1", "accuracy, f1", "wiki-ner"),
            Variant("suites:precision_at_10", both(VECTOR), "precision@10", ("cvit-mkb-clsr",)),
        ),
        notes="wiki-ner's F1 is binary, so it refuses a real tag set; use seqeval.",
    ),
    Spec("xnli", "XNLI's accuracy.", (Variant("suites:accuracy", both(INTEGER), "accuracy"),)),
    Spec(
        "xtreme_s",
        "Each XTREME-S speech task's scores.",
        (
            _labelled("accuracy", "accuracy", "fleurs-lang_id"),
            _labelled("accuracy_and_macro_f1", "accuracy, f1 (macro)", "minds14"),
            Variant("suites:speech_recognition", both(TEXT), "wer, cer", ("fleurs-asr", "mls", "voxpopuli", "babel")),
            Variant("suites:speech_translation", both(TEXT), "bleu, from 0 to 100", ("covost2",)),
        ),
        {
            "bleu_kwargs": _nested(SACREBLEU_OPTIONS, "sacrebleu's options"),
            "wer_kwargs": _nested(WER_OPTIONS, "wer's options"),
            **ACCENTS,
        },
        differences="Words are split as by wer and sacrebleu. concatenate_texts is accepted; evaluate crashes.",
    ),
)
