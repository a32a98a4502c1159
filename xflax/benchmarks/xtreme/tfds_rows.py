"""Examples as the rows of xflax's own TFDS data sets, and back. TFDS shuffles, so each row carries its index."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xflax.formats.examples import Answer, Bitext, Question, TaggedSentence, TextExample
from xflax.tasks.task import Task

Row = dict[str, Any]
# TFDS's name for each split.
SPLIT_NAMES = {"train": "train", "dev": "validation", "test": "test"}


def features(tfds: Any, task: Task) -> Any:
    kinds, text = tfds.features, tfds.features.Text
    by_example = {
        TextExample: lambda: {"sentence1": text(), "sentence2": text(), "label": kinds.ClassLabel(names=task.labels)},
        # "_" is an untagged word of Universal Dependencies.
        TaggedSentence: lambda: {
            "tokens": kinds.Sequence(text()),
            "tags": kinds.Sequence(kinds.ClassLabel(names=task.labels + (("_",) if task.name == "udpos" else ()))),
        },
        Question: lambda: {
            "question": text(),
            "context": text(),
            "answers": kinds.Sequence({"text": text(), "answer_start": kinds.Scalar(np.int32)}),
        },
        Bitext: lambda: {
            "language": text(),
            "sentence": text(),
            "translations": kinds.Sequence({"id": text(), "index": kinds.Scalar(np.int32)}),
        },
    }
    return kinds.FeaturesDict({"index": kinds.Scalar(np.int32), "id": text(), **by_example[task.family.example]()})


def to_rows(examples: Any) -> Iterator[Row]:
    rows = _sentence_rows(examples) if isinstance(examples, Bitext) else map(_row, examples)
    return ({"index": index, **row} for index, row in enumerate(rows))


def from_rows(task: Task, language: str, shuffled: Sequence[Row]) -> Any:
    rows = sorted(shuffled, key=lambda row: row["index"])
    if task.family.example is TextExample:
        return [TextExample(row["id"], language, row["sentence1"], row["sentence2"], row["label"]) for row in rows]
    if task.family.example is TaggedSentence:
        return [TaggedSentence(row["id"], language, tuple(row["tokens"]), tuple(row["tags"]) or None) for row in rows]
    if task.family.example is Question:
        return [question_from(row, language) for row in rows]
    foreign, english = (
        {row["id"]: row["sentence"] for row in rows if row["language"] == side} for side in (language, "en")
    )
    pairs = sorted(
        (index, row["id"], other)
        for row in rows
        for other, index in zip(row["translations"]["id"], row["translations"]["index"], strict=True)
    )
    return Bitext(language, foreign, english, tuple(pair[1:] for pair in pairs) or None)


def question_from(row: Row, language: str) -> Question:
    """From the features that TFDS's own SQuAD-like data sets have too."""
    answers = tuple(map(Answer, row["answers"]["text"], row["answers"]["answer_start"]))
    return Question(row["id"], language, row["question"], row["context"], answers or None)


def _row(example: TextExample | TaggedSentence | Question) -> Row:
    if isinstance(example, TextExample):
        return {"id": example.id, "sentence1": example.text, "sentence2": example.second, "label": example.label or -1}
    if isinstance(example, TaggedSentence):
        return {"id": example.id, "tokens": list(example.words), "tags": list(example.label or ())}
    answers = [{"text": answer.text, "answer_start": answer.start} for answer in example.label or ()]
    return {"id": example.id, "question": example.question, "context": example.context, "answers": answers}


def _sentence_rows(bitext: Bitext) -> Iterator[Row]:
    """One row a sentence, since most of BUCC's have no translation. The foreign rows name theirs."""
    translations: dict[str, list[Row]] = {}
    for index, (foreign, english) in enumerate(bitext.label or ()):
        translations.setdefault(foreign, []).append({"id": english, "index": index})
    for language, sentences, links in ((bitext.language, bitext.foreign, translations), ("en", bitext.english, {})):
        for key, sentence in sentences.items():
            yield {"id": key, "language": language, "sentence": sentence, "translations": links.get(key, [])}
