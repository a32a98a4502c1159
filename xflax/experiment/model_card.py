"""An export's README.md. It is handed on, so it holds no local path and none of the user's examples."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import yaml

import xflax
from xflax.config import NO_MODEL, Experiment
from xflax.experiment.identity import reads
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.sources import PER_LANGUAGE
from xflax.formats.text import read_json
from xflax.languages import is_language, short_code
from xflax.references import Reference
from xflax.reporting.export import export
from xflax.reporting.runs import Run
from xflax.reporting.tables import metrics_in, score_tables
from xflax.tasks.registry import TASKS, benchmark_of

# Stands for the export's own folder.
HERE = "path/to/this/folder"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_PLACES = ("Model.name", "Adapter.language", "Adapter.task")
_ALWAYS_SHOWN = ("Train.epochs", "Train.learning_rate", "Train.batch_size", "Train.max_length", "Train.seed")
# The folders above a file, wherever a message or a value names one.
_FOLDERS = re.compile(r"(?<![\w.@-])(?:\w+:/|~|\.{1,2})?/(?:[^\s/'\"]+/)+")
# A value that is all path: from a root, or relative with nothing but what names are made of.
_PATH = re.compile(r"(?:\w+:[/\\]|~\w*/|\.{0,2}/|\\\\).*|[\w.@+-][\w .@+,()'={}-]*(?:[/\\][\w .@+,()'={}*-]*)+")
# A run may resume with other values of these, yet they change its scores.
_FREE_BUT_SCORED = ("Data.merge_labels", "Data.bare_tags", "Run.paper_era_udpos", "Execution.")
# The parts of a run's warnings that are known to quote no data.
_PLAIN_WARNING = re.compile(
    r"(the model predicts one class),.*,( for everything)|(\d+% of the pieces are unknown to the model's tokenizer)"
    r"|(CoNaLa's \w+ pairs have the .*\))|(one model is trained on \d+ languages together)"
    r"|(\d+ (?:of \d+ )?(?:completions|problems) [^(]*\w)",
    re.DOTALL,
)
_PIPELINES = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForMaskedLM": "fill-mask",
}


def model_card(folder: RunFolder, experiment: Experiment, record: dict[str, Any], model: Path, use: str) -> str:
    """`model` is the exported folder, and `use` a sentence on how to load it."""
    task, name = experiment.task, experiment.model.name
    results = Run.read("", folder.root).results if (folder.root / "results.json").exists() else {}
    scores, earlier = results.get("scores", {}), _trained_before(folder, experiment)
    on_hub = _is_on_hub(name, record)
    base = f"`{name}`" if on_hub else f"a local model, `{PurePosixPath(name).name}`"
    base += f" at revision `{revision}`" if (revision := record.get("model", {}).get("revision")) and on_hub else ""
    base = "random weights" if name == NO_MODEL else base
    base += f", after training it for `{experiment.after}`" if experiment.after else ""
    kind = "A model" if (model / "config.json").exists() else "An adapter"
    parts = [
        f"---\n{yaml.safe_dump(_metadata(experiment, record, scores.get(task), model), sort_keys=False)}---",
        f"# {_title(experiment)}",
        f"{kind} for the task `{task}`, trained with xflax from {base}.",
        "## Use",
        re.sub(r"(?<=Load it with )(.*)\.$", r"`\1`.", use),
        "## Scores",
        _scores(experiment, scores),
        *_warnings([task, *(one.task for one in earlier)], results.get("warnings", ())),
        "## Data",
        _data(experiment, record),
        "## Recipe",
        "As gin settings, without those that say where files lie, how they are laid out, and how the work was spread "
        f"over devices. Others that are not listed have the defaults of xflax {xflax.__version__}.",
        f"```\n{_recipe(experiment, record, earlier)}\n```",
    ]
    return "\n\n".join(parts) + "\n"


def _title(experiment: Experiment) -> str:
    name = experiment.model.name
    return f"{experiment.generate.system if name == NO_MODEL else PurePosixPath(name).name} for {experiment.task}"


def _is_on_hub(name: str, record: dict[str, Any]) -> bool:
    """A relative path looks like a hub name, but has no revision."""
    return bool(_HUB_NAME.fullmatch(name) and record.get("model", {}).get("revision"))


def _hub_data(experiment: Experiment) -> str | None:
    found = re.match(r"hf://datasets/([\w.-]+/[\w.-]+)", experiment.data.folder or "")
    return found[1] if found else None


def _metadata(experiment: Experiment, record: dict[str, Any], scores: Any, model: Path) -> dict[str, Any]:
    task, name = experiment.task, experiment.model.name
    codes = [*record.get("training", {}).get("examples", ()), *record.get("languages", ())]
    short = (short_code(code).partition("-")[0] for code in codes if is_language(code))
    config = read_json(model / "config.json") if (model / "config.json").exists() else {}
    head = "".join(config.get("architectures") or ())
    is_ours = experiment.generate.system in ("tae", "tranx") or experiment.model.module
    adapters = "peft" if experiment.adapter.train == "lora" else "adapter-transformers"
    pipeline = next((tag for end, tag in _PIPELINES.items() if head.endswith(end)), None)
    metadata: dict[str, Any] = {
        "library_name": None if is_ours else "transformers" if config else adapters,
        "base_model": name if _is_on_hub(name, record) else None,
        "language": [code for code in dict.fromkeys(short) if re.fullmatch("[a-z]{2,3}", code)],
        "pipeline_tag": None if is_ours else pipeline,
        "datasets": [data] if (data := _hub_data(experiment)) else None,
        "tags": ["xflax"],
    }
    # The hub would show these without the reasons why they are partial.
    if scores and not scores.get("partial"):
        results = [
            {
                "task": {"type": pipeline or "other"},
                "dataset": {"type": task, "name": f"{task} ({code})", "config": code, "split": experiment.data.split},
                "metrics": [{"type": metric, "value": round(scores[metric][code], 2)} for metric in metrics_in(scores)],
            }
            for code in scores[metrics_in(scores)[0]]
        ]
        metadata["model-index"] = [{"name": _title(experiment), "results": results}]
    return {key: value for key, value in metadata.items() if value}


def _scores(experiment: Experiment, scores: dict[str, Any]) -> str:
    if (task := experiment.task) not in scores:
        return "The run has no score for this model: it had no test labels, only trained it, or did not finish."
    table = score_tables({key: scores[key] for key in (task, "intervals") if key in scores})[0]
    notes = list(table.notes)
    # By their names first, since nothing else shows where a folder with a space ends.
    for place in filter(None, (experiment.data.folder, experiment.run.out)):
        notes = [re.sub(rf"(?<!\w){re.escape(place.rstrip('/'))}/", "", note) for note in notes]
    notes = [_FOLDERS.sub("", note) for note in notes]
    notes.append("These are one seed's scores, and another seed's may differ by more than any interval shows.")
    title = table.title + " (partial)" * bool(scores[task].get("partial"))
    return export([replace(table, title=title, notes=notes)], "markdown")


def _warnings(tasks: Sequence[str], warnings: Sequence[str]) -> list[str]:
    lines, withheld = [], 0
    for where, _, text in (warning.partition(": ") for warning in warnings):
        if where.partition(" ")[0] not in tasks:
            continue
        if plain := _PLAIN_WARNING.match(text):
            lines.append(f"- `{where}`: {''.join(filter(None, plain.groups()))}.")
        else:
            withheld += 1
    lines += [f"- {withheld} not shown here, as they may quote data: see the run's `results.json`."] * (withheld > 0)
    return ["## Warnings", "\n".join(lines)] if lines else []


def _data(experiment: Experiment, record: dict[str, Any]) -> str:
    task, training = experiment.task, record.get("training", {})
    is_benchmark = task in TASKS and not TASKS[task].read_languages
    source = f"`{task}` of the benchmark {benchmark_of(task).name}" if is_benchmark else "the trainer's own files"
    source = f"the data set `{name}`" if (name := _hub_data(experiment)) else source
    tested = {code: entry.get("examples") for code, entry in record.get("languages", {}).items()}
    lines = [f"- Source: {source}", f"- Transfer: {experiment.transfer.setting}"]
    for title, counts in (("Training", training.get("examples", {})), (experiment.data.split.title(), tested)):
        if listed := ", ".join(f"`{code}` {count:,}" for code, count in counts.items() if count):
            lines.append(f"- {title} examples: {listed}")
    return "\n".join(lines)


def _trained_before(folder: RunFolder, experiment: Experiment) -> list[Experiment]:
    """The tasks that Transfer.after leads back to, the first one first."""
    others = {one.task: one for one in folder.experiments()} if experiment.after else {}
    chain: list[Experiment] = []
    while experiment.after in others:
        chain.insert(0, experiment := others.pop(experiment.after))
    return chain


def _recipe(experiment: Experiment, record: dict[str, Any], earlier: Sequence[Experiment]) -> str:
    """With several tasks, what they do not share is scoped."""
    by_task = {one.task: _bindings(one, record) for one in (*earlier, experiment)}
    own = by_task[experiment.task]
    shared = [line for line in own if line.startswith("Run.") or all(line in lines for lines in by_task.values())]
    scoped = [
        f"{task}/{line}"
        for task, lines in by_task.items()
        for line in lines
        if line not in shared and not line.startswith("Run.")
    ]
    return "\n".join([f"Run.tasks = {[experiment.task]!r}", *shared, *scoped])


def _bindings(experiment: Experiment, record: dict[str, Any]) -> list[str]:
    """Without the settings that say where files lie and what their columns are called."""
    task, defaults = experiment.task, Experiment(task=experiment.task).settings()
    deciding, lines = experiment.settings(free=False), []
    for name, value in experiment.settings().items():
        is_idle = name not in deciding and not name.startswith(_FREE_BUT_SCORED)
        is_layout = name.startswith("Columns.") or name in ("Data.pattern", "Data.tfds", "Run.tasks", "Run.imports")
        is_unread = name in defaults and task in TASKS and not reads(task, name)
        is_default = name in defaults and value == defaults[name] and name not in (*_ALWAYS_SHOWN, "Model.name")
        is_overridden = name == "Train.epochs" and experiment.train.steps is not None
        is_void = is_overridden or (name == "Transfer.after" and value == task)
        if is_idle or is_layout or is_unread or is_default or is_void:
            continue
        if name not in _PLACES:
            shown = _without_folders(value)
            lines.append(f"{name} = {shown!r}" + "  # without its folders" * (shown != value))
        elif value == NO_MODEL or _is_pinned(value, experiment) or (name == "Model.name" and _is_on_hub(value, record)):
            lines.append(f"{name} = {value!r}")
        else:
            lines.append(f"{name} = {PurePosixPath(value).name!r}  # a local folder")
    return lines


def _is_pinned(name: str, experiment: Experiment) -> bool:
    pinned = re.escape(name).replace(re.escape(PER_LANGUAGE), ".+")
    return any(re.fullmatch(pinned, pin.rpartition("@")[0]) for pin in experiment.run.revisions)


def _without_folders(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_without_folders(key): _without_folders(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_folders, value))
    if not isinstance(value, str) or isinstance(value, Reference):
        return value
    # A Windows path is split at either slash.
    return PureWindowsPath(value).name if _PATH.fullmatch(value) else _FOLDERS.sub("", value)
