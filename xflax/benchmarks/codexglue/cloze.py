"""ClozeTest-maxmin and ClozeTest-all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xflax.benchmarks.codexglue import language_adapter
from xflax.config import Experiment
from xflax.data.folder import DataFolder
from xflax.errors import UserError, excerpt
from xflax.formats.cloze import ClozeItem, format_answers, read_answers, read_items, read_words
from xflax.progress import log
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import Accuracy, ScoreArrays, Scorer
from xflax.tasks.task import Task

MODES = ("maxmin", "all")
LANGUAGES = ("ruby", "javascript", "go", "python", "java", "php")
WORD_LIST = "cloze_test_words.txt"


@dataclass(frozen=True)
class ClozeAccuracy(Scorer):
    """idx<CODESPLIT>word lines, matched by idx."""

    headline = ("accuracy",)
    pools_examples = True
    mode: str

    def file(self, task: str, language: str, *, gold: bool) -> str:
        return f"{language}/{'answers' if gold else 'predictions'}.txt"

    def official_lines(self, scores: Mapping[str, Any]) -> list[str]:
        return [f"ClozeTest-{self.mode}:{code}, acc: {value / 100:.4f}" for code, value in scores["accuracy"].items()]

    def format(self, predictions: Mapping[str, str]) -> str:
        return format_answers(predictions)

    def read(self, path: Path) -> dict[str, str]:
        return read_answers(path)

    def gold(self, examples: Sequence[ClozeItem]) -> dict[str, str | None]:
        return {item.id: item.label for item in examples}

    def classes(self, values: Mapping[str, str]) -> list[str]:
        return list(values.values())

    def check(self, predictions: Mapping[str, str], gold: Mapping[str, str], path: Path) -> None:
        if missing := [idx for idx in gold if idx not in predictions]:
            raise UserError(f"{path}: has no prediction for {len(missing)} of {len(gold)} items, such as {missing[0]}.")
        if set(gold.values()).isdisjoint(predictions.values()):
            log.warning(f"{path}: no predicted word is among the answers. Are those placeholders?")

    def tally(self, predictions: Mapping[str, str], gold: Mapping[str, str], language: str) -> np.ndarray:
        return Accuracy().tally([predictions[idx] for idx in gold], list(gold.values()), language)

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return Accuracy().from_totals(totals)


def _read_candidates(mode: str, folder: DataFolder) -> tuple[str, ...]:
    if not (path := folder.find(f"cloze-{mode}/{WORD_LIST}") or _directly(mode, folder, WORD_LIST)):
        raise UserError(f"{folder.home} holds no cloze-{mode}/{WORD_LIST}, the list of candidate words.")
    return read_words(path)


def _read(mode: str, folder: DataFolder, split: str, language: str) -> list[ClozeItem] | None:
    def find(name: str) -> Path | None:
        return folder.find(f"cloze-{mode}/{language}/{name}") or _directly(mode, folder, f"{language}/{name}")

    if split != "test" or not (path := find("clozeTest.json")):
        return None
    items = read_items(path, language)
    answers_path = (
        find("answers.txt")
        or folder.find(f"answers-{mode}/{language}/answers.txt")
        or folder.find(f"ClozeTesting-{mode}/evaluator/answers/{language}/answers.txt")
        or folder.prepared(f"evaluator/answers/{language}/answers.txt")
    )
    if answers_path is None:
        folder.note("CodeXGLUE keeps its answers private; `xflax cloze build` makes a labelled set of your own")
        return items
    answers, candidates = read_answers(answers_path), set(_read_candidates(mode, folder))
    strangers = [word for word in answers.values() if word not in candidates]
    if len(strangers) > len(answers) / 2:
        folder.note(f"{answers_path} holds placeholders such as {excerpt(strangers[0])}, not answers")
        return items
    if strangers:
        raise UserError(
            f"{answers_path}: {len(strangers)} answers, such as {excerpt(strangers[0])}, are not candidates."
        )
    if unmatched := sorted(answers.keys() ^ {item.id for item in items}):
        raise UserError(f"{answers_path} and {path} do not list the same items: only one has {unmatched[0]}.")
    return [replace(item, label=answers[item.id]) for item in items]


def _directly(mode: str, folder: DataFolder, name: str) -> Path | None:
    """--data may be the cloze-<mode> folder itself, under any name but the other mode's."""
    is_other_mode = folder.home.name in {f"cloze-{other}" for other in MODES if other != mode}
    return None if is_other_mode else folder.prepared(name)


class CodeXglue(Benchmark):
    def check(self, task: Task, experiment: Experiment) -> None:
        if {one.name for one in _TASKS} <= set(experiment.run.tasks):
            raise UserError("The two cloze tests write the same files. Run each with an --out of its own.")
        super().check(task, experiment)

    def tasks_in(self, predictions: Path) -> list[str]:
        """Both modes use the same file names; an item's idx tells which one a folder holds."""
        paths = (predictions / language / "predictions.txt" for language in LANGUAGES)
        modes = {idx.partition("-")[0] == "maxmin" for path in paths if path.exists() for idx in read_answers(path)}
        if len(modes) > 1:
            raise UserError(f"{predictions}: mixes ClozeTest-maxmin and ClozeTest-all. Score them in separate folders.")
        return super().tasks_in(predictions) + [f"cloze_{'maxmin' if is_maxmin else 'all'}" for is_maxmin in modes]


_TASKS = tuple(
    Task(
        f"cloze_{mode}",
        FAMILIES["cloze"],
        LANGUAGES,
        partial(_read, mode),
        ClozeAccuracy(mode),
        # What `xflax score`, which has no word list, may expect.
        labels=("max", "min") if mode == "maxmin" else (),
        read_labels=partial(_read_candidates, mode),
        expected_files=f"CodeXGLUE's cloze-{mode}/<language>/clozeTest.json, or what `xflax cloze build` writes",
    )
    for mode in MODES
)
CODEXGLUE = CodeXglue("CodeXGLUE", (*_TASKS, language_adapter.TASK))
