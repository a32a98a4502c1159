"""xflax score: a drop-in for XTREME's evaluate.py."""

import argparse
import json

from xflax import files
from xflax.cli.importing import add_import, run_imports
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.reporting.export import FORMATS, export
from xflax.reporting.tables import score_tables
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import score_folder
from xflax.user_code import bound_by_task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add(
        "--predictions",
        "--prediction_folder",
        required=True,
        metavar="DIR",
        help="holds <task>/test-<language>.*",
    )
    add(
        "--config", action="append", default=[], metavar="FILE", help="a run's config.gin, for its imports and bindings"
    )
    add("--labels", "--label_folder", required=True, metavar="DIR", help="gold labels, in the same layout")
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
    experiments = load_experiments(arguments.config) if arguments.config else []
    within, edition = bound_by_task(experiments), arguments.edition or next((e.run.edition for e in experiments), None)
    predictions, labels = files.as_path(arguments.predictions), files.as_path(arguments.labels)
    scores = score_folder(
        predictions, labels, edition=edition, paper_era_udpos=arguments.paper_era_udpos, within=within
    )
    if not any(name in TASKS for name in scores):
        raise UserError(
            f"No file in {predictions} has labels in {labels}. Both must hold files such as xnli/test-en.tsv; "
            "a run's labels are in <out>/labels."
        )
    print(json.dumps(scores, indent=2) if arguments.json else export(score_tables(scores), arguments.format))
    return 0
