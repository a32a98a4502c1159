"""Which of a question's choices is right."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from xflax.errors import UserError
from xflax.formats.own.choices import MOST_CHOICES, ChoiceQuestion, read_choices
from xflax.formats.own.columns import composed
from xflax.tasks.choice_scorer import ChoiceAccuracy
from xflax.tasks.families.base import Family, Ranked, error, softmax
from xflax.tasks.families.classify import Classify
from xflax.tasks.scorers import Scorer


class Choice(Family):
    name, example, scorer = "choice", ChoiceQuestion, ChoiceAccuracy()
    objective = "xflax.learners.encoder.choice:Choice"
    prediction, second_flag = int, "--choices"
    read_own = staticmethod(read_choices)
    composed_texts = Classify.composed_texts
    error_order = "the shortest first"

    def check_example(self, example: Any, where: str) -> None:
        if isinstance(example.choices, str) or not 2 <= len(example.choices) <= MOST_CHOICES:
            raise UserError(f"{where} needs a tuple of from 2 to {MOST_CHOICES} choices.")
        if example.label is not None and not _is_choice(example, example.label):
            raise UserError(f"{where} has the label {example.label!r}, not {_wanted(example)}.")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        if not _is_choice(example, value):
            raise UserError(f"{where}: the prediction {value!r} for example {example.id} is not {_wanted(example)}.")

    def inputs(self, example: Any) -> tuple[str, ...]:
        texts = (example.text, example.question or "", *example.choices)
        return tuple("".join(composed(text).split()) for text in texts)

    def takes_two(self, facts: Mapping[str, Any]) -> bool:
        return True

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        choices = tuple(choice.strip() for choice in (second or "").split("|"))
        if text.strip() and not (2 <= len(choices) <= MOST_CHOICES and all(choices)):
            raise UserError(f"Item {key}: give from 2 to {MOST_CHOICES} choices, with | between them.")
        return ChoiceQuestion(key, language, text.strip(), choices)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for one, predicted in zip(examples, predictions, strict=True):
            if predicted != one.label:
                sides = one.choices[one.label], one.choices[predicted] if _is_choice(one, predicted) else ""
                yield len(one.text), error(one.id, *sides, text=one.text, question=one.question)

    def distribution(self, logits: Any, labels: Sequence[str]) -> Any:
        return softmax(logits)

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return ChoiceQuestion(key, "en", " ".join(words), tuple(words[:4]), sum(words[0].encode()) % 4)


def _is_choice(example: ChoiceQuestion, value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < len(example.choices)


def _wanted(example: ChoiceQuestion) -> str:
    return f"a choice from 0 to {len(example.choices) - 1}"
