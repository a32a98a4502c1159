"""xflax export: a finished run's model, as a folder that PyTorch Transformers loads."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment.finished import check_files, stored_task
from xflax.experiment.model_card import HERE, model_card
from xflax.experiment.run_folder import RunFolder
from xflax.formats.text import read_json
from xflax.models import hub, portable
from xflax.models.tokenizer_files import load_backend
from xflax.progress import log
from xflax.tasks.families.base import Family
from xflax.tasks.registry import TASKS, find_task
from xflax.tasks.splits import Splits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the --out folder of a finished run")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder to write")
    parser.add_argument("--task", help="which task's model, if the run trained several")
    parser.add_argument(
        "--merge", action="store_true", help="for LoRA: write the whole model, with the adapter added in"
    )


def run(arguments: argparse.Namespace) -> int:
    folder = RunFolder(files.as_path(arguments.run))
    tasks = [experiment.task for experiment in folder.experiments() if experiment.is_tested or arguments.task]
    task, source = _model_folder(folder, tasks, arguments.task)
    target = files.as_path(arguments.out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists and is not an empty folder. Choose another --out.")
    experiment, record = stored_task(folder, task)
    if arguments.merge and experiment.adapter.train != "lora":
        raise UserError(f"--merge adds a LoRA into its model, and {task} trained none. Leave it out.")
    with hub.pinned(experiment.run.revisions):
        check_files(folder, experiment, record, list(record["identity"]["files"]), needed=arguments.merge)
        with files.writing(target), files.atomic_folder(target) as partial:
            if arguments.merge:
                folder.check_start(experiment)
                _write_merged(partial, source, folder.started(experiment)[0], record["facts"].get("labels"))
            else:
                files.copy_folder(source, partial)
            portable.drop_local_paths(partial)
            _read_as_the_run_did(partial, experiment)
            use = _how_to_load(partial, experiment, str(target))
            card = model_card(folder, experiment, record, partial, _how_to_load(partial, experiment, HERE))
            files.write_text(partial / "README.md", card)
    if experiment.after and experiment.adapter.train and not arguments.merge:
        log.warning(
            f"This adapter belongs on the model of {experiment.after}, and not on {experiment.model.name}. "
            f"--task {experiment.after} exports that."
        )
    log.info(f"Wrote {target}. {'Copy it to a disk to load it.' if files.is_remote(target) else use}")
    return 0


def _write_merged(folder: Path, trained: Path, experiment: Experiment, labels: Sequence[str] | None) -> None:
    """On the CPU, so that the accelerators stay free."""
    import jax

    from xflax.learners.base import open_trained
    from xflax.runtime.layout import Layout

    task, cpu = find_task(experiment.task), jax.devices("cpu")[0]
    task = replace(task, labels=tuple(labels or task.labels))
    experiment = replace(experiment, model=replace(experiment.model, attention="xla"))
    with jax.default_device(cpu):
        learner, weights = open_trained(task, experiment, Layout(devices=[cpu]), Splits(), trained)
        learner.save_merged(folder, weights)


def _how_to_load(folder: Path, experiment: Experiment, place: str) -> str:
    if experiment.generate.system in ("tae", "tranx") or experiment.model.module:
        return "Transformers has no such model, so give this folder to xflax's --model."
    if not (folder / "config.json").exists():
        is_lora = experiment.adapter.train == "lora"
        return f"Load it with {'PeftModel.from_pretrained(model, ' if is_lora else 'load_adapter('}{place!r})."
    return f"Load it with {read_json(folder / 'config.json')['architectures'][0]}.from_pretrained({place!r})."


def _read_as_the_run_did(folder: Path, experiment: Experiment) -> None:
    task, model = TASKS.get(experiment.task), experiment.model
    if task and not task.family.objective:
        return
    compose = experiment.data.compose_accents and bool(task and _composes_every_text(task.family))
    steps = ["bring it to NFC"] * compose + ["lower-case it"] * model.lowercase
    is_whole = (folder / "config.json").exists()
    # An adapter has no tokenizer, so its model's shows what the run did.
    if is_whole or hub.ModelFiles.are_at_hand(model.name):
        from xflax.models.pretrained import OWN_MODULE, tokenizer_class

        name, tags_words = str(folder) if is_whole else model.name, bool(task and task.family.tags_words)
        settings = hub.ModelFiles(name).settings()
        settings = settings.get(OWN_MODULE, {}).get("tokenizer_settings", {}) | settings
        options: Any = {"special_tokens": model.special_tokens, "for_xtreme": bool(task and task.is_xtreme)}
        tokenizer = tokenizer_class(settings)(
            load_backend(name, model.tokenizer), settings, lowercase=model.lowercase, **options
        )
        facts = {"tags_words": tags_words, "has_types": settings.get("type_vocab_size", 0) > 1}
        if is_whole and portable.read_as_trained(folder, tokenizer, compose=compose, **facts):
            return
        steps = ["bring it to NFC"] * compose + ["lower-case it"] * tokenizer.lowercase
        steps += ["put a space before each word"] * bool(tags_words and tokenizer.word_prefix)
        steps += ["give it XTREME's special tokens"] * tokenizer.departs(**facts)
    if needed := " and ".join(steps):
        log.warning(
            f"This export has no tokenizer that can prepare text as the run did. Outside xflax, {needed} first."
        )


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
