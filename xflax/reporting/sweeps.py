"""A sweep's record, and its table of means over seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from xflax.errors import UserError
from xflax.reporting.runs import Run, read_versioned
from xflax.reporting.tables import Cell, Number, Table, tasks_in
from xflax.tasks.registry import BENCHMARKS

FORMAT = 1
SWEEP_FILE = "sweep.json"
# The axis that is averaged over.
SEED = "Train.seed"
_FEWER_SEEDS, _PARTIAL = "*", "†"
_GAP = "transfer gap"

Record = dict[str, Any]


def cell_record(folder: str, values: Mapping[str, Any], results: Mapping[str, Any] | None, cause: str = "") -> Record:
    """With neither results nor the cause of a failure, the cell is pending."""
    record: Record = {"folder": folder, "values": dict(values), "scores": {}, "partial": {}, "warnings": []}
    if results is None:
        return record | {"status": "failed" if cause else "pending", "cause": cause}
    scores, tasks = results["scores"], tasks_in(results["scores"])
    record["scores"] = {task: scores[task]["avg_metric"] for task in tasks}
    record["partial"] = {task: scores[task]["partial_reasons"] for task in tasks if scores[task].get("partial")}
    record["scores"] |= {one.overall: scores[one.overall] for one in BENCHMARKS.values() if one.overall in scores}
    if len(results["settings"]) == 1 and tasks and "transfer_gap" in scores[tasks[0]]:
        record["scores"][_GAP] = scores[tasks[0]]["transfer_gap"]
        if record["partial"]:
            record["partial"][_GAP] = record["partial"][tasks[0]]
    record["warnings"] = results["warnings"]
    record["inputs"] = {task: done["inputs"] for task, done in results["tasks"].items() if "inputs" in done}
    if results["failed"]:
        return record | {
            "status": "failed",
            "cause": " ".join(f"{task}: {why}" for task, why in results["failed"].items()),
        }
    unscored = [reason for reason in scores.get("partial_reasons", ()) if reason.partition(":")[0] not in tasks]
    return record | {"status": "partial" if results["partial"] else "finished", "cause": "; ".join(unscored)}


@dataclass(frozen=True)
class Sweep:
    root: Path
    grid: dict[str, Sequence[Any]]
    cells: list[Record]

    @classmethod
    def read(cls, root: Path) -> "Sweep":
        stored = read_versioned(root / SWEEP_FILE, FORMAT)
        if not stored.keys() >= {"grid", "cells"}:
            raise UserError(f"{root / SWEEP_FILE}: lacks its grid or cells. Run the sweep's command again.")
        return cls(root, stored["grid"], stored["cells"])

    def as_json(self) -> dict[str, Any]:
        points = [
            {"values": values, "scores": {name: _over_seeds(cells, name) for name in self._columns()}}
            for values, cells in self._points()
        ]
        return {"format": FORMAT, "grid": self.grid, "points": points, "cells": self.cells}

    def runs(self) -> list[Run]:
        """The cells that have scores, point by point."""
        cells = (cell for _, cells in self._points() for cell in cells if cell["scores"])
        return [Run.read(label_of(cell["values"]), self.root / cell["folder"]) for cell in cells]

    def table(self) -> Table:
        axes, columns = [name for name in self.grid if name != SEED], self._columns()
        rows: list[list[Cell]] = [
            [*(str(values[name]) for name in axes), _status(cells), *(_cell(cells, name) for name in columns)]
            for values, cells in self._points()
        ]
        seeds = self.grid.get(SEED, ())
        notes = [f"Mean ± standard deviation over the seeds {', '.join(map(str, seeds))}."] if len(seeds) > 1 else []
        if any(isinstance(cell, Number) and _FEWER_SEEDS in cell.mark for row in rows for cell in row):
            notes.append(f"{_FEWER_SEEDS} Only of the seeds that have this score, which may flatter it.")
        partial = (
            f"{task}: {why}"
            for cell in self.cells
            for task, all_ in cell["partial"].items()
            for why in all_
            if task != _GAP
        )
        if reasons := list(dict.fromkeys(partial)):
            notes.append(f"{_PARTIAL} Partial: {'; '.join(reasons)}.")
        causes = defaultdict(list)
        for cell in self.cells:
            if cell["cause"]:
                causes["Failed" if cell["status"] == "failed" else "Not scored", cell["cause"]].append(cell["folder"])
        notes += [f"{kind}: {' and '.join(folders)}: {cause}" for (kind, cause), folders in causes.items()]
        if warned := [cell for cell in self.cells if cell["warnings"]]:
            notes.append(
                f"Runs with warnings are in the means. The first: {warned[0]['folder']}: {warned[0]['warnings'][0]}"
            )
        return Table(self.root.name, [*axes, "runs", *columns], rows, notes, labels=len(axes) + 1)

    def _points(self) -> list[tuple[dict[str, Any], list[Record]]]:
        points: dict[str, tuple[dict[str, Any], list[Record]]] = {}
        for cell in self.cells:
            values = {name: value for name, value in cell["values"].items() if name != SEED}
            points.setdefault(repr(values), (values, []))[1].append(cell)
        return list(points.values())

    def _columns(self) -> list[str]:
        names = dict.fromkeys(name for cell in self.cells for name in cell["scores"])
        return sorted(names, key=lambda name: name == _GAP)


def _over_seeds(cells: Sequence[Record], name: str) -> Record:
    having = [cell for cell in cells if name in cell["scores"]]
    values, reasons = (
        [cell["scores"][name] for cell in having],
        {tuple(cell["partial"].get(name, ())) for cell in having},
    )
    # Scores that are partial in different ways measure different things.
    are_alike = len(reasons) == 1 and not _differing_input(having, name)
    return {
        "mean": fmean(values) if are_alike else None,
        "sd": stdev(values) if are_alike and len(values) > 1 else None,
        "seeds": len(values),
        "seeds_planned": len(cells),
        "partial": any(reasons),
    }


def _differing_input(cells: Sequence[Record], name: str) -> str | None:
    """What was changed between one seed's run and another's. A score that is no task's own stands on all of them."""
    seen: dict[tuple[str, str], str] = {}
    for inputs in (cell.get("inputs", {}) for cell in cells):
        for task in [name] if name in inputs else inputs:
            for what, digest in inputs[task].items():
                if seen.setdefault((task, what), digest) != digest:
                    return what
    return None


def _cell(cells: Sequence[Record], name: str) -> Cell:
    found = _over_seeds(cells, name)
    if found["mean"] is None:
        return f"seeds' {_differing_input(cells, name) or 'test items'} differ" if found["seeds"] else "no score"
    mark = _FEWER_SEEDS * (found["seeds"] < found["seeds_planned"]) + _PARTIAL * found["partial"]
    return Number(found["mean"], spread=found["sd"], mark=mark)


def _status(cells: Sequence[Record]) -> str:
    states = [cell["status"] for cell in cells]
    counts = {state: states.count(state) for state in ("finished", "partial", "failed", "pending")}
    counts["warned"] = sum(bool(cell["warnings"]) for cell in cells)
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def label_of(values: Mapping[str, Any]) -> str:
    names = sorted(values, key=lambda name: name == SEED)
    return ", ".join(f"{name.rpartition('.')[2]} {values[name]}" for name in names)
