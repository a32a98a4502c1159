"""xflax export: a finished run's model, as a folder that PyTorch Transformers loads."""

import argparse
from pathlib import Path

from xflax import files
from xflax.errors import UserError, suggest
from xflax.experiment.run_folder import RunFolder
from xflax.progress import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the --out folder of a finished run")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder to write")
    parser.add_argument("--task", help="which task's model, if the run trained several")


def run(arguments: argparse.Namespace) -> int:
    folder = RunFolder(files.as_path(arguments.run))
    experiments = folder.experiments()
    source = _model_folder(folder, [experiment.task for experiment in experiments], arguments.task)
    target = files.as_path(arguments.out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Choose another --out.")
    with files.writing(target), files.atomic_folder(target) as partial:
        files.copy_folder(source, partial)
    loader = "load_adapter" if (source / "adapter_config.json").exists() else "from_pretrained"
    use = "Copy it to a disk to load it." if files.is_remote(target) else f"Load it with {loader}({str(target)!r})."
    if any(experiment.generate.system != "mbart" or experiment.model.module for experiment in experiments):
        use = "Transformers has no such model, so give this folder to xflax's --model."
    if any(experiment.model.lowercase for experiment in experiments):
        log.warning("If Model.lowercase applied to this task, lower-case the model's input outside xflax too.")
    log.info(f"Wrote {target}. {use}")
    return 0


def _model_folder(folder: RunFolder, tasks: list[str], task: str | None) -> Path:
    models = {name: model for name in tasks if (model := folder.trained_model(name))}
    if not models:
        raise UserError(f"{folder.root} holds no trained model. If the run was interrupted, run it again first.")
    if task is None and len(models) > 1:
        raise UserError(f"{folder.root} holds several models. Choose one with --task: {', '.join(models)}.")
    if task is not None and task not in models:
        raise UserError(f"{folder.root} holds no model for {task!r}. {suggest(task, models)}")
    return models[task or next(iter(models))]
