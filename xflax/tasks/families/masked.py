"""Masked language modelling, scored by the loss on held-out text."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xflax.formats.corpus import format_corpus, read_corpus
from xflax.formats.examples import TextExample
from xflax.formats.text import read_json
from xflax.tasks.families.base import Family
from xflax.tasks.scorers import ScoreArrays, Scorer, Scores

_LOSSES = ("loss", "loss_without_adapter")

Losses = dict[str, Any]


@dataclass(frozen=True)
class HeldOutLoss(Scorer):
    """The "predictions" are mean losses, and the "labels" the held-out texts themselves.

    Under `by_text`, each text has its count of masked pieces and its summed loss, and perhaps that with no adapter.
    """

    suffix = "json"
    headline = ("loss",)
    lower_is_better = True

    def file(self, task: str, language: str, *, gold: bool) -> str:
        return f"{task}/{'held_out' if gold else 'losses'}.json"

    def format(self, predictions: Losses) -> str:
        return json.dumps(predictions) + "\n"

    def read(self, path: Path) -> Losses:
        return read_json(path)

    def format_gold(self, examples: Sequence[TextExample]) -> str:
        return format_corpus(self.gold(examples))

    def read_gold(self, path: Path) -> list[str]:
        return read_corpus(path)

    def tally(self, predictions: Losses, gold: Sequence[str], language: str) -> np.ndarray | None:
        by_text = predictions.get("by_text", {})
        names = ["pieces", *(name for name in _LOSSES if name in predictions)]
        return np.column_stack([by_text[name] for name in names]) if by_text.keys() >= set(names) else None

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        losses = dict(zip(_LOSSES, totals[1:] / np.maximum(totals[0], 1), strict=False))
        return losses | {"perplexity": np.exp(losses["loss"])}

    def score(self, predictions: Losses, gold: Sequence[str], language: str) -> Scores:
        losses = {name: predictions[name] for name in _LOSSES if name in predictions}
        return losses | {"perplexity": math.exp(losses["loss"])}


class Masked(Family):
    name, example, scorer = "masked", TextExample, HeldOutLoss()
    objective = "xflax.learners.encoder.masked:Masked"
    transfer_settings, labels_text, prediction = ("zero-shot",), False, None

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TextExample(key, "en", " ".join(words))
