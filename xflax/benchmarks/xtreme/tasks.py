"""XTREME's nine tasks and four groups."""

from xflax.benchmarks.xtreme import classification, languages, question_answering, retrieval, tagging
from xflax.benchmarks.xtreme.translations import PairReader, QuestionReader, TagReader
from xflax.tasks.scorers import Accuracy, Alignment, AnswerOverlap, MinedPairs, SpanF1
from xflax.tasks.task import Task

TASKS = (
    Task(
        "xnli",
        "classify",
        languages.XNLI,
        PairReader(classification.read_xnli, classification.XNLI_LABELS),
        Accuracy(),
        labels=classification.XNLI_LABELS,
        archives=("XNLI-1.0.zip", "XNLI-MT-1.0.zip"),
        expected_files="XNLI-1.0.zip and XNLI-MT-1.0.zip, their contents, or <split>-<language>.tsv",
    ),
    Task(
        "pawsx",
        "classify",
        languages.PAWSX,
        PairReader(classification.read_pawsx, classification.PAWSX_LABELS),
        Accuracy(),
        labels=classification.PAWSX_LABELS,
        archives=("x-final.tar.gz",),
        expected_files="x-final.tar.gz, its contents (en/train.tsv, ...), or <split>-<language>.tsv",
    ),
    Task(
        "udpos",
        "tag",
        languages.UDPOS,
        TagReader(tagging.read_udpos, tagging.UDPOS_FILE_TAGS),
        SpanF1(token_accuracy=True),
        labels=tagging.UDPOS_TAGS,
        archives=("ud-treebanks-v2.5.tgz",),
        expected_files="ud-treebanks-v2.5.tgz, its .conllu files, or <split>-<language>.tsv",
    ),
    Task(
        "panx",
        "tag",
        languages.PANX,
        TagReader(tagging.read_panx, tagging.PANX_TAGS),
        SpanF1(),
        labels=tagging.PANX_TAGS,
        archives=("AmazonPhotos.zip", "panx_dataset.tar", "??.tar.gz"),
        expected_files="panx_dataset.tar, <language>.tar.gz, <language>/<split>, or <split>-<language>.tsv",
    ),
    Task(
        "xquad",
        "span",
        languages.XQUAD,
        QuestionReader(question_answering.read_xquad),
        AnswerOverlap(),
        shared_folders=("squad",),
        expected_files="xquad.<language>.json, and SQuAD's train-v1.1.json",
    ),
    Task(
        "mlqa",
        "span",
        languages.MLQA,
        QuestionReader(question_answering.read_mlqa),
        AnswerOverlap(mlqa_rules=True),
        archives=("MLQA_V1.zip",),
        shared_folders=("squad",),
        expected_files="MLQA_V1.zip or its test-context-*.json files, and SQuAD's train-v1.1.json",
    ),
    Task(
        "tydiqa",
        "span",
        languages.TYDIQA,
        QuestionReader(question_answering.read_tydiqa),
        AnswerOverlap(),
        archives=("tydiqa-goldp-v1.1-dev.tgz",),
        expected_files="tydiqa-goldp-v1.1-train.json, and tydiqa-goldp-v1.1-dev.tgz or its contents",
    ),
    Task(
        "bucc2018",
        "retrieve",
        languages.BUCC,
        retrieval.read_bucc,
        MinedPairs(),
        archives=("bucc2018-*-gold.tar.bz2",),
        expected_files="bucc2018-<language>-en.{sample,training}-gold.tar.bz2, or their contents",
    ),
    Task(
        "tatoeba",
        "retrieve",
        languages.TATOEBA,
        retrieval.read_tatoeba,
        Alignment(),
        archives=("LASER*.zip", "main.zip"),
        expected_files="LASER-main.zip, its tatoeba.<xxx>-eng.* files, or <language>-en.{<language>,en}",
    ),
)

GROUPS = {
    "classification": ("pawsx", "xnli"),
    "tagging": ("panx", "udpos"),
    "qa": ("xquad", "mlqa", "tydiqa"),
    "retrieval": ("bucc2018", "tatoeba"),
    "all_task": tuple(task.name for task in TASKS),
}
