"""A new family: one to five stars for each text, learnt as ordered classes and scored by quadratic weighted kappa.

    python examples/new_family.py --data DIR

DIR holds train.csv and test-<language>.csv, with the columns `text` and `label`.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import optax

import xflax
from xflax import extend, launch

STARS = np.arange(1, 6)


@dataclass(frozen=True)
class RatedText:
    id: str
    language: str
    text: str
    label: int | None = None


class Rate(extend.Objective):
    """How an encoder learns it: for each number of stars but the last, whether the text has more."""

    head, outputs = "sequence", tuple(f"above {stars}" for stars in STARS[:-1])
    pooled = ignores_word_ids = True

    def encode(self, examples: Sequence[RatedText], language: str, *, training: bool) -> extend.Encoded:
        encoded = self.framed([example.text for example in examples], language)
        if not training:
            return encoded
        ratings = np.repeat([example.label for example in examples], encoded.sequences.lengths)
        return replace(encoded, sequences=encoded.sequences.with_columns(ratings=ratings))

    def loss(self, model: Any, batch: Any, key: Any) -> tuple[Any, Any]:
        picks = extend.first_tokens(batch)
        ratings = (picks * batch["ratings"][..., None]).sum(1)
        losses = optax.sigmoid_binary_cross_entropy(model(batch, key, picks), ratings[..., None] > STARS[:-1])
        is_real = picks.any(1)
        return (is_real * losses.sum(-1)).sum(), is_real.sum(dtype="float32")

    def reduce(self, model: Any, batch: Any) -> dict[str, Any]:
        return {"logits": model(batch, picks=extend.first_tokens(batch))}

    def decode(self, examples: Sequence[RatedText], encoded: extend.Encoded, outputs: Any) -> list[int]:
        return (1 + (outputs["logits"] > 0).sum(-1)).tolist()


class Kappa(extend.Scorer):
    """One number on each line. It is a function of sums over the items, so it gets intervals and paired tests."""

    headline = ("kappa",)

    def format(self, predictions: Sequence[int]) -> str:
        return "".join(f"{rating}\n" for rating in predictions)

    def read(self, path: Path) -> list[int]:
        return list(map(int, path.read_text().split()))

    def tally(self, predictions: Sequence[int], gold: Sequence[int], language: str) -> np.ndarray:
        x, y = np.array(predictions), np.array(gold)
        return np.column_stack([np.ones_like(x), x, y, x * x + y * y, (x - y) ** 2])

    def from_totals(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        count, x, y, squares, errors = totals
        by_chance = count * squares - 2 * x * y
        return {"kappa": 100 * (by_chance - count * errors) / np.maximum(by_chance, 1)}


class Rating(extend.Family):
    """What its examples mean."""

    name, example, objective, scorer = "rating", RatedText, Rate, Kappa()
    error_order = "the largest error first"

    def read_own(self, path: Path, language: str, columns: Any, *, labels: str) -> list[RatedText]:
        rows = extend.FAMILIES["regress"].read_own(path, language, columns, labels=labels)
        if odd := [row for row in rows if row.label not in (None, *STARS)]:
            raise xflax.UserError(f"{path}: example {odd[0].id} has {odd[0].label:g} stars, not 1, 2, 3, 4 or 5.")
        return [RatedText(row.id, language, row.text, row.label and int(row.label)) for row in rows]

    def errors(self, scorer: Any, examples: Sequence[RatedText], predictions: Any, language: str) -> Iterator[Any]:
        for example, rating in zip(examples, predictions, strict=True):
            if rating != example.label:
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
