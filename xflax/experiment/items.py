"""Writes a run's items/: for each language, every test item with its gold label and its prediction."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from xflax import files
from xflax.experiment.details import OTHER_PREDICTIONS
from xflax.experiment.run_folder import RunFolder
from xflax.formats.predictions import shareable
from xflax.formats.text import join_lines
from xflax.progress import log
from xflax.reporting.items import items_path
from xflax.tasks.families.base import Item
from xflax.tasks.scoring import language_file
from xflax.tasks.task import Task


def write_items(
    folder: RunFolder,
    task: Task,
    test: Mapping[str, Any],
    probabilities: Callable[[str], list[Any] | None],
    *,
    with_texts: bool,
) -> None:
    """`test` has the examples by language, all of which are predicted. Files of other languages are removed."""
    written = []
    for code, examples in test.items() if task.family.prediction else ():
        predictions = task.scorer.read(language_file(folder.predictions, task, code))
        try:
            items = task.family.items(task.scorer, examples, predictions, code)
        except OTHER_PREDICTIONS as error:
            log.warning(f"{task.name} {code}: items/ will have no file for it: {error!r}")
            continue
        for item, probability in zip(items, probabilities(code) or [None] * len(items), strict=True):
            item["probability"] = probability
        lines = (_as_line(item if with_texts else _without_texts(task, item)) for item in items)
        written.append(items_path(folder.root, task.name, code))
        files.write_text(written[-1], join_lines(lines))
    home = items_path(folder.root, task.name, "").parent
    for path in list(home.iterdir()) if home.is_dir() else ():
        if path.suffix == ".jsonl" and path not in written and _is_ours(path.read_bytes()):
            path.unlink()


def _as_line(item: Item) -> str:
    return json.dumps(item, ensure_ascii=False, default=str)


def _without_texts(task: Task, item: Item) -> Item:
    """Classes, tags and numbers are no one's text, but answers, translations and code are."""
    has_no_text = task.family.has_classes or task.family.prediction in (int, float, dict)
    labels = (key for key in ("gold", "prediction") if has_no_text or item[key] is None)
    kept = {key: item[key] for key in ("id", *labels, "probability", "right")}
    return kept | ({"prediction": shareable(kept["prediction"], task.labels)} if "prediction" in kept else {})


def _is_ours(content: bytes) -> bool:
    first = content.partition(b"\n")[0]
    return first.startswith(b'{"id": ') and b', "probability": ' in first
