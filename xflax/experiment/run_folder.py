"""The --out folder: what it holds, who may write to it, and what may resume in it."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.lock import Lock
from xflax.gin_files import format_experiments, load_experiments
from xflax.reporting.runs import RESULTS_FORMAT, read_versioned
from xflax.runtime import hosts, watchdog
from xflax.tasks.families import FAMILIES
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import language_file

T = TypeVar("T")

FORMAT = RESULTS_FORMAT
_START_AFRESH = "Use another --out, or delete this folder to start afresh."
# A shared file system may take a while to show one host's new file to another.
_SHARING_SECONDS = 20


class RunFolder:
    """With several hosts, the first one writes, and looks at the folder for all, so that all decide alike."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "config.gin"
        self.predictions = root / "predictions"
        self.labels = root / "labels"
        self.lock = Lock(root)

    def write(self, work: Callable[[], T]) -> T:
        """Does `work` on the first host, if the folder is still this run's. All hosts get its result."""

        def guarded() -> T:
            self.lock.check()
            return work()

        return hosts.on_first(guarded)

    def exists(self, path: Path) -> bool:
        return hosts.on_first(path.exists)

    def steps(self, task: str) -> Path:
        return self.root / "checkpoints" / task / "steps"

    def model(self, task: str) -> Path:
        """The chosen weights, as a Hugging Face or AdapterHub folder. Its config appears only once it is whole."""
        return self.root / "checkpoints" / task / "model"

    def has_model(self, task: str) -> bool:
        return any(self.exists(self.model(task) / name) for name in files.FOLDER_MARKERS)

    def trained_model(self, task: str) -> Path | None:
        """The one that a task predicts with, which another task may have trained."""
        owner = self.read_record(task).get("training", {}).get("task")
        return self.model(owner) if owner and self.has_model(owner) else None

    def experiments(self, overrides: Sequence[str] = (), *, imports: bool = False) -> list[Experiment]:
        if not self.config.exists():
            raise UserError(f"{self.root} has no config.gin. Give the --out folder of a run.")
        return load_experiments([str(self.config)], overrides, imports=imports)

    def tensorboard(self, task: str) -> Path:
        return self.root / "tensorboard" / task

    def has_work(self, task: str) -> bool:
        """Whether there is anything that a change of settings or data would make stale."""
        folders = {self.steps(task), self.predictions / task}
        if known := TASKS.get(task):
            folders |= {language_file(self.predictions, known, code).parent for code in known.languages}
        return self.has_model(task) or hosts.on_first(lambda: any(map(_holds_work, folders)))

    def read_record(self, task: str) -> dict[str, Any]:
        """What produced a task's files so far: hashes, counts and timings."""
        path = self.root / "records" / f"{task}.json"
        return hosts.on_first(lambda: read_versioned(path, FORMAT) if path.exists() else {})

    def write_record(self, task: str, record: dict[str, Any]) -> None:
        self.write(lambda: files.write_json(self.root / "records" / f"{task}.json", record | {"format": FORMAT}))

    def check_unchanged(self, task: str, what: str, before: dict[str, str], now: dict[str, str]) -> None:
        if changed := [name for name in before if now.get(name, before[name]) != before[name]]:
            raise UserError(f"{self.root} holds {task} work on other {what}: {changed[0]} differs. {_START_AFRESH}")
        if gone := [name for name in before if name not in now]:
            raise UserError(f"{self.root} holds {task} work on other {what}: {gone[0]} is gone. {_START_AFRESH}")

    @contextlib.contextmanager
    def claim(self, experiments: Sequence[Experiment]) -> Iterator[None]:
        """Locks the folder, refuses settings other than those of its work, and writes config.gin."""
        with self.locked():
            self.write(lambda: self._prepare(experiments))
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.lock = Lock(self.root)
        watchdog.cleanups.append(self.lock.release)
        try:
            hosts.on_first(self.lock.acquire)
            self._check_shared()
            yield
        finally:
            self.lock.release()
            watchdog.cleanups.remove(self.lock.release)

    def _prepare(self, experiments: Sequence[Experiment]) -> None:
        self.check_settings(experiments)
        parents = (self.predictions, self.labels, self.root / "checkpoints")
        by_task = (parent / experiment.task for parent in parents for experiment in experiments)
        for folder in (self.root, self.root / "records", self.root / "details", *by_task):
            files.remove_partials(folder)
        files.write_text(self.config, format_experiments(experiments))

    def _check_shared(self) -> None:
        """With a folder of its own on each host, a checkpoint would lack the other hosts' shards."""
        if hosts.count() == 1:
            return
        probe = self.root / f".{hosts.on_first(lambda: uuid.uuid4().hex)}.0.partial"
        self.write(lambda: files.write_bytes(probe, b"."))
        deadline = time.monotonic() + _SHARING_SECONDS
        while not probe.exists() and time.monotonic() < deadline:
            time.sleep(0.5)
        sees = hosts.gather(probe.exists())
        self.write(probe.unlink)
        if not all(sees):
            raise UserError(
                f"Host {sees.index(False)} does not see what host 0 writes to its --out. With several hosts, "
                "give --out a gs:// path or a folder on a file system that they share."
            )

    def check_settings(self, experiments: Sequence[Experiment]) -> None:
        """Refuses settings other than those of the work that the folder holds."""
        if not self.config.exists():
            if any(self.has_work(experiment.task) for experiment in experiments):
                raise UserError(f"{self.root} holds predictions or checkpoints, but no config.gin. {_START_AFRESH}")
            return
        now = {experiment.task: experiment.settings(free=False) for experiment in experiments}
        for earlier in self.experiments():
            if not self.has_work(earlier.task):
                continue
            before = earlier.settings(free=False)
            asked = now.get(earlier.task) or before | {"Run.tasks": tuple(now)}
            differences = [
                f"{name} was {_shown(before, name)}, and is now {_shown(asked, name)}"
                for name in before | asked
                if before.get(name, ...) != asked.get(name, ...) and reads(earlier.task, name)
            ]
            if differences:
                raise UserError(
                    f"{self.root} holds a run with other settings: {'; '.join(differences)}. {_START_AFRESH}"
                )


def reads(task: str, setting: str) -> bool:
    """False for a setting of another family."""
    section = setting.partition(".")[0]
    is_read = task not in TASKS or section in TASKS[task].family.sections
    return is_read or not any(section in FAMILIES[name].sections for name in FAMILIES.built_in)


def _shown(settings: dict[str, Any], name: str) -> str:
    return repr(settings[name]) if name in settings else "not bound"


def _holds_work(folder: Path) -> bool:
    return folder.is_dir() and any(path.name[0] != "." and "tmp" not in path.name for path in folder.iterdir())
