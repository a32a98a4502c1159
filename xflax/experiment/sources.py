"""The model and the adapters that a task starts from, and the hashes of their files.

Each is known by its role: the setting that names it, and for one of several language adapters, the language too.
"""

from collections.abc import Iterable
from pathlib import Path

from xflax.config import NO_MODEL, Experiment
from xflax.errors import UserError
from xflax.models.hub import ADAPTER_WEIGHTS, HEAD_WEIGHTS, LORA_LABELS, LORA_WEIGHTS, ModelFiles, adapter_folder

MODEL = "Model.name"
LOCATIONS = (MODEL, "Adapter.language", "Adapter.task")
PER_LANGUAGE = "{language}"
WEIGHTS, COMMIT = "the weights", "the hub revision"
# Version 1 knew an adapter by where it lies, after this word.
FIRST_VERSION_ROLE = "adapter"

# By a file's name, or WEIGHTS or COMMIT.
Hashes = dict[str, str]


def roles(experiment: Experiment, languages: Iterable[str]) -> list[str]:
    """For reading texts in these languages."""
    names, languages = experiment.settings(), list(languages)
    return [
        role
        for setting in LOCATIONS
        if names[setting] not in (None, NO_MODEL)
        for role in ([f"{setting} {code}" for code in languages] if PER_LANGUAGE in names[setting] else [setting])
    ]


def location(experiment: Experiment, role: str) -> str:
    setting, _, detail = role.partition(" ")
    if setting == FIRST_VERSION_ROLE:
        return detail
    name: str = experiment.settings()[setting]
    return name if role == MODEL else adapter_folder(name.replace(PER_LANGUAGE, detail))


def hashes(experiment: Experiment, role: str) -> Hashes:
    source = ModelFiles(location(experiment, role))
    if role != MODEL:
        return _adapter_hashes(source)
    if experiment.model.module:
        from xflax.models.own_module import saved_module

        return _model_hashes(source, has_weights=bool(saved_module(source)))
    return _model_hashes(source)


def saved_hashes(folder: Path) -> Hashes:
    """Of a model or an adapter that a run saved."""
    source = ModelFiles(str(folder))
    return _adapter_hashes(source) if source.get("adapter_config.json") else _model_hashes(source)


def difference(before: Hashes, now: Hashes) -> str | None:
    for name in before | now:
        if before.get(name) != now.get(name):
            state = "is new" if name not in before else "is gone" if name not in now else "differs"
            if name == COMMIT and state == "differs":
                return f"{name} was {before[name]}, and is now {now[name]}"
            return f"{'the weight file' if name == WEIGHTS else name} {state}"
    return None


def _model_hashes(source: ModelFiles, *, has_weights: bool = True) -> Hashes:
    if has_weights:
        source.settings()  # A folder that is no model at all is told so.
    configs = source.config_hashes("config.json", "tokenizer_config.json", "tokenizer.json") | source.module_hashes()
    return _commit(source) | configs | ({WEIGHTS: source.weights_hash()} if has_weights else {})


def _adapter_hashes(source: ModelFiles) -> Hashes:
    configs = source.config_hashes("adapter_config.json", "head_config.json", LORA_LABELS)
    if "adapter_config.json" not in configs or not (weights := source.get(*ADAPTER_WEIGHTS, *LORA_WEIGHTS)):
        lacking = (
            " or ".join((*ADAPTER_WEIGHTS, *LORA_WEIGHTS))
            if "adapter_config.json" in configs
            else "adapter_config.json"
        )
        raise UserError(f"{source.name}: has no {lacking}. Give an AdapterHub or PEFT folder.")
    head = source.get(*HEAD_WEIGHTS) if "head_config.json" in configs else None
    own = {WEIGHTS: source.digest(weights)} | ({head.name: source.digest(head)} if head else {})
    return _commit(source) | configs | own


def _commit(source: ModelFiles) -> Hashes:
    return {COMMIT: commit} if (commit := source.commit()) else {}
