"""Predictions for the retrieval tasks: embed both sides, search, and for BUCC tune and mine."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from xflax.experiment.engine import Engine
from xflax.formats.examples import Bitext
from xflax.inference.neighbours import nearest
from xflax.learners.encoder.retrieve import Retrieve
from xflax.models.params import Params
from xflax.runtime.layout import Layout
from xflax.tasks import mining
from xflax.tasks.scorers import Alignment, Scorer

Embed = Callable[[Sequence[str], str], np.ndarray]


class Search:
    """One language's work. `embed` gives unit vectors, (sentences, layers, width), of sentences in a language."""

    def __init__(self, scorer: Scorer, neighbours: int, layout: Layout, embed: Embed, layers: Sequence[int]) -> None:
        self._scorer, self._neighbours, self._layout, self._layers = scorer, neighbours, layout, layers
        self._vectors_of = embed
        # The sentences cut and the pairs discarded.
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
            thresholds = [mining.best_threshold(candidates, dev.label) for candidates in dev_candidates]
            test_candidates = dev_candidates if test == dev else self._mine(test)
            by_layer = [mining.above(*pair) for pair in zip(test_candidates, thresholds, strict=True)]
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

    def _mine(self, bitext: Bitext) -> Iterator[mining.Candidates]:
        k, layout = self._neighbours, self._layout
        sides = self._embed(bitext, mining.distinct(bitext.foreign), mining.distinct(bitext.english))
        for index, (foreign, english) in enumerate(sides):
            forward, backward = nearest(foreign, english, k, layout), nearest(english, foreign, k, layout)
            candidates, ambiguous = mining.mine(bitext, forward, backward)
            if ambiguous and index == 0:
                self.changes["candidate pairs discarded because a sentence has several ids"] += ambiguous
            yield candidates

    def _embed(
        self, bitext: Bitext, foreign: Sequence[str], english: Sequence[str]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Both sides' vectors, for each layer."""
        vectors = self._vectors_of(foreign, bitext.language), self._vectors_of(english, "en")
        return [(vectors[0][:, index], vectors[1][:, index]) for index in range(len(self._layers))]


class Retrieval(Search):
    """With an engine's encoder."""

    def __init__(self, engine: Engine, weights: Params) -> None:
        def embed(sentences: Sequence[str], language: str) -> np.ndarray:
            encoded = engine.family.encode(sentences, language, training=False)
            self.changes += encoded.changes
            return engine.predict(weights, sentences, encoded, f"{engine.task.name}: {language}")

        layers = cast(Retrieve, engine.family).layers(engine.pretrained.config.layers)
        super().__init__(engine.task.scorer, engine.experiment.retrieval.neighbours, engine.layout, embed, layers)
