"""Finished runs, as read from their folders."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files
from xflax.config import SECTIONS
from xflax.errors import UserError
from xflax.formats.text import read_json
from xflax.reporting.tables import metrics_in, source_of, tasks_in
from xflax.tasks.registry import TASKS

RESULTS_FORMAT = 1
DETAILS_FORMAT = 1
_RESULT_KEYS = {"scores", "tasks", "settings", "warnings", "failed"}


def details_path(root: Path, task: str) -> Path:
    return root / "details" / f"{task}.json"


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise UserError(f"{path}: was not written by xflax: it has no format number.")
    if content["format"] > version:
        raise UserError(f"{path}: was written by a newer xflax. Upgrade to open it.")
    return content


@dataclass(frozen=True)
class Run:
    name: str
    root: Path
    results: dict[str, Any]
    # By task. A run of an earlier version has none until its command is run again.
    details: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, name: str, root: Path, results: dict[str, Any]) -> "Run":
        paths = {task: details_path(root, task) for task in results["tasks"]}
        details = {task: read_versioned(path, DETAILS_FORMAT) for task, path in paths.items() if path.exists()}
        return cls(name, root, results, details)

    @classmethod
    def read(cls, name: str, root: Path) -> "Run":
        if not (path := root / "results.json").exists():
            is_started = (root / "config.gin").exists()
            remedy = "Run its command again to finish it." if is_started else "Give the --out folder of a finished run."
            raise UserError(f"{root}: {'holds no results.json' if root.is_dir() else 'no such folder'}. {remedy}")
        results = read_versioned(path, RESULTS_FORMAT)
        if lacking := sorted(_RESULT_KEYS - results.keys()):
            raise UserError(f"{path}: has no {lacking[0]!r}. Run the run's command again to write it anew.")
        return cls.of(name, root, results)

    @property
    def scores(self) -> dict[str, Any]:
        return self.results["scores"]

    @property
    def tasks(self) -> list[str]:
        """Those with a score."""
        return tasks_in(self.scores)

    def settings(self, task: str) -> dict[str, Any]:
        return self.results["settings"].get(task, {})

    def has_model(self, task: str) -> bool:
        """Outputs that were only scored have none, and no settings of one."""
        return "Model.name" in self.settings(task)

    def headline(self, task: str) -> Sequence[str]:
        if stored := self.details.get(task, {}).get("headline"):
            return stored
        return TASKS[task].scorer.headline if task in TASKS else metrics_in(self.scores[task])[:1]

    def source(self, task: str) -> str | None:
        return source_of(self.scores[task])

    def targets(self, task: str) -> dict[str, float]:
        """`by_language`, without the language that was trained on."""
        source = self.source(task)
        return {code: score for code, score in self.by_language(task).items() if code != source}

    def lower_is_better(self, task: str) -> bool:
        return self.details.get(task, {}).get("lower_is_better", task in TASKS and TASKS[task].scorer.lower_is_better)

    def by_language(self, task: str) -> dict[str, float]:
        """The mean of the headline metrics, whose average is the task's score."""
        columns = [self.scores[task][metric] for metric in self.headline(task)]
        return {code: sum(column[code] for column in columns) / len(columns) for code in columns[0]}


def names_of(roots: Sequence[Path]) -> list[str]:
    """Each is named by as little of the end of its path as tells it from the others."""
    paths = [PurePosixPath(str(root) if files.is_remote(root) else os.path.abspath(root)).parts for root in roots]
    depth = next(
        count
        for count in range(1, max(map(len, paths)) + 1)
        if len({path[-count:] for path in paths}) == len(set(paths))
    )
    return [_name(path, depth) for path in paths]


def _name(path: tuple[str, ...], depth: int) -> str:
    """A sweep's cell keeps its settings, since its seed alone would not say what it is."""
    settings = len(list(itertools.takewhile(lambda part: "=" in part, reversed(path))))
    return str(PurePosixPath(*path[-max(depth, settings) :])).lstrip("/")


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of the settings that differ. A name has its task's scope unless all tasks agree."""
    by_run = [run.results["settings"] for run in runs]
    tasks = [task for task in next(iter(by_run), {}) if all(run.has_model(task) for run in runs)]
    differing: dict[str, list[Any]] = {}
    for name in dict.fromkeys(name for settings in by_run for task in tasks for name in settings[task]):
        # A setting that a run lacks is newer than that run, but a binding of the user's own is unbound.
        is_own = name.rpartition(".")[0] not in SECTIONS
        by_task = {
            task: [settings[task].get(name, "not bound") for settings in by_run]
            for task in tasks
            if is_own or all(name in settings[task] for settings in by_run)
        }
        unequal = {task: values for task, values in by_task.items() if values.count(values[0]) < len(values)}
        if len(unequal) == len(tasks) and all(values == unequal[tasks[0]] for values in unequal.values()):
            differing[name] = unequal[tasks[0]]
        else:
            differing |= {f"{task}/{name}": values for task, values in unequal.items()}
    return differing
