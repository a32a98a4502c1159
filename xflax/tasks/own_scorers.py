"""The scorers of users' own tags, answers and translations, which no benchmark's quirks bind."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from xflax.config import Data
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.own.columns import composed
from xflax.formats.predictions import INVALID
from xflax.formats.text import read_json
from xflax.metrics import answers, spans, tag_schemes
from xflax.tasks.scorers import Alignment, AnswerOverlap, Scorer, SpanF1

# In labels/<task>/, the settings of Data by which `xflax score` reads tags.
TAG_OPTIONS = "tags.json"


@dataclass(frozen=True)
class OwnTags(SpanF1):
    """Spans in whichever scheme the tags have. The last two fields are Data's."""

    token_accuracy: bool = True
    tag_names: tuple[str, ...] = ()
    bare_tags: str | None = None

    def for_labels_in(self, folder: Path) -> Scorer:
        if not (path := folder / TAG_OPTIONS).exists():
            return self
        options = read_json(path)
        if not isinstance(options, dict) or options.keys() - {"tag_names", "bare_tags"}:
            raise UserError(f"{path}: expected a JSON object with tag_names, bare_tags or both.")
        try:
            return replace(self, **{name: Data.checked(name, value) for name, value in options.items()})
        except UserError as error:
            raise UserError(f"{path}: {error}") from None

    def option_files(self, golds: Sequence[spans.Sentences]) -> dict[str, str]:
        """A run has rewritten or refused all unclear tags but those that it was told are words."""
        are_words = any(tag_schemes.unclear_tags(set(self.classes(gold))) for gold in golds)
        return {TAG_OPTIONS: json.dumps({"bare_tags": "words"}) + "\n" if are_words else ""}

    def read(self, path: Path) -> list[list[str]]:
        sentences = super().read(path)
        new = self.rewritten(self.classes(sentences), str(path))
        return [[new[tag] for tag in tags] for tags in sentences]

    def read_gold(self, path: Path) -> list[list[str]]:
        gold = self.read(path)
        self.check_clear(self.classes(gold), str(path), path.with_name(TAG_OPTIONS))
        return gold

    def rewritten(self, tags: Iterable[str], where: str) -> dict[str, str]:
        """What each tag stands for, by `tag_names` and `bare_tags`."""
        names, new = self.tag_names, {}
        for tag in sorted(set(tags)):
            name = tag
            if names and tag.isdecimal():
                if int(tag) >= len(names):
                    raise UserError(f"{where}: has the tag {tag}, but tag_names names only 0 to {len(names) - 1}.")
                name = names[int(tag)]
            is_type = any(map(str.isalpha, name)) and not tag_schemes.is_span_tag(name) and name != INVALID
            new[tag] = f"I-{name}" if is_type and self.bare_tags == "spans" else name
        return new

    def check_clear(self, tags: Iterable[str], where: str, options: Path | None = None) -> None:
        """Refuses tags whose spans are anybody's guess. The remedy is a setting, or else the file of `options`."""

        def choice(name: str, value: object) -> str:
            return f"put {json.dumps({name: value})} in {options}" if options else f'--set "Data.{name}={value!r}"'

        found = set(tags)
        if self.bare_tags == "words" or not (unclear := tag_schemes.unclear_tags(found)):
            return
        by_word = f"To score each word alone, {choice('bare_tags', 'words')}."
        if tag_schemes.are_numbers(found):
            raise UserError(
                f"{where}: the tags are numbers, which do not say where a span begins or which is outside. Give "
                f"their names in order, from 0: {choice('tag_names', ['O', 'B-PER', 'I-PER'])}. {by_word}"
            )
        raise UserError(
            f"{where}: {len(unclear)} tags, such as {excerpt(unclear[0])}, have no B- or I- to say where a span "
            "begins. Write O for a word outside any span. If a run of equal tags is one span, "
            f"{choice('bare_tags', 'spans')}. {by_word}"
        )

    def tally(self, predictions: spans.Sentences, gold: spans.Sentences, language: str) -> np.ndarray:
        parse = tag_schemes.parser_for(set(self.classes(gold)), set(self.classes(predictions)))
        return SpanF1(self.token_accuracy, parse).tally(predictions, gold, language)


@dataclass(frozen=True)
class OwnAnswers(AnswerOverlap):
    """In a script that has no spaces, each character is a token."""

    def _tokenizer(self, language: str) -> answers.AnswerTokenizer:
        return answers.any_script_tokens


@dataclass(frozen=True)
class OwnAlignment(Alignment):
    """Sentences may repeat, so a label lists each row that holds a right text, with spaces between them."""

    def gold(self, examples: Any) -> list[str]:
        rows_with, translations = defaultdict(list), defaultdict[str, dict[str, None]](dict)
        for key, sentence in examples.foreign.items():
            rows_with[composed(sentence)].append(key)
        for foreign, english in examples.label:
            translations[composed(examples.english[english])][composed(examples.foreign[foreign])] = None
        lines = {
            query: " ".join(key for text in texts for key in rows_with[text]) for query, texts in translations.items()
        }
        return [lines[composed(sentence)] for sentence in examples.english.values()]

    def is_right(self, predicted: str, gold: str) -> bool:
        return predicted in gold.split()

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        if len(predictions) != len(gold):
            super().check(predictions, gold, path)
        for number, line in enumerate(predictions, 1):
            if not line.isdecimal() and line != INVALID:
                raise error_at(path, number, f"expected the number of a row, from 0, found {excerpt(line)}.")
