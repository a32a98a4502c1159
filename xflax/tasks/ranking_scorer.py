"""Mean average precision among each query's first candidates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError, excerpt
from xflax.formats.own.queries import Query
from xflax.formats.text import read_json
from xflax.progress import log
from xflax.tasks.scorers import ScoreArrays, Scorer, if_enough, percent

RANKED = 20
# In labels/<task>/: the passage of each query, which the official labels have no place for.
_PASSAGES = "passages.json"

Rankings = Mapping[str, Sequence[str]]


class _Relevant(dict[str, list[str]]):
    def __init__(self, queries: Sequence[Query]) -> None:
        super().__init__((query.id, [candidate.id for candidate in query.label or ()]) for query in queries)
        self.passages = {query.id: query.passage for query in queries if query.passage is not None}


@dataclass(frozen=True)
class Ranking(Scorer):
    """A JSON object from each query's id to candidates' ids, best first. With one relevant candidate, this is MRR."""

    suffix = "json"
    headline = (f"map@{RANKED}",)
    # Whether only a query's first label counts, as in Mewsli-X's scorer.
    has_one_relevant: bool = False
    passages: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def for_labels_in(self, folder: Path) -> Scorer:
        if not isinstance(passages := read_json(path) if (path := folder / _PASSAGES).exists() else {}, dict):
            raise UserError(f"{path}: expected a JSON object from each query's id to its passage.")
        return replace(self, passages=passages)

    def option_files(self, golds: Sequence[_Relevant]) -> dict[str, str]:
        passages = {key: passage for gold in golds for key, passage in gold.passages.items()}
        return {_PASSAGES: json.dumps(passages) + "\n" if passages else ""}

    def format(self, predictions: Rankings) -> str:
        return json.dumps({key: list(ranked) for key, ranked in predictions.items()}, ensure_ascii=False) + "\n"

    def read(self, path: Path) -> dict[str, list[str]]:
        if not isinstance(rankings := read_json(path), dict):
            raise UserError(f"{path}: expected a JSON object from each query's id to a list of candidates' ids.")
        for key, ranked in rankings.items():
            if not isinstance(ranked, list) or not all(isinstance(one, str) for one in ranked):
                raise UserError(f"{path}: {excerpt(key)} has {excerpt(json.dumps(ranked))}, not a list of quoted ids.")
        return rankings

    def gold(self, examples: Any) -> dict[str, list[str]]:
        return _Relevant(examples)

    def read_gold(self, path: Path) -> dict[str, list[str]]:
        """XTREME-R hides a label by writing an empty one."""
        gold = {key: [one.strip() for one in ids if one.strip()] for key, ids in self.read(path).items()}
        if (bare := [key for key, ids in gold.items() if not ids]) and len(bare) < len(gold):
            raise UserError(f"{path}: {len(bare)} queries, such as {excerpt(bare[0])}, have no relevant candidate.")
        return {} if bare else gold

    def check(self, predictions: Rankings, gold: Rankings, path: Path) -> None:
        if missing := len(gold.keys() - predictions.keys()):
            log.warning(f"{path}: {missing} of {len(gold)} queries have no ranking; each scores 0.")

    def item_ids(self, predictions: Rankings, gold: Rankings) -> list[str]:
        return if_enough([str(self.passages.get(key, key)) for key in gold]) or list(gold)

    def tally(self, predictions: Rankings, gold: Rankings, language: str) -> np.ndarray:
        most = 1 if self.has_one_relevant else None
        return np.array([(average_precision(predictions.get(key, ()), ids[:most]), 1) for key, ids in gold.items()])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return {self.headline[0]: percent(totals[0], totals[1])}


def average_precision(ranked: Sequence[str], relevant: Sequence[str]) -> float:
    """A candidate that is listed again takes a rank, but is no second hit."""
    first = list(ranked[:RANKED])
    ranks = sorted(first.index(key) + 1 for key in set(relevant).intersection(first))
    return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / min(len(set(relevant)), RANKED)
