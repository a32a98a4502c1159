"""Scores as tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from xflax.benchmarks.registry import TASKS
from xflax.benchmarks.xtreme.tasks import GROUPS


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def as_text(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(len(row[column]) for row in rows) for column in range(len(self.header))]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows]
        return "\n".join([self.title, *(lines if self.rows else []), *self.notes])


def score_tables(scores: Mapping[str, Any]) -> list[Table]:
    """A table by language for each task, then one of the averages if there is more to say."""
    tasks = [name for name in scores if name in TASKS]
    tables = [_task_table(name, scores[name]) for name in tasks]
    unscored = [reason for reason in scores.get("partial_reasons", ()) if reason.partition(":")[0] not in tasks]
    rows = []
    if len(tasks) > 1:
        rows = [[_marked(name, scores[name]), _number(scores[name]["avg_metric"])] for name in tasks]
        rows += [[group, _number(scores[group])] for group in GROUPS if group in scores]
        if "partial_mean" in scores:
            rows.append([f"mean of these {len(tasks)} (partial)", _number(scores["partial_mean"])])
    if rows or unscored:
        tables.append(Table("overall", ["task", "score"], rows, [f"Not scored: {reason}." for reason in unscored]))
    return tables


def result_tables(results: Mapping[str, Any]) -> list[Table]:
    studies = (make(*item) for item in results["tasks"].items() for make in (_layer_table, _drop_table))
    return [*(table for table in studies if table), *score_tables(results["scores"])]


def drop_studies(record: Mapping[str, Any]) -> dict[str, Any]:
    return {code: study for code, study in record.get("languages", {}).items() if "accuracy_without_adapter" in study}


def as_text(tables: list[Table]) -> str:
    return "\n\n".join(table.as_text() for table in tables)


def _task_table(name: str, scores: Mapping[str, Any]) -> Table:
    metrics = [key for key, value in scores.items() if isinstance(value, dict)]
    languages = sorted(scores[metrics[0]], key=lambda code: (code != "en", code))
    rows = [[code, *(_number(scores[metric][code]) for metric in metrics)] for code in languages]
    scorer = TASKS[name].scorer
    if len(TASKS[name].languages or languages) > 1:
        label = _marked("all items" if scorer.pools_examples else "average", scores)
        rows.append([label, *(_number(scores[f"avg_{metric}"]) for metric in metrics)])
    notes = [*scorer.official_lines(scores), *(f"Partial: {reason}." for reason in scores.get("partial_reasons", ()))]
    if "transfer_gap" in scores:
        rows.append(["transfer gap", _number(scores["transfer_gap"]), *[""] * (len(metrics) - 1)])
    return Table(name, ["language", *metrics], rows, notes)


def _layer_table(name: str, record: Mapping[str, Any]) -> Table | None:
    languages = record.get("languages", {})
    columns = {code: details["scores_by_layer"] for code, details in languages.items() if "scores_by_layer" in details}
    if not columns:
        return None
    rows = []
    for layer in next(iter(columns.values())):
        values = [column[layer] for column in columns.values()]
        rows.append([layer, *map(_number, values), _number(sum(values) / len(values))])
    return Table(f"{name} by layer", ["layer", *columns, "average"], rows, [])


def _drop_table(name: str, record: Mapping[str, Any]) -> Table | None:
    if not (studies := drop_studies(record)):
        return None
    columns = [
        [*study["accuracy_by_first_dropped_layer"], study["accuracy_without_adapter"]] for study in studies.values()
    ]
    labels = [*map(str, range(len(columns[0]) - 2)), "none", "no adapter"]
    rows = [[label, *map(_number, values)] for label, *values in zip(labels, *columns, strict=True)]
    return Table(f"{name}: accuracy with adapters dropped", ["first dropped layer", *studies], rows, [])


def _marked(label: str, scores: Mapping[str, Any]) -> str:
    return f"{label} (partial)" if scores.get("partial") else label


def _number(value: float) -> str:
    return f"{value:.2f}"
