"""Validates a predictions folder as a leaderboard submission, and zips it."""

import io
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.formats.text import read_lines
from xflax.tasks.scorers import MinedPairs
from xflax.tasks.scoring import PARTIAL_NOTE, language_file
from xflax.tasks.task import Task

_COMPLETE, _PARTIAL = "leaderboard.zip", "leaderboard-partial.zip"


def package(
    out: Path, finished: Collection[str], predictions: Path, labels: Path, records: Mapping[str, Any]
) -> dict[str, Any]:
    """Writes the zip, under a name that says whether it is fit to submit, and lists what is wrong with it."""
    problems = []
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for task in TASKS:
            paths = {code: language_file(predictions, task, code) for code in task.languages}
            present = {code: path for code, path in paths.items() if task.name in finished and path.exists()}
            if missing := [code for code in paths if code not in present]:
                problems.append(f"{task.name}: no predictions" + (f" for {' '.join(missing)}" if present else ""))
            note = labels / task.name / PARTIAL_NOTE
            if present and note.exists():
                problems += [f"{task.name}: {reason}" for reason in read_lines(note)]
            for code, path in present.items():
                if fault := _fault(task, path, records[task.name]["languages"][code]["examples"]):
                    problems.append(f"{task.name}/{path.name}: {fault}")
                archive.writestr(f"{task.name}/{path.name}", path.read_bytes())
    name, stale = (_PARTIAL, _COMPLETE) if problems else (_COMPLETE, _PARTIAL)
    files.write_bytes(out / name, content.getvalue())
    (out / stale).unlink(missing_ok=True)
    return {"file": name, "problems": problems}


def _fault(task: Task, path: Path, examples: int) -> str | None:
    values = task.scorer.read(path)
    if isinstance(task.scorer, MinedPairs):
        return None if all(line.count("\t") == 1 for line in values) else "a line is not two ids and a tab"
    if len(values) != examples:
        return f"{len(values)} predictions for {examples} examples"
    strangers = set(task.scorer.classes(values)) - set(task.labels) if task.labels else set()
    return f"{min(strangers)!r} is not a label" if strangers else None
