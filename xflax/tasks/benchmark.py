"""A benchmark: its tasks, and the official rules for their data and their averages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from xflax.config import Data, Experiment
from xflax.errors import UserError
from xflax.tasks.splits import Splits, choose_splits
from xflax.tasks.supply import BorrowingSupply, Supply
from xflax.tasks.task import Task


@dataclass(frozen=True)
class Benchmark:
    """As it is, it reads a data folder. A subclass may fetch files, choose splits or make a submission."""

    name: str
    tasks: Sequence[Task]
    # Means of tasks' scores, by name. Each is given only when all its tasks are whole.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The name of the group that is the benchmark's one score.
    overall: str | None = None
    # The official numbers of examples: by (task, split), then by language or "*" for all.
    counts: Mapping[tuple[str, str], Mapping[str, int]] = field(default_factory=dict)
    # Its own versions of another benchmark's tasks, each with an `edition`.
    shared_tasks: Sequence[Task] = ()
    # Whether `xflax data` serves it, through `prepared` and `contents`.
    has_sources: ClassVar[bool] = False
    # Whether its texts are published, so that a report may quote them.
    is_public: ClassVar[bool] = False

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    def check(self, task: Task, experiment: Experiment) -> None:
        """Refuses, before any task runs, a transfer setting that this one lacks."""
        transfer, family = experiment.transfer, task.family
        if transfer.languages is not None and transfer.setting in ("zero-shot", "translate-test"):
            raise UserError(f"Transfer.languages is set, but {transfer.setting} trains on one language.")
        if transfer.setting != "zero-shot" and len(family.transfer_settings) == 1:
            raise UserError(f"{task.name} has no labelled training data, and so no {transfer.setting} setting.")
        task.check_languages(transfer.languages or (), "Transfer.languages")
        if transfer.source not in (None, task.source_language) and task.languages:
            task.check_languages([str(transfer.source)], "Transfer.source")
            if not family.trains or transfer.setting.startswith("translate-"):
                cause = "its translations are to or from English" if family.trains else "it is not trained"
                raise UserError(f"Transfer.source is {transfer.source!r}, but {task.name} has no use for it: {cause}.")

    def supply(self, task: Task, settings: Data) -> Supply:
        return (BorrowingSupply if task.borrows_from else Supply)(task, settings)

    def splits(self, task: Task, experiment: Experiment) -> Splits:
        return choose_splits(task, experiment, self.supply(task, experiment.data))

    def count_fault(self, task: str, split: str, language: str, found: int) -> str | None:
        counts = self.counts.get((task, split), {})
        expected = counts.get(language, counts.get("*"))
        return None if expected in (None, found) else f"{split} {language} has {found:,} examples, not {expected:,}"

    def tasks_in(self, predictions: Path) -> list[str]:
        """Those of its tasks that a folder of predictions holds."""
        return [name for name in self.task_names if (predictions / name).is_dir()]

    def package(self, out: Path, records: Mapping[str, Any]) -> dict[str, Any] | None:
        """Writes a submission of a run's finished tasks, and gives its `file` and `problems`."""
        return None

    def prepared(self, task: Task, root: Path, languages: Collection[str], translated: bool) -> tuple[Any, list[Any]]:
        """A folder that can `download` or `convert` parts and lists its `faults`, and the parts to ask it for."""
        raise NotImplementedError

    def contents(self, task: Task, root: Path) -> dict[str, Any]:
        """By split: each language's count of `examples`, and the `problems`."""
        raise NotImplementedError
