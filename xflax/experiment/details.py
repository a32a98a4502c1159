"""Stores what `xflax report` and `xflax compare` need beside the scores, so that neither needs the data."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from xflax import files
from xflax.errors import UserError
from xflax.experiment.curves import read_curves
from xflax.experiment.digests import json_digest, texts_digest
from xflax.experiment.run_folder import RunFolder
from xflax.formats.examples import is_labelled
from xflax.formats.predictions import shareable
from xflax.progress import log
from xflax.reporting.runs import DETAILS_FORMAT, details_path
from xflax.tasks.families.base import Error
from xflax.tasks.registry import is_built_in
from xflax.tasks.scoring import language_file, languages_in, read_and_score
from xflax.tasks.stored_items import stored_items
from xflax.tasks.task import Task

# What a family's code raises on predictions of a kind that it does not know.
OTHER_PREDICTIONS = (AttributeError, LookupError, TypeError, ValueError)
_SHOWN = 5
_LONGEST_TEXT, _LONGEST_SENTENCE = 600, 80


def write_details(folder: RunFolder, task: Task, test: Mapping[str, Any], *, quotes: bool) -> None:
    """`test` has the examples by language, all of which are predicted. Without `quotes`, none of their text is kept."""
    details: dict[str, Any] = {
        "format": DETAILS_FORMAT,
        "family": task.family.name,
        "headline": task.scorer.headline,
        "lower_is_better": task.scorer.lower_is_better,
        "texts": {code: texts_digest(examples) for code, examples in test.items()},
        **_gold(folder, task),
        "curves": read_curves(folder.tensorboard(task.name), lower_is_better=task.scorer.lower_is_better),
        "errors": _errors(folder, task, test, quotes=quotes),
        "label_pairs": _label_pairs(folder, task, test, quotes=quotes),
    }
    if not is_built_in(task) and (scored := read_and_score(task, folder.predictions, folder.labels)):
        details["items"] = stored_items(scored)
    files.write_json(details_path(folder.root, task.name), details)


def _gold(folder: RunFolder, task: Task) -> dict[str, Any]:
    """A hash of each language's labels, and the classes. From labels/, which a run has even without the data."""
    digests, classes = {}, set()
    for code in languages_in(folder.labels, task, gold=True):
        # A program's own labels may be no JSON. If a file is at fault, scoring says how.
        with contextlib.suppress(*OTHER_PREDICTIONS, UserError):
            if (path := language_file(folder.labels, task, code, gold=True)).exists():
                digests[code] = json_digest(gold := task.scorer.read_gold(path))
                classes |= set(task.scorer.classes(gold))
    return {"gold": digests, "classes": sorted(task.labels or classes) if task.family.has_classes else []}


def _errors(folder: RunFolder, task: Task, test: Mapping[str, Any], *, quotes: bool) -> dict[str, Any]:
    found = {}
    for code, examples in test.items():
        if not task.family.error_order or not is_labelled(examples):
            continue
        predictions = task.scorer.read(language_file(folder.predictions, task, code))
        try:
            ranked = sorted(task.family.errors(task.scorer, examples, predictions, code), key=lambda pair: pair[0])
            worst = [_shortened(error) if quotes else _unquoted(task, error) for _, error in ranked[:_SHOWN]]
            found[code] = {"count": len(ranked), "order": task.family.error_order, "worst": worst}
        except OTHER_PREDICTIONS as error:
            # A program's own scorer may have its own kind of predictions. If a file is at fault, scoring says how.
            log.warning(f"{task.name} {code}: the report will list no errors: {error!r}")
    return found


def _label_pairs(folder: RunFolder, task: Task, test: Mapping[str, Any], *, quotes: bool) -> dict[str, Any]:
    """By language: [gold, predicted, count]."""
    found = {}
    for code, examples in test.items():
        # A program's own scorer may have its own kind of predictions, and `_errors` has then said so.
        with contextlib.suppress(*OTHER_PREDICTIONS):
            predictions = task.scorer.read(language_file(folder.predictions, task, code))
            if is_labelled(examples) and (pairs := task.family.label_pairs(task.scorer.gold(examples), predictions)):
                if not quotes:
                    labels = {*task.labels, *(gold for gold, _ in pairs if gold)}
                    pairs = Counter((gold, shareable(answer, labels)) for gold, answer in pairs.elements())
                found[code] = sorted(([*pair, count] for pair, count in pairs.items()), key=repr)
    return found


def _unquoted(task: Task, error: Error) -> Error:
    """Classes, tags and numbers are no one's text, but answers, translations and code are."""
    has_no_text = task.family.has_classes or task.family.prediction is float
    kept = ("id", "alike", *(("gold", "predicted") if has_no_text else ()))
    found = {key: _shortened(error[key]) for key in kept if key in error}
    if isinstance(answer := found.get("predicted"), str) and task.family.label_may_be_empty:
        return found | {"predicted": ", ".join(shareable(answer.split(", "), task.labels))}
    return found | ({"predicted": shareable(answer, task.labels)} if "predicted" in found else {})


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(part) for key, part in value.items()}
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT else f"{value[:_LONGEST_TEXT]}…"
    if isinstance(value, list | tuple):
        return [*map(_shortened, value[:_LONGEST_SENTENCE]), *["…"][: len(value) > _LONGEST_SENTENCE]]
    return value
