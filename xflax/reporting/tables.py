"""Scores as tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xflax.languages import only_spelling
from xflax.tasks.registry import TASKS

PARTIAL, SOURCE, CHOSEN = "†", "°", "✓"
BOLD_NOTE = "The best in each column is in bold."
# Plain text has no bold.
_BEST, _TEXT_WIDTH = ">", 120


@dataclass(frozen=True)
class Number:
    value: float
    interval: Sequence[float] | None = None
    # The standard deviation over seeds.
    spread: float | None = None
    # Points to a note under the table.
    mark: str = ""
    style: str = ".2f"
    is_best: bool = False

    @property
    def digits(self) -> str:
        return format(self.value, self.style)

    def parts(self) -> tuple[str, str]:
        """The value, and what is known of its uncertainty."""
        text = self.digits + self.mark
        if self.interval is not None:
            return text, f"[{self.interval[0]:{self.style}}, {self.interval[1]:{self.style}}]"
        return text, "" if self.spread is None else f"± {self.spread:{self.style}}"

    def __str__(self) -> str:
        return " ".join(self.parts()).rstrip()


Cell = str | Number


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: Sequence[Sequence[Cell]]
    notes: list[str] = field(default_factory=list)
    # How many of the first columns say what a row is about.
    labels: int = 1
    # Whether columns that do not fit go on in blocks below.
    wraps: bool = False
    # How many of the last rows are of another kind. A block leaves out those that have nothing in it.
    apart: int = 0

    def notes_with(self, on_best: str) -> list[str]:
        has_best = any(isinstance(cell, Number) and cell.is_best for row in self.rows for cell in row)
        return [*self.notes[:2], *[on_best] * has_best, *self.notes[2:]]

    def blocks(self, widths: Sequence[float], room: float) -> list["Table"]:
        """Parts with about equally many columns, each with the labels. `widths` are the columns'."""
        values = widths[self.labels :]
        if not self.wraps or not values or sum(widths) <= room:
            return [self]
        most = max(int((room - sum(widths[: self.labels])) // max(values)), 3)
        size, own = math.ceil(len(values) / math.ceil(len(values) / most)), len(self.rows) - self.apart
        blocks = []
        for start in range(self.labels, len(widths), size):
            rows = [[*row[: self.labels], *row[start : start + size]] for row in self.rows]
            rows = rows[:own] + [row for row in rows[own:] if any(row[self.labels :])]
            header = [*self.header[: self.labels], *self.header[start : start + size]]
            blocks.append(replace(self, header=header, rows=rows, apart=len(rows) - own))
        return blocks

    def as_text(self) -> str:
        widths = [len(self._text_column(index)[0]) + 2 for index in range(len(self.header))]
        grids = [block._text_grid() for block in self.blocks(widths, _TEXT_WIDTH)]
        notes = self.notes_with(f"{_BEST} The best in its column.")
        return "\n".join([self.title, *(["\n\n".join(grids)] if self.rows else []), *notes])

    def _text_grid(self) -> str:
        columns = [self._text_column(index) for index in range(len(self.header))]
        return "\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))

    def _text_column(self, index: int) -> list[str]:
        """Values line up, and so does what follows them."""
        parts = [
            (_BEST * cell.is_best + cell.digits, cell.mark, cell.parts()[1])
            if isinstance(cell := row[index], Number)
            else (cell, "", "")
            for row in self.rows
        ]
        align = str.ljust if index < self.labels else str.rjust
        first, marks, last = (max((len(own[side]) for own in parts), default=0) for side in range(3))
        cells = [
            align(value, first) + mark.ljust(marks) + (f" {rest.rjust(last)}" if last else "")
            for value, mark, rest in parts
        ]
        width = max(map(len, [self.header[index], *cells]))
        return [align(cell, width) for cell in (self.header[index], *cells)]


def as_text(tables: Sequence[Table]) -> str:
    return "\n\n".join(table.as_text() for table in tables)


def tasks_in(scores: Mapping[str, Any]) -> list[str]:
    return [name for name, value in scores.items() if isinstance(value, dict) and "avg_metric" in value]


def groups_in(scores: Mapping[str, Any]) -> list[str]:
    return [name for name, value in scores.items() if isinstance(value, float) and name != "partial_mean"]


def metrics_in(task_scores: Mapping[str, Any]) -> list[str]:
    return [key for key, value in task_scores.items() if isinstance(value, dict)]


def source_of(task_scores: Mapping[str, Any]) -> str | None:
    """Scores that name none take English for it."""
    return task_scores.get("source_language") or only_spelling("en", task_scores[metrics_in(task_scores)[0]])


def sources_first(codes: Iterable[str], *sources: str | None) -> list[str]:
    return sorted(set(codes), key=lambda code: (code not in sources, code))


def number_at(scores: Mapping[str, Any], *path: str, mark: str = "") -> Number:
    """The score at a path such as ("xnli", "accuracy", "de"), with its interval."""
    value: Any = scores
    bounds = scores.get("intervals", {})
    for key in path:
        value, bounds = value[key], bounds.get(key, {})
    return Number(value, bounds or None, mark=mark)


def interval_note(scores: Mapping[str, Any]) -> list[str]:
    if not (method := scores.get("intervals", {}).get("method")):
        return []
    return [f"In brackets: {method['level']:.0%} intervals from {method['resamples']} resamples of the test items."]


def score_tables(scores: Mapping[str, Any]) -> list[Table]:
    """A table by language for each task, then one of the averages if there is more to say."""
    tasks = tasks_in(scores)
    tables = [_task_table(name, scores) for name in tasks]
    unscored = [reason for reason in scores.get("partial_reasons", ()) if reason.partition(":")[0] not in tasks]
    rows: list[list[Cell]] = []
    if len(tasks) > 1:
        rows = [[_marked(name, scores[name]), number_at(scores, name, "avg_metric")] for name in tasks]
        rows += [[group, number_at(scores, group)] for group in groups_in(scores)]
        if "partial_mean" in scores:
            rows.append([f"mean of these {len(tasks)} (partial)", number_at(scores, "partial_mean")])
    if rows or unscored:
        tables.append(Table("overall", ["task", "score"], rows, [f"Not scored: {reason}." for reason in unscored]))
    return tables


def result_tables(results: Mapping[str, Any]) -> list[Table]:
    return [*study_tables(results), *score_tables(results["scores"])]


def study_tables(results: Mapping[str, Any]) -> list[Table]:
    studies = (make(*item) for item in results["tasks"].items() for make in (_layer_table, _drop_table))
    return [table for table in studies if table]


def piece_tables(results: Mapping[str, Any]) -> list[Table]:
    tables = []
    for name, record in results["tasks"].items():
        parts = [("train", code, own) for code, own in record.get("training", {}).get("pieces", {}).items()]
        parts += [("scored", code, own.get("pieces")) for code, own in sorted(record.get("languages", {}).items())]
        rows: list[list[Cell]] = [
            [code, part, Number(100 * own["unknown_share"], style=".1f"), Number(own["per_word"])]
            for part, code, own in parts
            if own
        ]
        header = ["language", "part", "unknown pieces (%)", "pieces for each word"]
        notes = ["In scripts that have no spaces, each character counts as a word."]
        tables += [Table(f"{name}: what the model saw", header, rows, notes, labels=2)] if rows else []
    return tables


def drop_studies(record: Mapping[str, Any]) -> dict[str, Any]:
    return {code: study for code, study in record.get("languages", {}).items() if "accuracy_without_adapter" in study}


def _task_table(name: str, scores: Mapping[str, Any]) -> Table:
    own = scores[name]
    # Another program may have added the task, or its scorer.
    task = TASKS.get(name) if own.get("scoring", "paper-era") == "paper-era" else None
    metrics = metrics_in(own)
    languages = sources_first(own[metrics[0]], source := source_of(own))
    numbers = {code: [number_at(scores, name, metric, code) for metric in metrics] for code in languages}
    marked = {source: f"{source} (source)"} if len(languages) > 1 else {}
    rows: list[list[Cell]] = [[marked.get(code, code), *numbers[code]] for code in languages]
    if len((task and task.languages) or languages) > 1:
        label = _marked("all items" if task and task.scorer.pools_examples else "average", own)
        rows.append([label, *(number_at(scores, name, f"avg_{metric}") for metric in metrics)])
    if f"targets_{metrics[0]}" in own:
        rows.append([_marked("targets", own), *(number_at(scores, name, f"targets_{metric}") for metric in metrics)])
    if "transfer_gap" in own:
        gap = number_at(scores, name, "transfer_gap")
        compared = task.scorer.headline[0] if task and task.languages else metrics[0]
        rows.append(["transfer gap", *(gap if metric == compared else "" for metric in metrics)])
    notes = task.scorer.official_lines(own) if task else []
    notes += [f"Partial: {reason}." for reason in own.get("partial_reasons", ())]
    notes += interval_note(scores) if name in scores.get("intervals", ()) else []
    if flat := [code for code in languages if (bounds := numbers[code][0].interval) and bounds[0] == bounds[1]]:
        notes.append(f"Every resample of {' '.join(flat)} scores alike, so the interval understates the uncertainty.")
    if name in scores.get("intervals", ()) and any(not one.interval for own in numbers.values() for one in own):
        notes.append("A very low BLEU has no interval: it rests on a few matches, and any would be too narrow.")
    return Table(name + (f" ({own['edition']})" if "edition" in own else ""), ["language", *metrics], rows, notes)


def _layer_table(name: str, record: Mapping[str, Any]) -> Table | None:
    languages = record.get("languages", {})
    columns = {code: details["scores_by_layer"] for code, details in languages.items() if "scores_by_layer" in details}
    if not columns:
        return None
    rows = []
    for layer in next(iter(columns.values())):
        values = [column[layer] for column in columns.values()]
        rows.append([layer, *map(Number, values), Number(sum(values) / len(values))])
    return Table(f"{name} by layer", ["layer", *columns, "average"], rows, [])


def _drop_table(name: str, record: Mapping[str, Any]) -> Table | None:
    if not (studies := drop_studies(record)):
        return None
    columns = [
        [*study["accuracy_by_first_dropped_layer"], study["accuracy_without_adapter"]] for study in studies.values()
    ]
    labels = [*map(str, range(len(columns[0]) - 2)), "none", "no adapter"]
    rows = [[label, *map(Number, values)] for label, *values in zip(labels, *columns, strict=True)]
    return Table(f"{name}: accuracy with adapters dropped", ["first dropped layer", *studies], rows, [])


def _marked(label: str, scores: Mapping[str, Any]) -> str:
    return f"{label} (partial)" if scores.get("partial") else label
