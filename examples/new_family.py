"""A new family: a number for each text, learnt by squared error and scored by Pearson's correlation.

    python examples/new_family.py --data DIR

DIR holds train.csv and test-<language>.csv, with the columns `text` and `label`.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import xflax
from xflax import extend, launch


@dataclass(frozen=True)
class RatedText:
    id: str
    language: str
    text: str
    label: float | None = None


class Rate(extend.Objective):
    """How an encoder learns it."""

    head, outputs = "sequence", ("rating",)
    pooled = ignores_word_ids = True

    def encode(self, examples: Sequence[RatedText], language: str, *, training: bool) -> extend.Encoded:
        encoded = self.framed([example.text for example in examples], language)
        if not training:
            return encoded
        ratings = np.repeat([float(example.label) for example in examples], encoded.sequences.lengths)
        return replace(encoded, sequences=encoded.sequences.with_columns(ratings=ratings))

    def loss(self, model: Any, batch: Any, key: Any) -> tuple[Any, Any]:
        picks = extend.first_tokens(batch)
        errors = model(batch, key, picks)[..., 0] - (picks * batch["ratings"][..., None]).sum(1)
        is_real = picks.any(1)
        return (is_real * errors**2).sum(), is_real.sum(dtype="float32")

    def reduce(self, model: Any, batch: Any) -> dict[str, Any]:
        return {"rating": model(batch, picks=extend.first_tokens(batch))[..., 0]}

    def decode(self, examples: Sequence[RatedText], encoded: extend.Encoded, outputs: Any) -> list[float]:
        return [round(rating, 4) for rating in outputs["rating"].tolist()]


class Pearson(extend.Scorer):
    """One number on each line. It is a function of sums over the items, so it gets intervals and paired tests."""

    headline = ("pearson",)

    def format(self, predictions: Sequence[float]) -> str:
        return "".join(f"{rating}\n" for rating in predictions)

    def read(self, path: Path) -> list[float]:
        return list(map(float, path.read_text().split()))

    def tally(self, predictions: Sequence[float], gold: Sequence[float], language: str) -> np.ndarray:
        x, y = np.array(predictions), np.array(gold)
        return np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y])

    def from_totals(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        count, x, y, xx, yy, xy = totals
        spread = np.sqrt(np.maximum((count * xx - x * x) * (count * yy - y * y), 1e-12))
        return {"pearson": 100 * (count * xy - x * y) / spread}


class Rating(extend.Family):
    """What its examples mean."""

    name, example, objective, scorer = "rating", RatedText, Rate, Pearson()
    error_order = "the largest error first"

    def read_own(self, path: Path, language: str, columns: Any, *, labels: str) -> list[RatedText]:
        rows = extend.FAMILIES["classify"].read_own(path, language, columns, labels=labels)
        try:
            return [RatedText(row.id, language, row.text, row.label and float(row.label)) for row in rows]
        except ValueError as error:
            raise xflax.UserError(f"{path}: a label is no number: {error}.") from None

    def errors(self, scorer: Any, examples: Sequence[RatedText], predictions: Any, language: str) -> Iterator[Any]:
        for example, rating in zip(examples, predictions, strict=True):
            sides = {"gold": str(example.label), "predicted": str(rating)}
            yield -abs(rating - example.label), {"id": example.id, "input": {"text": example.text}, **sides}


extend.register_family(Rating())

CONFIG = """
import new_family
Run.tasks = ['custom_rating']
Run.out = 'runs/rating'
"""

if __name__ == "__main__":
    sys.exit(launch.main(["--gin_file=configs/custom/classify.gin", f"--gin_bindings={CONFIG}", *sys.argv[1:]]))
