"""An utterance's intent, and the slot of each of its words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from xflax.errors import UserError
from xflax.formats.examples import TaggedSentence
from xflax.tasks.families.base import Family, Pairs, Ranked, error
from xflax.tasks.families.tag import Tag, as_entities, span_pairs
from xflax.tasks.scorers import Scorer
from xflax.tasks.slot_scorer import OUTSIDE, IntentsAndSlots, Parse, is_parse, spans_of

# How a task's labels that are intents begin. They come first, and the others are slots.
INTENT = "intent:"


class Slots(Family):
    """An example's label is its intent, followed by its words' slots."""

    name, example, scorer = "slots", TaggedSentence, IntentsAndSlots()
    objective, sections = "xflax.learners.encoder.slots:Slots", ("Slots",)
    transfer_settings = ("zero-shot", "translate-train", "in-language")
    tags_words, prediction = True, dict
    inputs, composed_texts, from_text, shown = Tag.inputs, Tag.composed_texts, Tag.from_text, Tag.shown
    error_order = "a wrong intent first, then the most wrong slots"

    def check_example(self, example: Any, where: str) -> None:
        if example.label is not None and len(example.label) != 1 + len(example.words):
            raise UserError(f"{where} needs as its label an intent, and then a slot for each of its words.")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        if not is_parse(value) or len(value["slots"]) != len(example.words):
            raise UserError(f"{where}: example {example.id} needs a dictionary of an intent, and slots for its words.")
        if strangers := {INTENT + value["intent"], *value["slots"]}.difference(labels):
            raise UserError(f"{where}: {min(strangers)!r}, predicted for example {example.id}, is no label.")

    def as_text(self, examples: Sequence[Any], predictions: Sequence[Any]) -> str:
        pairs = zip(examples, predictions, strict=True)
        return "".join(f"{parse and _annotated(example.words, parse)}\n" for example, parse in pairs)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for one, right, found in zip(examples, scorer.gold(examples), predictions, strict=True):
            wrong = len(set(spans_of(right["slots"])) ^ set(spans_of(found["slots"])))
            if wrong or right["intent"] != found["intent"]:
                sides = (_annotated(one.words, parse) for parse in (right, found))
                yield (right["intent"] == found["intent"], -wrong), error(one.id, *sides, text=" ".join(one.words))

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        pairs: Pairs = Counter()
        for right, found in zip(gold, predictions, strict=True):
            pairs[INTENT + right["intent"], INTENT + found["intent"]] += 1
            pairs.update(span_pairs(spans_of(right["slots"]), spans_of(found["slots"])))
        return pairs

    def entities(self, example: Any, prediction: Any, labels: Sequence[str]) -> list[dict[str, Any]] | None:
        return as_entities(example.words, spans_of(prediction["slots"]))

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TaggedSentence(key, "en", tuple(words), (labels[0].removeprefix(INTENT), *[OUTSIDE] * len(words)))


def _annotated(words: Sequence[str], parse: Parse) -> str:
    """In MASSIVE's notation, after the intent and a tab."""
    marked = list(words)
    for slot, start, end in spans_of(parse["slots"]):
        marked[start] = f"[{slot} : {marked[start]}"
        marked[end - 1] += "]"
    return f"{parse['intent']}\t{' '.join(marked)}"
