"""Tables across tasks, languages and runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from xflax.languages import UNLISTED, describe_language
from xflax.reporting.runs import Run, differing_settings
from xflax.reporting.sweeps import Sweep
from xflax.reporting.tables import (
    PARTIAL,
    SOURCE,
    Cell,
    Number,
    Table,
    groups_in,
    interval_note,
    number_at,
    piece_tables,
    result_tables,
    sources_first,
)

# With more languages than this, a table has one in each row.
_MOST_COLUMNS = 16

# What stands side by side in a table, by its label: different tasks, or one task of several runs.
Series = Mapping[str, tuple[Run, str]]


def report_tables(runs: Sequence[Run], sweep: Sweep | None = None) -> list[Table]:
    """Every table that can be exported."""
    groups = [table for kind in ("family", "script") for table in group_tables(runs, kind)]
    tables = [*summary_tables(runs, sweep), *language_tables(runs), *gap_tables(runs), *groups]
    return tables + ([*result_tables(runs[0].results), *piece_tables(runs[0].results)] if len(runs) == 1 else [])


def summary_tables(runs: Sequence[Run], sweep: Sweep | None) -> list[Table]:
    if sweep:
        return [sweep.table()]
    paths: dict[str, tuple[str, ...]] = {task: (task, "avg_metric") for task in tasks_of(runs)}
    paths |= {group: (group,) for run in runs for group in groups_in(run.scores)}
    rows: list[list[Cell]] = [[name, *(_score(run, *path) for run in runs)] for name, path in paths.items()]
    notes = [note for run in runs for note in _notes(run, named=len(runs) > 1)] + _interval_notes(runs)
    tables = [Table("scores", ["task", *([run.name for run in runs] if len(runs) > 1 else ["score"])], rows, notes)]
    runs = [run for run in runs if any(map(run.has_model, run.results["settings"]))]
    if changes := differing_settings(runs):
        settings = [[name, *map(str, values)] for name, values in changes.items()]
        tables.append(
            Table("settings that differ", ["setting", *(run.name for run in runs)], settings, labels=1 + len(runs))
        )
    return tables


def language_tables(runs: Sequence[Run]) -> list[Table]:
    """Tasks or runs against languages."""
    tables = []
    for suffix, series in _all_series(runs).items():
        sources = {run.source(task) for run, task in series.values()}
        codes = sources_first((code for run, task in series.values() for code in run.by_language(task)), *sources)
        has_targets = any(0 < len(run.targets(task)) < len(run.by_language(task)) for run, task in series.values())
        rows: list[list[Cell]] = [
            [label, *(_language_score(run, task, code, marks=has_targets) for code in codes), _average(run, task)]
            + [_mean(run.targets(task), codes, _mark(run, task))] * has_targets
            for label, (run, task) in series.items()
        ]
        header = ["run" if suffix else "task", *codes, "average", *["targets"] * has_targets]
        notes = _series_notes(series) + [f"{SOURCE} The source language, which the targets leave out."] * has_targets
        if len(codes) > _MOST_COLUMNS:
            header, rows = ["language", *series], [list(row) for row in zip(header, *rows, strict=True)][1:]
        tables.append(Table(f"scores by language{suffix}", header, rows, notes))
    return tables


def gap_tables(runs: Sequence[Run]) -> list[Table]:
    rows: list[list[Cell]] = []
    for task in tasks_of(runs):
        for run in runs:
            if "transfer_gap" in run.scores.get(task, ()):
                metric, source = run.headline(task)[0], str(run.source(task))
                own, gap = number_at(run.scores, task, metric, source), _score(run, task, "transfer_gap")
                targets = Number(own.value - run.scores[task]["transfer_gap"])
                rows.append([task, *([run.name] if len(runs) > 1 else []), metric, source, own, targets, gap])
    labels = ["task", *(["run"] if len(runs) > 1 else []), "metric", "from"]
    notes = ["The source language less the mean of the others.", *_partial_note(rows), *_interval_notes(runs)]
    return [Table("transfer gap", [*labels, "source", "targets", "gap"], rows, notes, len(labels))] if rows else []


def group_tables(runs: Sequence[Run], kind: str) -> list[Table]:
    """Means by `kind`, which is family or script."""
    tables = []
    for suffix, series in _all_series(runs).items():
        members: dict[str, list[str]] = defaultdict(list)
        scores = {label: run.targets(task) for label, (run, task) in series.items()}
        for code in sorted({code for own in scores.values() for code in own}):
            members[getattr(describe_language(code), kind)].append(code)
        if not members.keys() - {UNLISTED}:
            continue
        scores = {label: own for label, own in scores.items() if own.keys() & set().union(*members.values())}
        rows = [
            [group, " ".join(codes), *(_mean(own, codes) for own in scores.values())]
            for group, codes in sorted(members.items(), key=lambda item: (item[0] == UNLISTED, item[0]))
        ]
        notes = ["Each is the mean of the listed languages that were scored there."]
        if sources := sorted({source for label in scores if (source := series[label][0].source(series[label][1]))}):
            notes[0] += f" The source language ({', '.join(sources)}) is left out."
        header = [kind, "languages", *(label + _mark(*series[label]) for label in scores)]
        tables.append(Table(f"scores by {kind}{suffix}", header, rows, notes + _series_notes(series), labels=2))
    return tables


def tasks_of(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(task for run in runs for task in run.tasks))


def _all_series(runs: Sequence[Run]) -> dict[str, Series]:
    """By the end of their table's title. Losses are left out: they have no languages, and another scale."""
    scored = [(run, task) for run in runs for task in run.tasks if not run.lower_is_better(task)]
    tasks = {task for _, task in scored}
    series: dict[str, dict[str, tuple[Run, str]]] = defaultdict(dict)
    for run, task in scored:
        suffix, label = ("", task) if len(scored) == len(tasks) else (f": {task}", run.name)
        series[suffix][label] = run, task
    return dict(series)


def _score(run: Run, *path: str) -> Cell:
    if path[0] not in run.scores:
        return "failed" if path[0] in run.results["failed"] else ""
    return number_at(run.scores, *path, mark=_mark(run, path[0]) if len(path) > 1 else "")


def _language_score(run: Run, task: str, code: str, *, marks: bool) -> Cell:
    scores = run.by_language(task)
    return Number(scores[code], mark=SOURCE * (marks and code == run.source(task))) if code in scores else ""


def _average(run: Run, task: str) -> Number:
    return Number(run.scores[task]["avg_metric"], mark=_mark(run, task))


def _mean(scores: Mapping[str, float], codes: Sequence[str], mark: str = "") -> Cell:
    values = [scores[code] for code in codes if code in scores]
    return Number(fmean(values), mark=mark) if values else ""


def _mark(run: Run, task: str) -> str:
    return PARTIAL if run.scores[task].get("partial") else ""


def _notes(run: Run, *, named: bool) -> list[str]:
    prefix = f"{run.name}: " if named else ""
    notes = [f"{prefix}{task} failed: {cause}" for task, cause in run.results["failed"].items()]
    tasks: dict[str, list[str]] = defaultdict(list)
    for task, _, reason in (text.partition(": ") for text in run.scores.get("partial_reasons", ())):
        tasks[reason] += [] if task in run.results["failed"] else [task]
    return notes + [f"{PARTIAL} {prefix}{', '.join(names)}: {reason}." for reason, names in tasks.items() if names]


def _series_notes(series: Series) -> list[str]:
    tasks: dict[str, list[str]] = defaultdict(list)
    for run, task in series.values():
        headline = run.headline(task)
        metric = headline[0] if len(headline) == 1 else f"mean of {' and '.join(headline)}"
        tasks[metric] += [] if task in tasks[metric] else [task]
    notes = ["; ".join(f"{', '.join(names)}: {metric}" for metric, names in tasks.items()) + "."]
    return notes + ([f"{PARTIAL} Partial."] if any(_mark(*pair) for pair in series.values()) else [])


def _partial_note(rows: Sequence[Sequence[Cell]]) -> list[str]:
    return (
        [f"{PARTIAL} Partial."] if any(isinstance(cell, Number) and cell.mark for row in rows for cell in row) else []
    )


def _interval_notes(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(note for run in runs for note in interval_note(run.scores)))
