"""The part of a context that answers a question."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from xflax.formats.examples import Answer, Question
from xflax.formats.own.columns import composed
from xflax.formats.own.questions import read_questions
from xflax.formats.squad import check_answers, is_in_place
from xflax.tasks.families.base import Family, Ranked, error
from xflax.tasks.own_scorers import OwnAnswers
from xflax.tasks.scorers import Scorer

_CONTEXT_CHARACTERS = 150


class Span(Family):
    name, example, scorer = "span", Question, OwnAnswers()
    objective, sections = "xflax.learners.encoder.span:Span", ("Span",)
    keyed_by_id, prediction = True, str
    read_own, own_formats = staticmethod(read_questions), f"SQuAD JSON, {Family.own_formats}"
    second_flag = "--context"
    error_order = "the lowest F1 first"

    def check_example(self, example: Any, where: str) -> None:
        check_answers(where, example)

    def teaches(self, example: Any) -> bool:
        return not example.label or is_in_place(example.label[0], example.context)

    def takes_two(self, facts: Mapping[str, Any]) -> bool:
        return True

    def composed_texts(self, text: str, second: str | None) -> tuple[str, str | None]:
        return composed(text), second

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return Question(key, language, text.strip(), second or "")

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        gold = scorer.gold(examples)
        tally = scorer.tally(predictions, gold, language)
        assert tally is not None
        scores, by_id = scorer.from_totals(tally.T), {question.id: question for question in examples}
        seen = Counter[str]()
        for key, exact, f1 in zip(gold, scores["exact_match"], scores["f1"], strict=True):
            if not exact:
                question, expected = by_id[key], " | ".join(dict.fromkeys(gold[key]))
                texts = {"question": question.question, "context": _around_answer(question)}
                seen[question.context] += 1  # Of equally wrong answers, show those of different passages.
                yield (f1, seen[question.context]), error(key, expected, predictions.get(key, ""), **texts)

    def shown(self, example: Any) -> dict[str, Any]:
        return {"text": example.question, "context": example.context}

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return Question(key, "en", " ".join(words[:3]), " ".join(words[3:]), (Answer(words[3], 0),))


def _around_answer(question: Question) -> str:
    start, length = (question.label[0].start, len(question.label[0].text)) if question.label else (0, 0)
    first, last = max(start - _CONTEXT_CHARACTERS, 0), start + length + _CONTEXT_CHARACTERS
    return "…" * (first > 0) + question.context[first:last] + "…" * (last < len(question.context))
