"""xflax report: finished runs as a page or as tables."""

import argparse
import contextlib
import hashlib
from pathlib import Path

from xflax import files
from xflax.errors import UserError, suggest
from xflax.progress import log
from xflax.reporting.export import FORMATS, SUFFIXES, export
from xflax.reporting.local_paths import without_local_paths
from xflax.reporting.overview import report_tables
from xflax.reporting.page import is_page, render_page
from xflax.reporting.runs import read_runs
from xflax.reporting.sweeps import SWEEP_FILE, Sweep

_KINDS = {suffix: kind for kind, suffix in SUFFIXES.items()} | {".html": "html", ".htm": "html"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="the --out folders of runs, or of one sweep")
    add("--out", metavar="FILE", help="default: report.html for the page, and stdout for tables")
    add("--format", choices=["html", *FORMATS], help="default: by --out's suffix, or else html")
    add("--table", action="append", default=[], metavar="TITLE", help="export only this table; may be repeated")


def run(arguments: argparse.Namespace) -> int:
    out = files.as_path(arguments.out or "report.html")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file, such as {out / 'report.html'}.")
    kind = arguments.format or ("text" if arguments.table and not arguments.out else _KINDS.get(out.suffix.lower()))
    if kind is None:
        raise UserError(f"{out}: its suffix names no format. End it in one of {' '.join(_KINDS)}, or add --format.")
    if kind == "html" and arguments.table:
        raise UserError(f"--table chooses among exported tables. Add --format with one of {', '.join(FORMATS)}.")
    sweeps = [root for root in map(files.as_path, arguments.runs) if (root / SWEEP_FILE).exists()]
    if sweeps and len(arguments.runs) > 1:
        raise UserError(f"{sweeps[0]} is a sweep. Report it alone, or name the folders of its cells.")
    sweep = Sweep.read(sweeps[0]) if sweeps else None
    runs = sweep.runs() if sweep else read_runs(arguments.runs)
    if kind == "html":
        text = render_page(runs, sweep)
    else:
        runs, sweep = without_local_paths(runs, sweep)
        tables = [sweep.table()] if sweep and not arguments.table else report_tables(runs, sweep)
        titles = [table.title for table in tables]
        if unknown := [title for title in arguments.table if title not in titles]:
            raise UserError(f"There is no table {unknown[0]!r}. {suggest(unknown[0], titles)}")
        text = export([table for table in tables if table.title in (arguments.table or titles)], kind) + "\n"
    if kind == "html" or arguments.out:
        _write(out, text)
        log.info(f"Wrote {out}.")
    else:
        print(text, end="")
    return 0


def _write(out: Path, text: str) -> None:
    """Replaces only an earlier report. A table has no room for a mark, so the cache keeps its hash."""
    content = text.encode()
    if out.exists() and (old := out.read_bytes()) != content and not (is_page(old) or _receipt(old).exists()):
        raise UserError(f"{out} exists, and is not a report as xflax wrote it. Remove it, or choose another --out.")
    files.write_bytes(out, content)
    with contextlib.suppress(OSError):
        files.write_bytes(_receipt(content), b"")


def _receipt(content: bytes) -> Path:
    return files.cache_folder("reports") / hashlib.sha256(content).hexdigest()
