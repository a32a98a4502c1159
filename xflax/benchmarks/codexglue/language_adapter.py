"""The task that trains a language adapter: masked-LM on any code or prose."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.corpus import SUFFIXES, format_corpus, read_corpus
from xflax.formats.examples import TextExample
from xflax.formats.text import read_json
from xflax.tasks.scorers import ScoreArrays, Scorer, Scores
from xflax.tasks.task import Task

# A text's split follows from its hash, so copies of one text never straddle training and held-out data.
_PERCENTILES = {"test": range(10), "dev": range(10, 12), "train": range(12, 100)}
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


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if not (paths := _corpus_files(folder)):
        return None
    texts = [text for path in paths for text in read_corpus(path)]
    if blank := sum(not text.strip() for text in texts):
        folder.note(f"left out {blank} empty texts")
    chosen = [text for text in texts if text.strip() and _percentile(text) in _PERCENTILES[split]]
    if not chosen:
        raise UserError(f"{folder.home}: {len(texts)} texts are too few to leave any for the {split} split.")
    return [TextExample(str(index), language, text, label=text) for index, text in enumerate(chosen)]


def _percentile(text: str) -> int:
    return zlib.crc32(" ".join(text.split()).encode(errors="replace")) % 100


def _corpus_files(folder: DataFolder) -> list[Path]:
    """--data itself if it is a file; else the files in its adapter-training folder, or at its top."""
    if folder.root.exists() and not folder.root.is_dir():
        return [folder.used(folder.root)]
    home = folder.home / "adapter-training" if (folder.home / "adapter-training").is_dir() else folder.home
    paths = sorted(home.iterdir()) if home.is_dir() else []
    wanted = (path for path in paths if path.name.lower().removesuffix(".gz").endswith(SUFFIXES))
    return [folder.used(path) for path in wanted if not path.name.lower().startswith((".", "readme", "license"))]


TASK = Task(
    "language_adapter",
    "masked",
    ("text",),
    _read,
    HeldOutLoss(),
    source_language="text",
    expected_files=f"{', '.join(SUFFIXES)} files of code or text, or give one such file",
)
