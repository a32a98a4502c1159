"""xflax score: a drop-in for XTREME's evaluate.py, which also reads other systems' outputs."""

import argparse
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from xflax import files
from xflax.cli.importing import add_import, run_imports
from xflax.config import Experiment, Run
from xflax.errors import UserError
from xflax.experiment.outputs.gold import Gold
from xflax.experiment.outputs.reader import Options, OtherOutputs
from xflax.gin_files import Binding, load_experiments
from xflax.progress import log
from xflax.reporting.export import FORMATS, export
from xflax.reporting.tables import score_tables, tasks_in
from xflax.tasks.registry import BENCHMARKS, TASKS, find_task, task_of
from xflax.tasks.scoring import expected_tasks, score_folder
from xflax.user_code import bound, bound_by_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add(
        "--predictions",
        "--prediction_folder",
        required=True,
        metavar="DIR|FILE",
        help="a folder with <task>/test-<language>.*, or one file",
    )
    against = parser.add_mutually_exclusive_group().add_argument
    against("--labels", "--label_folder", metavar="DIR", help="a run's folder, or gold labels in the same layout")
    against("--data", metavar="DIR", help="in place of --labels: a data folder, as `xflax run` reads it")
    add("--task", help="score only this task (default: those of the sub-folders, or the config's or the labels' one)")
    add("--language", help="of one file (default: as its name or its language column says)")
    add("--column", metavar="NAME", help="the column of a table that holds the predictions (default: prediction)")
    add("--id-column", metavar="NAME", help="the column that holds the items' ids (default: id)")
    add(
        "--malformed",
        choices=("refuse", "wrong"),
        default="refuse",
        help="whether a malformed, missing or repeated item has its file refused (the default), or counts as wrong",
    )
    add("--out", metavar="RUN", help="also write a run folder, for `xflax compare` and `xflax report`")
    add(
        "--config",
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="a gin file, such as a run's config.gin, for its task, imports and settings",
    )
    add(
        "--set",
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="a gin binding for the scorer or for reading --data, such as \"Data.split='dev'\"",
    )
    shape = parser.add_mutually_exclusive_group().add_argument
    shape("--json", action="store_true", help="print the scores as JSON, in the official scorer's shape")
    shape("--format", choices=FORMATS, default="text", help="how to print the tables")
    add(
        "--edition",
        "--xtreme_version",
        choices=("xtreme", "xtreme-r"),
        help="whose tasks, languages and averages (default: as the files show)",
    )
    add(
        "--paper-era-udpos",
        action="store_true",
        help="score udpos as seqeval 0.0.12 did for the XTREME paper",
    )


def run(arguments: argparse.Namespace) -> int:
    run_imports(arguments)
    if arguments.labels is None and arguments.data is None and not arguments.config:
        raise UserError("Give --labels a run or a folder of labels, or --data a data folder.")
    with tempfile.TemporaryDirectory() as scratch:
        scores = _score(arguments, Path(scratch))
    print(json.dumps(scores, indent=2) if arguments.json else export(score_tables(scores), arguments.format))
    return 0


def _score(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    predictions = files.as_path(arguments.predictions)
    if not predictions.exists():
        raise UserError(f"{predictions}: no such folder or file.")
    if arguments.language and predictions.is_dir():
        raise UserError("--language is for one file. In a folder, each file's name says its language.")
    gold = Gold.at(files.as_path(arguments.labels)) if arguments.labels else Gold(scratch / "labels")
    tasks, edition, is_named = _tasks(arguments, predictions, gold)
    experiments = _experiments(arguments, tasks, edition)
    for experiment in experiments:
        if arguments.labels:
            _check_settings(experiment, gold, arguments.set)
        elif is_named or experiment.task in _tasks_held(predictions):
            with bound(experiment):
                gold.read_data(experiment)
    options = Options(
        arguments.column, arguments.id_column, arguments.malformed == "wrong", arguments.language, is_named
    )
    outputs = OtherOutputs(predictions, gold, options)
    scores = score_folder(
        outputs,
        gold.labels,
        tasks=tasks,
        edition=edition,
        paper_era_udpos=arguments.paper_era_udpos,
        within=bound_by_task(experiments),
        experiments=experiments if arguments.config or arguments.set else (),
    )
    if not (scored := tasks_in(scores)):
        raise UserError(
            f"No file in {predictions} has labels in {arguments.labels or arguments.data or 'the data'}. Both must "
            "hold files such as xnli/test-en.tsv; a run's labels are in <out>/labels."
        )
    if arguments.out:
        # Imported only now, so that scoring alone starts at once.
        from xflax.experiment.outputs.folder import write_run

        outputs.write(scratch / "predictions")
        chosen = [experiment for experiment in experiments if experiment.task in scored]
        write_run(files.as_path(arguments.out), scratch, gold, chosen, scores, outputs.warnings)
        log.info(f"Results are in {arguments.out}.")
    return scores | ({"warnings": outputs.warnings} if outputs.warnings else {})


def _check_settings(experiment: Experiment, gold: Gold, bindings: list[str]) -> None:
    """Labels were read and written once and for all, so no --set may seem to change them."""
    if idle := [binding for binding in bindings if re.match(r"\s*(\w+/)?(Data|Columns|Transfer)\.|\s*Run\.l", binding)]:
        raise UserError(f"--set {idle[0]!r} says how data is read. Give --data in place of --labels.")
    usual, asked = find_task(experiment.task).scorer, task_of(experiment).scorer
    if asked.headline not in (usual.headline, asked.for_labels_in(gold.labels / experiment.task).headline):
        log.warning(f"{experiment.task}: its labels choose the task's score, so that is not {asked.headline[0]}.")


def _tasks_held(folder: Path) -> list[str]:
    return [name for benchmark in BENCHMARKS.values() for name in benchmark.tasks_in(folder)]


def _tasks(arguments: argparse.Namespace, predictions: Path, gold: Gold) -> tuple[list[str], str, bool]:
    """Those to score, their edition, and whether it is one task that the folder's layout need not show."""
    configured = load_experiments(arguments.config, arguments.set) if arguments.config else []
    edition = arguments.edition or next((experiment.run.edition for experiment in configured), None)
    if not arguments.task and predictions.is_dir() and _tasks_held(predictions):
        return *expected_tasks(predictions, edition), False
    stored: dict[str, Any] = next(iter(gold.stored("results.json").get("settings", {}).values()), {})
    edition = edition or stored.get("Run.edition", Run.edition)
    if arguments.task:
        return [find_task(arguments.task).name], edition, True
    names = [one.task for one in configured if one.is_tested] or [
        name for name in TASKS if (gold.labels / name).is_dir()
    ]
    if len(names) == 1:
        return names, edition, True
    if predictions.is_dir():
        return *expected_tasks(predictions, edition), False
    choices = f"one of {', '.join(names)}" if names else "such as custom_classify or xnli"
    raise UserError(f"{predictions}: say which task it is for with --task, {choices}.")


def _experiments(arguments: argparse.Namespace, tasks: list[str], edition: str) -> list[Experiment]:
    values = {"Run.tasks": tasks, "Run.edition": edition, "Run.paper_era_udpos": arguments.paper_era_udpos}
    values |= {"Data.folder": arguments.data} if arguments.data else {}
    flags = [Binding(name, value, "xflax score") for name, value in values.items()]
    return [one for one in load_experiments(arguments.config, arguments.set, flags) if one.task in tasks]
