"""Brings a task's record from format 1 to today's."""

from dataclasses import asdict, replace
from typing import Any

from xflax.config import Experiment
from xflax.experiment.digests import json_digest
from xflax.experiment.identity import Identity, settings_of
from xflax.experiment.predictions import Subject, part_of
from xflax.experiment.sources import FIRST_VERSION_ROLE, MODEL, WEIGHTS

# How the tasks that read users' own files are named.
OWN_DATA = "custom_"


def with_first_tokens(experiment: Experiment) -> Experiment:
    """That format framed and pooled users' texts as XTREME's, and took the tokenizer that Transformers built."""
    model, retrieval = replace(experiment.model, tokenizer="class"), experiment.retrieval
    if experiment.task.startswith(OWN_DATA):
        is_framed = model.special_tokens == "auto" and experiment.task != f"{OWN_DATA}generate"
        model = replace(model, special_tokens="xtreme") if is_framed else model
        retrieval = replace(retrieval, pooling=retrieval.pooling or "mean")
    return replace(experiment, model=model, retrieval=retrieval)


def upgraded(record: dict[str, Any], experiment: Experiment) -> dict[str, Any]:
    """That format left the settings to config.gin, which `experiment` is from."""
    # It composed the accents in users' own texts, so its models have seen no other kind.
    experiment = replace(
        experiment, data=replace(experiment.data, compose_accents=experiment.task.startswith(OWN_DATA))
    )
    if experiment.task.startswith(OWN_DATA):
        experiment = replace(experiment, columns=replace(experiment.columns, language=False))
    # It took every label for a class, and every line as wide as a word's for a word. A refusal then names these.
    if experiment.task == f"{OWN_DATA}classify":
        experiment = replace(experiment, data=replace(experiment.data, no_label=(), labels_are_classes=True))
    if experiment.task == f"{OWN_DATA}tag":
        experiment = replace(experiment, columns=replace(experiment.columns, comments=False))
    experiment = with_first_tokens(experiment)
    digests, model = record["examples"], dict(record.get("model", {}))
    files = {key: {WEIGHTS: model.pop(key)} for key in list(model) if key.startswith(f"{FIRST_VERSION_ROLE} ")}
    files |= {MODEL: {WEIGHTS: model["weights_sha256"]}} if "weights_sha256" in model else {}
    examples = {name: digests[name] for name in ("the training set", "the dev set") if name in digests}
    examples["the set of labels"] = json_digest(record["facts"].get("labels", []))
    identity = Identity(settings_of(experiment), files, examples, record.get("code", {}), is_narrow=True)
    languages = {
        code: entry | {"subject": asdict(Subject(part_of(experiment), digests[f"the {code} test set"]))}
        for code, entry in record.get("languages", {}).items()
    }
    kept = {key: value for key, value in record.items() if key not in ("examples", "code")}
    return kept | {"identity": asdict(identity), "model": model, "languages": languages}
