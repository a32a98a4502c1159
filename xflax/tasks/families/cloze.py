"""Which of some candidate words stands at a mask."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xflax.formats.cloze import MASK, ClozeItem
from xflax.tasks.families.base import Family, Pairs, Ranked, by_confusion, error
from xflax.tasks.scorers import Accuracy, Scorer

_CONTEXT_TOKENS = 25


class Cloze(Family):
    name, example, scorer = "cloze", ClozeItem, Accuracy()
    objective, sections = "xflax.learners.encoder.cloze:Cloze", ("Cloze",)
    trains, transfer_settings, labels_text = False, ("zero-shot",), False
    keyed_by_id, prediction = True, str
    error_order = "the commonest confusions first"

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        def around_mask(tokens: Sequence[str]) -> str:
            start = max(tokens.index(MASK) - _CONTEXT_TOKENS, 0) if MASK in tokens else 0
            end = start + 2 * _CONTEXT_TOKENS + 1
            return " ".join([*["…"][: start > 0], *tokens[start:end], *["…"][: end < len(tokens)]])

        wrong = (item for item in examples if predictions[item.id] != item.label)
        return by_confusion(
            [
                error(
                    item.id,
                    item.label,
                    predictions[item.id],
                    text=" ".join(item.docstring),
                    code=around_mask(item.code),
                )
                for item in wrong
            ]
        )

    def shown(self, example: Any) -> dict[str, Any]:
        return {"text": " ".join(example.code), "docstring": " ".join(example.docstring)}

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        return Counter((word, predictions.get(key)) for key, word in gold.items())

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return ClozeItem(key, "en", tuple(words[:3]), (words[3], MASK, *words[4:]))
