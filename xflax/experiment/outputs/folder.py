"""Makes a run folder of predictions that no run made, for `xflax compare` and `xflax report`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import xflax
from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.details import write_details
from xflax.experiment.items import write_items
from xflax.experiment.outputs.gold import Gold
from xflax.experiment.run_folder import RunFolder
from xflax.formats.examples import Bitext
from xflax.formats.text import join_lines, read_json
from xflax.reporting.items import items_path
from xflax.reporting.page import render_page
from xflax.reporting.runs import RESULTS_FORMAT, Run, details_path
from xflax.reporting.sweeps import SWEEP_FILE
from xflax.tasks.registry import benchmark_of, task_of
from xflax.tasks.scoring import Outputs, language_file, languages_in, score_folder
from xflax.tasks.stored_items import from_items
from xflax.tasks.task import Task
from xflax.user_code import bound, bound_by_task

# In results.json, says that xflax only scored these predictions, and how.
_MARK = "scored_outputs"
# In an item, what a system made of it begins at the first of these.
_RESULTS = ("prediction", "probability", "right")


def check_target(target: Path, tasks: Sequence[str]) -> dict[str, Any]:
    """Refuses a folder in which anything would be overwritten. Gives the results of the tasks that it has so far."""
    if target.exists() and not target.is_dir():
        raise UserError(f"{target} is a file. Choose a folder.")
    earlier = read_json(path) if (path := target / "results.json").exists() else {}
    is_ours = isinstance(earlier, dict) and _MARK in earlier
    names = ["config.gin", SWEEP_FILE, *([] if is_ours else ["results.json", "report.html"])]
    _check_absent(target, names)
    if held := [task for task in tasks if is_ours and task in earlier["tasks"]]:
        raise UserError(
            f"{target} already holds {held[0]}. A task's languages are scored together: for several, give "
            "--predictions a folder with a file for each. Choose another folder to write to."
        )
    _check_absent(target, [f"{kind}/{task}" for task in tasks for kind in ("predictions", "labels")])
    return earlier


def write_run(
    target: Path,
    staged: Path,
    gold: Gold,
    experiments: Sequence[Experiment],
    scores: dict[str, Any],
    warnings: Sequence[str] = (),
) -> None:
    """`staged` is a scratch folder with the predictions/ of `experiments`. They join the tasks that `target` has."""
    names, run = [experiment.task for experiment in experiments], experiments[0].run
    earlier = check_target(target, names)
    way: dict[str, Any] = {"edition": run.edition, "paper_era_udpos": run.paper_era_udpos}
    if earlier and earlier[_MARK] != way:
        raise UserError(f"{target} holds scores of another edition or era. Choose another folder.")
    folder, done = RunFolder(staged), {}
    for experiment in experiments:
        with bound(experiment):
            done[experiment.task] = _describe(folder, gold, experiment)
    written = sorted(files.sizes(staged))
    _check_absent(target, written)
    if earlier:
        scores = _with_earlier(target, folder, earlier, experiments)
    notes = [f"{name}: {note}." for name, splits in gold.splits.items() for note in splits.notes]
    results = {
        "format": RESULTS_FORMAT,
        _MARK: way,
        "scores": scores,
        "partial": scores.get("partial", False),
        "limit": run.limit,
        "failed": {},
        "warnings": [*earlier.get("warnings", ()), *notes, *warnings],
        "model": None,
        "versions": {"xflax": xflax.__version__},
        "devices": None,
        "settings": earlier.get("settings", {}) | {one.task: _settings(one, gold) for one in experiments},
        "tasks": earlier.get("tasks", {}) | done,
    }
    for name in written:
        files.write_bytes(target / name, (staged / name).read_bytes())
    # Last, since it says that the folder is whole.
    files.write_json(target / "results.json", results)
    files.write_text(target / "report.html", render_page([Run.of(target.absolute().name, target, results)]))


def _with_earlier(
    target: Path, folder: RunFolder, earlier: dict[str, Any], experiments: Sequence[Experiment]
) -> dict[str, Any]:
    """The scores of all tasks. One that stores its items' is not scored again: its settings and code may be gone."""
    for kind in ("predictions", "labels"):
        files.copy_folder(target / kind, folder.root / kind)
    paths = {name: details_path(target, name) for name in earlier["tasks"]}
    stored = {name: read_json(path).get("items") for name, path in paths.items() if path.exists()}
    done = {name: from_items(name, items) for name, items in stored.items() if items and items["languages"]}
    scores = score_folder(
        Outputs(folder.predictions, is_quiet=True),
        folder.labels,
        tasks=[*earlier["tasks"], *(experiment.task for experiment in experiments)],
        within=bound_by_task(experiments),
        experiments=experiments,
        done=done,
        **earlier[_MARK],
    )
    before = earlier["scores"]
    scores |= {name: before[name] for name in done}
    if bounds := {name: own for name, own in before.get("intervals", {}).items() if name in done}:
        scores["intervals"] |= bounds
    if changed := [name for name in earlier["tasks"] if scores.get(name) != before.get(name)]:
        raise UserError(f"{target} holds {changed[0]}, which would now be scored otherwise. Choose another folder.")
    return scores


def _check_absent(target: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (target / name).exists()]:
        raise UserError(f"{target} already holds a run, predictions or labels: {taken[0]}. Choose another folder.")


def _settings(experiment: Experiment, gold: Gold) -> dict[str, Any]:
    """Only what says which items were tested: nothing is known of the system."""
    stored = gold.stored("results.json").get("settings", {}).get(experiment.task, {})
    settings = experiment.settings() if experiment.task in gold.splits else stored
    is_translated = settings.get("Transfer.setting") == "translate-test"
    kept = ("Data.split", "Run.limit", *["Transfer.setting"] * is_translated)
    return {name: settings[name] for name in kept if name in settings}


def _describe(folder: RunFolder, gold: Gold, experiment: Experiment) -> dict[str, Any]:
    """Writes a task's labels and details, and gives its entry under `tasks`."""
    task = task_of(experiment)
    _copy_labels(task, gold.labels, folder.labels)
    task = replace(task, scorer=task.scorer.for_labels_in(folder.labels / task.name), labels=tuple(gold.classes(task)))
    paths = {code: language_file(folder.predictions, task, code) for code in languages_in(folder.predictions, task)}
    codes = [code for code, path in paths.items() if path.exists()]
    if found := gold.examples(experiment, codes):
        test, asked = found
        write_details(folder, task, test, quotes=benchmark_of(task.name).is_public if asked is None else asked)
        write_items(folder, task, test, lambda _: None, with_texts=asked is not False)
    else:
        write_details(folder, task, {}, quotes=False)
        _inherit(folder, gold, task, codes)
    return {"languages": {code: {} for code in codes}}


def _copy_labels(task: Task, source: Path, target: Path) -> None:
    if source == target:
        return
    if (source / task.name).is_dir():
        files.copy_folder(source / task.name, target / task.name)
    for code in languages_in(source, task, gold=True):
        if (path := task.scorer.locate(source, task.name, code, gold=True)).exists():
            files.copy_file(path, language_file(target, task, code, gold=True))


def _inherit(folder: RunFolder, gold: Gold, task: Task, codes: Sequence[str]) -> None:
    """Without the data, the run that the labels are of says which items they belong to."""
    path, texts = details_path(folder.root, task.name), gold.stored(f"details/{task.name}.json").get("texts", {})
    files.write_json(path, read_json(path) | {"texts": {code: texts[code] for code in codes if code in texts}})
    # Only for these is a prediction written as its gold label is, and right if the two are equal.
    is_exact = task.family.has_classes or task.family.prediction in (int, dict)
    for code in codes if task.family.example is not Bitext else ():
        if not (items := gold.stored_items(task.name, code)):
            continue
        predicted = task.scorer.read(language_file(folder.predictions, task, code))
        labels = task.scorer.read_gold(language_file(folder.labels, task, code, gold=True))
        lines, results = [], task.scorer.item_results(predicted, labels, code)
        for place, stored in enumerate(items):
            item = {key: stored[key] for key in takewhile(lambda key: key not in _RESULTS, stored)}
            own, label = (
                side.get(item["id"]) if isinstance(side, Mapping) else side[place] for side in (predicted, labels)
            )
            item |= {"prediction": own} if "prediction" in stored else {}
            item |= {"probability": None, "right": own == label if is_exact else None}
            item |= {key: value for key, value in results[place].items() if key in stored} if results else {}
            lines.append(json.dumps(item, ensure_ascii=False))
        files.write_text(items_path(folder.root, task.name, code), join_lines(lines))
