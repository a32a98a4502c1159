"""xflax compare: paired differences between two runs."""

import argparse
import json

from xflax.cli.importing import add_import, run_imports
from xflax.reporting.comparison import compare_runs
from xflax.reporting.export import FORMATS, export
from xflax.reporting.runs import read_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add("a", metavar="RUN_A", help="the baseline's --out folder")
    add("b", metavar="RUN_B", help="the other run's; differences are B less A")
    add("--tasks", type=_names, default=(), metavar="xnli,panx", help="compare only these (default: all)")
    add("--languages", type=_names, default=(), metavar="en,de", help="compare only these (default: all)")
    shape = parser.add_mutually_exclusive_group().add_argument
    shape("--json", action="store_true", help="print every metric's differences as JSON")
    shape("--format", choices=FORMATS, default="text", help="how to print the table")


def run(arguments: argparse.Namespace) -> int:
    run_imports(arguments)
    a, b = read_runs([arguments.a, arguments.b])
    found = compare_runs(a, b, arguments.tasks, arguments.languages)
    print(json.dumps(found.as_json(), indent=2) if arguments.json else export([found.table()], arguments.format))
    return 0


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
