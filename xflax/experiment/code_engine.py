"""A system that writes code, on the mesh: loading it, and predicting with it."""

import functools
import importlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xflax import files
from xflax.config import Experiment
from xflax.formats.examples import TextExample
from xflax.learners.code.code_system import CodeSystem
from xflax.models.params import Params
from xflax.runtime.layout import Layout
from xflax.tasks.task import Task

# By Generate.system. Only the chosen one is imported.
_SYSTEMS = {"mbart": ("bart", "Bart"), "tranx": ("tranx", "Tranx"), "tae": ("tae", "Tae")}


class CodeEngine:
    """`corpus` is all that the run will train on."""

    def __init__(self, task: Task, experiment: Experiment, layout: Layout, corpus: Sequence[TextExample] = ()) -> None:
        self.task, self.experiment, self.layout, self._corpus = task, experiment, layout, corpus
        self.precision = layout.precision(experiment.model)

    @functools.cached_property
    def system(self) -> CodeSystem:
        return self._open(self.experiment)

    def load_weights(self, trained: Path | None = None) -> Params:
        """The weights to start from, or those that training saved in `trained`, with their own vocabulary."""
        if trained is not None:
            name = str(trained if files.is_remote(trained) else trained.absolute())
            self.system = self._open(replace(self.experiment, model=replace(self.experiment.model, name=name)))
        return self.system.load_weights()

    def answer(
        self, weights: Params, examples: Sequence[TextExample], description: str
    ) -> tuple[list[str], Counter[str]]:
        """The predictions, and counts of what was cut or changed."""
        changes: Counter[str] = Counter()
        return self.system.predict(weights, [example.text for example in examples], changes, description), +changes

    def _open(self, experiment: Experiment) -> CodeSystem:
        module, name = _SYSTEMS[experiment.generate.system]
        kind = getattr(importlib.import_module(f"xflax.learners.code.{module}"), name)
        return kind(experiment, self.layout, self.precision, self._corpus)
