"""MCoNaLa as a benchmark: its own choice of splits, and its sources."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from xflax.benchmarks.mconala.parts import CORPORA, parts_of
from xflax.benchmarks.mconala.prepare import CodeFolder
from xflax.benchmarks.mconala.sources import sources_of
from xflax.benchmarks.mconala.splits import read_code_splits
from xflax.benchmarks.mconala.tasks import CONALA, MCONALA
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.code_pairs import read_pairs
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.registry import open_folder
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task


class Mconala(Benchmark):
    has_sources = is_public = True

    def check(self, task: Task, experiment: Experiment) -> None:
        """Its transfer settings are its own, and `splits` checks them."""

    def splits(self, task: Task, experiment: Experiment) -> Splits:
        return read_code_splits(task, experiment)

    def prepared(self, task: Task, root: Path, languages: Collection[str], translated: bool) -> tuple[Any, list[Any]]:
        parts = parts_of(set(languages) & set(task.languages))
        return CodeFolder(root), [part for part in parts if translated or sources_of(part)]

    def contents(self, task: Task, root: Path) -> dict[str, Any]:
        folder = open_folder(MCONALA, root)
        found: dict[str, Any] = {}
        for part in parts_of(task.languages):
            entry = found.setdefault(part.kind, {"examples": {}, "problems": []})
            try:
                if not (path := part.find(folder)):
                    continue
                count = entry["examples"][part.language] = len(read_pairs(path))
            except UserError as error:
                entry["problems"].append(str(error))
                continue
            entry["problems"] += filter(None, [part.count_fault(count), part.stand_in_note(path)])
        for kind, entry in found.items():
            missing = [code for code in task.languages if code not in entry["examples"]]
            if kind not in CORPORA and entry["examples"] and missing:
                entry["problems"].append(f"missing {' '.join(missing)}")
        return {kind: entry for kind, entry in found.items() if entry["examples"] or entry["problems"]}


BENCHMARK = Mconala("MCoNaLa", (CONALA, MCONALA))
