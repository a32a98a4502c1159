"""Which sentences of two languages translate each other."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from rapidfuzz import fuzz

from xflax.formats.examples import Bitext, TextExample
from xflax.formats.own.texts import read_translations
from xflax.tasks.families.base import Family, Item, Ranked, error, item
from xflax.tasks.own_scorers import OwnAlignment
from xflax.tasks.scorers import Alignment, MinedPairs, Scorer


class Retrieve(Family):
    """A language's examples are one Bitext, and not a list."""

    name, example, scorer = "retrieve", Bitext, OwnAlignment()
    objective, sections = "xflax.learners.encoder.retrieve:Retrieve", ("Retrieval",)
    trains, transfer_settings, labels_text = False, ("zero-shot",), False
    read_own = staticmethod(read_translations)
    error_order = "the least like the translation first"

    def tunes_on_dev(self, scorer: Scorer) -> bool:
        return isinstance(scorer, MinedPairs)

    def limited(self, examples: Any, limit: int, scorer: Scorer) -> Any:
        """`limit` sentences a side, chosen so that the first translation pairs stay whole."""
        pairs, aligned = examples.label or (), isinstance(scorer, Alignment)
        kept = sorted(pairs, key=lambda pair: int(pair[0]))[:limit] if aligned else pairs[: max(limit // 2, 1)]

        def side(sentences: dict[str, str], column: int) -> dict[str, str]:
            paired = {pair[column] for pair in pairs}
            chosen = {pair[column] for pair in kept}
            chosen.update(islice((key for key in sentences if key not in paired), limit - len(chosen)))
            return {key: sentence for key, sentence in sentences.items() if key in chosen}

        label = None if examples.label is None else tuple(kept)
        return Bitext(examples.language, side(examples.foreign, 0), side(examples.english, 1), label)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for one in self.items(scorer, examples, predictions, language):
            if not one["right"]:
                right, chosen = one["gold"] or "", one["prediction"] or ""
                rank = not (right and chosen), fuzz.ratio(right, chosen)
                yield rank, error(one["id"], right, chosen, english=one["text"])

    def items(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> list[Item]:
        """The English sentences that are in some pair, each with its translation and the sentence that was found."""
        if isinstance(scorer, Alignment):
            found = set(zip(predictions, examples.english, strict=True))
        else:
            found = {(foreign, english) for foreign, _, english in (pair.partition("\t") for pair in predictions)}
        expected = set(examples.label or ())
        gold, predicted = ({english: foreign for foreign, english in sorted(pairs)} for pairs in (expected, found))
        predicted |= {english: foreign for foreign, english in sorted(found - expected)}
        wrong = {english for _, english in expected ^ found}
        if isinstance(scorer, Alignment) and expected:
            rows = zip(examples.english, predictions, scorer.gold(examples), strict=True)
            wrong = {key for key, row, label in rows if not scorer.is_right(row, label)}

        def sentence(side: dict[str, str], key: str) -> str | None:
            return examples.foreign.get(side.get(key))

        return [
            item(
                key,
                {"text": text},
                sentence(gold, key),
                sentence(predicted, key),
                key not in wrong if expected else None,
            )
            for key, text in examples.english.items()
            if key in gold or key in predicted
        ]

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TextExample(key, "en", " ".join(words))
