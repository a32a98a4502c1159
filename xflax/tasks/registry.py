"""Every benchmark, and through them every task, by name."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.registry import Registry
from xflax.tasks.scorers import Scorer
from xflax.tasks.task import Task

if TYPE_CHECKING:
    from xflax.tasks.benchmark import Benchmark

BENCHMARKS = Registry["Benchmark"](
    "benchmark",
    {
        "XTREME": "xflax.benchmarks.xtreme.benchmark:XTREME",
        "MCoNaLa": "xflax.benchmarks.mconala.benchmark:BENCHMARK",
        "CodeXGLUE": "xflax.benchmarks.codexglue.cloze:CODEXGLUE",
        "quickstart": "xflax.benchmarks.quickstart:QUICKSTART",
        "custom": "xflax.benchmarks.custom.tasks:CUSTOM",
    },
)
# Registered in place of tasks' own, by task.
SCORERS: dict[str, Scorer] = {}


class _Tasks(Mapping[str, Task]):
    def __getitem__(self, name: str) -> Task:
        task = {task.name: task for benchmark in BENCHMARKS.values() for task in benchmark.tasks}[name]
        return replace(task, scorer=SCORERS[name], paper_era_scorer=None) if name in SCORERS else task

    def __iter__(self) -> Iterator[str]:
        return (task.name for benchmark in BENCHMARKS.values() for task in benchmark.tasks)

    def __len__(self) -> int:
        return sum(len(benchmark.tasks) for benchmark in BENCHMARKS.values())


TASKS = _Tasks()


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise UserError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    return TASKS[name]


def benchmark_of(task: str) -> "Benchmark":
    return next((one for one in BENCHMARKS.values() if task in one.task_names), BENCHMARKS["custom"])


def is_built_in(task: Task) -> bool:
    """Whether a process can score it without the user's code."""
    return task.name not in SCORERS and any(task.name in BENCHMARKS[one].task_names for one in BENCHMARKS.built_in)


def open_folder(task: Task, root: Path) -> DataFolder:
    return DataFolder(root, (task.name, *task.shared_folders), task.archives, others={*TASKS, "labels"})
