"""A new benchmark with a scorer of its own: two tasks on the quickstart's sample, and their mean.

python examples/new_benchmark.py
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from xflax import TextExample, extend, launch

LANGUAGES = ("en", "de", "es")
TOPICS = ("food", "health", "sport", "weather")


def read_topics(folder: extend.DataFolder, split: str, language: str) -> list[TextExample] | None:
    """A file that `folder` finds is hashed, so a run notices when it changes."""
    if not (path := folder.find(f"{split}-{language}.tsv")):
        return None
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    return [TextExample(str(number), language, text, label=topic) for number, (topic, text) in enumerate(rows)]


def read_outdoors(folder: extend.DataFolder, split: str, language: str) -> list[TextExample] | None:
    examples = read_topics(folder, split, language)
    return examples and [replace(one, label="yes" if one.label in TOPICS[2:] else "no") for one in examples]


class MacroF1(extend.Accuracy):
    """It keeps Accuracy's files. For each topic, an item counts as right, as predicted and as gold."""

    headline = ("macro_f1",)

    def tally(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> np.ndarray:
        predicted, expected = (np.array(side)[:, None] == np.array(TOPICS) for side in (predictions, gold))
        return np.hstack([predicted & expected, predicted, expected]).astype(int)

    def from_totals(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        right, predicted, expected = np.split(totals, 3)
        return {"macro_f1": (200 * right / np.maximum(predicted + expected, 1)).mean(0)}


CLASSIFY = extend.FAMILIES["classify"]
extend.register_benchmark(
    extend.Benchmark(
        "Everyday",
        tasks=[
            extend.Task("topic", CLASSIFY, LANGUAGES, read_topics, MacroF1(), labels=TOPICS),
            extend.Task("outdoors", CLASSIFY, LANGUAGES, read_outdoors, extend.Accuracy(), labels=("no", "yes")),
        ],
        groups={"everyday": ("topic", "outdoors")},
        overall="everyday",
        counts={(task, "test"): {"*": 40} for task in ("topic", "outdoors")},
    )
)

CONFIG = """
import new_benchmark
Run.tasks = ['topic', 'outdoors']
Run.out = 'runs/everyday'
Data.folder = 'configs/samples/quickstart'
"""

if __name__ == "__main__":
    sys.exit(launch.main(["--gin_file=configs/quickstart.gin", f"--gin_bindings={CONFIG}", *sys.argv[1:]]))
