"""A sweep's record, and its table of means over seeds."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from xflax.errors import UserError
from xflax.reporting.runs import Run, read_versioned
from xflax.reporting.systems import LANGUAGES, SEED
from xflax.reporting.tables import CHOSEN, PARTIAL, Cell, Number, Table, tasks_in
from xflax.tasks.registry import BENCHMARKS, TASKS

FORMAT = 1
SWEEP_FILE = "sweep.json"
_FEWER_SEEDS = "*"
_GAP = "transfer gap"
# Settings that change which dev set is scored, or by what, so that points cannot be ranked by it.
_DEV_SET = ["Run.limit", "Run.edition", "Transfer.source", "Transfer.languages", "Generate.metric", "Generate.dev_size"]
_DEV_SET += ["Generate.dev_from", "Transfer.setting", "Data.pattern", "Columns.label"]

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
    record["warnings"], record["dev"] = results["warnings"], _dev_record(results)
    record["inputs"] = {task: done["inputs"] for task, done in results["tasks"].items() if "inputs" in done}
    if results["failed"]:
        return record | {
            "status": "failed",
            "cause": " ".join(f"{task}: {why}" for task, why in results["failed"].items()),
        }
    unscored = [reason for reason in scores.get("partial_reasons", ()) if reason.partition(":")[0] not in tasks]
    return record | {"status": "partial" if results["partial"] else "finished", "cause": "; ".join(unscored)}


def _dev_record(results: Mapping[str, Any]) -> dict[str, Record]:
    """By tested task. Training negates a score where lower is better."""
    found = {}
    for task, done in results["tasks"].items():
        score, settings = done.get("training", {}).get("dev_score"), results["settings"].get(task, {})
        if score is not None and (done.get("languages") or task in results["scores"]):
            sign = -1 if task in TASKS and TASKS[task].scorer.lower_is_better else 1
            names = [*_DEV_SET, *[LANGUAGES] * (settings.get("Transfer.setting") in ("in-language", "translate-train"))]
            found[task] = {"score": sign * score, "sign": sign, "set": {name: settings.get(name) for name in names}}
    return json.loads(json.dumps(found))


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
        cells = stored["cells"]
        for cell in cells:
            # The first release kept dev scores only in the cells' own results.
            if cell["scores"] and "dev" not in cell and (root / cell["folder"] / "results.json").exists():
                cell["dev"] = _dev_record(Run.read("", root / cell["folder"]).results)
        return cls(root, stored["grid"], cells)

    def __str__(self) -> str:
        return self.table().as_text()

    @property
    def name(self) -> str:
        return os.path.basename(os.path.abspath(self.root))

    def home(self, cell: Record) -> Path:
        return cell.get("root") or self.root / cell["folder"]

    def chosen(self) -> dict[str, list[dict[str, Any]]]:
        """By task, the values of the point with the best mean dev score, or of those that tie."""
        found = {}
        for task in self._dev_tasks():
            if not self.why_unchosen(task):
                means = [
                    (values, fmean(one["sign"] * one["score"] for one in own)) for values, own in self._whole(task)
                ]
                best = max(mean for _, mean in means)
                found[task] = [values for values, mean in means if math.isclose(mean, best)]
        return found

    def why_unchosen(self, task: str) -> str | None:
        sets = [cell["dev"][task]["set"] for cell in self.cells if task in cell.get("dev", ())]
        if not sets:
            return "no run has a dev score"
        varied = [name for name in sets[0] if any(own.get(name) != sets[0][name] for own in sets)]
        if varied := varied + [name for name in self.grid if name.endswith(("Data.folder", "Data.tfds"))]:
            return f"{varied[0]} gives the points other dev sets"
        return None if len(self._whole(task)) > 1 else "fewer than two points have dev scores for all their seeds"

    def as_json(self) -> dict[str, Any]:
        columns, tasks, chosen = self._columns(), self._dev_tasks(), self.chosen()
        points = [
            {
                "values": values,
                "scores": {name: _over_seeds(cells, name) for name in columns},
                "dev": {task: _dev_over_seeds(cells, task) for task in tasks},
                "chosen": [task for task in chosen if values in chosen[task]],
            }
            for values, cells in self.points()
        ]
        return {"format": FORMAT, "grid": self.grid, "points": points, "cells": self.cells}

    def runs(self) -> list[Run]:
        """The cells that have scores, point by point."""
        cells = (cell for _, cells in self.points() for cell in cells if cell["scores"])
        return [Run.read(label_of(cell["values"]), self.home(cell)) for cell in cells]

    def table(self) -> Table:
        axes, columns = [name for name in self.grid if name != SEED], self._columns()
        tasks, chosen = self._dev_tasks(), self.chosen()
        rows: list[list[Cell]] = [
            [*(str(values[name]) for name in axes), _status(cells), *(_cell(cells, name) for name in columns)]
            + [_dev_cell(cells, task, is_chosen=values in chosen.get(task, ())) for task in tasks]
            for values, cells in self.points()
        ]
        seeds = self.grid.get(SEED, ())
        notes = [f"Mean ± standard deviation over the seeds {', '.join(map(str, seeds))}."] if len(seeds) > 1 else []
        if any(isinstance(cell, Number) and _FEWER_SEEDS in cell.mark for row in rows for cell in row):
            notes.append(f"{_FEWER_SEEDS} Only of the seeds that have this score, which may flatter it.")
        if chosen:
            notes.append(f"{CHOSEN} The point that dev chooses, among those that have a dev score for every seed.")
        if len(rows) > 1:
            notes += [f"Dev chooses no point for {task}: {why}." for task in tasks if (why := self.why_unchosen(task))]
        partial = (
            f"{task}: {why}"
            for cell in self.cells
            for task, all_ in cell["partial"].items()
            for why in all_
            if task != _GAP
        )
        if reasons := list(dict.fromkeys(partial)):
            notes.append(f"{PARTIAL} Partial: {'; '.join(reasons)}.")
        causes = defaultdict(list)
        for cell in self.cells:
            if cell["cause"]:
                causes["Failed" if cell["status"] == "failed" else "Not scored", cell["cause"]].append(cell["folder"])
        notes += [f"{kind}: {' and '.join(folders)}: {cause}" for (kind, cause), folders in causes.items()]
        if warned := [cell for cell in self.cells if cell["warnings"]]:
            notes.append(
                f"Runs with warnings are in the means. The first: {warned[0]['folder']}: {warned[0]['warnings'][0]}"
            )
        is_one_task = len({*columns, *tasks} - {_GAP}) == 1
        header = [*axes, "runs", *columns, *("dev" if is_one_task else f"{task} dev" for task in tasks)]
        return Table(self.name, header, rows, notes, labels=len(axes) + 1)

    def points(self, over: Sequence[str] = (SEED,)) -> list[tuple[dict[str, Any], list[Record]]]:
        """Each point's values, and its cells, which differ only along the axes `over`."""
        points: dict[str, tuple[dict[str, Any], list[Record]]] = {}
        for cell in self.cells:
            values = {name: value for name, value in cell["values"].items() if name not in over}
            points.setdefault(repr(values), (values, []))[1].append(cell)
        return list(points.values())

    def _dev_tasks(self) -> list[str]:
        return list(dict.fromkeys(task for cell in self.cells for task in cell.get("dev", ())))

    def _whole(self, task: str) -> list[tuple[dict[str, Any], list[Record]]]:
        """The dev records of the points that lack none. A mean without the seeds that diverged would win unfairly."""
        whole = (point for point in self.points() if all(task in cell.get("dev", ()) for cell in point[1]))
        return [(values, [cell["dev"][task] for cell in cells]) for values, cells in whole]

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
    mark = _FEWER_SEEDS * (found["seeds"] < found["seeds_planned"]) + PARTIAL * found["partial"]
    return Number(found["mean"], spread=found["sd"], mark=mark)


def _dev_over_seeds(cells: Sequence[Record], task: str) -> Record:
    values = [cell["dev"][task]["score"] for cell in cells if task in cell.get("dev", ())]
    mean, sd = fmean(values) if values else None, stdev(values) if len(values) > 1 else None
    return {"mean": mean, "sd": sd, "seeds": len(values)}


def _dev_cell(cells: Sequence[Record], task: str, *, is_chosen: bool) -> Cell:
    if not (found := _dev_over_seeds(cells, task))["seeds"]:
        return "no score"
    mark = _FEWER_SEEDS * (found["seeds"] < len(cells)) + CHOSEN * is_chosen
    return Number(found["mean"], spread=found["sd"], mark=mark)


def _status(cells: Sequence[Record]) -> str:
    states = [cell["status"] for cell in cells]
    counts = {state: states.count(state) for state in ("finished", "partial", "failed", "pending")}
    counts["warned"] = sum(bool(cell["warnings"]) for cell in cells)
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def label_of(values: Mapping[str, Any]) -> str:
    names = sorted(values, key=lambda name: name == SEED)
    return ", ".join(f"{name.rpartition('.')[2]} {values[name]}" for name in names)
