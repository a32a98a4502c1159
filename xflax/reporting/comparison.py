"""Two runs side by side, with paired tests."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from xflax.errors import UserError, suggest
from xflax.reporting.runs import Run, differing_settings
from xflax.reporting.tables import Cell, Number, Table, sources_first
from xflax.tasks.averages import ScoredTask
from xflax.tasks.registry import TASKS, find_task
from xflax.tasks.resampling import LEVEL, PERMUTATIONS, RESAMPLES, SEED
from xflax.tasks.scorers import scorer_name
from xflax.tasks.scoring import as_in_paper, read_and_score
from xflax.tasks.significance import Difference, paired_differences
from xflax.tasks.stored_items import from_items

FORMAT = 1
_THRESHOLD = 0.05


@dataclass(frozen=True)
class Comparison:
    a: Run
    b: Run
    differences: list[Difference]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "a": str(self.a.root),
            "b": str(self.b.root),
            "method": {"level": LEVEL, "resamples": RESAMPLES, "permutations": PERMUTATIONS, "seed": SEED},
            "differences": [asdict(difference) for difference in self.differences],
            "notes": self.notes,
        }

    def table(self) -> Table:
        """Of the headline metrics."""
        found = {difference.path: difference for difference in self.differences}
        rows = []
        for task in (path[0] for path in found if path[1:] == ("avg_metric",)):
            headline = self.a.headline(task)
            codes = sources_first((path[2] for path in found if path[:2] == (task, headline[0])), self.a.source(task))
            rows += [_row([task, code, metric], found[task, metric, code]) for metric in headline for code in codes]
            rows.append(_row([task, "average", " and ".join(headline)], found[task, "avg_metric"]))
        for path, difference in found.items():
            if len(path) == 1:
                rows.append(
                    _row(["overall", "mean of these tasks" if path == ("partial_mean",) else path[0], ""], difference)
                )
        method = (
            f"In brackets: {LEVEL:.0%} intervals, each for its row alone. p is from a paired permutation test. Holm's "
            f"correction is over a task's languages, and for averages over the tasks; * marks one below {_THRESHOLD}. "
            "The tests treat both models as fixed: another training seed may differ as much."
        )
        header = ["task", "language", "metric", "A", "B", "B - A", "p", "p (Holm)", ""]
        return Table(f"A = {self.a.name}, B = {self.b.name}", header, rows, [*self.notes, method], labels=3)


def compare_runs(a: Run, b: Run, tasks: Sequence[str] = (), languages: Collection[str] = ()) -> Comparison:
    """By default of all tasks and languages, which must then be the same in both."""
    tasks = _chosen("tasks", {"A": a.tasks, "B": b.tasks}, tasks, "")
    known = {code for run in (a, b) for task in tasks for code in run.by_language(task)}
    if strangers := sorted(set(languages) - known):
        raise UserError(f"Neither run has a score for {strangers[0]!r}. {suggest(strangers[0], known)}")
    first, second, notes = {}, {}, list[str]()
    for task in tasks:
        scored = _scored(a, b, task, notes)
        held = {side: list(found.by_language) for side, found in zip("AB", scored, strict=True)}
        asked = [code for code in languages if any(code in codes for codes in held.values())]
        if languages and not asked:
            notes.append(f"{task} has none of these languages, and is left out.")
            continue
        codes = _chosen("languages", held, asked, f"{task} in ")
        notes += _check_same_items(a, b, scored[0], scored[1], codes)
        reasons = [reason for found in scored for reason in found.partial_reasons]
        reasons += [f"only {' '.join(codes)}"] if any(len(codes) < len(own) for own in held.values()) else []
        reasons = list(dict.fromkeys(reasons))
        notes += [f"Partial: {task}: {reason}." for reason in reasons]
        first[task], second[task] = (_restricted(found, codes, reasons) for found in scored)
    changes = [
        f"{name} is {one!r} in A and {other!r} in B" for name, (one, other) in differing_settings([a, b]).items()
    ]
    notes += [f"{'; '.join(changes)}."] if changes else []
    return Comparison(a, b, paired_differences(first, second), notes)


def _chosen(kind: str, held: dict[str, list[str]], asked: Sequence[str], of: str) -> list[str]:
    shared = [name for name in held["A"] if name in held["B"]]
    for side, names in held.items():
        if lacking := [name for name in dict.fromkeys(asked or [*held["A"], *held["B"]]) if name not in names]:
            remedy = f"To compare what both have, add --{kind} {','.join(shared)}." if shared else "They share none."
            raise UserError(f"The runs' test items differ: {side} has no score for {of}{' '.join(lacking)}. {remedy}")
    if not shared:
        raise UserError("Neither run has a score: their test sets have no gold labels.")
    return [name for name in shared if not asked or name in asked]


def _scored(a: Run, b: Run, name: str, notes: list[str]) -> list[ScoredTask]:
    """From the prediction files if this process has the scorer, and otherwise from what the runs stored."""
    stored: list[Any] = [run.details.get(name, {}).get("items") for run in (a, b)]
    ways = [
        items["scorer"] if items else run.scores[name].get("scoring") for run, items in zip((a, b), stored, strict=True)
    ]
    if ways[0] != ways[1]:
        cause = "Only one run has Run.paper_era_udpos" if "paper-era" in ways else "The runs have other scorers"
        raise UserError(f"{cause}, so {name} is scored differently. Run one again.")
    if list(a.headline(name)) != list(b.headline(name)):
        metrics = " and by ".join(run.headline(name)[0] for run in (a, b))
        raise UserError(f"The runs score {name} by {metrics}, so their averages cannot be compared.")
    is_known = not all(stored) or (name in TASKS and scorer_name(TASKS[name].scorer) == ways[0])
    scored = [_rescore(run, name) for run in (a, b) if is_known]
    # The scorer that is here may have been edited since, or lack the bindings that a run gave it.
    if all(stored) and [one.by_language for one in scored] != [from_items(name, one).by_language for one in stored]:
        scored = [from_items(name, items) for items in stored]
        notes.append(
            f"{name} is tested on each item's stored part in the score, which is exact only for means over items. "
            + ("The imported scorer gives other scores." if is_known else "--import its module for the exact test.")
        )
    if not all(found.tallies for found in scored):
        raise UserError(f"{name} has no scores by item, so it cannot be tested. Leave it out with --tasks.")
    return scored


def _rescore(run: Run, name: str) -> ScoredTask:
    task = find_task(name, run.scores[name].get("edition"))
    task = as_in_paper(task) if run.scores[name].get("scoring") == "paper-era" else task
    if not (scored := read_and_score(task, run.root / "predictions", run.root / "labels")):
        raise UserError(f"{run.root}: a paired test needs its predictions and labels folders, with {name}'s files.")
    return scored


def _check_same_items(a: Run, b: Run, first: ScoredTask, second: ScoredTask, codes: Sequence[str]) -> list[str]:
    """Gives notes on what could not be checked."""
    task = first.task.name
    texts = [run.details.get(task, {}).get("texts", {}) for run in (a, b)]
    is_translated = any(run.results["settings"][task].get("Transfer.setting") == "translate-test" for run in (a, b))
    other_texts = [code for code in codes if all(texts) and texts[0].get(code) != texts[1].get(code)]
    for code in codes:
        one, other = first.gold[code], second.gold[code]
        if len(one) != len(other):
            cause = f"has {len(one)} items in A and {len(other)} in B"
        elif one != other:
            cause = "has other labels, or another order, in B"
        elif code in other_texts and not is_translated:
            cause = "has the same labels in B, but other texts"
        else:
            continue
        raise UserError(
            f"The runs' test items differ: {task} {code} {cause}. A paired test needs the same --data, --limit and "
            "Data.split in both."
        )
    if not all(texts):
        return [f"{task}: a run has no details/{task}.json, so items were matched by their labels alone."]
    return [f"{task}: translated test texts were matched by their labels alone."] if other_texts else []


def _restricted(scored: ScoredTask, codes: Sequence[str], reasons: list[str]) -> ScoredTask:
    by_language = {code: scored.by_language[code] for code in codes}
    tallies = {code: scored.tallies[code] for code in codes}
    return replace(scored, by_language=by_language, tallies=tallies, partial_reasons=reasons)


def _row(labels: list[str], found: Difference) -> list[Cell]:
    scores = [Number(found.a), Number(found.b), Number(found.difference, found.interval, style="+.2f")]
    p_values = [Number(p, style=".4f") for p in (found.p, found.p_adjusted)]
    return [*labels, *scores, *p_values, "*" if found.p_adjusted < _THRESHOLD else ""]
