"""A finished run's model, opened again to predict with. It needs none of the run's data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax import user_code
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment.run_folder import RunFolder
from xflax.tasks.registry import find_task
from xflax.tasks.splits import Splits


class FinishedRun:
    """`overrides` are gin bindings, applied after the run's own."""

    def __init__(self, root: Path, task: str | None = None, overrides: Sequence[str] = ()) -> None:
        self._folder = RunFolder(root)
        experiments = self._folder.experiments(overrides, imports=True)
        self.experiment = self._chosen({experiment.task: experiment for experiment in experiments}, task)
        self._record = self._folder.read_record(self.experiment.task)
        listed = find_task(self.experiment.task)
        self.facts = {"labels": listed.labels, "source_language": listed.source_language} | self._record["facts"]
        self.task = replace(listed, labels=tuple(self.facts["labels"]))

    def predict(self, examples: list[Any]) -> list[Any]:
        """For each example a label, its words' tags, an answer or code. The examples share one language."""
        from xflax.learners.base import announce, open_trained
        from xflax.runtime.layout import Layout

        experiment, trained = self.experiment, self._trained(self.task.name)
        if not trained or experiment.adapter.train:
            self._check_weights()
        numbered = [replace(example, id=str(index)) for index, example in enumerate(examples)]
        experiment = replace(experiment, model=replace(experiment.model, attention="auto"))
        # This machine's devices, whatever the run's mesh was.
        with user_code.bound(experiment):
            code = user_code.source_hashes(user_code.names_in(experiment), self.task.family, self.task.scorer)
            if changed := [name for name, digest in self._record.get("code", {}).items() if code.get(name) != digest]:
                raise UserError(
                    f"The module {changed[0]} is no longer what {self._folder.root} was run with. Restore it."
                )
            learner, weights = open_trained(self.task, experiment, Layout(), Splits(test={"": numbered}), trained)
            predicted = learner.predict(weights, numbered, self.task.name)
        announce(self.task.name, predicted.changes)
        return list(predicted.values.values() if self.task.family.keyed_by_id else predicted.values)

    def _chosen(self, experiments: dict[str, Experiment], task: str | None) -> Experiment:
        root = self._folder.root
        if task is not None and task not in experiments:
            raise UserError(f"{root} did not run {task!r}. {suggest(task, experiments)}")
        asked = [task] if task else list(experiments)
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

    def _check_weights(self) -> None:
        from xflax.models.hub import ModelFiles

        name, recorded = self.experiment.model.name, self._record["model"]
        if name == recorded["name"] and recorded.get("weights_sha256") not in (None, ModelFiles(name).weights_hash()):
            raise UserError(f"{name} no longer holds the weights that {self._folder.root} was run with. Restore them.")
