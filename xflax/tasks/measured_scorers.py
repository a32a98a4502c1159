"""Scorers whose metrics are no function of sums over the items, and so are measured anew on each resample."""

import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError, error_at, excerpt
from xflax.formats.delimited import name_key, read_cells
from xflax.formats.own.label_lists import Names, is_label_list, read_label_lists
from xflax.formats.own.numbers import is_number, read_numbers
from xflax.formats.predictions import check_spelling
from xflax.formats.table import Sheet
from xflax.formats.text import join_lines, read_lines
from xflax.tasks.resampling import Tally, Weigh
from xflax.tasks.scorers import ScoreArrays, Scorer, percent

_HEADERS = ("prediction", "predictions", "score", "label")


class MeasuredScorer(Scorer):
    """Its `tally` has each item's prediction and label, and `measure` gives the `headline` metrics of any draw."""

    @abstractmethod
    def measure(self, rows: np.ndarray) -> Weigh:
        """The rows may be two systems', one's below the other's."""

    @abstractmethod
    def why_unscorable(self, gold: Sequence[Any]) -> str | None:
        """Why no predictions can be scored against these labels."""

    def as_tally(self, rows: np.ndarray, ids: Sequence[str] | None = None) -> Tally:
        return Tally(rows, ids, self.measure)

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return dict(zip(self.headline, totals, strict=True))

    def read_gold(self, path: Path) -> Any:
        if (gold := self.read(path)) and (cause := self.why_unscorable(gold)):
            raise UserError(f"{path}: {cause}, so there is no score.")
        return gold


@dataclass(frozen=True)
class Correlations(MeasuredScorer):
    """One number on each line. Where either side is constant there is no correlation, which counts as 0."""

    headline = ("pearson", "spearman")

    def format(self, predictions: Sequence[float]) -> str:
        return join_lines(repr(float(number)) for number in predictions)

    def read(self, path: Path) -> list[float]:
        cells = [(f"line {number}", cell) for number, cell in enumerate(read_cells(path), 1)]
        return read_numbers(path, cells[1:] if cells and name_key(cells[0][1]) in _HEADERS else cells)

    def why_unscorable(self, gold: Sequence[float]) -> str | None:
        return f"every label is {gold[0]:g}, and nothing correlates with a constant" if len(set(gold)) == 1 else None

    def doubts(self, predictions: Sequence[float], gold: Sequence[float], language: str) -> list[str]:
        if len(set(predictions)) > 1:
            return []
        return [f"every {language} prediction is {predictions[0]:g}, so the correlations are undefined and count as 0"]

    def tally(self, predictions: Sequence[float], gold: Sequence[float], language: str) -> np.ndarray:
        """Standardised, and as ranks: a paired test swaps two systems' outputs, whose scales must not matter."""
        sides = [np.asarray(side, np.float64) for side in (predictions, gold)]
        ranks = [_Ties(side).ranks(np.ones((1, len(side))))[0] for side in sides]
        return np.column_stack([*map(_standardised, sides), *ranks])

    def measure(self, rows: np.ndarray) -> Weigh:
        predicted, gold, ties = rows[:, 0], rows[:, 1], (_Ties(rows[:, 2]), _Ties(rows[:, 3]))

        def weigh(weights: np.ndarray) -> np.ndarray:
            count = weights.sum(1, keepdims=True)
            ranks = [side.ranks(weights) - count / 2 for side in ties]
            values = [side - weights @ side[:, None] / count for side in (predicted, gold)]
            # Ranks are exact, so they tell a constant from rounding.
            varies = np.logical_and(*((weights * side).any(1) for side in ranks))
            return np.stack([_correlation(weights, first, second, varies) for first, second in (values, ranks)])

        return weigh


class _Ties:
    """Equal values, sorted once for any number of draws."""

    def __init__(self, values: np.ndarray) -> None:
        self._order = np.argsort(values)
        _, self._group, sizes = np.unique(values, return_inverse=True, return_counts=True)
        self._starts = np.cumsum(sizes) - sizes

    def ranks(self, weights: np.ndarray) -> np.ndarray:
        """In each draw, the weight of the lower values and half that of the equal ones."""
        held = np.add.reduceat(weights.take(self._order, axis=1), self._starts, axis=1)
        return (held.cumsum(1) - held / 2).take(self._group, axis=1)


def _standardised(values: np.ndarray) -> np.ndarray:
    if values.min() == values.max():
        return np.zeros_like(values)
    values = np.ldexp(values, -np.frexp(np.abs(values).max())[1])  # Exact, and squares then stay in range.
    return (values - values.mean()) / values.std()


def _correlation(weights: np.ndarray, x: np.ndarray, y: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Of values whose weighted mean is 0."""
    xy, xx, yy = (np.einsum("di,di,di->d", weights, *pair) for pair in ((x, y), (x, x), (y, y)))
    return np.where(varies, percent(xy, np.sqrt(xx * yy)).clip(-100, 100), 0)


@dataclass(frozen=True)
class LabelSetF1(MeasuredScorer):
    """A JSON list of labels on each line. Macro-F1 is over those that have an F1: that are gold or predicted."""

    suffix = "jsonl"
    headline = ("macro_f1", "micro_f1")

    def format(self, predictions: Sequence[Iterable[str]]) -> str:
        return join_lines(json.dumps(sorted(set(labels)), ensure_ascii=False) for labels in predictions)

    def read(self, path: Path) -> list[Names]:
        lines = read_lines(path)
        for number, line in enumerate(lines, 1):
            if not is_label_list(line):
                raise error_at(path, number, f'expected a list such as ["a", "b"], or [], found {excerpt(line)}.')
        table = Sheet(path, [], [(f"line {number}", [line]) for number, line in enumerate(lines, 1)])
        return read_label_lists(table, 0, None) if lines else []

    def why_unscorable(self, gold: Sequence[Names]) -> str | None:
        return None if any(gold) else "no example has a label, and F1 needs some"

    def check(self, predictions: Sequence[Names], gold: Sequence[Names], path: Path) -> None:
        super().check(predictions, gold, path)
        predicted, known = ([label for labels in side for label in labels] for side in (predictions, gold))
        strangers = set(predicted) - set(known)
        # A small test set may lack the one numbered label that is predicted.
        are_alike = all(map(str.isdecimal, (*known, *strangers)))
        if strangers and strangers == set(predicted) and all(map(is_number, strangers)) and not are_alike:
            raise UserError(f"{path}: holds numbers. List each example's labels by name, such as {known[0]!r}.")
        check_spelling(path, predicted, known)

    def tally(self, predictions: Sequence[Iterable[str]], gold: Sequence[Iterable[str]], language: str) -> np.ndarray:
        pairs = zip(predictions, gold, strict=True)
        return np.array([(frozenset(predicted), frozenset(right)) for predicted, right in pairs], object)

    def measure(self, rows: np.ndarray) -> Weigh:
        # A label's F1 is 2 x its hits, over its predicted and gold uses together.
        uses = sorted(
            (label, item, label in predicted and label in gold)
            for item, (predicted, gold) in enumerate(rows)
            for label in predicted | gold
        )
        if not uses:
            return lambda weights: np.zeros((2, len(weights)))
        labels, items, is_hit = map(np.array, zip(*uses, strict=True))
        starts = np.unique(labels, return_index=True)[1]

        def weigh(weights: np.ndarray) -> np.ndarray:
            held = weights.take(items, axis=1)
            hits, either = (np.add.reduceat(part, starts, axis=1) for part in (held * is_hit, held))
            macro = percent(2 * hits, hits + either).sum(1) / np.maximum(np.count_nonzero(either, axis=1), 1)
            return np.stack([macro, percent(2 * hits.sum(1), (hits + either).sum(1))])

        return weigh
