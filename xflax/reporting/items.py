"""The items of finished runs, and those on which two runs disagree."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xflax.errors import UserError, error_at
from xflax.formats.text import stream_json_lines
from xflax.reporting.export import csv_lines
from xflax.reporting.runs import Run
from xflax.reporting.tables import Table

Item = dict[str, Any]

_OWN = ("prediction", "probability", "right")
# By whether the first and the second run are right.
_OUTCOMES = {(True, False): "only A is right", (False, True): "only B is right", (False, False): "both are wrong"}
_OTHER_OUTCOME = "both are right, or unjudged"


def items_path(root: Path, task: str, language: str) -> Path:
    return root / "items" / task / f"{language}.jsonl"


def read_items(root: Path, task: str, language: str) -> list[Item]:
    if not (path := items_path(root, task, language)).exists():
        raise UserError(f"{root}: has no {path.relative_to(root)}. Run its command again; nothing is trained again.")
    items = []
    for number, item in stream_json_lines(path):
        if not isinstance(item, dict) or not {"id", "right"} <= item.keys():
            raise error_at(path, number, "is not an item that xflax wrote. Run the run's command again.")
        items.append(item)
    return items


@dataclass(frozen=True)
class Disagreements:
    """Of two runs, A and B."""

    names: tuple[str, str]
    # By (task, language): how many items both have, and those for which they predict differently.
    parts: dict[tuple[str, str], tuple[int, list[Item]]]

    @classmethod
    def of(cls, first: Run, second: Run, compared: Iterable[tuple[str, str]]) -> "Disagreements":
        """`compared` has the (task, language) of each test set."""
        parts = {}
        for task, code in compared:
            one, other = (read_items(run.root, task, code) for run in (first, second))
            is_mined = any(item.get("gold", "") is None and item["right"] is False for item in (*one, *other))
            pairs = _mined_pairs(one, other) if is_mined else _paired(one, other, f"{task} {code}")
            parts[task, code] = len(pairs), [_joined(task, code, *pair) for pair in pairs if _differ(*pair)]
        return cls((first.name, second.name), parts)

    def table(self) -> Table:
        kinds, rows = [*_OUTCOMES.values(), _OTHER_OUTCOME], []
        for (task, code), (total, items) in self.parts.items():
            found = Counter(_OUTCOMES.get((item["right_a"], item["right_b"]), _OTHER_OUTCOME) for item in items)
            rows.append([task, code, *(f"{count:,}" for count in (total, len(items), *map(found.__getitem__, kinds)))])
        header = ["task", "language", "items", "predicted differently", *kinds]
        return Table("where they disagree", header, rows, [f"A is {self.names[0]}, and B is {self.names[1]}."], 2)

    def as_file(self, suffix: str) -> str:
        """CSV, or else JSON Lines."""
        items = [item for _, own in self.parts.values() for item in own]
        if suffix != ".csv":
            return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)
        names = list(dict.fromkeys(name for item in items for name in item)) or ["task", "language", "id"]
        return csv_lines([names, *([_as_cell(item.get(name)) for name in names] for item in items)]) + "\n"


def _mined_pairs(first: Sequence[Item], second: Sequence[Item]) -> list[tuple[Item, Item]]:
    """A sentence with no translation is an item only of a run that gave it one."""
    one, other = ({item["id"]: item for item in side} for side in (first, second))
    absent = {"prediction": None, "probability": None, "right": True}
    return [(one.get(key, item | absent), other.get(key, item | absent)) for key, item in (one | other).items()]


def _paired(first: Sequence[Item], second: Sequence[Item], where: str) -> list[tuple[Item, Item]]:
    """By id, or else by place, since ids differ between the layouts of one test set."""
    if sorted(item["id"] for item in first) == sorted(by_id := {item["id"]: item for item in second}):
        second = [by_id[item["id"]] for item in first]
    if len(first) != len(second) or any(
        one.get("gold", other.get("gold")) != other.get("gold", one.get("gold"))
        for one, other in zip(first, second, strict=True)
    ):
        raise UserError(f"{where}: the two runs have other test items, so they cannot be set side by side.")
    return list(zip(first, second, strict=True))


def _differ(first: Item, second: Item) -> bool:
    """Without their texts, answers are known only as right or wrong."""
    key = "prediction" if "prediction" in first and "prediction" in second else "right"
    return first[key] != second[key]


def _joined(task: str, language: str, first: Item, second: Item) -> Item:
    shared = {key: first.get(key, value) for key, value in (second | first).items() if key not in _OWN}
    own = {f"{key}_{side}": item.get(key) for side, item in (("a", first), ("b", second)) for key in _OWN}
    return {"task": task, "language": language} | shared | own


def _as_cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict | bool) else value
