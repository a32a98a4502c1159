"""Two systems side by side, with paired tests. Each is a run, or the seeds of a method."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from xflax.errors import UserError, suggest
from xflax.reporting.items import Disagreements
from xflax.reporting.runs import Run, differing_settings
from xflax.reporting.systems import LANGUAGES, SEED, Seed, System
from xflax.reporting.tables import Cell, Number, Table, sources_first
from xflax.tasks import resampling
from xflax.tasks.averages import ScoredTask
from xflax.tasks.bounds import maybe_parallel
from xflax.tasks.registry import TASKS, find_task, runs_programs
from xflax.tasks.resampling import LEVEL, PERMUTATIONS, RESAMPLES
from xflax.tasks.scorers import scorer_name
from xflax.tasks.scoring import as_in_paper, read_and_score
from xflax.tasks.significance import Difference, differences_over_seeds, paired_differences
from xflax.tasks.stored_items import from_items, with_shared_metrics

FORMAT = 1
THRESHOLD = 0.05
_ROUNDING = 1e-6
_ONE_RUN_A_SIDE = (
    "With one run a side, this tells two trained models apart. It cannot conclude that one method is better, since "
    "another training seed may differ as much. For that, give two folders of seeds, as `xflax sweep --seeds` writes."
)


class OtherItems(UserError):
    """Two scores that are not of the same test items, or not by the same scorer."""


@dataclass(frozen=True)
class Comparison:
    a: System
    b: System
    differences: list[Difference]
    notes: list[str]
    # How many A and B have.
    seeds: tuple[int, int]
    # Whether the predictions now give other scores than the runs stored.
    is_stale: bool = False

    @property
    def is_over_seeds(self) -> bool:
        return max(self.seeds) > 1

    def __str__(self) -> str:
        return self.table().as_text()

    def as_json(self) -> dict[str, Any]:
        method = {"level": LEVEL, "resamples": RESAMPLES, "seed": resampling.SEED}
        return {
            "format": FORMAT,
            "a": str(self.a.root),
            "b": str(self.b.root),
            "seeds": list(self.seeds),
            "method": method | ({} if self.is_over_seeds else {"permutations": PERMUTATIONS}),
            "differences": [asdict(difference) for difference in self.differences],
            "notes": self.notes,
        }

    def disagreements(self) -> Disagreements:
        """The items that two runs predict differently."""
        paths = (difference.path for difference in self.differences)
        compared = dict.fromkeys((path[0], path[2]) for path in paths if len(path) == 3)
        if len(self.a.runs) > 1 or len(self.b.runs) > 1:
            raise UserError("Items are set side by side for one run a side. Give the folder of one seed of each.")
        first, second = (replace(system.runs[0], name=system.name) for system in (self.a, self.b))
        return Disagreements.of(first, second, compared)

    def table(self) -> Table:
        """Of the headline metrics."""
        found = {difference.path: difference for difference in self.differences}
        rows = []
        for task in (path[0] for path in found if path[1:] == ("avg_metric",)):
            first = self.a.seeds[task][0]
            headline = first.runs[0].headline(task)
            codes = sources_first((path[2] for path in found if path[:2] == (task, headline[0])), first.source)
            rows += [_row([task, code, metric], found[task, metric, code]) for metric in headline for code in codes]
            rows.append(_row([task, "average", " and ".join(headline)], found[task, "avg_metric"]))
            targets = {metric: found.get((task, f"targets_{metric}")) for metric in headline}
            rows += [_row([task, "targets", metric], own) for metric, own in targets.items() if own and len(codes) > 2]
        for path, difference in found.items():
            if len(path) == 1:
                rows.append(
                    _row(["overall", "mean of these tasks" if path == ("partial_mean",) else path[0], ""], difference)
                )
        test = "p is from a paired permutation test."
        if self.is_over_seeds:
            test = "They and p allow for both the seeds and the test items."
        method = (
            f"In brackets: {LEVEL:.0%} intervals, each for its row alone. {test} Holm's correction is over a task's "
            f"languages, and for averages over the tasks; * marks one below {THRESHOLD}."
        )
        header = ["task", "language", "metric", "A", "B", "B - A", "p", "p (Holm)", ""]
        return Table(f"A = {self.a.name}, B = {self.b.name}", header, rows, [*self.notes, method], labels=3)


class Comparer:
    """Scores each run's predictions once, however many comparisons it is in."""

    def __init__(self) -> None:
        self._rescored: dict[tuple[Path, str], ScoredTask] = {}

    def compare(self, a: System, b: System, tasks: Sequence[str] = (), languages: Collection[str] = ()) -> Comparison:
        """By default of all tasks and languages, which must then be the same in both."""
        tasks = _chosen("tasks", {"A": list(a.seeds), "B": list(b.seeds)}, tasks, "")
        counts = _count_seeds(a, tasks), _count_seeds(b, tasks)
        known = {code for system in (a, b) for task in tasks for code in system.seeds[task][0].languages}
        if strangers := sorted(set(languages) - known):
            raise UserError(f"Neither run has a score for {strangers[0]!r}. {suggest(strangers[0], known)}")
        # A's seeds, and then B's.
        by_seed: list[dict[str, ScoredTask]] = [{} for _ in range(sum(counts))]
        notes: list[str] = []
        stale: list[str] = []
        for task in tasks:
            seeds = [*a.seeds[task], *b.seeds[task]]
            scored = self._scored(seeds, notes)
            stale += [task] * any(map(_has_changed, seeds, scored))
            held = {"A": list(scored[0].by_language), "B": list(scored[-1].by_language)}
            asked = [code for code in languages if any(code in codes for codes in held.values())]
            if languages and not asked:
                notes.append(f"{task} has none of these languages, and is left out.")
                continue
            codes = _chosen("languages", held, asked, f"{task} in ")
            for index in range(1, len(seeds)):
                where = "B" if index >= counts[0] else "another seed of A"
                notes += _check_same_items((seeds[0], seeds[index]), (scored[0], scored[index]), codes, where)
            reasons = [reason for found in scored for reason in found.partial_reasons]
            reasons += [f"only {' '.join(codes)}"] if any(len(codes) < len(own) for own in held.values()) else []
            reasons = list(dict.fromkeys(reasons))
            notes += [f"Partial: {task}: {reason}." for reason in reasons]
            for own, found in zip(by_seed, scored, strict=True):
                own[task] = _restricted(found, codes, reasons)
            if maybe_parallel(by_seed[0][task]):
                notes.append(
                    f"{task}: languages of unequal length are taken to be independent. If they are translations of "
                    "one another, the tests of their means are too bold."
                )
        notes += [f"{task}: a run's predictions now give other scores than its results.json has." for task in stale]
        notes += _seed_notes(a, b, tasks, counts) + _setting_notes(a, b, tasks, counts)
        if max(counts) > 1:
            differences = differences_over_seeds(by_seed[: counts[0]], by_seed[counts[0] :])
        else:
            differences = paired_differences(*by_seed)
        return Comparison(a, b, differences, list(dict.fromkeys(notes)), counts, bool(stale))

    def _scored(self, seeds: Sequence[Seed], notes: list[str]) -> list[ScoredTask]:
        """From the prediction files if this process has the scorer, and otherwise from what the runs stored."""
        name, runs = seeds[0].task, [run for seed in seeds for run in seed.runs]
        stored: list[Any] = [run.details.get(name, {}).get("items") for run in runs]
        ways = {
            own["scorer"] if own else run.scores[name].get("scoring") for run, own in zip(runs, stored, strict=True)
        }
        if len(ways) > 1:
            cause = "Only one run has Run.paper_era_udpos" if "paper-era" in ways else "The runs have other scorers"
            raise OtherItems(f"{cause}, so {name} is scored differently. Run one again.")
        if len(headlines := dict.fromkeys(tuple(run.headline(name)) for run in runs)) > 1:
            metrics = " and by ".join(headline[0] for headline in headlines)
            raise OtherItems(f"The runs score {name} by {metrics}, so their averages cannot be compared.")
        if name in TASKS and runs_programs(TASKS[name]):
            if not all(stored):
                raise UserError(f"A run has no details/{name}.json, and comparing runs no programs. Score it again.")
            if len({tuple(items["partial_reasons"]) for items in stored}) > 1:
                notes.append(f"The runs leave out different parts of {name}, which may be all that they differ by.")
            shared = (from_items(name, items) for items in with_shared_metrics(stored))
            return [_joined(seed, [next(shared) for _ in seed.runs]) for seed in seeds]
        is_known = not all(stored) or (name in TASKS and scorer_name(TASKS[name].scorer) in ways)
        scored = [self._rescore(run, name) for run in runs if is_known]
        # The scorer that is here may have been edited since, or lack the bindings that a run gave it.
        if all(stored) and [one.by_language for one in scored] != [from_items(name, one).by_language for one in stored]:
            scored = [from_items(name, items) for items in stored]
            notes.append(
                f"{name} is tested on each item's stored part in the score, which is exact only for means over items. "
                + ("The imported scorer gives other scores." if is_known else "--import its module for the exact test.")
            )
        if not all(found.tallies for found in scored):
            raise UserError(f"{name} has no scores by item, so it cannot be tested. Leave it out with --tasks.")
        parts = iter(scored)
        return [_joined(seed, [next(parts) for _ in seed.runs]) for seed in seeds]

    def _rescore(self, run: Run, name: str) -> ScoredTask:
        if (run.root, name) not in self._rescored:
            task = find_task(name, run.scores[name].get("edition"))
            task = as_in_paper(task) if run.scores[name].get("scoring") == "paper-era" else task
            if not (scored := read_and_score(task, run.root / "predictions", run.root / "labels")):
                needs = f"its predictions and labels folders, with {name}'s files"
                raise UserError(f"{run.root}: a paired test needs {needs}.")
            self._rescored[run.root, name] = scored
        return self._rescored[run.root, name]


def _count_seeds(system: System, tasks: Sequence[str]) -> int:
    for task in tasks:
        if fault := system.fault(task):
            raise UserError(f"{system.name}: its runs of {task} have no mean: {fault}.")
    counts = {len(system.seeds[task]): task for task in tasks}
    if len(counts) > 1:
        each = " and ".join(f"{count} of {task}" for count, task in counts.items())
        raise UserError(f"{system.name} has unequally many seeds: {each}. Compare them in turn, with --tasks.")
    return next(iter(counts))


def _has_changed(seed: Seed, scored: ScoredTask) -> bool:
    now = scored.by_language
    return set(now) != set(seed.languages) or any(
        metric not in now[code] or abs(now[code][metric] - score) > _ROUNDING
        for metric in seed.runs[0].headline(seed.task)
        for code, score in seed.scores(metric).items()
    )


def _joined(seed: Seed, parts: Sequence[ScoredTask]) -> ScoredTask:
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        by_language={code: own for part in parts for code, own in part.by_language.items()},
        tallies={code: own for part in parts for code, own in part.tallies.items()},
        gold={code: own for part in parts for code, own in part.gold.items()},
        partial_reasons=seed.caveats + seed.lacks,
        source=seed.source,
    )


def _setting_notes(a: System, b: System, tasks: Sequence[str], counts: tuple[int, int]) -> list[str]:
    changes = differing_settings([system.seeds[tasks[0]][0].runs[0] for system in (a, b)])
    if max(counts) > 1:
        changes = {name: values for name, values in changes.items() if not name.endswith((SEED, LANGUAGES))}
    said = "; ".join(f"{name} is {one!r} in A and {other!r} in B" for name, (one, other) in changes.items())
    noise = ["Only the seed differs, so any difference here is the noise of one method."] * (list(changes) == [SEED])
    return [" ".join([f"{said}.", *noise])] if changes else []


def _seed_notes(a: System, b: System, tasks: Sequence[str], counts: tuple[int, int]) -> list[str]:
    notes = [
        f"Some runs of {side} did not finish, which may flatter its mean."
        for side, system in (("A", a), ("B", b))
        if any(map(system.lacks_seeds, tasks))
    ]
    if max(counts) == 1:
        return [*notes, _ONE_RUN_A_SIDE]
    if min(counts) == 1:
        one, other = "AB" if counts[0] == 1 else "BA"
        spread = f"{one} is one run, so its own spread is unknown: it is taken to be {other}'s."
        return [*notes, f"{other} is the mean ± standard deviation over {max(counts)} seeds. {spread}"]
    return [*notes, f"Mean ± standard deviation over {counts[0]} seeds of A and {counts[1]} of B."]


def _chosen(kind: str, held: dict[str, list[str]], asked: Sequence[str], of: str) -> list[str]:
    shared = [name for name in held["A"] if name in held["B"]]
    for side, names in held.items():
        if lacking := [name for name in dict.fromkeys(asked or [*held["A"], *held["B"]]) if name not in names]:
            remedy = f"To compare what both have, add --{kind} {','.join(shared)}." if shared else "They share none."
            raise UserError(f"The runs' test items differ: {side} has no score for {of}{' '.join(lacking)}. {remedy}")
    if not shared:
        raise UserError("Neither run has a score: their test sets have no gold labels.")
    return [name for name in shared if not asked or name in asked]


def _check_same_items(
    seeds: Sequence[Seed], scored: Sequence[ScoredTask], codes: Sequence[str], where: str
) -> list[str]:
    """Of two seeds, the first of which is A's. Gives notes on what could not be checked."""
    task, texts = seeds[0].task, [seed.texts for seed in seeds]
    is_translated = any(seed.setting("Transfer.setting") == "translate-test" for seed in seeds)
    other_texts = [code for code in codes if all(texts) and texts[0].get(code) != texts[1].get(code)]
    for code in codes:
        one, other = (found.gold[code] for found in scored)
        if len(one) != len(other):
            cause = f"has {len(one)} items in A and {len(other)} in {where}"
        elif one != other:
            cause = f"has other labels, or another order, in {where}"
        elif code in other_texts and not is_translated:
            cause = f"has the same labels in {where}, but other texts"
        else:
            continue
        raise OtherItems(
            f"The runs' test items differ: {task} {code} {cause}. A paired test needs the same --data, --limit and "
            "Data.split in both."
        )
    if not all(texts):
        return [f"{task}: a run has no record of its test texts, so items were matched by their labels alone."]
    return [f"{task}: translated test texts were matched by their labels alone."] if other_texts else []


def _restricted(scored: ScoredTask, codes: Sequence[str], reasons: list[str]) -> ScoredTask:
    by_language = {code: scored.by_language[code] for code in codes}
    tallies = {code: scored.tallies[code] for code in codes}
    return replace(scored, by_language=by_language, tallies=tallies, partial_reasons=reasons)


def _row(labels: list[str], found: Difference) -> list[Cell]:
    scores = [Number(found.a, spread=found.a_sd), Number(found.b, spread=found.b_sd)]
    scores.append(Number(found.difference, found.interval, style="+.2f"))
    p_values = [Number(p, style=".4f") for p in (found.p, found.p_adjusted)]
    return [*labels, *scores, *p_values, "*" if found.p_adjusted < THRESHOLD else ""]
