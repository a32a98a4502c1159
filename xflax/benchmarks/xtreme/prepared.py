"""The prepared layout: which files hold a split, and what they say."""

from dataclasses import replace
from typing import Any

from xflax.formats.examples import Bitext
from xflax.formats.pairs import format_pairs
from xflax.formats.squad import format_squad
from xflax.formats.tagged import format_tagged
from xflax.formats.text import join_lines
from xflax.tasks.scorers import Alignment
from xflax.tasks.task import Task


def count(examples: Any) -> int:
    return len(examples.english if isinstance(examples, Bitext) else examples)


def is_labelled(examples: Any) -> bool:
    return all(example.label is not None for example in ([examples] if isinstance(examples, Bitext) else examples))


def without_labels(examples: Any) -> Any:
    if isinstance(examples, Bitext):
        return replace(examples, label=None)
    return [replace(example, label=None) for example in examples]


def prepared_texts(task: Task, split: str, language: str, examples: Any) -> dict[str, str]:
    """The text of each file in the task's folder, by name. No test file holds a label."""
    if split == "test":
        examples = without_labels(examples)
    if not isinstance(examples, Bitext):
        formats: dict[str, Any] = {"classify": format_pairs, "tag": format_tagged, "span": format_squad}
        return {f"{split}-{language}.{task.scorer.suffix}": formats[task.family](examples)}
    sides = {language: examples.foreign, "en": examples.english}
    if isinstance(task.scorer, Alignment):
        return {f"{language}-en.{side}": join_lines(sentences.values()) for side, sentences in sides.items()}
    rows = {side: tuple(sentences.items()) for side, sentences in sides.items()}
    if examples.label is not None:
        rows["gold"] = examples.label
    return {f"{language}-en.{split}.{ending}": join_lines(map("\t".join, pairs)) for ending, pairs in rows.items()}
