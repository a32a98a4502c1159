"""Takes a learner through its stages in a run folder: the shared loop, with its monitor and checkpoints."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from xflax import files
from xflax.data import pipeline
from xflax.experiment.run_folder import RunFolder
from xflax.formats.text import read_json
from xflax.learners.base import Learner, Stage
from xflax.models.params import Params
from xflax.progress import log
from xflax.runtime import hosts
from xflax.tasks.scoring import score_values
from xflax.tasks.task import Task
from xflax.training.loop import fit
from xflax.training.monitor import Monitor

T = TypeVar("T")

# Beside the model of a stage before the last.
_RECORD = "xflax_training.json"


def train(learner: Learner, folder: RunFolder) -> tuple[Params, dict[str, Any]]:
    """The chosen weights, and what to record about them."""
    (*earlier, last), name = learner.stages(), learner.task.name
    record: dict[str, Any] = {"examples": {language: len(part) for language, part in learner.splits.train.items()}}
    load: Callable[[], Params] = learner.load
    for stage in earlier:
        path = folder.model(name).with_name(stage.saved_as)
        if folder.exists(path / _RECORD):
            log.info(f"{name}: {stage.name} is already finished.")
            load, record[stage.name] = partial(learner.load, path), hosts.on_first(partial(read_json, path / _RECORD))
        else:
            weights, own = _run(stage, folder, load)
            load, record[stage.name] = weights.copy, own | {"examples": stage.examples}
            save(learner, weights, folder, path, partial(_write_record, record[stage.name]))
    weights, own = _run(last, folder, load)
    own["seconds"] += sum(record[stage.name]["seconds"] for stage in earlier)
    return weights, record | own


def save(learner: Learner, weights: Params, folder: RunFolder, path: Path, finish: Callable[[Path], T]) -> T:
    """`finish` gets the whole folder before it appears at `path`."""
    whole = {name: learner.layout.within_reach(weight) for name, weight in learner.to_save(weights).items()}

    def write() -> T:
        with files.writing(path), files.atomic_folder(path) as unfinished:
            learner.save(unfinished, whole)
            return finish(unfinished)

    return folder.write(write)


def dev_score(task: Task, dev: Mapping[str, Any], predictions: Iterable[Any]) -> float:
    """The mean over languages of the first headline metric, with the sign that makes more better."""
    scorer, by_language = task.scorer, dict(zip(dev, predictions, strict=True))
    scored = score_values(task, by_language, {code: scorer.gold(part) for code, part in dev.items()})
    scores = [own[scorer.headline[0]] for own in scored.by_language.values()]
    return -fmean(scores) if scorer.lower_is_better else fmean(scores)


def _write_record(record: dict[str, Any], folder: Path) -> None:
    files.write_json(folder / _RECORD, record)


def _run(stage: Stage, folder: RunFolder, load: Callable[[], Params]) -> tuple[Params, dict[str, Any]]:
    learner, plan, layout = stage.learner, stage.plan, stage.learner.layout
    task, name = learner.task, f"{learner.task.name} {stage.name}".strip()
    log.info(
        f"{name}: {plan.steps} steps over {stage.examples} examples, in {learner.precision} on "
        f"{layout.mesh.size} {layout.platform} device(s); {plan.padding_share:.0%} of the rows is padding."
    )
    if stage.train.patience and not stage.selects:
        log.warning(f"{name}: no dev set is scored during training, so Train.patience has no effect.")

    def evaluate(trained: Params, step: int) -> float:
        return dev_score(task, learner.splits.dev, stage.predict_dev(trained, step))

    def within(path: Path) -> Path:
        return path / stage.name if stage.name else path

    stage.compile_ahead()
    (weights, frozen), started = stage.begin(load()), time.perf_counter()
    curves, profile = within(folder.tensorboard(task.name)), learner.experiment.run.profile
    monitor = Monitor(name, plan.steps, curves, learner.flops, layout, profile=profile)
    with _checkpoints(stage, folder, within(folder.steps(task.name))) as checkpoints:
        chosen = fit(
            stage.trainer,
            weights,
            frozen,
            lambda step: pipeline.batches(plan, step, layout.share, platform=layout.platform),
            train=stage.train,
            steps=plan.steps,
            layout=layout,
            monitor=monitor,
            evaluate=evaluate if stage.selects else None,
            checkpoints=checkpoints,
        )
    record: dict[str, Any] = {"changes": stage.changes, "steps": chosen.last_step, "chosen_step": chosen.step}
    record |= {"dev_score": chosen.score, "padding_share": plan.padding_share, "seconds": time.perf_counter() - started}
    return stage.finish(chosen.weights, chosen.step), record | monitor.speed()


def _checkpoints(stage: Stage, folder: RunFolder, path: Path) -> contextlib.AbstractContextManager[Any]:
    if not stage.train.checkpoint_every and not folder.exists(path):
        return contextlib.nullcontext()
    from xflax.training.checkpoints import Checkpoints  # Orbax takes a second or two to import.

    return Checkpoints(path, stage.train.keep_checkpoints, folder.lock.check)
