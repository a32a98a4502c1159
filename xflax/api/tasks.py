"""Adding a task, and running one."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from xflax.config import Data, Experiment
from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.formats.examples import Question, TaggedSentence, TextExample
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.base import Family
from xflax.tasks.registry import BENCHMARKS, TASKS
from xflax.tasks.task import Task

Example = TextExample | TaggedSentence | Question
Location = str | os.PathLike[str]


def register_task(
    name: str,
    family: Literal["classify", "tag", "span", "generate"],
    read: Callable[[Path, str, str], Iterable[Example] | None],
    *,
    languages: Sequence[str],
    labels: Sequence[str] = (),
) -> None:
    """Makes a task known to this process, in place of any that was registered under the name.

    `read(folder, split, language)` gives the examples of "train", "dev" or "test", or None if there are none.
    Training is on the first of `languages`. Without `labels`, they are those of the training examples.
    """
    known = [one.name for one in FAMILIES.values() if one.labels_text]
    if family not in known:
        raise UserError(f"There is no family {family!r} for new tasks. {suggest(family, known)}")
    if (name in TASKS and name not in BENCHMARKS.keys() - BENCHMARKS.built_in) or not re.fullmatch(
        r"[A-Za-z]\w*", name
    ):
        raise UserError(f"{name!r} cannot name a new task. Use letters, digits and _, and no built-in task's name.")
    if isinstance(languages, str) or not languages or not all(re.fullmatch(r"[\w-]+", code) for code in languages):
        raise UserError(f"{name}: languages must be a list of codes such as ['en', 'de'], not {languages!r}.")

    kind = FAMILIES[family]

    def checked(folder: DataFolder, split: str, language: str) -> list[Example] | None:
        found = read(folder.home, split, language)
        return None if found is None else _checked(list(found), kind, f"{name}, {split} {language}")

    task = Task(name, kind, tuple(languages), checked, kind.scorer, tuple(labels), languages[0])
    BENCHMARKS.add(name, Benchmark(name, [task]))


def run(*experiments: Experiment) -> dict[str, Any]:
    """Does what `xflax run` does, in the first experiment's `run.out`, and gives what results.json holds."""
    from xflax.experiment.runner import run_experiments

    if not experiments:
        raise UserError("Give at least one xflax.config.Experiment.")
    return run_experiments(experiments)


def data_at(folder: Location | None, split: Literal["test", "dev"] = "test") -> Data:
    return Data(folder=None if folder is None else os.fspath(folder), split=split)


def _checked(examples: list[Any], family: Family, where: str) -> list[Example]:
    for number, example in enumerate(examples, 1):
        if not isinstance(example, family.example):
            raise UserError(
                f"{where}: example {number} is a {type(example).__name__}, not a {family.example.__name__}."
            )
        family.check_example(example, f"{where}: example {number}")
    if family.keyed_by_id and len({example.id for example in examples}) < len(examples):
        raise UserError(f"{where}: two examples have one id.")
    return examples
