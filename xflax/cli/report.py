"""xflax report: runs, folders of seeds and sweeps as a page or as tables."""

import argparse
from typing import Any

from xflax.api.reports import report
from xflax.cli.importing import add_import, run_imports
from xflax.progress import log
from xflax.reporting.export import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_import(parser)
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        metavar="[NAME=]FOLDER",
        help="a run, a folder of seeds or a sweep; folders that are given one NAME are one system",
    )
    add("--out", metavar="FILE", help="default: report.html for the page, and stdout for tables")
    add("--format", choices=["html", *FORMATS], help="default: by --out's suffix, or else html")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--table", **repeated, metavar="TITLE", help="export only this table; 'results' gives systems by languages")
    add("--name", **repeated, type=_renaming, metavar="OLD=NEW", help="what to call a task or a system")
    add("--metric", **repeated, metavar="NAME", help="show this metric in the results, in place of the headline ones")
    add("--against", metavar="NAME", help="the system that significance marks refer to (default: the first)")
    add("--choose-on-dev", action="store_true", help="of each sweep, keep only the point that dev chooses")
    add("--no-published", action="store_true", help="leave published scores out of the results")


def run(arguments: argparse.Namespace) -> int:
    run_imports(arguments)
    is_page = arguments.format == "html" or not (arguments.format or arguments.table)
    out = arguments.out or ("report.html" if is_page else None)
    text = report(
        *arguments.runs,
        out=out,
        format=arguments.format,
        tables=arguments.table,
        names=dict(arguments.name),
        against=arguments.against,
        metrics=arguments.metric,
        choose_on_dev=arguments.choose_on_dev,
        published=not arguments.no_published,
    )
    if out:
        log.info(f"Wrote {out}.")
    else:
        print(text, end="")
    return 0


def _renaming(text: str) -> tuple[str, str]:
    """At the last =, since a sweep's folders have some in their names."""
    old, _, new = text.rpartition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, such as panx=WikiANN, not {text!r}")
    return old, new
