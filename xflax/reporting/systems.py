"""A system: what stands in one row of a table, with its runs by task and seed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from xflax.reporting.runs import Run
from xflax.tasks.registry import TASKS, find_task
from xflax.tasks.scoring import LIMITED

SEED = "Train.seed"
LANGUAGES = "Run.languages"
# Settings that the runs of one system may differ in.
_NOT_THE_METHODS = (SEED, LANGUAGES, "Run.tasks", "Run.imports")
_LACKS_LANGUAGES = re.compile("no (predictions|labels) for ")
_OTHER_ITEMS = (LIMITED, "scored on the ")


@dataclass(frozen=True)
class Seed:
    """One seed's scores on one task: of a run, or of several that each have other languages."""

    task: str
    runs: list[Run]

    @cached_property
    def languages(self) -> list[str]:
        return [code for run in self.runs for code in run.by_language(self.task)]

    @cached_property
    def source(self) -> str | None:
        sources = {run.source(self.task) for run in self.runs}
        return sources.pop() if len(sources) == 1 else None

    @property
    def caveats(self) -> list[str]:
        """Why each language's score is partial."""
        return [reason for reason in self._reasons() if not _LACKS_LANGUAGES.match(reason)]

    @property
    def lacks(self) -> list[str]:
        """Why its means are partial, beside that."""
        reasons = [reason for reason in self._reasons() if _LACKS_LANGUAGES.match(reason)]
        if not reasons or self.task not in TASKS:
            return reasons
        if not (whole := find_task(self.task, self.runs[0].scores[self.task].get("edition")).languages):
            return reasons
        missing = set(whole) - set(self.languages)
        return [f"{len(whole) - len(missing)} of the task's {len(whole)} languages"] if missing else []

    @property
    def is_whole_test_set(self) -> bool:
        return not any(reason.startswith(_OTHER_ITEMS) for reason in self._reasons())

    @property
    def texts(self) -> dict[str, str]:
        """A hash of each language's test texts."""
        return {code: own for run in self.runs for code, own in run.details.get(self.task, {}).get("texts", {}).items()}

    def setting(self, name: str) -> Any:
        return self.runs[0].settings(self.task).get(name)

    def scores(self, metric: str) -> dict[str, float]:
        """By language. Empty unless every run has the metric."""
        columns = [run.scores[self.task].get(metric) for run in self.runs]
        if not all(isinstance(column, dict) for column in columns):
            return {}
        return {code: score for column in columns for code, score in column.items()}

    def average(self, metric: str | None = None) -> float:
        """By default the task's score."""
        if len(self.runs) == 1:
            return self.runs[0].scores[self.task][f"avg_{metric or 'metric'}"]
        metrics = [metric] if metric else self.runs[0].headline(self.task)
        return fmean(fmean(self.scores(name).values()) for name in metrics)

    def targets(self, metric: str) -> float | None:
        """The mean without the source language, if that was scored or was trained on alone."""
        scores = [score for code, score in self.scores(metric).items() if code != self.source]
        return fmean(scores) if scores and self.source and self.setting("Transfer.setting") != "in-language" else None

    def has_items_of(self, other: "Seed") -> bool:
        """As far as the two record it, in the languages that both have."""
        if self._way() != other._way():
            return False
        if "translate-test" in (one.setting("Transfer.setting") for one in (self, other)):
            return True
        own, others = self.texts, other.texts
        return all(own[code] == others[code] for code in own.keys() & others.keys())

    def _reasons(self) -> list[str]:
        found = (reason for run in self.runs for reason in run.scores[self.task].get("partial_reasons", ()))
        return list(dict.fromkeys(found))

    def _way(self) -> tuple[Any, ...]:
        scores, cuts = self.runs[0].scores[self.task], {why for why in self._reasons() if why.startswith(_OTHER_ITEMS)}
        return cuts, scores.get("edition"), scores.get("scoring"), list(self.runs[0].headline(self.task))


@dataclass(frozen=True)
class System:
    name: str
    root: Path
    # By task.
    seeds: dict[str, list[Seed]]
    # How many of its runs failed or have not finished.
    unfinished: int = 0
    # The tasks on which dev chooses it among the points of its sweep.
    chosen: frozenset[str] = field(default_factory=frozenset)
    # By task, the point that it was reduced to, where it stands for a whole sweep.
    points: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, root: Path, runs: Sequence[Run], unfinished: int = 0) -> "System":
        seeds: dict[str, list[Seed]] = {}
        for run in runs:
            for task in run.tasks:
                _place(run, task, seeds.setdefault(task, []))
        return cls(name, root, seeds, unfinished)

    @property
    def runs(self) -> list[Run]:
        return list({id(run): run for seeds in self.seeds.values() for seed in seeds for run in seed.runs}.values())

    def lacks_seeds(self, task: str) -> bool:
        return bool(self.unfinished) or any(task in run.results["failed"] for run in self.runs)

    def fault(self, task: str) -> str | None:
        """Why its runs of a task are no seeds of one method, and so have no mean."""
        first, *others = seeds = self.seeds[task]
        runs = [run for seed in seeds for run in seed.runs]
        settings = [own for run in runs if (own := run.settings(task))]
        if len({run.has_model(task) for run in runs}) > 1:
            return "some are runs of a model, and some only scored outputs"
        for name in dict.fromkeys(name for own in settings for name in own):
            values = list(dict.fromkeys(repr(own[name]) for own in settings if name in own))
            if len(values) > 1 and name not in _NOT_THE_METHODS:
                return f"{name} is {values[0]} in one run and {values[1]} in another"
        numbers = [number for seed in seeds if (number := seed.setting(SEED)) is not None]
        if twice := [number for number in numbers if numbers.count(number) > 1]:
            return f"two runs have the seed {twice[0]}"
        if any(set(seed.languages) != set(first.languages) for seed in others):
            return "its seeds have other languages"
        if not all(first.has_items_of(seed) for seed in others):
            return "its seeds have other test items, or are scored in other ways"
        seen: dict[tuple[frozenset[str], str], str] = {}
        for run in runs:
            inputs: Mapping[str, str] = run.results["tasks"].get(task, {}).get("inputs", {})
            for what, digest in inputs.items():
                if seen.setdefault((frozenset(run.by_language(task)), what), digest) != digest:
                    return f"its seeds have other {what}"
        return None


def _place(run: Run, task: str, seeds: list[Seed]) -> None:
    """A score over all items, not over languages, cannot be put together from parts."""
    number, codes = run.settings(task).get(SEED), run.by_language(task).keys()
    for index, seed in enumerate(() if task in TASKS and TASKS[task].scorer.pools_examples else seeds):
        if seed.setting(SEED) == number and codes.isdisjoint(seed.languages):
            seeds[index] = Seed(task, [*seed.runs, run])
            return
    seeds.append(Seed(task, [run]))
