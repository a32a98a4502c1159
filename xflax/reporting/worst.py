"""Chooses the errors of a language that the report shows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rapidfuzz import fuzz

from xflax.formats.cloze import MASK, ClozeItem
from xflax.formats.examples import Bitext, Question, TaggedSentence, TextExample
from xflax.tasks.scorers import Alignment, Scorer
from xflax.tasks.task import Task

SHOWN = 5
_LONGEST_TEXT, _LONGEST_SENTENCE = 600, 80
_CONTEXT_CHARACTERS, _CONTEXT_TOKENS = 150, 25

# `input` has texts by name. `gold` and `predicted` are texts, or with `words` a tag for each of those.
Error = dict[str, Any]
# (rank, error). The lowest rank is the worst.
_Ranked = Iterator[tuple[Any, Error]]


def worst_errors(task: Task, examples: Any, predictions: Any, language: str) -> dict[str, Any] | None:
    """How many errors there are, and the worst. None for a family that has no errors to show."""
    if task.family not in _FINDERS:
        return None
    find, order = _FINDERS[task.family]
    ranked = sorted(find(task.scorer, examples, predictions, language), key=lambda pair: pair[0])
    return {"count": len(ranked), "order": order, "worst": [_shortened(error) for _, error in ranked[:SHOWN]]}


def _by_confusion(errors: Sequence[Error]) -> _Ranked:
    """Wrong labels are equally wrong, so each kind of confusion gets its turn."""
    sizes, seen = Counter((error["gold"], error["predicted"]) for error in errors), Counter[tuple[str, str]]()
    for error in errors:
        seen[kind := (error["gold"], error["predicted"])] += 1
        yield (seen[kind], -sizes[kind]), error | {"alike": sizes[kind]}


def _labels(scorer: Scorer, examples: Sequence[TextExample], predictions: Sequence[str], language: str) -> _Ranked:
    return _by_confusion(
        [
            _error(example.id, gold, predicted, text=example.text, second=example.second)
            for example, gold, predicted in zip(examples, scorer.gold(examples), predictions, strict=True)
            if predicted != gold
        ]
    )


def _words(scorer: Scorer, items: Sequence[ClozeItem], predictions: dict[str, str], language: str) -> _Ranked:
    def around_mask(tokens: Sequence[str]) -> str:
        start = max(tokens.index(MASK) - _CONTEXT_TOKENS, 0) if MASK in tokens else 0
        end = start + 2 * _CONTEXT_TOKENS + 1
        return " ".join([*["…"][: start > 0], *tokens[start:end], *["…"][: end < len(tokens)]])

    wrong = (item for item in items if predictions[item.id] != item.label)
    return _by_confusion(
        [
            _error(
                item.id, item.label, predictions[item.id], text=" ".join(item.docstring), code=around_mask(item.code)
            )
            for item in wrong
        ]
    )


def _tags(scorer: Scorer, sentences: Sequence[TaggedSentence], predictions: Any, language: str) -> _Ranked:
    for sentence, gold, predicted in zip(sentences, scorer.gold(sentences), predictions, strict=True):
        if wrong := sum(one != other for one, other in zip(gold, predicted, strict=True)):
            # Neither the longest sentences nor those of one word should fill the list.
            yield -(wrong**2) / len(gold), _error(sentence.id, gold, predicted) | {"words": sentence.words}


def _answers(scorer: Scorer, questions: Sequence[Question], predictions: dict[str, str], language: str) -> _Ranked:
    gold = scorer.gold(questions)
    tally = scorer.tally(predictions, gold, language)
    assert tally is not None
    scores, by_id = scorer.from_totals(tally.T), {question.id: question for question in questions}
    seen = Counter[str]()
    for key, exact, f1 in zip(gold, scores["exact_match"], scores["f1"], strict=True):
        if not exact:
            question, expected = by_id[key], " | ".join(dict.fromkeys(gold[key]))
            texts = {"question": question.question, "context": _around_answer(question)}
            seen[question.context] += 1  # Of equally wrong answers, show those of different passages.
            yield (f1, seen[question.context]), _error(key, expected, predictions.get(key, ""), **texts)


def _around_answer(question: Question) -> str:
    start, length = (question.label[0].start, len(question.label[0].text)) if question.label else (0, 0)
    first, last = max(start - _CONTEXT_CHARACTERS, 0), start + length + _CONTEXT_CHARACTERS
    return "…" * (first > 0) + question.context[first:last] + "…" * (last < len(question.context))


def _pairs(scorer: Scorer, bitext: Bitext, predictions: Sequence[str], language: str) -> _Ranked:
    if isinstance(scorer, Alignment):
        found = set(zip(predictions, bitext.english, strict=True))
    else:
        found = {(foreign, english) for foreign, _, english in (pair.partition("\t") for pair in predictions)}
    expected = set(bitext.label or ())
    gold, predicted = ({english: foreign for foreign, english in sorted(pairs)} for pairs in (expected, found))
    predicted |= {english: foreign for foreign, english in sorted(found - expected)}
    wrong = {english for _, english in expected ^ found}
    for key in filter(wrong.__contains__, bitext.english):
        right, chosen = (bitext.foreign.get(side.get(key, ""), "") for side in (gold, predicted))
        yield (
            (not (right and chosen), fuzz.ratio(right, chosen)),
            _error(key, right, chosen, english=bitext.english[key]),
        )


def _snippets(scorer: Scorer, examples: Sequence[TextExample], predictions: Sequence[str], language: str) -> _Ranked:
    for example, gold, predicted in zip(examples, scorer.gold(examples), predictions, strict=True):
        if "".join(gold.split()) != "".join(predicted.split()):
            yield fuzz.ratio(gold, predicted), _error(example.id, gold, predicted, intent=example.text)


def _error(key: str, gold: Any, predicted: Any, **texts: str | None) -> Error:
    given = {name: text for name, text in texts.items() if text}
    return {"id": key, "input": given, "gold": gold, "predicted": predicted}


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(part) for key, part in value.items()}
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…"
    if isinstance(value, list | tuple):
        return [*map(_shortened, value[:_LONGEST_SENTENCE]), *["…"][: len(value) > _LONGEST_SENTENCE]]
    return value


_FINDERS: dict[str, tuple[Callable[[Scorer, Any, Any, str], _Ranked], str]] = {
    "classify": (_labels, "the commonest confusions first"),
    "cloze": (_words, "the commonest confusions first"),
    "tag": (_tags, "the most and densest wrong tags first"),
    "span": (_answers, "the lowest F1 first"),
    "retrieve": (_pairs, "the least like the translation first"),
    "generate": (_snippets, "the least like the reference first"),
}
