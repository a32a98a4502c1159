"""xflax export: a finished run's model, as a folder that PyTorch Transformers loads."""

import argparse
from pathlib import Path

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment.finished import check_files, stored_task
from xflax.experiment.run_folder import RunFolder
from xflax.models import hub, portable
from xflax.progress import log
from xflax.tasks.families.base import Family
from xflax.tasks.registry import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the --out folder of a finished run")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder to write")
    parser.add_argument("--task", help="which task's model, if the run trained several")


def run(arguments: argparse.Namespace) -> int:
    folder = RunFolder(files.as_path(arguments.run))
    task, source = _model_folder(folder, [experiment.task for experiment in folder.experiments()], arguments.task)
    target = files.as_path(arguments.out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Choose another --out.")
    experiment, record = stored_task(folder, task)
    with hub.pinned(experiment.run.revisions):
        check_files(folder, experiment, record, list(record["identity"]["files"]), needed=False)
    with files.writing(target), files.atomic_folder(target) as partial:
        files.copy_folder(source, partial)
        portable.drop_local_paths(partial)
        _read_as_the_run_did(partial, experiment)
    loader = "load_adapter" if (source / "adapter_config.json").exists() else "from_pretrained"
    use = "Copy it to a disk to load it." if files.is_remote(target) else f"Load it with {loader}({str(target)!r})."
    if experiment.generate.system != "mbart" or experiment.model.module:
        use = "Transformers has no such model, so give this folder to xflax's --model."
    log.info(f"Wrote {target}. {use}")
    return 0


def _read_as_the_run_did(folder: Path, experiment: Experiment) -> None:
    family = TASKS[experiment.task].family if experiment.task in TASKS else None
    if family and family.tags_words:
        portable.space_before_words(folder)
    lowercase = experiment.model.lowercase or portable.lowercases(folder)
    compose = experiment.data.compose_accents and bool(family and _composes_every_text(family))
    if (lowercase or compose) and not portable.normalise_in_tokenizer(folder, compose=compose, lowercase=lowercase):
        steps = " and ".join(["bring it to NFC"] * compose + ["lower-case it"] * lowercase)
        log.warning(f"This export has no tokenizer that can prepare text as the run did. Outside xflax, {steps} first.")


def _composes_every_text(family: Family) -> bool:
    """A question is composed and its context is not, which no one tokenizer can do."""
    return family.has_classes or family.composed_texts("e\u0301", "e\u0301") == ("é", "é")


def _model_folder(folder: RunFolder, tasks: list[str], task: str | None) -> tuple[str, Path]:
    models = {name: model for name in tasks if folder.record_of_work(name) and (model := folder.trained_model(name))}
    if not models:
        raise UserError(f"{folder.root} holds no trained model. If the run was interrupted, run it again first.")
    if task is None and len(models) > 1:
        raise UserError(f"{folder.root} holds several models. Choose one with --task: {', '.join(models)}.")
    if task is not None and task not in models:
        raise UserError(f"{folder.root} holds no model for {task!r}. {suggest(task, models)}")
    chosen = task or next(iter(models))
    return chosen, models[chosen]
