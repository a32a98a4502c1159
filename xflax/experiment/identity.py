"""All that decides a task's model, and nothing else. Work is reused only where this is unchanged.

What is merely predicted or scored is no part of it: predictions.py keeps track of that, language by language.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from xflax import files, user_code
from xflax.config import NO_MODEL, SECTIONS, Experiment
from xflax.experiment import sources
from xflax.experiment.digests import examples_digest, json_digest
from xflax.experiment.sources import COMMIT, LOCATIONS, MODEL, WEIGHTS, Hashes
from xflax.models.hub import ModelFiles
from xflax.tasks.families import FAMILIES
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task

# These choose or shape examples and do nothing else, so the examples are compared in their place.
_THROUGH_EXAMPLES = (
    "Run.tasks", "Run.edition", "Run.languages", "Data.split", "Data.compose_accents", "Data.pattern",
    "Data.encoding", "Data.no_label", "Data.labels_are_classes", "Transfer.source", "Transfer.translator",
)  # fmt: skip
_READ_WITHOUT_TRAINING = ("Train.max_length", "Train.seed")
STARTING_MODEL = "the model of Transfer.after"

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Identity:
    # All that are not free, as JSON holds them. Which of them count depends on the task.
    settings: Settings
    # By role; see sources.py.
    files: Mapping[str, Hashes] = field(default_factory=dict)
    # Of the training set, the dev set and the labels.
    examples: Mapping[str, str] = field(default_factory=dict)
    # Of the user's own modules.
    code: Mapping[str, str] = field(default_factory=dict)
    # Version 1 hashed only weights, so for its folders a model's place stands for its other files.
    is_narrow: bool = False

    @classmethod
    def of(cls, task: Task, experiment: Experiment, splits: Splits, start: Hashes | None = None) -> "Identity":
        """Without `files`, which may have to be fetched. `start` has those of the model of Transfer.after."""
        examples = {"the training set": examples_digest(*task.family.trained_on(splits))}
        if splits.train:
            examples["the dev set"] = examples_digest(*splits.dev.values())
        examples["the set of labels"] = json_digest(splits.labels)
        if start:
            examples[STARTING_MODEL] = json_digest(start)
        return cls(settings_of(experiment), {}, examples, code_of(task, experiment))

    def changed_settings(self, task: str, now: Settings) -> list[str]:
        """A model or adapter may move from folder to folder, since its files are compared."""
        defaults: dict[str, Any] = {name.lower(): section() for name, section in SECTIONS.items()}
        before = settings_of(Experiment(task=task, **defaults)) | dict(
            self.settings
        )  # A newer setting had its default.
        trains = _trains(task, before) or _trains(task, now)
        return [
            _change(name, before, now)
            for name in before | dict(now)
            if reads(task, name)
            and _decides(task, name, trains=trains)
            and self._meaning(name, before.get(name, ...)) != self._meaning(name, now.get(name, ...))
        ]

    def changed_files(self, experiment: Experiment, roles: Iterable[str], *, needed: bool) -> list[str]:
        """Unless they are `needed`, files that are gone or would have to be fetched are not looked for."""
        changes, settings = [], experiment.settings()
        for role in roles:
            name, setting = sources.location(experiment, role), role.partition(" ")[0]
            has_moved = self.settings.get(setting) != settings.get(setting)
            if role not in self.files:
                continue
            pins = (pin.rpartition("@") for pin in experiment.run.revisions)
            is_repinned = any(own == name and revision != self.files[role].get(COMMIT) for own, _, revision in pins)
            if not (needed or has_moved or is_repinned or ModelFiles.are_at_hand(name)):
                continue
            if change := self._difference(role, sources.hashes(experiment, role), name):
                changes.append(
                    f"{_change(setting, self.settings, settings)}, where {change}"
                    if has_moved
                    else f"in {name}, {change}"
                )
        return changes

    def changed_examples(self, now: "Identity") -> list[str]:
        changes = [f"{name} differs" for name, digest in self.examples.items() if now.examples.get(name) != digest]
        return changes and [*changes[:1], *self.changed_reading(now.settings)]

    def changed_reading(self, now: Settings) -> list[str]:
        """The settings that may be why examples differ."""
        names = (name for name in now if _acts_through_examples(name) and name != "Run.tasks")
        return [_change(name, self.settings, now) for name in names if self.settings.get(name, now[name]) != now[name]]

    def changed_code(self, now: Mapping[str, str]) -> list[str]:
        return [
            f"{name} {'differs' if name in now else 'is gone'}"
            for name in self.code
            if now.get(name) != self.code[name]
        ]

    def trains_as(self, task: str, other: "Identity") -> bool:
        """Whether `other`, of a task in the same family, would train the model that this one did."""
        shared = self.files.keys() & other.files.keys()
        return (
            (self.examples, self.code) == (other.examples, other.code)
            and not self.changed_settings(task, other.settings)
            and not any(self._difference(role, other.files[role]) for role in shared)
            and all(self._is_among(role, other) for role in self.files.keys() - shared if self.is_narrow)
        )

    def renewed(self, now: "Identity") -> "Identity":
        """With today's settings, and the adapters of languages that were added."""
        return replace(self, settings=now.settings, files={**now.files, **self.files})

    def revisions(self) -> list[str]:
        """For Run.revisions."""
        pins = []
        for role, hashes in self.files.items():
            if COMMIT in hashes:
                setting, _, language = role.partition(" ")
                pins.append(f"{self.settings[setting].replace(sources.PER_LANGUAGE, language)}@{hashes[COMMIT]}")
        return pins

    def _is_among(self, role: str, other: "Identity") -> bool:
        return any(self.files[role][WEIGHTS] == hashes.get(WEIGHTS) for hashes in other.files.values())

    def _difference(self, role: str, now: Hashes, name: str | None = None) -> str | None:
        before = self.files[role]
        if self.is_narrow and before.keys() == {WEIGHTS}:
            # Version 1 took the name of the last link in the hub's cache for a hash, though it may be another kind.
            blobs = ModelFiles(name).weight_files() if name and role == MODEL else ()
            is_blob = any(path.resolve().name == before[WEIGHTS] for path in blobs)
            now = before if is_blob else {WEIGHTS: now.get(WEIGHTS, "")}
        return sources.difference(before, now)

    def _meaning(self, name: str, value: Any) -> Any:
        if name in LOCATIONS and value not in (None, NO_MODEL) and not self.is_narrow:
            is_folder = files.is_remote(value) or value.startswith(("/", ".", "~")) or files.as_path(value).is_dir()
            return ("a folder", sources.PER_LANGUAGE in value) if is_folder else value
        # Both train on the source language.
        return "zero-shot" if (name, value) == ("Transfer.setting", "translate-test") else value


def settings_of(experiment: Experiment) -> dict[str, Any]:
    return json.loads(json.dumps(experiment.settings(free=False)))


def code_of(task: Task, experiment: Experiment) -> dict[str, str]:
    return user_code.source_hashes(user_code.names_in(experiment), task.family, task.scorer)


def reads(task: str, setting: str) -> bool:
    """False for a setting of another family."""
    section = setting.partition(".")[0]
    is_read = task not in TASKS or section in TASKS[task].family.sections
    return is_read or not any(section in FAMILIES[name].sections for name in FAMILIES.built_in)


def _trains(task: str, settings: Settings) -> bool:
    length = settings["Train.epochs"] if settings["Train.steps"] is None else settings["Train.steps"]
    return length > 0 and (task not in TASKS or TASKS[task].family.trains)


def _acts_through_examples(name: str) -> bool:
    return name in _THROUGH_EXAMPLES or name.startswith("Columns.")


def _decides(task: str, name: str, *, trains: bool) -> bool:
    if _acts_through_examples(name):
        return False
    if trains or task not in TASKS or TASKS[task].family.name not in FAMILIES.built_in:
        return True
    return name != "Run.limit" and (name in _READ_WITHOUT_TRAINING or not name.startswith("Train."))


def _change(name: str, before: Settings, now: Settings) -> str:
    was, is_now = (repr(settings[name]) if name in settings else "not bound" for settings in (before, now))
    return f"{name} was {was}, and is now {is_now}"
