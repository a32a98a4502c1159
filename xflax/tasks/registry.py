"""Every task, by name."""

from pathlib import Path

from xflax.benchmarks import custom, quickstart
from xflax.benchmarks.codexglue import cloze, language_adapter
from xflax.benchmarks.mconala import tasks as mconala
from xflax.benchmarks.xtreme import tasks as xtreme
from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.tasks.task import Task

TASKS = {
    task.name: task
    for task in (*xtreme.TASKS, *mconala.TASKS, *cloze.TASKS, language_adapter.TASK, quickstart.TASK, *custom.TASKS)
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    return TASKS[name]


def open_folder(task: Task, root: Path) -> DataFolder:
    return DataFolder(root, (task.name, *task.shared_folders), task.archives, others={*TASKS, "labels"})
