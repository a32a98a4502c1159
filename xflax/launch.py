"""Fine-tune, predict and score as a gin config says: python -m xflax.launch --config FILE."""

import argparse
import dataclasses
import os
import sys
from pathlib import PurePosixPath
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, run_command
from xflax.experiment.command import as_command_or_pool
from xflax.experiment.runner import run_experiments
from xflax.gin_files import Binding, load_experiments
from xflax.progress import log
from xflax.reporting.tables import as_text, result_tables
from xflax.runtime import hosts

__all__ = ["main"]

_FLAGS = {
    "model": "Model.name",
    "data": "Data.folder",
    "out": "Run.out",
    "languages": "Run.languages",
    "limit": "Run.limit",
    "profile": "Run.profile",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument(
        "--parallel",
        type=_positive,
        default=1,
        metavar="N",
        help="run N tasks, or cells of a sweep, at once, each on its own group of devices",
    )


def add_settings(parser: argparse.ArgumentParser) -> None:
    """The flags that `experiments_from` reads."""
    add = parser.add_argument
    add(
        "--config",
        "--gin_file",
        action="append",
        required=True,
        metavar="FILE",
        help="a gin file; repeat it to add fragments",
    )
    add("--model", metavar="NAME|DIR", help="a Hugging Face model's name or folder")
    add("--data", metavar="DIR", help="the benchmark's files, as distributed or prepared")
    add(
        "--out",
        metavar="DIR",
        help="where results go (default: runs/<config name>); the same command resumes",
    )
    add(
        "--languages",
        type=_codes,
        metavar="en,de",
        help="the languages to evaluate (default: all that are present)",
    )
    add("--limit", type=int, metavar="N", help="use only the first N examples of every split")
    add(
        "--set",
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a gin binding, such as 'Train.epochs=1'",
    )
    add("--profile", action="store_true", default=None, help="capture a profile of a few train steps")


def experiments_from(arguments: argparse.Namespace) -> list[Experiment]:
    given = {flag: value for flag in _FLAGS if (value := getattr(arguments, flag)) is not None}
    flags = [Binding(_FLAGS[flag], value, f"--{flag}") for flag, value in given.items()]
    default_out = f"runs/{PurePosixPath(arguments.config[0]).stem}"
    experiments = load_experiments(arguments.config, arguments.set, flags)
    return [_with_absolute_paths(experiment, default_out) for experiment in experiments]


def run(arguments: argparse.Namespace) -> int:
    experiments = experiments_from(arguments)
    with as_command_or_pool(arguments.parallel):
        results, is_first = run_experiments(experiments, arguments.parallel), hosts.is_first()
    if is_first:
        _show(results, experiments[0].run.out)
    if results["failed"]:
        causes = "\n".join(f"  {task}: {cause}" for task, cause in results["failed"].items())
        raise UserError(f"These tasks failed; the same command tries them again.\n{causes}")
    return 0


def _show(results: dict[str, Any], out: str | None) -> None:
    print(as_text(result_tables(results)))
    for warning in results["warnings"]:
        log.warning(warning)
    if leaderboard := results.get("leaderboard"):
        verdict = f"not fit to submit: {'; '.join(leaderboard['problems'])}" if leaderboard["problems"] else "valid"
        log.info(f"{out}/{leaderboard['file']} is {verdict}.")
    log.info(f"Results are in {out}.")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m xflax.launch", description=__doc__)
    add_arguments(parser)
    return run_command(run, parser.parse_args(argv))


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def _is_folder(name: str) -> bool:
    """Rather than a hub name. With {language} in it, the folder that holds the languages' decides."""
    fixed, templated, _ = name.partition("{language}")
    return files.is_remote(name) or files.as_path(os.path.dirname(fixed) or "." if templated else name).is_dir()


def _with_absolute_paths(experiment: Experiment, default_out: str) -> Experiment:
    """So that the run's config.gin works from any folder."""

    def absolute(location: str) -> str:
        path = files.as_path(location)
        return str(path) if files.is_remote(path) else os.path.abspath(path)

    run, data, model = experiment.run, experiment.data, experiment.model
    # What is not here is a hub name or a bundled sample, and stays as it is.
    if data.folder is not None and not data.folder.startswith(("configs/", "hf://")):
        data = dataclasses.replace(data, folder=absolute(data.folder))
    if _is_folder(model.name):
        model = dataclasses.replace(model, name=absolute(model.name))
    adapters: dict[str, Any] = {
        slot: absolute(name)
        for slot in ("language", "task")
        if (name := getattr(experiment.adapter, slot)) and _is_folder(name)
    }
    experiment = dataclasses.replace(experiment, adapter=dataclasses.replace(experiment.adapter, **adapters))
    run = dataclasses.replace(run, out=absolute(run.out or default_out))
    return dataclasses.replace(experiment, run=run, data=data, model=model)


if __name__ == "__main__":
    sys.exit(main())
