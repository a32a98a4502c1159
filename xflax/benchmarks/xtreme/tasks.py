"""XTREME's nine tasks."""

from dataclasses import replace

from xflax.benchmarks.xtreme import classification, languages, question_answering, retrieval, tagging
from xflax.benchmarks.xtreme.translations import PairReader, QuestionReader, TagReader
from xflax.metrics.spans import parse_prefixed_2020
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import Accuracy, Alignment, AnswerOverlap, MinedPairs, SpanF1
from xflax.tasks.task import Task

_TASKS = (
    Task(
        "xnli",
        FAMILIES["classify"],
        languages.XNLI,
        PairReader(classification.read_xnli, classification.XNLI_LABELS),
        Accuracy(),
        labels=classification.XNLI_LABELS,
        archives=("XNLI-1.0.zip", "XNLI-MT-1.0.zip"),
        expected_files="XNLI-1.0.zip and XNLI-MT-1.0.zip, their contents, or <split>-<language>.tsv",
    ),
    Task(
        "pawsx",
        FAMILIES["classify"],
        languages.PAWSX,
        PairReader(classification.read_pawsx, classification.PAWSX_LABELS),
        Accuracy(),
        labels=classification.PAWSX_LABELS,
        archives=("x-final.tar.gz",),
        expected_files="x-final.tar.gz, its contents (en/train.tsv, ...), or <split>-<language>.tsv",
    ),
    Task(
        "udpos",
        FAMILIES["tag"],
        languages.UDPOS,
        TagReader(tagging.read_udpos, tagging.UDPOS_FILE_TAGS),
        SpanF1(token_accuracy=True),
        labels=tagging.UDPOS_TAGS,
        paper_era_scorer=SpanF1(token_accuracy=True, parse=parse_prefixed_2020),
        archives=("ud-treebanks-v2.[57].tgz",),
        expected_files="ud-treebanks-v2.5.tgz, its .conllu files, or <split>-<language>.tsv",
    ),
    Task(
        "panx",
        FAMILIES["tag"],
        languages.PANX,
        TagReader(tagging.read_panx, tagging.PANX_TAGS),
        SpanF1(),
        labels=tagging.PANX_TAGS,
        archives=("AmazonPhotos.zip", "panx_dataset.tar", "panx_dataset.zip", "??.tar.gz"),
        expected_files="panx_dataset.zip or .tar, <language>.tar.gz, <language>/<split>, or <split>-<language>.tsv",
    ),
    Task(
        "xquad",
        FAMILIES["span"],
        languages.XQUAD,
        QuestionReader(question_answering.read_xquad),
        AnswerOverlap(),
        dev_is_test=True,
        shared_folders=("squad",),
        expected_files="xquad.<language>.json, and SQuAD's train-v1.1.json",
    ),
    Task(
        "mlqa",
        FAMILIES["span"],
        languages.MLQA,
        QuestionReader(question_answering.read_mlqa),
        AnswerOverlap(mlqa_rules=True),
        dev_is_test=True,
        archives=("MLQA_V1.zip",),
        shared_folders=("squad",),
        expected_files="MLQA_V1.zip or its test-context-*.json files, and SQuAD's train-v1.1.json",
    ),
    Task(
        "tydiqa",
        FAMILIES["span"],
        languages.TYDIQA,
        QuestionReader(question_answering.read_tydiqa),
        AnswerOverlap(),
        dev_is_test=True,
        archives=("tydiqa-goldp-v1.1-dev.tgz",),
        expected_files="tydiqa-goldp-v1.1-train.json, and tydiqa-goldp-v1.1-dev.tgz or its contents",
    ),
    Task(
        "bucc2018",
        FAMILIES["retrieve"],
        languages.BUCC,
        retrieval.read_bucc,
        MinedPairs(),
        archives=("bucc2018-*-gold.tar.bz2",),
        expected_files="bucc2018-<language>-en.{sample,training}-gold.tar.bz2, or their contents",
    ),
    Task(
        "tatoeba",
        FAMILIES["retrieve"],
        languages.TATOEBA,
        retrieval.read_tatoeba,
        Alignment(),
        archives=("LASER*.zip", "main.zip"),
        expected_files="LASER-main.zip, its tatoeba.<xxx>-eng.* files, or <language>-en.{<language>,en}",
    ),
)
TASKS = tuple(replace(task, is_xtreme=True) for task in _TASKS)
