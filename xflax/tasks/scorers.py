"""Prediction files in the leaderboard's formats: how each is written, read and scored."""

import json
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.examples import Question
from xflax.formats.predictions import (
    INVALID,
    check_sides,
    check_spelling,
    read_id_pairs,
    read_labels,
    read_tags,
    why_miscounted,
)
from xflax.formats.squad import format_squad, read_squad
from xflax.formats.tagged import read_blocks
from xflax.formats.text import join_lines, read_json
from xflax.metrics import answers, spans
from xflax.progress import log
from xflax.tasks.resampling import Tally

Scores = dict[str, float]
# Each metric for many test sets at once, such as the resamples of a bootstrap.
ScoreArrays = dict[str, np.ndarray]

# Resampling fewer passages than this gives worse intervals than resampling their items does.
_FEWEST_PASSAGES = 30


@dataclass(frozen=True)
class Reading:
    """How `xflax score` was told to read another system's file."""

    column: str | None = None
    id_column: str | None = None
    # Whether a malformed or missing item counts as wrong, rather than have its file refused.
    is_lenient: bool = False


class Scorer(ABC):
    """A subclass gives `tally` and `from_totals`, from which follow its scores, their intervals and paired tests.

    One whose scores are no function of sums over items gives `score` instead, and has no intervals.
    """

    suffix: ClassVar[str] = "tsv"
    # A task's score is the mean of these metrics. The first gives the transfer gap.
    headline: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[bool] = False
    # Whether the task's score is over all examples, rather than the mean of its languages.
    pools_examples: ClassVar[bool] = False

    def file(self, task: str, language: str, *, gold: bool) -> str:
        """Where a language's predictions, or its labels, lie in their folder."""
        return f"{task}/test-{language}.{self.suffix}"

    def locate(self, root: Path, task: str, language: str, *, gold: bool) -> Path:
        """The file to read, where it may have another name or place than `file` gives. It need not exist."""
        return root / self.file(task, language, gold=gold)

    def for_settings(self, experiment: Experiment) -> "Scorer":
        """This scorer, with any options that a run's settings give it. `option_files` must keep them."""
        return self

    def for_labels_in(self, folder: Path) -> "Scorer":
        """This scorer, with any options that lie in the task's folder of labels."""
        return self

    def option_files(self, golds: Sequence[Any]) -> dict[str, str]:
        """The name and text of each file that `for_labels_in` needs for these labels. An empty one is removed."""
        return {}

    def caveats(self, gold: Any, path: Path, language: str) -> list[str]:
        """Why the labels from `path` are not the whole test set."""
        return []

    def doubts(self, predictions: Any, gold: Any, language: str) -> list[str]:
        """Why a language's score is not what it seems. Each makes it partial."""
        return []

    def warnings(self, predictions: Any, gold: Any, language: str) -> list[str]:
        """What a reader of a language's score should know, though it is whole. These quote no data."""
        return []

    def item_results(self, predictions: Any, gold: Any, language: str) -> list[dict[str, Any]] | None:
        """For each item `right`, and what else items/ says of it, where only the scorer can tell."""
        return None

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

    def read_other(self, path: Path, gold: Any, reading: Reading) -> Any:
        """Another system's predictions in a format of this scorer's own. None if it can only `read` them."""
        return None

    def tally(self, predictions: Any, gold: Any, language: str) -> np.ndarray | None:
        """A row of counts for each test item, in the labels' order. Rows are what the bootstrap resamples.

        The columns must depend on the labels alone, so that two systems' tallies line up.
        """
        return None

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        """Scores from sums of rows. `totals[column]` has one sum per test set, and may be 0: see `percent`."""
        raise NotImplementedError(f"{type(self).__name__} has a tally, so it needs from_totals.")

    def item_ids(self, predictions: Any, gold: Any) -> list[str] | None:
        """A name for each row of the tally, where rows are matched by name. Rows of one name are drawn together."""
        return None

    def score(self, predictions: Any, gold: Any, language: str) -> Scores:
        """Scores from 0 to 100."""
        if (tally := self.tally(predictions, gold, language)) is None:
            raise NotImplementedError(f"{type(self).__name__} needs tally and from_totals, or score.")
        return self.score_tally(tally)

    def as_tally(self, rows: np.ndarray, ids: Sequence[str] | None = None) -> Tally:
        return Tally(rows, ids)

    def score_tally(self, tally: np.ndarray) -> Scores:
        totals = self.as_tally(tally).totals
        return {metric: float(values[0]) for metric, values in self.from_totals(totals).items()}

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

    def check(self, predictions: Any, gold: Any, path: Path) -> None:
        """Raises if the predictions from `path` do not line up with the labels."""
        if isinstance(predictions, list) and len(predictions) != len(gold):
            raise UserError(f"{path}: has {len(predictions)} predictions, but there are {len(gold)} labels.")


def scorer_name(scorer: Scorer) -> str:
    return repr(scorer) if is_dataclass(scorer) and " at 0x" not in repr(scorer) else type(scorer).__qualname__


def passages_of(texts: Mapping[str, Hashable]) -> dict[str, str]:
    """For each id, the lowest that has the same text. Translations of a passage thus get one name."""
    lowest = {texts[key]: key for key in sorted(texts, reverse=True)}
    return {key: lowest[text] for key, text in texts.items()}


def if_enough(passages: Sequence[str]) -> list[str] | None:
    """As `item_ids`. A passage's items tend to fail together, so they are drawn as one."""
    return list(passages) if len(set(passages)) >= _FEWEST_PASSAGES else None


def percent(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where the whole is 0."""
    return 100 * part / np.where(whole == 0, 1, whole)


def _percent_prf(correct: np.ndarray, predicted: np.ndarray, gold: np.ndarray) -> ScoreArrays:
    return {
        "f1": percent(2 * correct, predicted + gold),
        "precision": percent(correct, predicted),
        "recall": percent(correct, gold),
    }


@dataclass(frozen=True)
class Accuracy(Scorer):
    """One label per line."""

    headline = ("accuracy",)

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(predictions)

    def read(self, path: Path) -> list[str]:
        return read_labels(path)

    def classes(self, values: Sequence[str]) -> list[str]:
        return list(values)

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        if len(predictions) != len(gold):
            cause = why_miscounted(predictions, gold)
            raise UserError(f"{path}: has {len(predictions)} lines, but there are {len(gold)} labels.{cause}")
        check_spelling(path, predictions, gold)

    def is_right(self, predicted: str, gold: str) -> bool:
        return predicted == gold

    def tally(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> np.ndarray:
        right = [self.is_right(*pair) for pair in zip(predictions, gold, strict=True)]
        return np.column_stack([right, np.ones(len(right))])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return {"accuracy": percent(totals[0], totals[1])}


@dataclass(frozen=True)
class Alignment(Accuracy):
    """For each English sentence, the line number of its translation."""

    def gold(self, examples: Any) -> list[str]:
        translation = {english: foreign for foreign, english in examples.label}
        return [translation[english] for english in examples.english]

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        super().check(predictions, gold, path)
        if odd := [line for line in predictions if not line.isdecimal() and line != INVALID]:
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
        return read_tags(path)

    def classes(self, values: spans.Sentences) -> list[str]:
        return [tag for tags in values for tag in tags]

    def check(self, predictions: spans.Sentences, gold: spans.Sentences, path: Path) -> None:
        self.check_lengths(predictions, gold, path)
        check_spelling(path, self.classes(predictions), self.classes(gold))

    @staticmethod
    def check_lengths(predictions: spans.Sentences, gold: spans.Sentences, path: Path) -> None:
        for index, (predicted, expected) in enumerate(zip(predictions, gold, strict=False)):
            if len(predicted) != len(expected):
                line = [number for block in read_blocks(path) for number, _ in block][sum(map(len, gold[:index]))]
                cause = f"sentence {index + 1} has {len(predicted)} tags, but its labels have {len(expected)}."
                raise error_at(path, line, cause)
        if len(predictions) != len(gold):
            raise UserError(f"{path}: has {len(predictions)} sentences, but the labels have {len(gold)}.")

    def tally(self, predictions: spans.Sentences, gold: spans.Sentences, language: str) -> np.ndarray:
        """By sentence: correct, predicted and gold spans, and then correct tags and all tags."""
        counts = _spans_by_sentence(predictions, gold, self.parse)
        if not self.token_accuracy:
            return counts
        right = [sum(map(operator.eq, *pair)) for pair in zip(predictions, gold, strict=True)]
        return np.column_stack([counts, right, list(map(len, gold))])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        scores = _percent_prf(*totals[:3])
        return scores | ({"token_accuracy": percent(totals[3], totals[4])} if self.token_accuracy else {})


def _spans_by_sentence(predictions: spans.Sentences, gold: spans.Sentences, parse: spans.TagParser) -> np.ndarray:
    sides = []

    def find(marker: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sides.append(spans.spans_by_end(marker, kind))
        return sides[-1]

    spans.count_spans(predictions, gold, lambda tag: parse("O" if tag == INVALID else tag), find)
    (gold_type, gold_start), (predicted_type, predicted_start) = sides
    correct = (gold_type >= 0) & (gold_type == predicted_type) & (gold_start == predicted_start)
    starts = np.cumsum([0, *(len(tags) + 1 for tags in gold)])[:-1]
    return np.add.reduceat(np.column_stack([correct, predicted_type >= 0, gold_type >= 0]), starts, dtype=np.int64)


@dataclass(frozen=True)
class MinedPairs(Scorer):
    """A foreign id, a tab and an English id per line, compared as sets."""

    headline = ("f1",)

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(predictions)

    def read(self, path: Path) -> list[str]:
        return read_id_pairs(path)

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        check_sides(path, predictions, gold)

    def gold(self, examples: Any) -> list[str]:
        return ["\t".join(pair) for pair in examples.label]

    def item_ids(self, predictions: Sequence[str], gold: Sequence[str]) -> list[str]:
        """The foreign sentences that are in some pair. The others add nothing to any count."""
        return sorted({_foreign_id(pair) for pair in (*predictions, *gold)})

    def tally(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> np.ndarray:
        predicted, expected = set(predictions), set(gold)
        columns = [Counter(map(_foreign_id, pairs)) for pairs in (predicted & expected, predicted, expected)]
        return np.array([[column[key] for key in self.item_ids(predictions, gold)] for column in columns]).T

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return _percent_prf(*totals)


def _foreign_id(pair: str) -> str:
    return pair.partition("\t")[0]


class _Answers(dict[str, list[str]]):
    """Gold answers by question id. `paragraphs` has for each id the lowest id of its paragraph."""

    def __init__(self, questions: Sequence[Question]) -> None:
        super().__init__((one.id, [answer.text for answer in one.label or ()] or [""]) for one in questions)
        self.paragraphs = passages_of({one.id: one.context for one in questions})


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
        return _Answers(examples)

    def format_gold(self, examples: Any) -> str:
        return format_squad(examples)

    def read_gold(self, path: Path) -> dict[str, list[str]]:
        questions = read_squad(path, "", check_offsets=False)
        return self.gold(questions) if any(question.label for question in questions) else {}

    def check(self, predictions: dict[str, str], gold: dict[str, list[str]], path: Path) -> None:
        if missing := len(gold.keys() - predictions.keys()):
            log.warning(f"{path}: {missing} of {len(gold)} questions have no answer; each scores 0.")

    def item_ids(self, predictions: dict[str, str], gold: dict[str, list[str]]) -> list[str]:
        return if_enough(list(gold.paragraphs.values()) if isinstance(gold, _Answers) else []) or list(gold)

    def tally(self, predictions: dict[str, str], gold: dict[str, list[str]], language: str) -> np.ndarray:
        tokenize = self._tokenizer(language)
        rows = [
            answers.score_answer(predictions[key], expected, tokenize) if key in predictions else (0.0, 0.0)
            for key, expected in gold.items()
        ]
        return np.column_stack([rows, np.ones(len(rows))])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        exact, f1, questions = totals
        return {"exact_match": percent(exact, questions), "f1": percent(f1, questions)}

    def _tokenizer(self, language: str) -> answers.AnswerTokenizer:
        return partial(answers.mlqa_tokens, language=language) if self.mlqa_rules else answers.squad_tokens
