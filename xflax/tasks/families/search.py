"""Which candidates answer a query, among those of all languages."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.own.columns import composed
from xflax.formats.own.queries import Candidate, Query, read_queries
from xflax.tasks.families.base import Family, Ranked, error
from xflax.tasks.families.classify import Classify
from xflax.tasks.ranking_scorer import Ranking, average_precision
from xflax.tasks.scorers import Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits


class Search(Family):
    name, example, scorer = "search", Query, Ranking()
    objective, sections = "xflax.learners.encoder.search:Search", ("Search",)
    transfer_settings = ("zero-shot", "translate-train", "in-language")
    keyed_by_id = searches = True
    prediction = list
    read_own = staticmethod(read_queries)
    composed_texts = Classify.composed_texts
    error_order = "the lowest precision first"

    def check_settings(self, task: str, experiment: Experiment) -> None:
        if experiment.train.batch_size < 2:
            raise UserError(f"{task}: a step's other pairs are the negatives, so Train.batch_size must be above 1.")

    def check_example(self, example: Any, where: str) -> None:
        if example.label is not None and not (example.label and all(isinstance(c, Candidate) for c in example.label)):
            raise UserError(f"{where} has the label {example.label!r}. Its label is a tuple of Candidates.")

    def inputs(self, example: Any) -> tuple[str, ...]:
        return ("".join(composed(example.text).split()),)

    def settle(self, task: str, splits: "Splits", experiment: Experiment) -> None:
        """Without a pool of its own, a task searches all that is relevant to some tested query."""
        relevant = relevant_to(query for part in splits.test.values() for query in part)
        if not splits.pool:
            splits.pool = list(relevant.values())
        elif limit := experiment.run.limit:
            kept = relevant.keys() | islice((one.id for one in splits.pool if one.id not in relevant), limit)
            splits.pool = [candidate for candidate in splits.pool if candidate.id in kept]

    def as_text(self, examples: Sequence[Any], predictions: Sequence[Any]) -> str:
        return "".join("\t".join(text.replace("\t", " ") for text in ranked) + "\n" for ranked in predictions)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        """A candidate that is relevant to no query is shown by its id."""
        known = relevant_to(examples)
        for query in examples:
            ranked, relevant = predictions.get(query.id) or [""], [candidate.id for candidate in query.label]
            if ranked[0] not in relevant:
                found = known[ranked[0]].text if ranked[0] in known else ranked[0]
                yield average_precision(ranked, relevant), error(query.id, query.label[0].text, found, query=query.text)

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return Query(key, "en", " ".join(words[:3]), (Candidate(key, "en", " ".join(words)),))


def relevant_to(queries: Iterable[Query]) -> dict[str, Candidate]:
    return {candidate.id: candidate for query in queries for candidate in query.label or ()}
