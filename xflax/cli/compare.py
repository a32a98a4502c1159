"""xflax compare: paired differences between two runs, or two folders of seeds."""

import argparse
import json

from xflax import files
from xflax.api.reports import compare
from xflax.cli.importing import add_import, run_imports
from xflax.errors import UserError
from xflax.progress import log
from xflax.reporting.export import FORMATS, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add("a", metavar="A", help="the baseline: a run or a folder of seeds, as FOLDER or NAME=FOLDER")
    add("b", metavar="B", help="the other system; differences are B less A")
    add("--tasks", type=_names, default=(), metavar="xnli,panx", help="compare only these (default: all)")
    add("--languages", type=_names, default=(), metavar="en,de", help="compare only these (default: all)")
    add(
        "--disagreements",
        metavar="FILE",
        help="a new .csv or .jsonl file for the items that two runs predict differently",
    )
    shape = parser.add_mutually_exclusive_group().add_argument
    shape("--json", action="store_true", help="print every metric's differences as JSON")
    shape("--format", choices=FORMATS, default="text", help="how to print the table")


def run(arguments: argparse.Namespace) -> int:
    run_imports(arguments)
    out = None if arguments.disagreements is None else files.as_path(arguments.disagreements)
    if out and out.suffix.lower() not in (".csv", ".jsonl"):
        raise UserError(f"{out}: its suffix names no format. End it in .csv or .jsonl.")
    if out and out.exists():
        raise UserError(f"{out} exists. Remove it, or give --disagreements another file.")
    found = compare(arguments.a, arguments.b, tasks=arguments.tasks, languages=arguments.languages)
    if out:
        items = found.disagreements()
        files.write_text(out, items.as_file(out.suffix.lower()))
        log.info(f"{items.table().as_text()}\nWrote these items to {out}.")
    print(json.dumps(found.as_json(), indent=2) if arguments.json else export([found.table()], arguments.format))
    return 0


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
