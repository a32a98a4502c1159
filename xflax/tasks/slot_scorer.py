"""MASSIVE's scores of intents and slots."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.predictions import check_spelling
from xflax.formats.text import join_lines, read_json_lines
from xflax.tasks.scorers import ScoreArrays, Scorer, percent

OUTSIDE = "O"

# Has an `intent`, and in `slots` each word's slot or OUTSIDE.
Parse = Mapping[str, Any]


def is_parse(value: Any) -> bool:
    if not isinstance(value, Mapping) or not isinstance(value.get("slots"), list | tuple):
        return False
    return all(isinstance(name, str) for name in (value.get("intent"), *value["slots"]))


def spans_of(slots: Sequence[str]) -> list[tuple[str, int, int]]:
    """(slot, start, end). As in the authors' scorer, neighbouring words of one slot are one span."""
    runs = [(slot, [place for place, _ in run]) for slot, run in itertools.groupby(enumerate(slots), lambda x: x[1])]
    return [(slot, places[0], places[-1] + 1) for slot, places in runs if slot != OUTSIDE]


@dataclass(frozen=True)
class IntentsAndSlots(Scorer):
    """A JSON object on each line, such as {"intent": "alarm_set", "slots": ["O", "O", "time"]}."""

    suffix = "jsonl"
    headline = ("exact_match",)

    def format(self, predictions: Sequence[Parse]) -> str:
        return join_lines(json.dumps({"intent": one["intent"], "slots": list(one["slots"])}) for one in predictions)

    def read(self, path: Path) -> list[Parse]:
        lines = read_json_lines(path)
        for number, value in lines:
            if not is_parse(value):
                found = excerpt(json.dumps(value))
                raise error_at(path, number, f"expected an intent, and as slots a name for each word, found {found}.")
        return [value for _, value in lines]

    def gold(self, examples: Any) -> list[Parse]:
        return [{"intent": example.label[0], "slots": list(example.label[1:])} for example in examples]

    def check(self, predictions: Sequence[Parse], gold: Sequence[Parse], path: Path) -> None:
        super().check(predictions, gold, path)
        for item, (predicted, right) in enumerate(zip(predictions, gold, strict=True), 1):
            if (count := len(predicted["slots"])) != len(right["slots"]):
                raise UserError(f"{path}: item {item} has {count} slots, but {len(right['slots'])} words.")
        check_spelling(path, *([one["intent"] for one in side] for side in (predictions, gold)))
        slots = [[slot for one in side for slot in one["slots"]] for side in (predictions, gold)]
        if odd := [slot for slot in slots[0] if slot == "Other" or slot.startswith(("B-", "I-"))]:
            raise UserError(
                f"{path}: has the slot {odd[0]!r}. Write {OUTSIDE} outside a slot, and its bare name in it."
            )
        check_spelling(path, *slots)

    def tally(self, predictions: Sequence[Parse], gold: Sequence[Parse], language: str) -> np.ndarray:
        rows = []
        for predicted, right in zip(predictions, gold, strict=True):
            found, wanted = (set(spans_of(one["slots"])) for one in (predicted, right))
            has_intent = predicted["intent"] == right["intent"]
            rows.append((has_intent and found == wanted, has_intent, len(found & wanted), len(found) + len(wanted), 1))
        return np.array(rows)

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        exact, intents, hits, spans, items = totals
        return {
            "exact_match": percent(exact, items),
            "intent_accuracy": percent(intents, items),
            "slot_f1": percent(2 * hits, spans),
        }
