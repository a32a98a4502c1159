"""A finished run's model, opened again to predict with or to export. It needs none of the run's data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from xflax import user_code
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment import sources
from xflax.experiment.identity import Identity, code_of, settings_of
from xflax.experiment.run_folder import RunFolder, as_begun
from xflax.models import hub
from xflax.tasks.registry import find_task
from xflax.tasks.splits import Splits


class Output(NamedTuple):
    """For one example. The last two are None where the model gives none."""

    prediction: Any
    probability: Any = None
    logits: Any = None


class FinishedRun:
    """`overrides` are gin bindings, applied after the run's own."""

    def __init__(self, root: Path, task: str | None = None, overrides: Sequence[str] = ()) -> None:
        self._folder = RunFolder(root)
        experiments = self._folder.experiments(overrides, imports=True)
        chosen = self._chosen({experiment.task: experiment for experiment in experiments}, task)
        self._stored, self._record = stored_task(self._folder, chosen.task)
        self._identity, self.experiment = Identity(**self._record["identity"]), as_begun(chosen, [self._record])
        if self._identity.is_narrow:  # Version 1 composed the accents of all new texts, whatever the task.
            self.experiment = replace(self.experiment, data=replace(chosen.data, compose_accents=True))
        listed = find_task(chosen.task)
        self.facts = {"labels": listed.labels, "source_language": listed.source_language} | self._record["facts"]
        self.languages = list(self._record.get("languages", ()))
        self.task = replace(listed, labels=tuple(self.facts["labels"]))
        self._opened: tuple[Any, Any] | None = None
        # The languages whose adapters are known to be the run's.
        self._checked: set[str] = set()

    def example(self, key: str, language: str, text: str, second: str | None = None) -> Any:
        """Of a text as a user typed it."""
        family = self.task.family
        texts = family.composed_texts(text, second) if self.experiment.data.compose_accents else (text, second)
        return family.from_text(key, language, *texts)

    def predict(self, examples: list[Any], pool: Sequence[Any] = ()) -> list[Output]:
        """For each example a label, its words' tags, an answer, a text, or the best of the `pool`."""
        from xflax.learners.base import announce

        groups: dict[str, list[Any]] = {}
        for index, example in enumerate(examples):
            groups.setdefault(example.language, []).append(replace(example, id=str(index)))
        experiment = self._to_predict_with()
        found: dict[str, Output] = {}
        with user_code.bound(experiment), hub.pinned(experiment.run.revisions):
            learner, weights = self._open(experiment, Splits(test=groups, pool=list(pool)))
            for language, group in groups.items():
                where = f"{self.task.name} {language}" if len(groups) > 1 else self.task.name
                predicted = learner.predict(weights, group, where)
                announce(where, predicted.changes)
                values = predicted.values.values() if self.task.family.keyed_by_id else predicted.values
                given = (values, predicted.probabilities, predicted.logits)
                columns = ([None] * len(group) if column is None else column for column in given)
                found |= {example.id: Output(*row) for example, *row in zip(group, *columns, strict=True)}
        return [found[str(index)] for index in range(len(examples))]

    def _to_predict_with(self) -> Experiment:
        experiment = self.experiment
        if not self._trained(self.task.name) or experiment.adapter.train:
            self._folder.check_start(experiment)
            experiment = self._folder.started(experiment)[0]
        return replace(experiment, model=replace(experiment.model, attention="auto"))

    def _open(self, experiment: Experiment, splits: Splits) -> tuple[Any, Any]:
        """A learner and its weights. They are kept for as long as they serve what is asked."""
        from xflax.learners.base import open_trained
        from xflax.runtime.layout import Layout

        if self._opened and self._opened[0].splits.pool == splits.pool and splits.test.keys() <= self._checked:
            self._opened[0].splits = splits
            return self._opened
        self._check_files(list(splits.test))
        if changed := self._identity.changed_code(code_of(self.task, experiment)):
            raise UserError(f"The code is no longer what {self._folder.root} was run with: {changed[0]}. Restore it.")
        self._opened, self._checked = None, self._checked | splits.test.keys()
        # This machine's devices, whatever the run's mesh was.
        self._opened = open_trained(self.task, experiment, Layout(), splits, self._trained(self.task.name))
        return self._opened

    def _chosen(self, experiments: dict[str, Experiment], task: str | None) -> Experiment:
        root = self._folder.root
        if task is not None and task not in experiments:
            raise UserError(f"{root} did not run {task!r}. {suggest(task, experiments)}")
        asked = [task] if task else [name for name, experiment in experiments.items() if experiment.is_tested]
        if not (able := [name for name in asked if find_task(name).family.labels_text]):
            raise UserError(
                f"{' and '.join(asked)} has no model that labels text. Those of classification, tagging, question "
                "answering and code generation do."
            )
        # A run that trains nothing has the model that it was given.
        ready = {
            name: self._trained(name) or name
            for name in able
            if self._trained(name) or self._folder.read_record(name).get("languages")
        }
        if not ready:
            for name in able:
                self._folder.record_of_work(name)
            raise UserError(f"{root} holds no trained model. If the run was interrupted, run it again first.")
        if len(set(ready.values())) > 1:
            raise UserError(f"{root} holds several models. Choose one with --task: {', '.join(ready)}.")
        return experiments[next(iter(ready))]

    def _trained(self, task: str) -> Path | None:
        record, model = self._folder.read_record(task), self._folder.trained_model(task)
        if record.get("training") and record.get("languages") and not model:
            gone = self._folder.model(record["training"]["task"])
            raise UserError(f"{gone} is gone, and with it the model that {task} trained.")
        return model

    def _check_files(self, languages: Sequence[str]) -> None:
        """An adapter that the overrides put in another's place is meant to differ."""
        now, stored = self.experiment.settings(), self._stored.settings()
        swapped = [name for name in sources.LOCATIONS if name != sources.MODEL and now[name] != stored[name]]
        roles = sources.roles(self.experiment, languages)
        if self._identity.is_narrow:
            places = {sources.location(self.experiment, role) for role in roles}
            roles += [role for role in self._identity.files if role.partition(" ")[2] in places]
        roles = [role for role in roles if role.partition(" ")[0] not in swapped]
        check_files(self._folder, self.experiment, self._record, roles, needed=True)


def stored_task(folder: RunFolder, task: str) -> tuple[Experiment, dict[str, Any]]:
    """Its settings in config.gin, if they are still those that it was run with, and its record."""
    record = folder.record_of_work(task) or folder.read_record(task)
    (experiment,) = (one for one in folder.experiments() if one.task == task)
    experiment = as_begun(experiment, [record])
    if changes := Identity(**record["identity"]).changed_settings(task, settings_of(experiment)):
        raise UserError(f"{folder.config} was changed since the run: {'; '.join(changes)}. Restore it.")
    return experiment, record


def check_files(
    folder: RunFolder, experiment: Experiment, record: dict[str, Any], roles: Sequence[str], *, needed: bool
) -> None:
    """Of the trained model, and unless that is whole in itself, of the `roles` that it stands on."""
    if training := record.get("training"):
        folder.check_model(training["task"])
    is_whole = training and not experiment.adapter.train
    if not is_whole and (changes := Identity(**record["identity"]).changed_files(experiment, roles, needed=needed)):
        raise UserError(f"The files are no longer those that {folder.root} was run with: {changes[0]}. Restore them.")
