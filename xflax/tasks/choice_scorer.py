"""Accuracy, where several items may share a passage and are then resampled together."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.predictions import read_labels
from xflax.formats.text import join_lines, read_json_lines
from xflax.progress import log
from xflax.tasks.scorers import Accuracy, if_enough, passages_of

NO_CHOICE = -1


class _Listed(list[Any]):
    """Labels or predictions, with what else is known of each item. What is not known is empty."""

    def __init__(self, values: Iterable[Any], **known: Sequence[Any]) -> None:
        super().__init__(values)
        self.known = {name: own for name, own in known.items() if None not in own}


def _is_choice(label: Any) -> bool:
    return isinstance(label, int | float) and label >= 0 and label % 1 == 0


def _known(values: Sequence[Any], name: str) -> Sequence[Any]:
    return values.known.get(name, ()) if isinstance(values, _Listed) else ()


def _passages(examples: Sequence[Any]) -> list[str]:
    names = passages_of({example.id: example.text for example in examples})
    return [names[example.id] for example in examples]


@dataclass(frozen=True)
class AccuracyByPassage(Accuracy):
    """In a file of labels, a tab and the passage's name may follow each."""

    def gold(self, examples: Any) -> list[Any]:
        return _Listed((example.label for example in examples), passage=_passages(examples))

    def format_gold(self, examples: Any) -> str:
        return join_lines(f"{one.label}\t{name}" for one, name in zip(examples, _passages(examples), strict=True))

    def read_gold(self, path: Path) -> list[Any]:
        lines = [line.partition("\t") for line in read_labels(path)]
        return _Listed((label for label, _, _ in lines), passage=[passage or None for _, _, passage in lines])

    def item_ids(self, predictions: Any, gold: Any) -> list[str] | None:
        return if_enough(_known(gold, "passage"))


@dataclass(frozen=True)
class ChoiceAccuracy(AccuracyByPassage):
    """XCOPA's form: a JSON object on each line, whose `label` is the choice, from 0."""

    suffix = "jsonl"
    # How many choices each question has, for labels that do not say.
    choices: int | None = None

    def format(self, predictions: Sequence[Any]) -> str:
        return join_lines(json.dumps({"idx": index, "label": int(label)}) for index, label in enumerate(predictions))

    def format_gold(self, examples: Any) -> str:
        return join_lines(
            json.dumps({"idx": index, "label": one.label, "choices": len(one.choices), "passage": name})
            for index, (one, name) in enumerate(zip(examples, _passages(examples), strict=True))
        )

    def read(self, path: Path) -> list[Any]:
        """As in the official scorer, a label that is no choice, such as a quoted number, is a wrong one."""
        lines = [(number, one if isinstance(one, dict) else {"label": one}) for number, one in read_json_lines(path)]
        if odd := [line for line in lines if not _is_choice(line[1].get("label"))]:
            cause = f'expected a choice from 0, as in {{"label": 1}}, found {excerpt(json.dumps(odd[0][1]))}.'
            if len(odd) == len(lines):
                raise error_at(path, odd[0][0], cause)
            log.warning(f"{path}, line {odd[0][0]}: {cause} {len(odd)} such lines count as errors.")
        known = {name: [record.get(name) for _, record in lines] for name in ("idx", "choices", "passage")}
        labels: list[Any] = [record.get("label") for _, record in lines]
        return _Listed((int(label) if _is_choice(label) else NO_CHOICE for label in labels), **known)

    def read_gold(self, path: Path) -> list[Any]:
        if NO_CHOICE in (gold := self.read(path)):
            raise UserError(f"{path}: item {gold.index(NO_CHOICE) + 1} has no choice as its label.")
        self._check_range(gold, gold, path)
        return gold

    def classes(self, values: Sequence[Any]) -> list[str]:
        return list(map(str, values))

    def check(self, predictions: Sequence[Any], gold: Sequence[Any], path: Path) -> None:
        if len(predictions) != len(gold):
            raise UserError(f"{path}: has {len(predictions)} predictions, but there are {len(gold)} labels.")
        self.check_order(_known(predictions, "idx"), gold, path)
        self._check_range(predictions, gold, path)

    def check_order(self, indexes: Sequence[Any], gold: Sequence[Any], path: Path) -> None:
        given, wanted = list(map(str, indexes)), list(map(str, _known(gold, "idx")))
        if given != wanted and sorted(given) == sorted(wanted):
            raise UserError(f"{path}: its lines are in another order than the labels, by their idx. Sort them.")

    def counts(self, gold: Sequence[Any]) -> Sequence[int | None]:
        """How many choices each question has, where that is known."""
        counts = _known(gold, "choices") or [self.choices] * len(gold)
        return [count if isinstance(count, int) else None for count in counts]

    def _check_range(self, values: Sequence[int], gold: Sequence[int], path: Path) -> None:
        for item, (value, count) in enumerate(zip(values, self.counts(gold), strict=True), 1):
            if count is not None and value >= count:
                hint = " Does the file count from 1?" * (0 not in values)
                raise UserError(f"{path}: item {item} is {value}, but its choices count from 0 to {count - 1}.{hint}")
