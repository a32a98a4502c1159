"""Runs the cells of a grid, in turn or side by side. Each is an ordinary run in a folder of its own."""

import gc
import hashlib
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.identity import reads
from xflax.experiment.ownership import check_sweep_folder
from xflax.experiment.pool import Failure, Job, Pool, groups_for, in_turn
from xflax.experiment.run_folder import RunFolder, as_begun
from xflax.experiment.runner import run_experiments, with_languages_to_run, with_run_tasks
from xflax.progress import log
from xflax.reporting.links import PAGE
from xflax.reporting.report import Options, Report
from xflax.reporting.runs import Run
from xflax.reporting.sweeps import SWEEP_FILE, Sweep, cell_record
from xflax.reporting.systems import SEED
from xflax.runtime import hosts

MOST_CELLS = 10_000
_LONGEST_NAME = 120
_UNSAFE = re.compile(r"[^A-Za-z0-9_.=,+-]+")

# (a cell's values, its folder) to the experiments that they give.
Resolver = Callable[[Mapping[str, Any], Path], list[Experiment]]


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]
    # From the sweep's.
    folder: str
    experiments: list[Experiment]


def plan_cells(grid: Mapping[str, Sequence[Any]], root: Path, resolve: Resolver) -> list[Cell]:
    """All points with the first seed come first, so that an unfinished sweep already spans the grid."""
    if not grid:
        raise UserError("There is nothing to vary. Add --seeds 1,2,3, a --grid, or a config from gin/ablations/.")
    if (count := math.prod(map(len, grid.values()))) > MOST_CELLS:
        raise UserError(f"The grid has {count:,} cells, and the limit is {MOST_CELLS:,}. Try fewer values.")
    names = sorted(grid, key=lambda name: name != SEED)
    cells: dict[str, Cell] = {}
    for point in itertools.product(*(grid[name] for name in names)):
        values = dict(zip(names, point, strict=True))
        folder = _folder_name(values, root)
        experiments = resolve(values, root / folder)
        with_languages_to_run(experiments)
        key = repr([experiment.settings() | {"Run.out": None} for experiment in experiments])
        if key in cells:
            raise UserError(
                f"The cells {cells[key].folder} and {folder} would have the same settings. Does a flag such as "
                "--model override what the grid varies, or is a setting scoped to a task that is not run?"
            )
        cells[key] = Cell(values, folder, with_run_tasks(experiments))
    tasks = list(dict.fromkeys(experiment.task for cell in cells.values() for experiment in cell.experiments))
    for name in grid:
        if not any(reads(task, name.rpartition("/")[2]) for task in tasks):
            raise UserError(f"{name} has no effect on {', '.join(tasks)}, so every value would give the same run.")
    return list(cells.values())


def run_sweep(grid: Mapping[str, Sequence[Any]], cells: Sequence[Cell], root: Path, parallel: int = 1) -> Sweep:
    """A cell that fails is recorded, and the others run."""
    folder = RunFolder(root)
    hosts.on_first(lambda: check_sweep_folder(root, [one for cell in cells for one in cell.experiments]))
    meshes = {experiment.mesh for cell in cells for experiment in cell.experiments}
    groups = groups_for(parallel, meshes) if parallel > 1 else []
    places = {cell.folder: index for index, cell in enumerate(cells)}
    with folder.locked(), Pool(groups) as pool:
        begun = hosts.on_first(lambda: _check_cells(cells, root))
        # New seeds must start from what the earlier ones did.
        cells = [replace(cell, experiments=[as_begun(one, begun) for one in cell.experiments]) for cell in cells]
        jobs = [
            Job(cell.folder, partial(_run_cell, cell, f"Cell {index} of {len(cells)}: {cell.folder}"))
            for index, cell in enumerate(cells, 1)
        ]
        records = hosts.on_first(lambda: [_earlier_record(cell, root) for cell in cells])
        sweep = Sweep(root, dict(grid), records)

        def write_table() -> None:
            files.write_json(root / SWEEP_FILE, sweep.as_json())

        folder.write(write_table)
        for name, outcome in pool.run(jobs) if groups else in_turn(jobs):
            results, cause = (None, outcome.note(name, "cells")) if isinstance(outcome, Failure) else (outcome, "")
            records[places[name]] = cell_record(name, cells[places[name]].values, results, cause)
            folder.write(write_table)
        folder.write(lambda: files.write_text(root / PAGE, Report([str(root)], Options()).page(root)))
    return sweep


def _run_cell(cell: Cell, heading: str) -> dict[str, Any]:
    _forget_programs()
    log.info(heading)
    return run_experiments(cell.experiments)


def _check_cells(cells: Sequence[Cell], root: Path) -> list[dict[str, Any]]:
    """Refuses, before anything runs, a cell that holds work with other settings or model files. Gives that work's."""
    folders = [(RunFolder(root / cell.folder), cell.experiments) for cell in cells]
    found = (folder.record_of_work(one.task) for folder, experiments in folders for one in experiments)
    records = [{"identity": record["identity"]} for record in found if record]
    for folder, experiments in folders:
        # What a new seed took over from earlier cells is no change.
        folder.check([replace(as_begun(one, records), run=one.run) for one in experiments])
    return records


def _earlier_record(cell: Cell, root: Path) -> dict[str, Any]:
    home = root / cell.folder
    results = Run.read(cell.folder, home).results if (home / "results.json").exists() else None
    return cell_record(cell.folder, cell.values, results)


def _forget_programs() -> None:
    """Each cell compiles functions of its own, which would otherwise pile up."""
    import jax

    jax.clear_caches()
    gc.collect()


def _folder_name(values: Mapping[str, Any], root: Path) -> str:
    """It depends on the cell's own values alone, so that adding values to a grid keeps the finished cells."""
    point = {name: value for name, value in sorted(values.items()) if name != SEED}
    # The page links to this folder, so it names only the end of a path. The first release spelt it all out.
    ends = {name: PurePosixPath(value).name for name, value in point.items() if str(value).startswith(("/", "~/"))}
    name = _spelt(point, point)
    if ends and not (root / name).exists():
        name = _spelt(point | ends, point)
    return "/".join(filter(None, [name, f"seed={values[SEED]}" if SEED in values else ""]))


def _spelt(shown: Mapping[str, Any], point: Mapping[str, Any]) -> str:
    spelt = ",".join(f"{name}={value}" for name, value in shown.items())
    name = _UNSAFE.sub("_", spelt)[:_LONGEST_NAME]
    if name != spelt or any(isinstance(value, str) and not value.isidentifier() for value in point.values()):
        name += "-" + hashlib.sha256(repr(point).encode()).hexdigest()[:8]
    return name
