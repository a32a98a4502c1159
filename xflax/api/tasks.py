"""Running a task from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Literal

from xflax.config import Data, Experiment
from xflax.errors import UserError
from xflax.formats.examples import Question, TaggedSentence, TextExample

Example = TextExample | TaggedSentence | Question
Location = str | os.PathLike[str]


def load_config(
    config: Location | Sequence[Location],
    bindings: str | Sequence[str] = (),
    *,
    model: Location | None = None,
    data: Location | None = None,
    out: Location | None = None,
) -> list[Experiment]:
    """An Experiment for each task of a gin file, or of several, as in `xflax.run(*xflax.load_config(...))`.

    `bindings` are what `xflax run` takes as --set, and the other three its flags of those names.
    """
    from xflax.gin_files import Binding, load_experiments

    configs = [os.fspath(one) for one in ([config] if isinstance(config, str | os.PathLike) else config)]
    if not configs:
        raise UserError("Give load_config a gin file, such as configs/xtreme/xnli.gin.")
    given = {"model": ("Model.name", model), "data": ("Data.folder", data), "out": ("Run.out", out)}
    flags = [Binding(name, os.fspath(value), flag) for flag, (name, value) in given.items() if value is not None]
    experiments = load_experiments(configs, [bindings] if isinstance(bindings, str) else bindings, flags)
    default_out = f"runs/{PurePosixPath(configs[0]).stem}"
    return [replace(one, run=replace(one.run, out=one.run.out or default_out)) for one in experiments]


def run(*experiments: Experiment) -> dict[str, Any]:
    """Does what `xflax run` does, in the first experiment's `run.out`, and gives what results.json holds."""
    from xflax.experiment.runner import run_experiments

    if not experiments or not all(isinstance(experiment, Experiment) for experiment in experiments):
        raise UserError("Give at least one xflax.config.Experiment, and a list of them as run(*experiments).")
    return run_experiments(experiments)


def data_at(folder: Location | None, split: Literal["test", "dev"] = "test") -> Data:
    return Data(folder=None if folder is None else os.fspath(folder), split=split)
