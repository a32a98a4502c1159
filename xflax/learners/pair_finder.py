"""Finds translations: embed both sides, search, and for BUCC tune and mine."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xflax.formats.examples import Bitext
from xflax.inference.neighbours import nearest
from xflax.runtime.layout import Layout
from xflax.tasks.scorers import Alignment, Scorer

Embed = Callable[[Sequence[str], str], np.ndarray]
# (similarities, sentence numbers), each (sentences, k).
Neighbours = tuple[np.ndarray, np.ndarray]
# (margin, foreign id, English id), by falling margin.
Candidates = list[tuple[float, str, str]]


class PairFinder:
    """One language's work. `embed` gives unit vectors, (sentences, layers, width), of sentences in a language."""

    def __init__(self, scorer: Scorer, neighbours: int, layout: Layout, embed: Embed, layers: Sequence[int]) -> None:
        self._scorer, self._neighbours, self._layout, self._layers = scorer, neighbours, layout, layers
        self._vectors_of = embed
        self.changes: Counter[str] = Counter()

    def predict(self, test: Bitext, dev: Bitext | None) -> tuple[list[str], dict[str, Any]]:
        """The chosen layer's predictions, and what to record: with all_layers, every layer's score."""
        scorer = self._scorer
        record: dict[str, Any] = {"layer": self._layers[0]}
        if isinstance(scorer, Alignment):
            by_layer = self._align(test)
        else:
            assert dev is not None and dev.label is not None
            dev_candidates = list(self._mine(dev))
            thresholds = [best_threshold(candidates, dev.label) for candidates in dev_candidates]
            test_candidates = dev_candidates if test == dev else self._mine(test)
            by_layer = [above(*pair) for pair in zip(test_candidates, thresholds, strict=True)]
            record["threshold"] = thresholds[0]
            if not thresholds[0]:
                record["warning"] = "no pair mined on dev is right, so there is no threshold and every pair is kept."
        if len(self._layers) > 1 and test.label is not None:
            record["scores_by_layer"] = {
                str(layer): scorer.score(predictions, scorer.gold(test), test.language)[scorer.headline[0]]
                for layer, predictions in sorted(zip(self._layers, by_layer, strict=True))
            }
        return by_layer[0], record

    def _align(self, bitext: Bitext) -> list[list[str]]:
        """English is the query. Of identical foreign sentences the first is found."""
        ids = list(bitext.foreign)
        sides = self._embed(bitext, list(bitext.foreign.values()), list(bitext.english.values()))
        found = (nearest(english, foreign, 1, self._layout)[1] for foreign, english in sides)
        return [[ids[number] for number in numbers[:, 0]] for numbers in found]

    def _mine(self, bitext: Bitext) -> Iterator[Candidates]:
        k, layout = self._neighbours, self._layout
        sides = self._embed(bitext, distinct(bitext.foreign), distinct(bitext.english))
        for index, (foreign, english) in enumerate(sides):
            forward, backward = nearest(foreign, english, k, layout), nearest(english, foreign, k, layout)
            candidates, ambiguous = mine(bitext, forward, backward)
            if ambiguous and index == 0:
                self.changes["candidate pairs discarded because a sentence has several ids"] += ambiguous
            yield candidates

    def _embed(
        self, bitext: Bitext, foreign: Sequence[str], english: Sequence[str]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Both sides' vectors, for each layer."""
        vectors = self._vectors_of(foreign, bitext.language), self._vectors_of(english, "en")
        return [(vectors[0][:, index], vectors[1][:, index]) for index in range(len(self._layers))]


def distinct(sentences: Mapping[str, str]) -> list[str]:
    """Identical sentences are merged, since they would crowd each other's neighbourhoods."""
    return list(dict.fromkeys(sentences.values()))


def mine(bitext: Bitext, forward: Neighbours, backward: Neighbours) -> tuple[Candidates, int]:
    """Candidate pairs, and how many more were discarded because a sentence has several ids.

    `forward` holds the English neighbours of each distinct foreign sentence; `backward` the reverse.
    """
    forward_mean, backward_mean = forward[0].mean(1), backward[0].mean(1)
    forward_margin, forward_choice = _best_by_margin(forward, forward_mean, backward_mean)
    backward_margin, backward_choice = _best_by_margin(backward, backward_mean, forward_mean)
    margins = np.concatenate([forward_margin, backward_margin])
    foreign = np.concatenate([np.arange(len(forward_mean)), backward_choice])
    english = np.concatenate([forward_choice, np.arange(len(backward_mean))])

    foreign_ids, english_ids = _sole_ids(bitext.foreign), _sole_ids(bitext.english)
    taken_foreign, taken_english = set(), set()
    candidates, ambiguous = [], 0
    order = np.argsort(-margins, kind="stable")
    for margin, left, right in zip(*(column[order].tolist() for column in (margins, foreign, english)), strict=True):
        if left in taken_foreign or right in taken_english:
            continue
        taken_foreign.add(left)
        taken_english.add(right)
        foreign_id, english_id = foreign_ids[left], english_ids[right]
        if foreign_id is None or english_id is None:
            ambiguous += 1
        else:
            candidates.append((margin, foreign_id, english_id))
    return candidates, ambiguous


def best_threshold(candidates: Candidates, gold: Collection[tuple[str, str]]) -> float:
    """Midway between the last margin kept and the next, where F1 is highest. 0 if nothing is right."""
    expected = set(gold)
    correct = np.cumsum([(foreign, english) in expected for _, foreign, english in candidates])
    if not correct.any():
        return 0.0
    last = int(np.argmax(2 * correct / (np.arange(1, len(candidates) + 1) + len(expected))))
    following = min(last + 1, len(candidates) - 1)
    return (candidates[last][0] + candidates[following][0]) / 2


def above(candidates: Candidates, threshold: float) -> list[str]:
    return [f"{foreign}\t{english}" for margin, foreign, english in candidates if margin >= threshold]


def _best_by_margin(neighbours: Neighbours, own_mean: np.ndarray, other_mean: np.ndarray) -> Neighbours:
    similarities, numbers = neighbours
    margins = similarities / ((own_mean[:, None] + other_mean[numbers]) / 2)
    return margins.max(1), numbers[np.arange(len(numbers)), margins.argmax(1)]


def _sole_ids(sentences: Mapping[str, str]) -> Sequence[str | None]:
    """For each distinct sentence, its id; None if it has several."""
    counts = Counter(sentences.values())
    id_of = {sentence: key for key, sentence in sentences.items()}
    return [id_of[sentence] if count == 1 else None for sentence, count in counts.items()]
