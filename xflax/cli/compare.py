"""xflax compare: paired differences between two runs, or two folders of seeds."""

import argparse
import json

from xflax.api.reports import compare
from xflax.cli.importing import add_import, run_imports
from xflax.reporting.export import FORMATS, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add("a", metavar="A", help="the baseline: a run or a folder of seeds, as FOLDER or NAME=FOLDER")
    add("b", metavar="B", help="the other system; differences are B less A")
    add("--tasks", type=_names, default=(), metavar="xnli,panx", help="compare only these (default: all)")
    add("--languages", type=_names, default=(), metavar="en,de", help="compare only these (default: all)")
    shape = parser.add_mutually_exclusive_group().add_argument
    shape("--json", action="store_true", help="print every metric's differences as JSON")
    shape("--format", choices=FORMATS, default="text", help="how to print the table")


def run(arguments: argparse.Namespace) -> int:
    run_imports(arguments)
    found = compare(arguments.a, arguments.b, tasks=arguments.tasks, languages=arguments.languages)
    print(json.dumps(found.as_json(), indent=2) if arguments.json else export([found.table()], arguments.format))
    return 0


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
