"""Every benchmark, and through them every task, by name."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from xflax.config import Experiment
from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.registry import Registry
from xflax.tasks.scorers import Scorer
from xflax.tasks.task import Task

if TYPE_CHECKING:
    from xflax.tasks.benchmark import Benchmark

_FURTHER = ("masakhaner2", "masakhapos", "sib200", "americasnli", "belebele", "massive", "stsb")
# A task that a program registers may take a name from one of these, and then hides theirs.
MAY_BE_HIDDEN = {
    "XTREME-R": "xflax.benchmarks.xtreme.revised:XTREME_R",
    "XTREME's pseudo test sets": "xflax.benchmarks.xtreme.pseudo:PSEUDO",
    **{name: f"xflax.benchmarks.further.{name}:BENCHMARK" for name in _FURTHER},
    "ODEX": "xflax.benchmarks.odex.benchmark:BENCHMARK",
}
BENCHMARKS = Registry["Benchmark"](
    "benchmark",
    {
        "XTREME": "xflax.benchmarks.xtreme.benchmark:XTREME",
        "MCoNaLa": "xflax.benchmarks.mconala.benchmark:BENCHMARK",
        "CodeXGLUE": "xflax.benchmarks.codexglue.cloze:CODEXGLUE",
        "quickstart": "xflax.benchmarks.quickstart:QUICKSTART",
        "custom": "xflax.benchmarks.custom.tasks:CUSTOM",
        **MAY_BE_HIDDEN,
    },
)
# Registered in place of tasks' own, by task.
SCORERS: dict[str, Scorer] = {}


class _Tasks(Mapping[str, Task]):
    def __getitem__(self, name: str) -> Task:
        return _with_registered_scorer(self._by_name()[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name())

    def __len__(self) -> int:
        return len(self._by_name())

    @staticmethod
    def _by_name() -> dict[str, Task]:
        return {task.name: task for benchmark in BENCHMARKS.values() for task in benchmark.tasks}


TASKS = _Tasks()


def find_task(name: str, edition: str | None = None) -> Task:
    """`edition` is Run.edition."""
    if name not in TASKS:
        raise UserError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    shared = (task for benchmark in BENCHMARKS.values() for task in benchmark.shared_tasks)
    own = next((task for task in shared if (task.name, task.edition) == (name, str(edition).upper())), None)
    return _with_registered_scorer(own) if own else TASKS[name]


def task_of(experiment: Experiment) -> Task:
    task = find_task(experiment.task, experiment.run.edition)
    return replace(task, scorer=task.scorer.for_settings(experiment))


def benchmark_of(task: str) -> "Benchmark":
    return next((one for one in reversed(list(BENCHMARKS.values())) if task in one.task_names), BENCHMARKS["custom"])


def counted_in(task: Task) -> "Benchmark":
    """The benchmark whose averages and submission a task is part of."""
    return BENCHMARKS[task.edition] if task.edition else benchmark_of(task.name)


def is_built_in(task: Task) -> bool:
    """Whether a process can score it without the user's code or settings. If not, a run stores each item's score."""
    benchmark = benchmark_of(task.name)
    is_ours = any(BENCHMARKS[name] is benchmark for name in BENCHMARKS.built_in)
    return is_ours and task.name in benchmark.task_names and task.name not in SCORERS and not runs_programs(task)


def runs_programs(task: Task) -> bool:
    """Whether scoring it runs generated code, which only a command that has the Execution settings may do."""
    return getattr(task.scorer, "runs_programs", False)


def open_folder(task: Task, root: Path) -> DataFolder:
    return DataFolder(root, (task.name, *task.shared_folders), task.archives, others={*TASKS, "labels"})


def _with_registered_scorer(task: Task) -> Task:
    return replace(task, scorer=SCORERS[task.name], paper_era_scorer=None) if task.name in SCORERS else task
