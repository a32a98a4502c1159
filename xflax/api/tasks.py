"""Running a task from Python."""

import os
from typing import Any, Literal

from xflax.config import Data, Experiment
from xflax.errors import UserError
from xflax.formats.examples import Question, TaggedSentence, TextExample

Example = TextExample | TaggedSentence | Question
Location = str | os.PathLike[str]


def run(*experiments: Experiment) -> dict[str, Any]:
    """Does what `xflax run` does, in the first experiment's `run.out`, and gives what results.json holds."""
    from xflax.experiment.runner import run_experiments

    if not experiments:
        raise UserError("Give at least one xflax.config.Experiment.")
    return run_experiments(experiments)


def data_at(folder: Location | None, split: Literal["test", "dev"] = "test") -> Data:
    return Data(folder=None if folder is None else os.fspath(folder), split=split)
