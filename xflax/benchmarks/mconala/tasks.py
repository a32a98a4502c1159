"""The code generation tasks. They share their training data, and differ in their test sets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax.benchmarks.mconala.parts import ARCHIVES, CORPORA, HOMES, LANGUAGES, TRANSLATORS, Part
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.code_lines import read_snippets
from xflax.formats.code_pairs import CodePair, read_pairs
from xflax.formats.examples import TextExample
from xflax.tasks.code_scorer import CodeBleu
from xflax.tasks.families import FAMILIES
from xflax.tasks.task import Task


def read_part(folder: DataFolder, part: Part) -> list[CodePair] | None:
    """None if its file is absent. What is amiss goes to the folder's notes."""
    if not (path := part.find(folder)):
        return None
    pairs = read_pairs(path)
    if note := part.stand_in_note(path):
        folder.note(note)
    if fault := part.count_fault(len(pairs)):
        # Less training data is a choice; a score on other test items is not the benchmark's.
        folder.note(fault, partial=part.kind not in CORPORA)
    if blank := sum(not (pair.intent.strip() and pair.snippet.strip()) for pair in pairs):
        folder.note(f"{blank} records of {path.name} have an empty intent or snippet, and are kept")
    if part.kind in TRANSLATORS and (original := Part("test", part.language).find(folder)):
        _check_same_code(path, [pair.snippet for pair in pairs], original)
    return pairs


def as_examples(part: Part, pairs: Sequence[CodePair]) -> list[TextExample]:
    """An id holds the record's place in its file, from 0, since question ids repeat."""
    name = part.kind if part.kind in CORPORA else "test"
    language = "en" if part.kind in TRANSLATORS else part.language
    return [
        TextExample(f"{name}-{part.language}-{index}", language, pair.intent, label=pair.snippet)
        for index, pair in enumerate(pairs)
    ]


def _check_same_code(path: Path, snippets: list[str], original: Path) -> None:
    if snippets != (expected := read_snippets(original)):
        same = next((index for index, pair in enumerate(zip(snippets, expected)) if pair[0] != pair[1]), None)  # noqa: B905
        fault = f"it has {len(snippets)} records, not {len(expected)}" if same is None else f"record {same + 1} differs"
        raise UserError(f"{path}: a translation must keep the snippets of {original} in their order, but {fault}.")


class _OfficialBleu(CodeBleu):
    """It also takes the benchmark's own test files for labels."""

    def locate(self, root: Path, task: str, language: str, *, gold: bool) -> Path:
        path = super().locate(root, task, language, gold=gold)
        return (gold and not path.exists() and Part("test", language).find(DataFolder(root, HOMES, ARCHIVES))) or path

    def caveats(self, gold: Any, path: Path, language: str) -> list[str]:
        # Labels that xflax wrote come with a note of their own.
        fault = None if path.name.startswith("test-") else Part("test", language).count_fault(len(gold))
        return [fault] if fault else []


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if split not in ("train", "test"):
        return None
    part = Part("curated" if split == "train" else split, language)
    return None if (pairs := read_part(folder, part)) is None else as_examples(part, pairs)


MCONALA = Task(
    "mconala",
    FAMILIES["generate"],
    LANGUAGES,
    _read,
    _OfficialBleu(),
    archives=ARCHIVES,
    shared_folders=("conala",),
    expected_files="dataset/test/<language>_test.json and dataset/train/train.json",
)
CONALA = Task(
    "conala",
    FAMILIES["generate"],
    ("en",),
    _read,
    _OfficialBleu(),
    archives=ARCHIVES,
    shared_folders=("mconala", "dataset", "apidocs"),
    expected_files="conala-test.json and conala-train.json",
)
