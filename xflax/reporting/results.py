"""The table for a paper: systems by languages, over their seeds, with the best and the significant marked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from xflax.errors import UserError, suggest
from xflax.reporting.comparison import THRESHOLD, Comparer, Comparison, OtherItems
from xflax.reporting.published import PUBLISHED, Published
from xflax.reporting.systems import Seed, System
from xflax.reporting.tables import CHOSEN, PARTIAL, SOURCE, Cell, Number, Table, metrics_in, sources_first
from xflax.tasks.resampling import holm

TITLE = "results"
_OVER_SEEDS, _ON_ITEMS, _FEWER_SEEDS = "*", "§", "‡"
# No language has these for its code.
_AVERAGE, _TARGETS = " average", " targets"


@dataclass(frozen=True)
class _Entry:
    """A system on one task."""

    system: System
    seeds: list[Seed]
    # Whether it has the test items of the others, and so may be called better or worse.
    is_ranked: bool
    comparison: Comparison | None

    def p(self, *path: str) -> float | None:
        """Against the baseline, and corrected among the languages."""
        found = (one for one in self.comparison.differences if one.path[1:] == path) if self.comparison else iter(())
        return next((one.p_adjusted for one in found), None)

    def star(self, p: float | None) -> str:
        if p is None or p >= THRESHOLD or not self.comparison:
            return ""
        return _OVER_SEEDS if self.comparison.is_over_seeds else _ON_ITEMS


@dataclass
class _Task:
    name: str
    entries: list[_Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def languages(self) -> list[str]:
        seeds = [entry.seeds[0] for entry in self.entries]
        return sources_first((code for seed in seeds for code in seed.languages), *(seed.source for seed in seeds))

    @property
    def lower_is_better(self) -> bool:
        return any(entry.seeds[0].runs[0].lower_is_better(self.name) for entry in self.entries)

    def has_all_languages(self, entry: _Entry) -> bool:
        return len(entry.seeds[0].languages) == len(self.languages)

    def caveats(self, entry: _Entry) -> list[str]:
        found = [reason for seed in entry.seeds for reason in seed.caveats]
        return found + ([] if entry.is_ranked else ["other test items or scoring than the rest, so it is not ranked"])

    def lacks(self, entry: _Entry) -> list[str]:
        fewer = [] if self.has_all_languages(entry) else ["its means are of fewer languages"]
        return [reason for seed in entry.seeds for reason in seed.lacks] or fewer


class Results:
    """Marks refer to `against`, or on each task to the first system that has it. They need a `comparer`."""

    def __init__(self, systems: Sequence[System], comparer: Comparer | None, against: System | None = None) -> None:
        self._systems, self._comparer, self._against = systems, comparer, against
        self._tasks = [self._task(name) for name in dict.fromkeys(task for one in systems for task in one.seeds)]

    def comparisons(self) -> list[Comparison]:
        return [entry.comparison for task in self._tasks for entry in task.entries if entry.comparison]

    def tables(self, metrics: Sequence[str] = (), *, published: bool = True) -> list[Table]:
        """One for each task and headline metric, after one of the tasks if there are several.

        A task that has some of `metrics` shows those.
        """
        known = {task.name: _metrics(task) for task in self._tasks}
        every = {metric for own in known.values() for metric in own}
        if strangers := [metric for metric in metrics if metric not in every]:
            raise UserError(f"No task has the metric {strangers[0]!r}. {suggest(strangers[0], every)}")
        tables = [self._across_tasks()] if len(self._tasks) > 1 else []
        for task in self._tasks:
            if not task.entries:
                tables.append(Table(f"{TITLE}: {task.name}", ["system"], [], task.notes))
                continue
            headline = task.entries[0].seeds[0].runs[0].headline(task.name)
            shown = [metric for metric in dict.fromkeys(metrics) if metric in known[task.name]] or headline
            for metric in shown:
                title = f"{TITLE}: {task.name}" + f", {metric}" * (len(shown) > 1)
                tables.append(_by_language(title, task, metric, published=published))
        return tables

    def _task(self, name: str) -> _Task:
        task, having = _Task(name), []
        for system in self._systems:
            if name not in system.seeds:
                task.notes += [f"{system.name} has no finished run of this task."] * system.lacks_seeds(name)
            elif fault := system.fault(name):
                task.notes.append(f"{system.name} has no mean: {fault}.")
            else:
                having.append(system)
        if not having:
            return task
        baseline = next((system for system in having if system is self._against), having[0])
        ranked, comparisons = [baseline], {}
        untested: dict[str, list[str]] = defaultdict(list)
        for system in (system for system in having if system is not baseline):
            own = system.seeds[name][0]
            if not all(own.has_items_of(other.seeds[name][0]) for other in ranked):
                continue
            shared = [code for code in own.languages if code in baseline.seeds[name][0].languages]
            try:
                if self._against and self._against is not baseline:
                    untested["the system to test against lacks this task"].append(system.name)
                elif self._comparer and shared:
                    found = self._comparer.compare(baseline, system, [name], shared)
                    # A mark must not stand beside another score than the one that was tested.
                    if found.is_stale:
                        untested["predictions have changed since they were scored"].append(system.name)
                    else:
                        comparisons[system.name] = found
            except OtherItems:
                continue
            except UserError:
                untested["`xflax compare` says why"].append(system.name)
            ranked.append(system)
        task.notes += [f"Not tested: {', '.join(names)}; {cause}." for cause, names in untested.items()]
        if points := [f"{system.name}, {system.points[name]}" for system in having if name in system.points]:
            task.notes.append(f"Chosen on dev: {'; '.join(points)}.")
        names = {system.name for system in ranked}
        task.entries = [_Entry(one, one.seeds[name], one.name in names, comparisons.get(one.name)) for one in having]
        return task

    def _across_tasks(self) -> Table:
        """A system's tests are corrected among its tasks."""
        tasks = [task for task in self._tasks if task.entries]
        rows: dict[str, dict[str, Number]] = {system.name: {} for system in self._systems}
        p_values: dict[str, dict[str, tuple[_Entry, float]]] = defaultdict(dict)
        for task in tasks:
            column = {}
            for entry in task.entries:
                mark = PARTIAL * bool(task.caveats(entry) + task.lacks(entry)) + _status(entry, task)
                column[entry.system.name] = _over([seed.average() for seed in entry.seeds], mark)
                if (p := entry.p("avg_metric")) is not None and _same_languages(entry, task):
                    p_values[entry.system.name][task.name] = entry, p
            ranked = [one.system.name for one in task.entries if one.is_ranked and task.has_all_languages(one)]
            for name, number in _with_best(_styled(column), ranked, task.lower_is_better).items():
                rows[name][task.name] = number
        for name, own in p_values.items():
            for (key, (entry, _)), p in zip(own.items(), holm([p for _, p in own.values()]), strict=True):
                rows[name][key] = replace(rows[name][key], mark=entry.star(p) + rows[name][key].mark)
        grid: list[list[Cell]] = [[name, *(own.get(task.name, "") for task in tasks)] for name, own in rows.items()]
        notes = ["Each task's mean over its languages.", *_seed_notes([one for task in tasks for one in task.entries])]
        notes += _mark_notes(tasks, "tasks")
        if any(PARTIAL in number.mark for own in rows.values() for number in own.values()):
            notes.append(f"{PARTIAL} Partial: the task's own table says why.")
        return Table(TITLE, ["system", *(task.name for task in tasks)], grid, notes, wraps=True)


def _by_language(title: str, task: _Task, metric: str, *, published: bool) -> Table:
    entries, codes = (
        [entry for entry in task.entries if all(seed.scores(metric) for seed in entry.seeds)],
        task.languages,
    )
    rows = {entry.system.name: _numbers(entry, task, metric) for entry in entries}
    sources = {entry.seeds[0].source for entry in entries if _TARGETS in rows[entry.system.name]}
    has_targets = not sources.isdisjoint(codes)
    keys = [*codes, *[_AVERAGE] * (len(codes) > 1), *[_TARGETS] * has_targets]
    style = _style(number for row in rows.values() for number in row.values())
    for key in keys:
        column = {name: replace(row[key], style=style) for name, row in rows.items() if key in row}
        ranked = [one.system.name for one in entries if one.is_ranked and (key in codes or task.has_all_languages(one))]
        ranked = [] if key == _TARGETS and len(sources) > 1 else ranked
        for name, number in _with_best(column, ranked, task.lower_is_better).items():
            rows[name][key] = number
    grid: list[list[Cell]] = [
        [f"{name} {_status(entry, task)}".rstrip(), *(row.get(key, "") for key in keys)]
        for entry, (name, row) in zip(entries, rows.items(), strict=True)
    ]
    notes = [f"Metric: {metric}{', where lower is better' * task.lower_is_better}.", *_seed_notes(entries)]
    notes += _mark_notes([task], "languages")
    if has_targets:
        named = [f"{one.system.name}: {one.seeds[0].source}" for one in entries if _TARGETS in rows[one.system.name]]
        whose = f" ({'; '.join(named)})" * (len(sources) > 1)
        notes.append(f"{SOURCE} The source language{whose}, which the targets leave out.")
    notes += _partial_notes(task, entries) + task.notes
    citations: dict[str, list[str]] = defaultdict(list)
    known = _published(task, metric) if published else []
    for one in known:
        scores = _published_scores(one, task, next(iter(sources)) if len(sources) == 1 else None)
        if scores.keys() & set(keys):
            label = one.model + f", {one.setting}" * any(other.setting != "zero-shot" for other in known)
            grid.append(
                [f"{label} (published)", *(Number(scores[k], style=style) if k in scores else "" for k in keys)]
            )
            citations[one.source] += [] if one.model in citations[one.source] else [one.model]
    if citations:
        cited = "; ".join(f"{', '.join(models)} from {source}" for source, models in citations.items())
        notes.append(f"Published scores are neither ranked nor tested: {cited}.")
    header = ["system", *(key.strip() + SOURCE * (has_targets and key in sources) for key in keys)]
    return Table(title, header, grid, notes, wraps=True, apart=len(grid) - len(entries))


def _numbers(entry: _Entry, task: _Task, metric: str) -> dict[str, Number]:
    seeds, caveat = entry.seeds, PARTIAL * bool(task.caveats(entry))
    scores = [seed.scores(metric) for seed in seeds]
    numbers = {
        code: _over([own[code] for own in scores], entry.star(entry.p(metric, code)) + caveat) for code in scores[0]
    }
    is_headline = [metric] == list(seeds[0].runs[0].headline(task.name))
    means = {
        _AVERAGE: ([seed.average(metric) for seed in seeds], "avg_metric" if is_headline else f"avg_{metric}"),
        _TARGETS: ([mean for seed in seeds if (mean := seed.targets(metric)) is not None], f"targets_{metric}"),
    }
    for key, (values, path) in means.items():
        star = entry.star(entry.p(path)) * _same_languages(entry, task)
        numbers |= {key: _over(values, star + (caveat or PARTIAL * bool(task.lacks(entry))))} if values else {}
    return numbers


def _same_languages(entry: _Entry, task: _Task) -> bool:
    """As the baseline, so that the test of a mean is of the two means that are shown."""
    baseline = entry.comparison.a.seeds[task.name][0].languages if entry.comparison else ()
    return set(baseline) == set(entry.seeds[0].languages)


def _metrics(task: _Task) -> set[str]:
    return {metric for entry in task.entries for metric in metrics_in(entry.seeds[0].runs[0].scores[task.name])}


def _over(values: Sequence[float], mark: str) -> Number:
    return Number(fmean(values), spread=stdev(values) if len(values) > 1 else None, mark=mark)


def _style(numbers: Iterable[Number]) -> str:
    return ".1f" if any(abs(number.value) >= 10 for number in numbers) else ".2f"


def _styled(column: Mapping[str, Number]) -> dict[str, Number]:
    return {name: replace(number, style=_style(column.values())) for name, number in column.items()}


def _with_best(column: Mapping[str, Number], ranked: Sequence[str], lower_is_better: bool) -> dict[str, Number]:
    """Those that print alike tie."""
    shown = {name: float(format(number.value, number.style)) for name, number in column.items() if name in ranked}
    best = (min if lower_is_better else max)(shown.values()) if len(shown) > 1 else None
    return {name: replace(number, is_best=name in shown and shown[name] == best) for name, number in column.items()}


def _status(entry: _Entry, task: _Task) -> str:
    return _FEWER_SEEDS * entry.system.lacks_seeds(task.name) + CHOSEN * (task.name in entry.system.chosen)


def _seed_notes(entries: Sequence[_Entry]) -> list[str]:
    names: dict[int, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        names[len(entry.seeds)][entry.system.name] = None
    if len(names) == 1:
        (count,) = names
        return [f"Mean ± standard deviation over {count} seeds." if count > 1 else "Each is of one run."]
    counts = "; ".join(f"{count} for {', '.join(own)}" for count, own in sorted(names.items(), reverse=True))
    return [f"Mean ± standard deviation over seeds: {counts}."] if names else []


def _mark_notes(tasks: Sequence[_Task], among: str) -> list[str]:
    entries = [(entry, task) for task in tasks for entry in task.entries]
    comparisons = [entry.comparison for entry, _ in entries if entry.comparison]
    baseline = " or ".join(dict.fromkeys(one.a.name for one in comparisons))
    level = f"p < {THRESHOLD}, with Holm's correction over a row's {among}"
    kinds, statuses = {one.is_over_seeds for one in comparisons}, "".join(_status(*pair) for pair in entries)
    notes = [f"{_OVER_SEEDS} Differs from {baseline} over seeds and test items ({level})."] * (True in kinds)
    if any(one.is_over_seeds and min(one.seeds) == 1 for one in comparisons):
        notes[0] += " A lone run is taken to spread as the other side's seeds do."
    doubt = "With one run a side, another seed may differ as much."
    notes += [f"{_ON_ITEMS} Differs from {baseline} on the test items ({level}). {doubt}"] * (False in kinds)
    notes += [f"{_FEWER_SEEDS} Some runs did not finish, which may flatter the mean."] * (_FEWER_SEEDS in statuses)
    return notes + [f"{CHOSEN} The point of its sweep that dev chooses."] * (CHOSEN in statuses)


def _partial_notes(task: _Task, entries: Sequence[_Entry]) -> list[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in entries:
        for reason in task.caveats(entry) + task.lacks(entry):
            names[reason][entry.system.name] = None
    reasons = [why if len(own) == len(entries) else f"{', '.join(own)}: {why}" for why, own in names.items()]
    return [f"{PARTIAL} Partial: {'; '.join(reasons)}."] if reasons else []


def _published(task: _Task, metric: str) -> list[Published]:
    """Only beside scores on the whole test sets, by the task's own scorer, and in a setting that some system has."""
    seeds = [entry.seeds[0] for entry in task.entries if entry.seeds[0].is_whole_test_set]
    seeds = [seed for seed in seeds if seed.runs[0].scores[task.name].get("scoring") in (None, "paper-era")]
    seeds = [seed for seed in seeds if "edition" not in seed.runs[0].scores[task.name]]
    from_english = (seed for seed in seeds if seed.setting("Transfer.source") in (None, "en"))
    settings = {seed.setting("Transfer.setting") for seed in from_english}
    return [
        one for one in PUBLISHED if (one.task, one.metric) == (task.name, metric) and settings & {None, one.setting}
    ]


def _published_scores(one: Published, task: _Task, source: str | None) -> dict[str, float]:
    """A mean is given only if it is over the table's languages."""
    scores = {code: one.by_language[code] for code in task.languages if code in one.by_language}
    if len(scores) == len(task.languages):
        targets = [score for code, score in scores.items() if code != source]
        return scores | {_AVERAGE: fmean(scores.values())} | ({_TARGETS: fmean(targets)} if source and targets else {})
    is_whole = any(not task.lacks(entry) for entry in task.entries)
    return scores | ({_AVERAGE: one.average} if one.average is not None and is_whole else {})
