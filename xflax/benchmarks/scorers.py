"""Prediction files in the leaderboard's formats: how each is written, read and scored."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.squad import format_squad, read_squad
from xflax.formats.tagged import read_blocks
from xflax.formats.text import join_lines, read_json, read_lines
from xflax.metrics import answers, classification, spans
from xflax.progress import log

Scores = dict[str, float]


class Scorer(ABC):
    suffix: ClassVar[str] = "tsv"
    # A task's score is the mean of these metrics. The first gives the transfer gap.
    headline: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[bool] = False
    # Whether the task's score is over all examples, rather than the mean of its languages.
    pools_examples: ClassVar[bool] = False

    def file(self, task: str, language: str, *, gold: bool) -> str:
        """Where a language's predictions, or its labels, lie in their folder."""
        return f"{task}/test-{language}.{self.suffix}"

    def official_lines(self, scores: Mapping[str, Any]) -> list[str]:
        """What the benchmark's own evaluator prints, where scripts may look for it."""
        return []

    @abstractmethod
    def format(self, predictions: Any) -> str:
        """The text of a prediction file."""

    def companions(self, predictions: Any) -> list[tuple[str, str]]:
        """(suffix, text) of further files to write beside a prediction file. A suffix, like `suffix`, has no dot."""
        return []

    @abstractmethod
    def read(self, path: Path) -> Any:
        """The predictions in a file."""

    @abstractmethod
    def score(self, predictions: Any, gold: Any, language: str) -> Scores:
        """Scores from 0 to 100."""

    def gold(self, examples: Any) -> Any:
        """The examples' labels, in the form that `score` takes."""
        return [example.label for example in examples]

    def format_gold(self, examples: Any) -> str:
        return self.format(self.gold(examples))

    def read_gold(self, path: Path) -> Any:
        return self.read(path)

    def classes(self, values: Any) -> list[str]:
        """Every class in some predictions or labels; empty if they are not classes."""
        return []

    def check(self, predictions: Any, gold: Any, path: Path) -> None:  # noqa: B027
        """Raises if the predictions from `path` do not line up with the labels."""


def _percent_prf(correct: int, predicted: int, gold: int) -> Scores:
    precision, recall, f1 = spans.precision_recall_f1(correct, predicted, gold)
    return {"f1": 100 * f1, "precision": 100 * precision, "recall": 100 * recall}


@dataclass(frozen=True)
class Accuracy(Scorer):
    """One label per line."""

    headline = ("accuracy",)

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(predictions)

    def read(self, path: Path) -> list[str]:
        return [line.strip() for line in read_lines(path)]

    def classes(self, values: Sequence[str]) -> list[str]:
        return list(values)

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        if len(predictions) != len(gold):
            raise UserError(f"{path}: has {len(predictions)} lines, but there are {len(gold)} labels.")

    def score(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> Scores:
        sides = (np.array(side, dtype=object) for side in (predictions, gold))
        return {"accuracy": 100 * classification.accuracy(*sides)["accuracy"]}


@dataclass(frozen=True)
class Alignment(Accuracy):
    """For each English sentence, the line number of its translation."""

    def gold(self, examples: Any) -> list[str]:
        translation = {english: foreign for foreign, english in examples.label}
        return [translation[english] for english in examples.english]

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        super().check(predictions, gold, path)
        if odd := [line for line in predictions if not line.isdecimal()]:
            log.warning(f"{path}: {len(odd)} lines, such as {excerpt(odd[0])}, are not bare numbers and score 0.")


@dataclass(frozen=True)
class SpanF1(Scorer):
    """One tag per line, and a blank line between sentences."""

    headline = ("f1",)
    token_accuracy: bool = False
    parse: spans.TagParser = spans.parse_prefixed

    def format(self, predictions: spans.Sentences) -> str:
        return "\n".join(join_lines(tags) for tags in predictions)

    def read(self, path: Path) -> list[list[str]]:
        # The last column, so that word-and-tag files serve as labels too.
        return [[line.strip().split("\t")[-1] or line for _, line in block] for block in read_blocks(path)]

    def classes(self, values: spans.Sentences) -> list[str]:
        return [tag for tags in values for tag in tags]

    def check(self, predictions: spans.Sentences, gold: spans.Sentences, path: Path) -> None:
        for index, (predicted, expected) in enumerate(zip(predictions, gold, strict=False)):
            if len(predicted) != len(expected):
                line = list(read_blocks(path))[index][0][0]
                cause = f"sentence {index + 1} has {len(predicted)} tags, but its labels have {len(expected)}."
                raise error_at(path, line, cause)
        if len(predictions) != len(gold):
            raise UserError(f"{path}: has {len(predictions)} sentences, but the labels have {len(gold)}.")

    def score(self, predictions: spans.Sentences, gold: spans.Sentences, language: str) -> Scores:
        counts = spans.count_spans(predictions, gold, self.parse)
        scores = _percent_prf(counts.correct.sum(), counts.predicted.sum(), counts.gold.sum())
        if self.token_accuracy:
            by_token = Accuracy().score(self.classes(predictions), self.classes(gold), language)
            scores["token_accuracy"] = by_token["accuracy"]
        return scores


@dataclass(frozen=True)
class MinedPairs(Scorer):
    """A foreign id, a tab and an English id per line, compared as sets."""

    headline = ("f1",)

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(predictions)

    def read(self, path: Path) -> list[str]:
        # As in the official scorer, a blank line is a wrong pair, even at the end.
        return [line.strip() for line in read_lines(path, keep_closing_blanks=True)]

    def gold(self, examples: Any) -> list[str]:
        return ["\t".join(pair) for pair in examples.label]

    def score(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> Scores:
        predicted, expected = set(predictions), set(gold)
        return _percent_prf(len(predicted & expected), len(predicted), len(expected))


@dataclass(frozen=True)
class AnswerOverlap(Scorer):
    """A JSON object from question id to answer. Labels are SQuAD JSON."""

    suffix = "json"
    headline = ("exact_match", "f1")
    mlqa_rules: bool = False

    def format(self, predictions: dict[str, str]) -> str:
        return json.dumps(predictions, ensure_ascii=False, indent=1) + "\n"

    def read(self, path: Path) -> dict[str, str]:
        predictions = read_json(path)
        if not isinstance(predictions, dict):
            raise UserError(f"{path}: expected a JSON object from question id to answer.")
        for key, answer in predictions.items():
            if not isinstance(answer, str):
                raise UserError(f"{path}: the answer to {excerpt(key)} is not a string.")
        return predictions

    def gold(self, examples: Any) -> dict[str, list[str]]:
        return {example.id: [answer.text for answer in example.label or ()] or [""] for example in examples}

    def format_gold(self, examples: Any) -> str:
        return format_squad(examples)

    def read_gold(self, path: Path) -> dict[str, list[str]]:
        questions = read_squad(path, "", check_offsets=False)
        return self.gold(questions) if any(question.label for question in questions) else {}

    def check(self, predictions: dict[str, str], gold: dict[str, list[str]], path: Path) -> None:
        if missing := len(gold.keys() - predictions.keys()):
            log.warning(f"{path}: {missing} of {len(gold)} questions have no answer; each scores 0.")

    def score(self, predictions: dict[str, str], gold: dict[str, list[str]], language: str) -> Scores:
        tokenize = partial(answers.mlqa_tokens, language=language) if self.mlqa_rules else answers.squad_tokens
        answered = [key for key in gold if key in predictions]
        results = [answers.score_answer(predictions[key], gold[key], tokenize) for key in answered]
        return {
            "exact_match": 100 * sum(exact for exact, _ in results) / len(gold),
            "f1": 100 * sum(f1 for _, f1 in results) / len(gold),
        }
