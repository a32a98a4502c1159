"""Adding a task, a benchmark, a family, a scorer or an architecture to this process."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xflax.benchmarks.custom.tasks import own_task
from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.base import Family
from xflax.tasks.registry import BENCHMARKS, MAY_BE_HIDDEN, SCORERS, find_task
from xflax.tasks.scorers import Scorer
from xflax.tasks.task import Reader, Task

if TYPE_CHECKING:
    from xflax.models.architectures.base import Architecture

# Gin's scopes, a data folder's sub-folder, and keys that stand beside the tasks' in results.json.
_RESERVED = ("sweep", "variant", "labels", "intervals", "method", "partial", "partial_mean", "partial_reasons")


def register_task(
    name: str,
    family: str,
    read: Callable[[Path, str, str], Iterable[Any] | None],
    *,
    languages: Sequence[str],
    labels: Sequence[str] = (),
    scorer: Scorer | None = None,
) -> None:
    """Makes a task known to this process, in place of any that was registered under the name.

    `read(folder, split, language)` gives the examples of "train", "dev" or "test", or None if there are none.
    Training is on the first of `languages`. Without `labels`, they are those of the training examples.
    """
    if family not in (known := [one.name for one in FAMILIES.values() if one.labels_text]):
        raise UserError(f"There is no family {family!r} for new tasks. {suggest(family, known)}")
    _check_languages(name, languages)
    kind, reader = FAMILIES[family], lambda folder, split, language: read(folder.home, split, language)
    task = Task(name, kind, tuple(languages), reader, scorer or kind.scorer, tuple(labels), languages[0])
    register_benchmark(Benchmark(f"the task {name}", [task]))


def register_benchmark(benchmark: Benchmark) -> None:
    """In place of any that was registered under its name. What its readers give is checked."""
    others = (one for key, one in BENCHMARKS.items() if one.name != benchmark.name and key not in MAY_BE_HIDDEN)
    taken = {*_RESERVED, *(name for one in others for name in (*one.task_names, *one.groups))}
    for name in (*benchmark.task_names, *benchmark.groups):
        if name in taken or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise UserError(
                f"{name!r} cannot name a new task or group. Use letters, digits and _, and a name of its own."
            )
        taken.add(name)
    for name in (*(name for group in benchmark.groups.values() for name in group), *(n for n, _ in benchmark.counts)):
        if name not in benchmark.task_names:
            raise UserError(f"{benchmark.name} has no task {name!r}. {suggest(name, benchmark.task_names)}")
    if benchmark.overall not in (None, *benchmark.groups) or not all(benchmark.groups.values()):
        raise UserError(
            f"{benchmark.name}: each group must list some tasks, and `overall` must name one of the groups."
        )
    for task in benchmark.tasks:
        if not isinstance(task.family, Family):
            raise UserError(f"{task.name}: its family must be a Family, such as FAMILIES['classify'].")
        if not task.read_languages:
            _check_languages(task.name, task.languages)
        _check_scorer(task.name, task.scorer)
    tasks = [dataclasses.replace(task, read=_checking(task)) for task in benchmark.tasks]
    BENCHMARKS.add(benchmark.name, dataclasses.replace(benchmark, tasks=tasks))


def register_family(family: Family) -> None:
    """If it can `read_own` files, the task custom_<name> comes with it."""
    if not isinstance(family, Family):
        raise UserError(f"register_family takes an instance of a subclass of Family, not {family!r}.")
    if lacking := [name for name in ("name", "example", "scorer", "objective") if not hasattr(family, name)]:
        raise UserError(f"The family {type(family).__name__} must set {' and '.join(lacking)}.")
    if not {"id", "language", "label"} <= getattr(family.example, "__dataclass_fields__", {}).keys():
        raise UserError(f"The family {family.name}: its example must be a dataclass with id, language and label.")
    _check_scorer(family.name, family.scorer)
    FAMILIES.add(family.name, family)
    if family.read_own:
        register_benchmark(Benchmark(f"the task custom_{family.name}", [own_task(family)]))


def register_scorer(task: str, scorer: Scorer) -> None:
    """In place of the task's own, for choosing checkpoints too. A benchmark's task is then marked as partial."""
    _check_scorer(task, scorer)
    SCORERS[find_task(task).name] = scorer


def register_architecture(model_type: str, architecture: "Architecture") -> None:
    """For the checkpoints whose config.json has that `model_type`."""
    from xflax.models.architectures import ARCHITECTURES, Architecture

    if not isinstance(architecture, Architecture):
        raise UserError(f"register_architecture takes an instance of a subclass of Architecture, not {architecture!r}.")
    if lacking := [name for name in ("class_prefix", "tensor_prefix", "modules") if not hasattr(architecture, name)]:
        raise UserError(f"The architecture {model_type} must set {' and '.join(lacking)}.")
    ARCHITECTURES.add(model_type, architecture)


def _check_languages(task: str, languages: Sequence[str]) -> None:
    if isinstance(languages, str) or not languages or not all(re.fullmatch(r"[\w-]+", code) for code in languages):
        raise UserError(f"{task}: languages must be a list of codes such as ['en', 'de'], not {languages!r}.")


def _check_scorer(owner: str, scorer: object) -> None:
    if not isinstance(scorer, Scorer) or not isinstance(getattr(scorer, "headline", None), tuple | list):
        raise UserError(f"{owner}: the scorer must be an instance of a Scorer whose `headline` is a tuple of metrics.")


def _checking(task: Task) -> Reader:
    family = task.family

    def read(folder: DataFolder, split: str, language: str) -> Any:
        found, where = task.read(folder, split, language), f"{task.name}, {split} {language}"
        if found is None or not isinstance(found, Iterable):
            return found
        for number, example in enumerate(examples := list(found), 1):
            if not isinstance(example, family.example):
                kinds = f"a {type(example).__name__}, not a {family.example.__name__}"
                raise UserError(f"{where}: example {number} is {kinds}.")
            family.check_example(example, f"{where}: example {number}")
        if family.keyed_by_id and len({example.id for example in examples}) < len(examples):
            raise UserError(f"{where}: two examples have one id.")
        return examples

    return read
