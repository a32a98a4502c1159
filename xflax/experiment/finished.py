"""A finished run's model, opened again to predict with. It needs none of the run's data."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, suggest
from xflax.experiment.run_folder import RunFolder
from xflax.gin_files import load_experiments
from xflax.tasks.registry import find_task

_FAMILIES = ("classify", "tag", "span", "generate")


class FinishedRun:
    """`overrides` are gin bindings, applied after the run's own."""

    def __init__(self, root: Path, task: str | None = None, overrides: Sequence[str] = ()) -> None:
        self._folder = RunFolder(root)
        if not self._folder.config.exists():
            raise UserError(f"{root} has no config.gin. Give the --out folder of a run.")
        experiments = load_experiments([str(self._folder.config)], overrides)
        self.experiment = self._chosen({experiment.task: experiment for experiment in experiments}, task)
        self._record = self._folder.read_record(self.experiment.task)
        facts, listed = self._record.get("facts", {}), find_task(self.experiment.task)
        self.task = replace(listed, labels=tuple(facts.get("labels", listed.labels)))
        self.source_language: str = facts.get("source_language", listed.source_language)
        self.takes_pairs: bool = facts.get("pairs", listed.name in ("xnli", "pawsx"))

    def predict(self, examples: list[Any]) -> list[Any]:
        """For each example a label, its words' tags, an answer or code. The examples share one language."""
        from xflax.experiment.engine import announce, open_engine
        from xflax.runtime.layout import Layout

        experiment, trained = self.experiment, self._trained(self.task.name)
        model = replace(experiment.model, attention="auto")
        if trained and not experiment.adapter.train:
            model, trained = replace(model, name=str(trained if files.is_remote(trained) else trained.absolute())), None
        else:
            self._check_weights()
        # This machine's devices, whatever the run's mesh was.
        engine = open_engine(self.task, replace(experiment, model=model), Layout(), examples[0].language)
        numbered = [replace(example, id=str(index)) for index, example in enumerate(examples)]
        predictions, changes = engine.answer(engine.load_weights(trained), numbered, self.task.name)
        announce(self.task.name, changes)
        return list(predictions.values()) if isinstance(predictions, dict) else list(predictions)

    def _chosen(self, experiments: dict[str, Experiment], task: str | None) -> Experiment:
        root = self._folder.root
        if task is not None and task not in experiments:
            raise UserError(f"{root} did not run {task!r}. {suggest(task, experiments)}")
        asked = [task] if task else list(experiments)
        if not (able := [name for name in asked if find_task(name).family in _FAMILIES]):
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
        record = self._folder.read_record(task)
        owner = record.get("training", {}).get("task")
        if owner and record.get("languages") and not self._folder.has_model(owner):
            raise UserError(f"{self._folder.model(owner)} is gone, and with it the model that {task} trained.")
        return self._folder.model(owner) if owner and self._folder.has_model(owner) else None

    def _check_weights(self) -> None:
        from xflax.models.hub import ModelFiles

        name, recorded = self.experiment.model.name, self._record["model"]
        if name == recorded["name"] and recorded.get("weights_sha256") not in (None, ModelFiles(name).weights_hash()):
            raise UserError(f"{name} no longer holds the weights that {self._folder.root} was run with. Restore them.")
