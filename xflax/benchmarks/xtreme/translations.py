"""Adds the splits translate-train and translate-test to a task's reader."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import Question, TaggedSentence, TextExample
from xflax.formats.pairs import read_pairs, read_translated_pairs
from xflax.formats.squad import is_in_place, read_squad, read_translated_squad
from xflax.formats.tagged import read_tagged
from xflax.tasks.task import Reader

SPLITS = ("translate-train", "translate-test")


def file_names(task: str, split: str, language: str) -> tuple[str, ...]:
    """The name for a user's own translations, then XTREME's if it has any."""
    is_qa, training = task in ("xquad", "mlqa", "tydiqa"), split == "translate-train"
    own = f"{split}/{split.removeprefix('translate-')}-{language}.{'json' if is_qa else 'tsv'}"
    if task in ("xnli", "pawsx"):
        return own, f"en-{language}-translated.tsv" if training else f"test-{language}-en-translated.tsv"
    if not is_qa:
        return (own,) if training else ()
    if training:
        return own, f"{'tydiqa' if task == 'tydiqa' else 'squad'}.translate.train.en-{language}.json"
    return own, f"{task}.translate.test.{language}-en.json"


def find_translation(folder: DataFolder, split: str, language: str) -> Path | None:
    own, *official = file_names(folder.name, split, language) or ("",)
    if not own or language == "en":
        return None
    found = folder.prepared(own)
    if split == "translate-test":
        # These files hold test labels, so `xflax data` keeps them with the others.
        for name in (own, *(f"{split}/{name}" for name in official)):
            found = found or folder.gold(name)
    return found or (folder.find(official[0]) if official else None)


def with_answers_in_place(folder: DataFolder, source: str, questions: Sequence[Question]) -> list[Question]:
    """Machine translation loses or moves some answers, and a wrong span must not be trained on."""
    kept = []
    for question in questions:
        answers = (answer for answer in question.label or () if answer.text and is_in_place(answer, question.context))
        if label := tuple(answers):
            kept.append(replace(question, label=label))
    if lost := len(questions) - len(kept):
        folder.note(f"{source}: left out {lost} of {len(questions)} questions whose answer is not at its offset")
    return kept


@dataclass(frozen=True)
class TranslationReader(ABC):
    original: Reader

    def __call__(self, folder: DataFolder, split: str, language: str) -> Any:
        if split not in SPLITS:
            return self.original(folder, split, language)
        path = find_translation(folder, split, language)
        return path and self.from_file(path, folder, split, language)

    def from_file(self, path: Path, folder: DataFolder, split: str, language: str) -> Any:
        """`folder` holds the original test set, and takes the notes."""
        if split == "translate-train":
            return self.train(folder, path, language)
        originals = self.original(folder, "test", language)
        examples = self.test(folder, path, originals)
        if originals is None:
            folder.note(f"{language}: no original test set to check the translations against", partial=True)
        elif not examples:
            raise UserError(f"{path}: translates none of the {language} test examples. Is it this task's file?")
        elif lost := len(originals) - len(examples):
            folder.note(f"{language}: {lost} of {len(originals)} test examples have no translation", partial=True)
        return examples

    @abstractmethod
    def train(self, folder: DataFolder, path: Path, language: str) -> list[Any]:
        """Training examples in `language`."""

    def test(self, folder: DataFolder, path: Path, originals: Any) -> list[Any]:
        """English examples with the ids of `originals`, in their order."""
        raise UserError(f"{folder.name} has no translate-test setting.")


@dataclass(frozen=True)
class TagReader(TranslationReader):
    tags: tuple[str, ...]

    def train(self, folder: DataFolder, path: Path, language: str) -> list[TaggedSentence]:
        return read_tagged(path, language, self.tags)


@dataclass(frozen=True)
class PairReader(TranslationReader):
    labels: tuple[str, ...]

    def train(self, folder: DataFolder, path: Path, language: str) -> list[TextExample]:
        pairs = self._five_columns(folder, path, language)
        return read_pairs(path, language, self.labels) if pairs is None else [pair[1] for pair in pairs]

    def test(self, folder: DataFolder, path: Path, originals: list[TextExample] | None) -> list[TextExample]:
        pairs = self._five_columns(folder, path, "en")
        if originals is None:
            return read_pairs(path, "en", self.labels) if pairs is None else [pair[1] for pair in pairs]
        # XTREME's preparation may leave one label on every test row.
        has_gold = len({example.label for example in originals}) > 1
        if pairs is None:
            matches = self._by_position(path, originals, has_gold)
        else:
            # XTREME's rows are in another order than the test set's.
            by_text = {_letters(source): translation for source, translation in pairs}
            matches = [(example, by_text[key]) for example in originals if (key := _letters(example)) in by_text]
        return [
            replace(translation, id=example.id, label=example.label if has_gold else translation.label or example.label)
            for example, translation in matches
            if translation.text and translation.second
        ]

    def _by_position(
        self, path: Path, originals: list[TextExample], has_gold: bool
    ) -> list[tuple[TextExample, TextExample]]:
        translations = read_pairs(path, "en", self.labels)
        remedy = "Give one row for each test example, in order, or five columns with the originals first."
        if len(translations) != len(originals):
            raise UserError(f"{path}: has {len(translations)} rows, but the test set has {len(originals)}. {remedy}")
        matches = list(zip(originals, translations, strict=True))
        for row, (example, translation) in enumerate(matches, 1):
            if has_gold and translation.label not in (None, example.label):
                raise UserError(f"{path}: row {row} has another label than test example {row}. {remedy}")
        return matches

    def _five_columns(
        self, folder: DataFolder, path: Path, language: str
    ) -> list[tuple[TextExample, TextExample]] | None:
        if (found := read_translated_pairs(path, language, self.labels)) is None:
            return None
        pairs, malformed = found
        if malformed:
            total = len(pairs) + len(malformed)
            folder.note(f"{path.name}: left out {len(malformed)} malformed rows of {total}, first line {malformed[0]}")
        return pairs


@dataclass(frozen=True)
class QuestionReader(TranslationReader):
    def train(self, folder: DataFolder, path: Path, language: str) -> list[Question]:
        if ".translate." not in path.name:
            return read_squad(path, language)
        return with_answers_in_place(folder, path.name, read_translated_squad(path, language))

    def test(self, folder: DataFolder, path: Path, originals: list[Question] | None) -> list[Question]:
        questions = read_translated_squad(path, "en")
        total = len(questions)
        if any(question.label for question in questions):
            questions = [question for question in questions if question.label]
        if originals is not None:
            by_id = {question.id: question for question in questions}
            questions = [by_id[original.id] for original in originals if original.id in by_id]
        if unused := total - len(questions):
            folder.note(f"{path.name}: left out {unused} questions that have no answer or are not in the test set")
        folder.note(
            "answers are English and scored against translated answers, not aligned back to the test set's own",
            partial=True,
        )
        return questions


def _letters(example: TextExample) -> tuple[str, ...]:
    """The texts without what differs between copies of a test set: spacing, CSV quoting and Unicode form."""
    texts = (unicodedata.normalize("NFC", text or "") for text in (example.text, example.second))
    return tuple("".join(text.split()).replace('"', "") for text in texts)
