"""The --out folder: what it holds, who may write to it, and what may resume in it."""

import contextlib
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment import ownership, sources
from xflax.experiment.first_format import OWN_DATA, upgraded, with_first_tokens
from xflax.experiment.identity import Identity, settings_of
from xflax.experiment.lock import Lock
from xflax.gin_files import format_experiments, load_experiments
from xflax.models import hub
from xflax.reporting.runs import read_versioned
from xflax.runtime import hosts, watchdog
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import language_file

T = TypeVar("T")
Record = dict[str, Any]

# Of the task records, and of the checkpoints beside them.
FORMAT = 2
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

    def started(self, experiment: Experiment) -> tuple[Experiment, dict[str, str]]:
        """With Transfer.after: the settings with that task's model as Model.name, and the hashes of its files."""
        if not (earlier := experiment.after):
            return experiment, {}
        if not (training := self.read_record(earlier).get("training")):
            raise UserError(f"{experiment.task} starts from the model of {earlier}, which is not trained.")
        model = self.model(training["task"])
        name = str(model if files.is_remote(model) else model.absolute())
        return replace(experiment, model=replace(experiment.model, name=name)), training.get("files", {})

    def check_start(self, experiment: Experiment) -> None:
        """Before the model that `started` names is loaded."""
        if not (earlier := experiment.after):
            return
        if not self.trained_model(earlier):
            raise UserError(
                f"{experiment.task} starts from the model of {earlier}, which is gone from {self.root}. Restore it, "
                f"or delete the checkpoints and predictions of both, and run again."
            )
        self.check_model(self.read_record(earlier)["training"]["task"])

    def experiments(self, overrides: Sequence[str] = (), *, imports: bool = False) -> list[Experiment]:
        if not self.config.exists():
            raise UserError(f"{self.root} has no config.gin. Give the --out folder of a run.")
        return load_experiments([str(self.config)], overrides, imports=imports)

    def tensorboard(self, task: str) -> Path:
        return self.root / "tensorboard" / task

    def set_aside(self, task: str) -> Path:
        return self.root / "set_aside" / task

    def has_work(self, task: str) -> bool:
        """Whether there is anything that a change of settings or data would make stale."""
        folders = {self.steps(task).parent, self.predictions / task, self.set_aside(task)}
        if known := TASKS.get(task):
            folders |= {language_file(self.predictions, known, code).parent for code in known.languages}
        return hosts.on_first(lambda: any(map(_holds_work, folders)))

    def read_record(self, task: str) -> Record:
        """What produced a task's files so far: its identity, counts and timings. Empty if it has not begun."""

        def read() -> Record:
            record = read_versioned(path, FORMAT) if path.exists() else {}
            if record.get("format") != 1:
                return record
            stored = [experiment for experiment in self.experiments() if experiment.task == task]
            return upgraded(record, stored[0]) if stored else {}

        path = self._record_path(task)
        return hosts.on_first(read)

    def record_of_work(self, task: str) -> Record:
        """Empty if there is no work to vouch for."""
        if not self.has_work(task):
            return {}
        if "identity" not in (record := self.read_record(task)):
            cause = f"{self._record_path(task).relative_to(self.root)}, which says what made it, is missing"
            raise UserError(f"{self.root} holds {task} work, but {cause}. {_START_AFRESH}")
        return record

    def write_record(self, task: str, record: Record) -> None:
        self.write(lambda: self.store_record(task, record))

    def store_record(self, task: str, record: Record) -> None:
        """Within `write`."""
        files.write_json(self._record_path(task), record | {"format": FORMAT})

    def withdraw_results(self) -> None:
        """Within `write`, before predictions that they stand for are taken away."""
        for name in ("results.json", "report.html"):
            (self.root / name).unlink(missing_ok=True)

    def refuse(self, task: str, what: str, changes: Sequence[str]) -> None:
        if changes:
            raise UserError(f"{self.root} holds {task} work on other {what}: {'; '.join(changes)}. {_START_AFRESH}")

    def check_model(self, owner: str) -> None:
        """Refuses a trained model whose files are no longer those that were saved."""
        if saved := self.read_record(owner).get("training", {}).get("files"):
            model = self.model(owner)
            if change := hosts.on_first(lambda: sources.difference(saved, sources.saved_hashes(model))):
                raise UserError(f"{model} is no longer the model that {owner} trained: {change}. Restore it.")

    def check(self, experiments: Sequence[Experiment]) -> dict[str, Record]:
        """Refuses, before anything runs, other settings or model files than those of its work. Gives its records."""
        ownership.check_run_folder(self.root, experiments)
        asked = {experiment.task: experiment for experiment in experiments}
        earlier = [experiment.task for experiment in self.experiments()] if self.config.exists() else []
        records = {task: record for task in dict.fromkeys([*earlier, *asked]) if (record := self.record_of_work(task))}
        for task, record in records.items():
            identity = Identity(**record["identity"])
            if task not in asked:
                changes = [f"Run.tasks was {tuple(earlier)}, and is now {tuple(asked)}"]
            else:
                changes = identity.changed_settings(task, settings_of(as_begun(asked[task], list(records.values()))))
            if changes:
                raise UserError(f"{self.root} holds a run with other settings: {'; '.join(changes)}. {_START_AFRESH}")
            with hub.pinned(as_begun(asked[task], [record]).run.revisions):
                self.refuse(task, "model files", identity.changed_files(asked[task], identity.files, needed=False))
        return records

    @contextlib.contextmanager
    def claim(self, experiments: Sequence[Experiment]) -> Iterator[list[Experiment]]:
        """Locks and checks the folder, and gives the experiments as its work began them."""
        hosts.on_first(lambda: ownership.check_run_folder(self.root, experiments))  # Locking writes.
        with self.locked():
            records = self.write(lambda: self._prepare(experiments))
            yield [as_begun(experiment, records) for experiment in experiments]

    def write_config(self, experiments: Sequence[Experiment], unchecked: Collection[str]) -> None:
        """Within `write`. The `unchecked` tasks keep the settings that are stored, which may be the right ones."""
        stored = {one.task: one for one in self.experiments()} if unchecked and self.config.exists() else {}
        if stored.keys() & set(unchecked) == {one.task for one in experiments}:
            return
        run = experiments[0].run
        chosen = [replace(stored.get(one.task, one), run=run) if one.task in unchecked else one for one in experiments]
        files.write_text(self.config, format_experiments(chosen))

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

    def _record_path(self, task: str) -> Path:
        return self.root / "records" / f"{task}.json"

    def _prepare(self, experiments: Sequence[Experiment]) -> list[Record]:
        records = self.check(experiments)
        for task, record in records.items():
            if record["format"] < FORMAT:  # While config.gin still holds the settings that it stood on.
                self.store_record(task, record)
        for path in () if files.is_remote(self.root) else self.root.iterdir():
            if ownership.PARTIAL.fullmatch(path.name):
                path.unlink()
        parents = (self.predictions, self.labels, *(self.root / name for name in ("checkpoints", "details", "items")))
        by_task = (parent / experiment.task for parent in parents for experiment in experiments)
        for folder in (self.root / "records", self.root / "details", *by_task):
            files.remove_partials(folder)
        self.write_config(experiments, unchecked=records)
        return list(records.values())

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


def as_begun(experiment: Experiment, records: Sequence[Record]) -> Experiment:
    """With the hub's commits, and the way of reading texts and language columns, that earlier work stands on."""
    identities = [Identity(**record["identity"]) for record in records]
    pins = [*(pin for identity in identities for pin in identity.revisions()), *experiment.run.revisions]
    revisions = tuple({pin.rpartition("@")[0]: pin for pin in pins}.values())
    inherited = any(
        one.is_narrow and one.settings["Data.compose_accents"] and experiment.task.startswith(OWN_DATA)
        for one in identities
    )
    data = replace(experiment.data, compose_accents=experiment.data.compose_accents or inherited)
    # Version 1 read each file as one language.
    columns = experiment.columns
    columns = replace(columns, language=False) if inherited and columns.language is None else columns
    experiment = with_first_tokens(experiment) if any(one.is_narrow for one in identities) else experiment
    return replace(experiment, run=replace(experiment.run, revisions=revisions), data=data, columns=columns)


def _holds_work(folder: Path) -> bool:
    """Any file below it that is not half-written."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if (
            path.name[0] != "."
            and ".orbax-checkpoint-tmp" not in path.name
            and (not path.is_dir() or _holds_work(path))
        ):
            return True
    return False
