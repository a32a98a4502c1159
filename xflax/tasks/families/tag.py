"""One tag for every word."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import regex

from xflax.errors import UserError
from xflax.formats.examples import TaggedSentence
from xflax.formats.own.columns import composed
from xflax.formats.own.tags import read_sentences_with_tags
from xflax.formats.predictions import INVALID
from xflax.metrics.spans import Span, list_spans
from xflax.metrics.tag_schemes import parser_for
from xflax.tasks.families.base import Family, Pairs, Ranked, error, label_for
from xflax.tasks.own_scorers import OwnTags
from xflax.tasks.scorers import Scorer

# Chinese and Japanese go character by character, as in WikiANN.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_WORD = regex.compile(rf"[\w--{_UNSPACED}]+(?:(?:[-'’]|(?<=\d)[.,](?=\d))[\w--{_UNSPACED}]+)*|(?=\S)\X", regex.V1)
_SPACE_WITHIN_UNSPACED = regex.compile(rf"(?<={_UNSPACED}) (?={_UNSPACED})")


class Tag(Family):
    name, example, scorer = "tag", TaggedSentence, OwnTags()
    objective = "xflax.learners.encoder.tag:Tag"
    transfer_settings = ("zero-shot", "translate-train", "in-language")
    has_classes = tags_words = True
    prediction = str
    read_own, own_formats = staticmethod(read_sentences_with_tags), f"CoNLL, CoNLL-U, {Family.own_formats}"
    error_order = "the most and densest wrong tags first"

    def check_example(self, example: Any, where: str) -> None:
        super().check_example(example, where)
        if example.label is not None and len(example.label) != len(example.words):
            raise UserError(f"{where} has {len(example.words)} words, but {len(example.label)} tags.")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        if isinstance(value, str) or len(value) != len(example.words):
            raise UserError(f"{where}: example {example.id} has {len(example.words)} words, and needs a tag for each.")
        for tag in value:
            super().check_prediction(example, tag, labels, where)

    def inputs(self, example: Any) -> tuple[str, ...]:
        return "".join(composed(" ".join(example.words)).split()), ""

    def composed_texts(self, text: str, second: str | None) -> tuple[str, str | None]:
        return composed(text), second

    def from_text(self, key: str, language: str, text: str, second: str | None) -> Any:
        return TaggedSentence(key, language, tuple(_WORD.findall(text.strip())))

    def as_text(self, examples: Sequence[Any], predictions: Sequence[Any]) -> str:
        pairs = (zip(example.words, tags, strict=True) for example, tags in zip(examples, predictions, strict=True))
        return "\n".join("".join(f"{word}\t{tag}\n" for word, tag in sentence) for sentence in pairs)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for sentence, gold, predicted in zip(examples, scorer.gold(examples), predictions, strict=True):
            if wrong := sum(one != other for one, other in zip(gold, predicted, strict=True)):
                # Neither the longest sentences nor those of one word should fill the list.
                yield -(wrong**2) / len(gold), error(sentence.id, gold, predicted) | {"words": sentence.words}

    def shown(self, example: Any) -> dict[str, Any]:
        return {"text": " ".join(example.words), "words": example.words}

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        """Of spans. Where tags mark none, as with parts of speech, each word is one."""
        predictions = [["O" if tag == INVALID else tag for tag in tags] for tags in predictions]
        parse = parser_for(*({tag for tags in side for tag in tags} for side in (gold, predictions)))
        return span_pairs(list_spans(gold, parse), list_spans(predictions, parse))

    def entities(self, example: Any, prediction: Any, labels: Sequence[str]) -> list[dict[str, Any]] | None:
        return as_entities(example.words, list_spans([prediction], parser_for(set(labels))))

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        return TaggedSentence(key, "en", tuple(words), tuple(label_for(word, labels) for word in words))


def span_pairs(gold: Iterable[Span], predicted: Iterable[Span]) -> Pairs:
    """Two spans are a pair if they have the same words."""
    right, found = ({(start, end): kind for kind, start, end in side} for side in (gold, predicted))
    return Counter((right.get(place), found.get(place)) for place in right | found)


def as_entities(words: Sequence[str], spans: Iterable[Span]) -> list[dict[str, Any]]:
    return [
        {"type": kind, "text": _SPACE_WITHIN_UNSPACED.sub("", " ".join(words[start:end])), "start": start, "end": end}
        for kind, start, end in spans
    ]
