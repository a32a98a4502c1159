"""pass@k on all of a problem's tests, over the problems whose reference solution passes here."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from xflax.benchmarks.odex.answers import (
    Answer,
    check_answers,
    check_language,
    count_of,
    format_answers,
    programs_of,
    read_answers,
)
from xflax.benchmarks.odex.flaws import check_are_completions, describe_flaws, some_problems
from xflax.benchmarks.odex.problems import (
    ARCHIVES,
    COUNTS,
    Solution,
    find_file,
    format_solutions,
    problem_id,
    read_solutions,
)
from xflax.benchmarks.odex.verdicts import verdicts_of
from xflax.config import Execution, Experiment
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.metrics.programs import PASSED, TIMED_OUT, pass_at
from xflax.tasks.scorers import Reading, ScoreArrays, Scorer, if_enough, percent

_KS = (1, 2, 5, 10, 100)
_MISSING = re.compile(r"failed: No module named '(\w+)")
_OFFLINE = re.compile(r"name resolution|Name or service not known|Network is unreachable")


@dataclass(frozen=True)
class PassAtK(Scorer):
    """How programs run comes from the settings alone, never from a folder of predictions or labels."""

    suffix = "jsonl"
    headline = ("pass@1",)
    runs_programs = True
    # Left out of the scorer's name, so that runs can be compared whatever their Python.
    execution: Execution = field(default_factory=Execution, repr=False)
    # The largest k of each file in the folder that is being scored.
    _largest: dict[Path, int] | None = field(default=None, repr=False, compare=False)

    def for_settings(self, experiment: Experiment) -> Scorer:
        return PassAtK(experiment.execution)

    def for_labels_in(self, folder: Path) -> Scorer:
        return PassAtK(self.execution, {})

    def locate(self, root: Path, task: str, language: str, *, gold: bool) -> Path:
        """Labels may be the benchmark's own files, and predictions the JSON list that its scripts write."""
        if (path := super().locate(root, task, language, gold=gold)).exists():
            return path
        other = find_file(DataFolder(root, (task,), ARCHIVES), language) if gold else path.with_suffix(".json")
        return other if other and other.exists() else path

    def format(self, predictions: Sequence[Answer]) -> str:
        return format_answers(predictions)

    def read(self, path: Path) -> list[Answer]:
        return read_answers(path)

    def read_other(self, path: Path, gold: Sequence[Solution], reading: Reading) -> list[Answer]:
        check_answers(answers := read_answers(path, reading, len(gold)), gold, path)
        if not reading.is_lenient:
            check_are_completions(answers, gold, path)
        return answers

    def format_gold(self, examples: Sequence[TextExample]) -> str:
        return format_solutions(self.gold(examples))

    def read_gold(self, path: Path) -> list[Solution]:
        return read_solutions(path)

    def check(self, predictions: Sequence[Answer], gold: Sequence[Solution], path: Path) -> None:
        check_answers(predictions, gold, path)
        largest = {} if self._largest is None else self._largest
        largest[path] = _ks(predictions)[-1]
        for other, k in largest.items():
            if k != largest[path]:
                raise UserError(
                    f"{path}: every problem has completions for pass@{largest[path]}, but in {other.name} for "
                    f"pass@{k}. Give the languages equally many, or score them apart."
                )

    def caveats(self, gold: Sequence[Solution], path: Path, language: str) -> list[str]:
        reasons = []
        if len(gold) != COUNTS[language]:
            reasons.append(f"{language} has {len(gold)} problems, and the benchmark has {COUNTS[language]}")
        by_cause = defaultdict(list)
        for place, verdict in enumerate(verdicts := self._references(gold, language)):
            if verdict != PASSED:
                by_cause[_cause(verdict)].append(problem_id(language, place))
        if by_cause:
            named = "; ".join(f"{cause}: {' '.join(ids)}" for cause, ids in sorted(by_cause.items()))
            count = f"{len(gold) - verdicts.count(PASSED)} of the {len(gold)} {language} problems"
            reasons.append(f"{count} are left out, as their reference solutions do not pass here ({named})")
        return reasons

    def warnings(self, predictions: Sequence[Answer], gold: Sequence[Solution], language: str) -> list[str]:
        found, counts = describe_flaws(predictions, gold, language), list(map(count_of, predictions))
        verdicts = self.verdicts(predictions, gold, language)
        if late := [place for place, own in verdicts.items() for verdict in own if verdict == TIMED_OUT]:
            limit = f"Execution.seconds = {self.execution.seconds:g}"
            found.append(
                f"{len(late)} completions fail by taking longer than {limit} ({some_problems(late, language)})"
            )
        if lost := next((k for k in _KS if min(counts) < k <= max(counts)), None):
            few = [place for place, count in enumerate(counts) if count < lost]
            named = some_problems(few, language)
            found.append(
                f"{len(few)} problems have fewer than {lost} completions ({named}), so there is no pass@{lost}"
            )
        return found

    def item_results(
        self, predictions: Sequence[Answer], gold: Sequence[Solution], language: str
    ) -> list[dict[str, Any]]:
        """A problem that is left out is neither right nor wrong."""
        verdicts = map(self.verdicts(predictions, gold, language).get, range(len(gold)))
        return [{"right": own and set(own) == {PASSED}, "verdicts": own} for own in verdicts]

    def tally(self, predictions: Sequence[Answer], gold: Sequence[Solution], language: str) -> np.ndarray:
        """By problem: pass@k for each k that all have completions for, and 1. One that is left out has zeros."""
        ks, verdicts = _ks(predictions), self.verdicts(predictions, gold, language)
        rows = np.zeros((len(gold), len(ks) + 1))
        for place, own in verdicts.items():
            rows[place] = [*(pass_at(k, len(own), own.count(PASSED)) for k in ks), 1]
        return rows

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return {f"pass@{k}": percent(sums, totals[-1]) for k, sums in zip(_KS, totals[:-1], strict=False)}

    def item_ids(self, predictions: Sequence[Answer], gold: Sequence[Solution]) -> list[str] | None:
        """The problems of one question mostly have one intent, and pass or fail together."""
        return if_enough([str(solution.problem.task_id) for solution in gold])

    def verdicts(self, predictions: Sequence[Answer], gold: Sequence[Solution], language: str) -> dict[int, list[str]]:
        """Each completion's, by the place of every problem that counts."""
        check_language(predictions, language)
        references = self._references(gold, language)
        programs = {
            place: programs_of(answer, solution.problem)
            for place, (answer, solution) in enumerate(zip(predictions, gold, strict=True))
            if references[place] == PASSED
        }
        together = [program for own in programs.values() for program in own]
        verdicts = iter(verdicts_of(together, self.execution, language, "completions"))
        return {place: list(islice(verdicts, len(own))) for place, own in programs.items()}

    def _references(self, gold: Sequence[Solution], language: str) -> list[str]:
        programs = [solution.problem.program(solution) for solution in gold]
        verdicts = verdicts_of(programs, self.execution, language, "reference solutions")
        if PASSED not in verdicts:
            raise UserError(
                f"odex {language}: no reference solution passes here, so nothing can be scored. The first "
                f"{verdicts[0]}. See to Execution.python and the limits."
            )
        return verdicts


def _ks(predictions: Sequence[Answer]) -> list[int]:
    fewest = min(map(count_of, predictions))
    return [k for k in _KS if k <= fewest]


def _cause(verdict: str) -> str:
    """Never the error's own text, which may hold a local path."""
    if missing := _MISSING.match(verdict):
        return f"no {missing[1]}"
    return "no network" if _OFFLINE.search(verdict) else TIMED_OUT if verdict == TIMED_OUT else "failed"
