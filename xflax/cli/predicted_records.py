"""What `xflax predict` writes as JSON Lines or CSV: each example beside what the model made of it."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from xflax.errors import UserError
from xflax.experiment.finished import Output
from xflax.reporting.export import csv_lines
from xflax.tasks.task import Task


def as_records(
    task: Task,
    examples: Sequence[Any],
    outputs: Sequence[Output | None],
    kind: str,
    *,
    probabilities: bool,
    entities: bool,
) -> str:
    """An output of None stands for a blank line. `kind` is "jsonl" or "csv"."""
    family, records = task.family, []
    if probabilities and all(output is None or output.probability is None for output in outputs):
        raise UserError(f"The {task.name} model gives no probabilities. Leave out --probabilities.")
    for example, output in zip(examples, outputs, strict=True):
        record = {name: value for name, value in asdict(example).items() if value is not None and name != "language"}
        record["prediction"] = output and output.prediction
        if probabilities:
            record["probability"] = output and output.probability
            if output and output.logits is not None and (every := family.distribution(output.logits, task.labels)):
                record["probabilities"] = every
        if entities:
            record["entities"] = output and family.entities(example, output.prediction, task.labels)
        records.append(record)
    if kind == "jsonl":
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    # Unlike tags, the items of such predictions may hold spaces.
    return _as_csv(records, {"entities", *(("prediction", "probability") * (family.prediction in (list, dict)))})


def _as_csv(records: list[dict[str, Any]], as_json: set[str]) -> str:
    """Each label's probability has a column of its own."""

    def cell(name: str, value: Any) -> Any:
        if name in as_json and value is not None:
            return json.dumps(value, ensure_ascii=False)
        return between.join(map(str, value)) if isinstance(value, list | tuple) else value

    for record in records:
        if isinstance(record.get("probabilities"), dict):
            record |= {f"probability of {label}": share for label, share in record.pop("probabilities").items()}
    between = " | " if "choices" in records[0] else " "
    names = list(dict.fromkeys(name for record in records for name in record))
    return csv_lines([names, *([cell(name, record.get(name)) for name in names] for record in records)]) + "\n"
