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
from xflax.formats.squad import check_answers
from xflax.tasks.registry import TASKS
from xflax.tasks.task import Task

Example = TextExample | TaggedSentence | Question
Location = str | os.PathLike[str]

_EXAMPLES = {"classify": TextExample, "tag": TaggedSentence, "span": Question, "generate": TextExample}
_BUILT_IN = frozenset(TASKS)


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
    if family not in _EXAMPLES:
        raise UserError(f"There is no family {family!r} for new tasks. {suggest(family, _EXAMPLES)}")
    if name in _BUILT_IN or not re.fullmatch(r"[A-Za-z]\w*", name):
        raise UserError(f"{name!r} cannot name a new task. Use letters, digits and _, and no built-in task's name.")
    if isinstance(languages, str) or not languages or not all(re.fullmatch(r"[\w-]+", code) for code in languages):
        raise UserError(f"{name}: languages must be a list of codes such as ['en', 'de'], not {languages!r}.")

    def checked(folder: DataFolder, split: str, language: str) -> list[Example] | None:
        found = read(folder.home, split, language)
        return None if found is None else _checked(list(found), _EXAMPLES[family], f"{name}, {split} {language}")

    scorer = TASKS[f"custom_{family}"].scorer
    files = "the files that its reader expects"
    TASKS[name] = Task(
        name, family, tuple(languages), checked, scorer, tuple(labels), languages[0], expected_files=files
    )


def run(*experiments: Experiment) -> dict[str, Any]:
    """Does what `xflax run` does, in the first experiment's `run.out`, and gives what results.json holds."""
    from xflax.experiment.runner import run_experiments

    if not experiments:
        raise UserError("Give at least one xflax.config.Experiment.")
    return run_experiments(experiments)


def data_at(folder: Location | None, split: Literal["test", "dev"] = "test") -> Data:
    return Data(folder=None if folder is None else os.fspath(folder), split=split)


def _checked(examples: list[Any], kind: type, where: str) -> list[Example]:
    for number, example in enumerate(examples, 1):
        if not isinstance(example, kind):
            raise UserError(f"{where}: example {number} is a {type(example).__name__}, not an xflax.{kind.__name__}.")
        if isinstance(example, Question):
            check_answers(where, example)
        elif isinstance(example, TaggedSentence | TextExample) and example.label is not None:
            is_tagged = isinstance(example, TaggedSentence)
            labels = example.label if is_tagged else [example.label]
            if not all(isinstance(label, str) and label for label in labels):
                raise UserError(f"{where}: example {number} has the label {example.label!r}. Labels are strings.")
            if isinstance(example, TaggedSentence) and len(labels) != len(example.words):
                raise UserError(f"{where}: example {number} has {len(example.words)} words, but {len(labels)} tags.")
    if kind is Question and len({example.id for example in examples}) < len(examples):
        raise UserError(f"{where}: two questions have one id.")
    return examples
