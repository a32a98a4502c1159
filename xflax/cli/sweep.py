"""xflax sweep: a grid of runs, and one table."""

import argparse
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files, launch
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.command import as_command_or_pool
from xflax.experiment.sweep import plan_cells, run_sweep
from xflax.gin_files import load_grid
from xflax.progress import log
from xflax.reporting.export import FORMATS, export
from xflax.reporting.local_paths import shortened_sweep, shortener
from xflax.reporting.systems import SEED
from xflax.runtime import hosts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launch.add_arguments(parser)
    add = parser.add_argument
    add("--grid", action="append", default=[], metavar="AXIS", help="values to try: 'Train.batch_size=[16, 32]'")
    add("--seeds", type=_seeds, metavar="1,2,3", help="the values of Train.seed to average over")
    add("--dry-run", action="store_true", help="check the grid and list its cells, without running them")
    add("--format", choices=FORMATS, default="text", help="how to print the table")


def run(arguments: argparse.Namespace) -> int:
    seeds = [] if arguments.seeds is None else [f"{SEED}={arguments.seeds}"]
    grid = load_grid(arguments.config, arguments.set, [*arguments.grid, *seeds])
    names = (PurePosixPath(config).stem for config in arguments.config)
    root = files.as_path(arguments.out or f"runs/{'-'.join(names)}-sweep")

    def resolve(values: Mapping[str, Any], folder: Path) -> list[Experiment]:
        bindings = [f"{name}={value!r}" for name, value in values.items()]
        own = {"set": [*arguments.set, *bindings], "out": str(folder)}
        return launch.experiments_from(argparse.Namespace(**vars(arguments) | own))

    cells = plan_cells(grid, root, resolve)
    if arguments.dry_run:
        print("\n".join(str(root / cell.folder) for cell in cells))
        return 0
    with as_command_or_pool(arguments.parallel):
        sweep, is_first = run_sweep(grid, cells, root, arguments.parallel), hosts.is_first()
    if is_first:
        print(export([shortened_sweep(sweep, shortener(sweep.runs(), [sweep])).table()], arguments.format))
        log.info(f"Results are in {root}.")
    if failed := sum(cell["status"] == "failed" for cell in sweep.cells):
        raise UserError(f"{failed} of {len(cells)} cells failed; the same command tries them again.")
    return 0


def _seeds(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() for word in words):
        raise argparse.ArgumentTypeError(f"expected whole numbers such as 1,2,3, not {text!r}")
    return list(map(int, words))
