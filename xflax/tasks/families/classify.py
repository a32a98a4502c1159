"""One label for a text or a pair of texts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.own.columns import composed
from xflax.formats.own.texts import read_classified
from xflax.tasks.families.base import Family, Pairs, Ranked, by_confusion, error, label_for, softmax
from xflax.tasks.scorers import Accuracy, Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits


class Classify(Family):
    name, example, scorer = "classify", TextExample, Accuracy()
    objective = "xflax.learners.encoder.classify:Classify"
    has_classes, prediction = True, str
    read_own = staticmethod(read_classified)
    error_order = "the commonest confusions first"

    def facts(self, task: str, splits: "Splits") -> dict[str, Any]:
        parts = splits.by_name().items()
        kinds = {part[0].second is not None: f"{split} {code}" for split, by in parts for code, part in by.items()}
        if len(kinds) > 1:
            raise UserError(
                f"{task}: {kinds[True]} has pairs of texts, but {kinds[False]} has single ones. "
                "Name their columns alike."
            )
        return {"pairs": True in kinds}

    def takes_two(self, facts: Mapping[str, Any]) -> bool:
        return facts["pairs"]

    def composed_texts(self, text: str, second: str | None) -> tuple[str, str | None]:
        return composed(text), second and composed(second)

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return TextExample(key, language, text.strip(), second and second.strip())

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        return by_confusion(
            [
                error(example.id, gold, predicted, text=example.text, second=example.second)
                for example, gold, predicted in zip(examples, scorer.gold(examples), predictions, strict=True)
                if predicted != gold
            ]
        )

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        return Counter(zip(gold, predictions, strict=True))

    def distribution(self, logits: Any, labels: Sequence[str]) -> Any:
        return dict(zip(labels, softmax(logits), strict=True))

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TextExample(key, "en", " ".join(words[:3]), " ".join(words[3:]), label_for(words[0], labels))
