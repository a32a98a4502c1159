"""Stores what `xflax report` and `xflax compare` need beside the scores, so that neither needs the data."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from xflax import files
from xflax.benchmarks.xtreme.prepared import is_labelled
from xflax.experiment.curves import read_curves
from xflax.experiment.run_folder import RunFolder
from xflax.formats.examples import Bitext
from xflax.progress import log
from xflax.reporting.runs import DETAILS_FORMAT, details_path
from xflax.reporting.worst import worst_errors
from xflax.tasks.scoring import language_file
from xflax.tasks.task import Task

# Stored runs hold a digest of these fields, so one that is added later must stay out of it.
_TEXT_FIELDS = ("text", "second", "words", "question", "context", "docstring", "code")


def write_details(folder: RunFolder, task: Task, test: Mapping[str, Any]) -> None:
    """`test` has the examples by language, all of which are predicted."""
    details = {
        "format": DETAILS_FORMAT,
        "family": task.family,
        "headline": task.scorer.headline,
        "lower_is_better": task.scorer.lower_is_better,
        "texts": {code: _texts_digest(examples) for code, examples in test.items()},
        "curves": read_curves(folder.tensorboard(task.name), lower_is_better=task.scorer.lower_is_better),
        "errors": _errors(folder, task, test),
    }
    files.write_json(details_path(folder.root, task.name), details)


def _errors(folder: RunFolder, task: Task, test: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for code, examples in test.items():
        if not is_labelled(examples):
            continue
        predictions = task.scorer.read(language_file(folder.predictions, task, code))
        try:
            found[code] = worst_errors(task, examples, predictions, code)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # A program's own scorer may have its own kind of predictions. If a file is at fault, scoring says how.
            log.warning(f"{task.name} {code}: the report will list no errors: {error!r}")
    return {code: errors for code, errors in found.items() if errors}


def _texts_digest(examples: Any) -> str:
    """Without ids, which differ between the layouts of one test set."""
    if isinstance(examples, Bitext):
        texts = [sorted(side.values()) for side in (examples.foreign, examples.english)]
    else:
        names = [entry.name for entry in fields(examples[0]) if entry.name in _TEXT_FIELDS]
        texts = [[getattr(example, name) for name in names] for example in examples]
    return hashlib.sha256(json.dumps(texts, default=repr).encode()).hexdigest()
