"""XTREME's pseudo test sets: English XNLI and XQuAD, machine-translated into the rest of the 40 languages.

They are tasks of their own, in no group, so that no official average can hold them.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.benchmarks.published import Published
from xflax.benchmarks.xtreme import languages
from xflax.benchmarks.xtreme.classification import XNLI_LABELS
from xflax.data.folder import DataFolder
from xflax.formats.examples import Question, TextExample
from xflax.formats.pairs import read_pairs, read_translated_pairs
from xflax.formats.squad import read_translated_squad
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import Accuracy, AnswerOverlap
from xflax.tasks.task import Task

_NOISY = "a pseudo test set: machine-translated and noisy, so no ground truth and part of no official average"


@dataclass(frozen=True)
class NoisyAccuracy(Accuracy):
    def caveats(self, gold: Any, path: Path, language: str) -> list[str]:
        return [_NOISY]


@dataclass(frozen=True)
class NoisyAnswers(AnswerOverlap):
    caveats = NoisyAccuracy.caveats


def _read_xnli(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if split != "test" or not (path := folder.find(f"en-{language}-pseudo-translated.[ct]sv")):
        return None
    if (found := read_translated_pairs(path, language, XNLI_LABELS)) is None:
        return read_pairs(path, language, XNLI_LABELS)
    pairs, malformed = found
    if malformed:
        folder.note(f"{path.name}: left out {len(malformed)} malformed rows, first line {malformed[0]}", partial=True)
    return [translation for _, translation in pairs]


def _read_xquad(folder: DataFolder, split: str, language: str) -> list[Question] | None:
    if split != "test" or not (path := folder.find(f"xquad.translate.pseudo-test.en-{language}.json")):
        return None
    questions = read_translated_squad(path, language)
    answered = [question for question in questions if question.label] or questions
    if lost := len(questions) - len(answered):
        folder.note(f"{path.name}: left out {lost} of {len(questions)} questions that have no answer", partial=True)
    return answered


_BUCKET = "of the bucket gs://xtreme_translations"
_TASKS = (
    Task(
        "xnli_pseudo",
        FAMILIES["classify"],
        tuple(code for code in languages.PANX if code not in languages.XNLI),
        _read_xnli,
        NoisyAccuracy(),
        XNLI_LABELS,
        shared_folders=("xnli",),
        expected_files=f"en-<language>-pseudo-translated.csv, {_BUCKET}",
        is_xtreme=True,
        borrows_from="xnli",
    ),
    Task(
        "xquad_pseudo",
        FAMILIES["span"],
        tuple(code for code in languages.PANX if code not in languages.XQUAD),
        _read_xquad,
        NoisyAnswers(),
        shared_folders=("xquad",),
        expected_files=f"xquad.translate.pseudo-test.en-<language>.json, {_BUCKET}",
        dev_is_test=True,
        is_xtreme=True,
        borrows_from="xquad",
    ),
)
_COUNTS = {("xnli_pseudo", "test"): {"*": 5010}, ("xquad_pseudo", "test"): {"*": 1190}}
PSEUDO = Published("pseudo-XTREME", _TASKS, counts=_COUNTS)
