"""Runs a claimed folder's tasks, in turn or side by side. Both give the causes of those that failed."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from xflax import files, user_code
from xflax.config import Experiment
from xflax.errors import Outage, StorageError, UserError
from xflax.experiment.device_groups import Group
from xflax.experiment.lock import Lease
from xflax.experiment.pool import Failure, Job, Pool, in_turn
from xflax.experiment.run_folder import RunFolder
from xflax.progress import log
from xflax.tasks.registry import find_task

if TYPE_CHECKING:
    from xflax.experiment.task_run import TaskRun
    from xflax.runtime.layout import Layout


def run_in_turn(experiments: Sequence[Experiment], layouts: Sequence["Layout"], folder: RunFolder) -> dict[str, str]:
    failed: dict[str, str] = {}

    def run(experiment: Experiment, layout: "Layout") -> None:
        if experiment.after in failed:
            raise UserError(_lacks_start(experiment))
        _run(experiment, folder, layout)

    jobs = [Job(one.task, partial(run, one, layout)) for one, layout in zip(experiments, layouts, strict=True)]
    for name, outcome in in_turn(jobs, alone=len(jobs) == 1):
        if isinstance(outcome, Failure):
            failed[name] = outcome.note(name, "tasks")
    return failed


def run_side_by_side(experiments: Sequence[Experiment], groups: Sequence[Group], folder: RunFolder) -> dict[str, str]:
    """A task that would train the same model as an earlier one waits for it, and finds the model there."""
    if len(experiments) < len(groups):
        log.warning(f"With {len(experiments)} task(s), {len(groups) - len(experiments)} of the groups stay idle.")
    lease, failed = folder.lock.lend(), {}
    tasks = {experiment.task: experiment for experiment in experiments}
    with Pool(groups) as pool:
        # Only the data tells which tasks train alike.
        asked = [Job(name, partial(_fingerprint, tasks[name], lease)) for name in _may_train_alike(experiments)]
        fingerprints: dict[str, str | Failure | None] = {}
        try:
            fingerprints.update(pool.run(asked))
        except StorageError:
            raise
        except Outage:
            pass  # That task tries again below, where it keeps no other from running.
        jobs, last = [], dict[str, str]()
        for name, experiment in tasks.items():
            fingerprint = fingerprints.get(name)
            if isinstance(fingerprint, Failure):
                failed[name] = fingerprint.note(name, "tasks")
                continue
            earlier = experiment.after or last.get(fingerprint or name)
            jobs.append(Job(name, partial(_run, experiment, lease), after=earlier if earlier not in failed else None))
            last[fingerprint or name] = name
        for name, outcome in pool.run(jobs):
            if isinstance(outcome, Failure):
                failed[name] = outcome.note(name, "tasks")
    for name, experiment in tasks.items():
        if experiment.after in failed:
            failed[name] = _lacks_start(experiment)
    return {name: failed[name] for name in tasks if name in failed}


def _lacks_start(experiment: Experiment) -> str:
    """A model that the failed task left may be stale."""
    return f"it starts from the model of {experiment.after}, which failed."


def _may_train_alike(experiments: Sequence[Experiment]) -> list[str]:
    kinds = {
        experiment.task: find_task(experiment.task).family.name for experiment in experiments if not experiment.after
    }
    counts = collections.Counter(kinds.values())
    return [name for name, kind in kinds.items() if counts[kind] > 1]


def _fingerprint(experiment: Experiment, lease: Lease) -> str | None:
    with _opened(experiment, lease) as task_run:
        return task_run.fingerprint() if task_run.splits.train else None


def _run(experiment: Experiment, folder: RunFolder | Lease, layout: "Layout | None" = None) -> None:
    with _opened(experiment, folder, layout) as task_run:
        task_run.run()


@contextlib.contextmanager
def _opened(experiment: Experiment, folder: RunFolder | Lease, layout: "Layout | None" = None) -> Iterator["TaskRun"]:
    """A worker is given the lease that its pool holds."""
    from xflax.experiment.task_run import TaskRun
    from xflax.runtime.layout import Layout

    if not isinstance(folder, RunFolder):
        lease, folder = folder, RunFolder(files.as_path(str(experiment.run.out)))
        folder.lock.borrow(lease)
    with user_code.bound(experiment):
        yield TaskRun(experiment, folder, layout or Layout(experiment.mesh))
