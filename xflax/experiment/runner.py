"""Checks a config's tasks, has them run, then scores and reports them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment.identity import reads
from xflax.experiment.pieces import unknown_warning
from xflax.experiment.pool import groups_for
from xflax.experiment.predictions import MACHINE, StoredPredictions
from xflax.experiment.run_folder import RunFolder, as_begun
from xflax.experiment.schedule import run_in_turn, run_side_by_side
from xflax.progress import log
from xflax.reporting.charts import render_drop_plot
from xflax.reporting.page import render_page
from xflax.reporting.runs import RESULTS_FORMAT, Run
from xflax.reporting.tables import drop_studies
from xflax.tasks.registry import BENCHMARKS, benchmark_of, counted_in, find_task, task_of
from xflax.tasks.scoring import Outputs, score_folder
from xflax.tasks.splits import trains
from xflax.user_code import bound_by_task, folder_of, import_all, names_in


def run_experiments(experiments: Sequence[Experiment], parallel: int = 1) -> dict[str, Any]:
    """What results.json holds. With several tasks, or in parallel, one that fails is listed under `failed`."""
    out = experiments[0].run.out
    if out is None:
        raise UserError("Run.out is not set. Give --out a folder for the results.")
    import_all(experiments[0].run.imports, experiments[0].run.import_paths)
    experiments = with_run_tasks(experiments)
    runnable = with_languages_to_run(experiments)
    names = [experiment.task for experiment in runnable]
    if parallel > 1:
        run = partial(run_side_by_side, groups=groups_for(parallel, {experiment.mesh for experiment in runnable}))
    else:
        # JAX is imported only now, so that mistakes in the settings are reported at once.
        from xflax.experiment.environment import check_hosts
        from xflax.runtime.layout import Layout

        check_hosts(experiments)
        run = partial(run_in_turn, layouts=[Layout(experiment.mesh) for experiment in runnable])
    folder = RunFolder(files.as_path(out))
    with folder.claim(experiments) as claimed:
        failed = run([one for name in names for one in claimed if one.task == name], folder=folder)
        for idle in (experiment.task for experiment in claimed if experiment.task not in names):
            if record := folder.record_of_work(idle):
                StoredPredictions(folder, find_task(idle, claimed[0].run.edition), record).settle({})
        return folder.write(lambda: _finish(claimed, folder, failed))


def with_run_tasks(experiments: Sequence[Experiment]) -> list[Experiment]:
    earlier = {experiment.after for experiment in experiments}
    tasks = tuple(one.task for one in experiments if one.task in one.run.tasks or one.task not in earlier)
    found = (folder_of(name, ()) for experiment in experiments for name in names_in(experiment))
    # So that config.gin finds the user's code from any folder.
    paths = tuple(dict.fromkeys([*experiments[0].run.import_paths, *filter(None, found)]))
    return [replace(one, run=replace(one.run, tasks=tasks, import_paths=paths)) for one in experiments]


def with_languages_to_run(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Each after the task that it starts from. Refuses languages and transfer settings that the tasks lack."""
    asked = experiments[0].run.languages
    known = {experiment.task: task_of(experiment).languages for experiment in experiments if experiment.is_tested}
    every = {code for languages in known.values() for code in languages}
    if asked == ():
        raise UserError("Run.languages is empty. Name some, or leave it out to evaluate all that are present.")
    for code in asked or ():
        if code not in every and all(known.values()):
            raise UserError(f"{code!r} is not a language of {', '.join(known)}. {suggest(code, every)}")
    runnable = []
    for experiment in experiments:
        benchmark_of(experiment.task).check(task_of(experiment), experiment)
        if not experiment.is_tested:
            continue
        # A task that lists no languages has those of its files, which are not read yet.
        languages = known[experiment.task]
        if asked is None or not languages or set(asked) & set(languages):
            runnable.append(experiment)
        else:
            log.warning(f"{experiment.task} has none of the languages {' '.join(asked)}, so it is not run.")
    lines = (_line_to(experiment, experiments) for experiment in runnable)
    return list({experiment.task: experiment for line in lines for experiment in line}.values())


def _line_to(last: Experiment, experiments: Sequence[Experiment]) -> list[Experiment]:
    """The tasks that are trained one after the other, up to this one."""
    by_task, line = {experiment.task: experiment for experiment in experiments}, [last]
    while name := line[0].after:
        if not (earlier := by_task.get(name)):
            cause = "there is no Experiment for that task"
        elif earlier in line:
            cause = "that task comes after it"
        elif not trains(find_task(name), earlier):
            cause = f"that task is not trained. Give {name}/Train.epochs above 0, or set Transfer.after = None"
        elif earlier.adapter.train:
            cause = f"that task trains only an adapter. Set {name}/Adapter.train = None"
        elif (
            line[0].retrieval.pooling == "model"
            and reads(line[0].task, "Retrieval.pooling")
            and not find_task(name).family.searches
        ):
            cause = "its model will have no modules for Retrieval.pooling = 'model'. Set one of the two to None"
        else:
            line.insert(0, earlier)
            continue
        raise UserError(f"{line[0].task}: Transfer.after is {name!r}, but {cause}.")
    return line


def _finish(experiments: Sequence[Experiment], folder: RunFolder, failed: dict[str, str]) -> dict[str, Any]:
    records = [record for experiment in experiments if (record := folder.record_of_work(experiment.task))]
    unchecked = [task for task in failed if folder.has_work(task)]
    folder.write_config([as_begun(experiment, records) for experiment in experiments], unchecked)
    return _report(experiments, folder, failed)


def _report(experiments: Sequence[Experiment], folder: RunFolder, failed: dict[str, str]) -> dict[str, Any]:
    run, tasks = experiments[0].run, [experiment.task for experiment in experiments]
    # A task that failed may have been refused because its files are stale, so it gets no score.
    finished = [task for task in tasks if task not in failed]
    scores = score_folder(
        outputs := Outputs(folder.predictions),
        folder.labels,
        tasks=run.tasks,
        edition=run.edition,
        leave_out=failed,
        paper_era_udpos=run.paper_era_udpos,
        within=bound_by_task(experiments),
        experiments=experiments,
    )
    records = {task: record for task in finished if (record := folder.record_of_work(task))}
    tasks_done = {task: _done(record) for task, record in records.items()}
    last = next(reversed(records.values()), {})
    results = {
        "format": RESULTS_FORMAT,
        "scores": scores,
        "partial": scores.get("partial", False),
        "limit": run.limit,
        "failed": failed,
        "warnings": [text for task, record in records.items() for text in _warnings(task, record)] + outputs.warnings,
        "model": last.get("model"),
        "versions": _versions(tasks_done) or None,
        "devices": last.get("devices"),
        "data_hashes": {task: record["data"] for task, record in records.items()},
        "data_sources": {task: record.get("data_sources", {}) for task, record in records.items()},
        "timings": {task: _timings(task, record) for task, record in records.items()},
        "settings": {experiment.task: experiment.settings(free=False) for experiment in experiments},
        "tasks": tasks_done,
    }
    homes = [counted_in(find_task(task, run.edition)) for task in run.tasks]
    for benchmark in BENCHMARKS.values():
        if sum(home is benchmark for home in homes) > 1 and (submission := benchmark.package(folder.root, records)):
            results["leaderboard"] = submission
    for record in records.values():
        if studies := drop_studies(record):
            files.write_bytes(folder.root / "drop_study.svg", render_drop_plot(studies))
    files.write_json(folder.root / "results.json", results)
    files.write_text(folder.root / "report.html", render_page([Run.of(folder.root.name, folder.root, results)]))
    return results


def _done(record: dict[str, Any]) -> dict[str, Any]:
    """Training and each language, with the versions and devices that they were done with."""
    machine = {key: record[key] for key in MACHINE if key in record}
    done: dict[str, Any] = {key: record[key] for key in ("model", "devices", "inputs") if key in record}
    done |= {"training": machine | record["training"]} if "training" in record else {}
    return done | {"languages": {code: machine | entry for code, entry in record.get("languages", {}).items()}}


def _versions(tasks: dict[str, dict[str, Any]]) -> dict[str, str]:
    """All that had a part in the results, such as "0.1.0 and 0.2.0"."""
    found: dict[str, dict[str, None]] = {}
    for done in tasks.values():
        for work in (done.get("training", {}), *done["languages"].values()):
            for package, version in work.get("versions", {}).items():
                found.setdefault(package, {})[version] = None
    return {package: " and ".join(versions) for package, versions in found.items()}


def _warnings(task: str, record: dict[str, Any]) -> list[str]:
    by_language = record.get("languages", {}).items()
    pieces = {f"train {code}": own for code, own in record.get("training", {}).get("pieces", {}).items()}
    pieces |= {code: details.get("pieces") for code, details in by_language}
    return [
        *(f"{task}: {note}." for note in record["data_notes"]),
        *dict.fromkeys(f"{task}: {details['note']}" for _, details in by_language if "note" in details),
        *(f"{task} {part}: {warning}" for part, own in pieces.items() if (warning := unknown_warning(own))),
        *(f"{task} {language}: {details['warning']}" for language, details in by_language if "warning" in details),
    ]


def _timings(task: str, record: dict[str, Any]) -> dict[str, float]:
    training = record.get("training", {})
    return {
        "training_seconds": training["seconds"] if training.get("task") == task else 0,
        "prediction_seconds": sum(details["seconds"] for details in record.get("languages", {}).values()),
    }
