"""XTREME as a benchmark: its averages, its sources and its submission."""

import io
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.xtreme import translations
from xflax.benchmarks.xtreme.prepare import SPLITS, PreparedFolder, has_gold
from xflax.benchmarks.xtreme.sources import COUNTS
from xflax.benchmarks.xtreme.supply import XtremeSupply
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.config import Data
from xflax.errors import UserError
from xflax.formats.examples import count
from xflax.formats.text import read_lines
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.registry import open_folder
from xflax.tasks.scorers import MinedPairs
from xflax.tasks.scoring import PARTIAL_NOTE, language_file
from xflax.tasks.supply import Supply
from xflax.tasks.task import Task

_COMPLETE, _PARTIAL = "leaderboard.zip", "leaderboard-partial.zip"
_GROUPS = {
    "classification": ("pawsx", "xnli"),
    "tagging": ("panx", "udpos"),
    "qa": ("xquad", "mlqa", "tydiqa"),
    "retrieval": ("bucc2018", "tatoeba"),
    "all_task": tuple(task.name for task in TASKS),
}


class Xtreme(Benchmark):
    has_sources = is_public = True

    def supply(self, task: Task, settings: Data) -> Supply:
        return XtremeSupply(task, settings)

    def package(self, out: Path, records: Mapping[str, Any]) -> dict[str, Any]:
        """Writes the zip, under a name that says whether it is fit to submit, and lists what is wrong with it."""
        problems, predictions, labels = [], out / "predictions", out / "labels"
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for task in (task for task in (*self.shared_tasks, *self.tasks) if task.name in self.groups["all_task"]):
                paths = {code: language_file(predictions, task, code) for code in task.languages}
                present = {code: path for code, path in paths.items() if task.name in records and path.exists()}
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

    def prepared(self, task: Task, root: Path, languages: Collection[str], translated: bool) -> tuple[Any, list[Any]]:
        parts = [
            (split, code)
            for split in (*SPLITS, *(translations.SPLITS if translated else ()))
            for code in task.languages
            if code in languages or (code == "en" and split != "test")
        ]
        return PreparedFolder(task, root), parts

    def contents(self, task: Task, root: Path) -> dict[str, Any]:
        folder, prepared, contents = open_folder(task, root), PreparedFolder(task, root), {}
        for split in (*SPLITS, *translations.SPLITS):
            counts, problems, unlabelled = {}, [], []
            for code in task.languages:
                # Only test sets are read again, to look for their labels.
                found = None if split == "test" else prepared.recorded_count(split, code)
                try:
                    if found is None and (examples := task.read(folder, split, code)) is not None:
                        found = count(examples)
                        if split == "test":
                            prepared.check_test(code, examples)
                        unlabelled += [code] if split == "test" and not has_gold(task, code, examples) else []
                except UserError as error:
                    problems.append(str(error))
                if found:
                    counts[code] = found
                    problems += filter(None, [self.count_fault(task.name, split, code, found)])
            missing = [code for code in task.languages if code not in counts] if split == "test" and counts else []
            for what, codes in (("no gold labels for", unlabelled), ("missing", missing)):
                problems += [f"{what} {' '.join(codes)}"] if codes else []
            if counts or problems:
                contents[split] = {"examples": counts, "problems": list(dict.fromkeys(problems))}
        return contents


def _fault(task: Task, path: Path, examples: int) -> str | None:
    values = task.scorer.read(path)
    if isinstance(task.scorer, MinedPairs):
        return None if all(line.count("\t") == 1 for line in values) else "a line is not two ids and a tab"
    if len(values) != examples:
        return f"{len(values)} predictions for {examples} examples"
    strangers = set(task.scorer.classes(values)) - set(task.labels) if task.labels else set()
    return f"{min(strangers)!r} is not a label" if strangers else None


XTREME = Xtreme("XTREME", TASKS, _GROUPS, "all_task", COUNTS)
