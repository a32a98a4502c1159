"""A finished run, from Python: its scores, its items and its model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from xflax import files, user_code
from xflax.errors import UserError, suggest
from xflax.experiment.finished import FinishedRun, Output
from xflax.formats.own.queries import Candidate
from xflax.reporting.confusion import label_scores, pairs_in
from xflax.reporting.items import read_items
from xflax.reporting.runs import Run


def open_run(folder: str | os.PathLike[str], *, task: str | None = None) -> "OpenedRun":
    """The --out folder of a finished run. `task` chooses among several. No weights are read until they are needed."""
    return OpenedRun(folder, task)


class OpenedRun:
    """An input is a text, a pair of texts (a question and its context), or an example such as a TaggedSentence."""

    def __init__(self, folder: str | os.PathLike[str], task: str | None = None) -> None:
        root = files.as_path(folder)
        self._run, self._task = Run.read(root.name, root), task
        if task is not None and task not in self.results["tasks"]:
            raise UserError(f"{root} did not run {task!r}. {suggest(task, self.results['tasks'])}")

    @property
    def results(self) -> dict[str, Any]:
        """What results.json holds."""
        return self._run.results

    @property
    def labels(self) -> tuple[str, ...]:
        """In the order of the logits."""
        return self._model.task.labels

    def items(self, language: str) -> list[dict[str, Any]]:
        """Each test item's id, text, gold label, prediction and probability."""
        return read_items(self._run.root, self._tested(language), language)

    def label_scores(self, language: str) -> dict[str, dict[str, float]]:
        """For each label or entity type: precision, recall, f1, and how often it is gold and predicted."""
        task = self._tested(language)
        if not (pairs := pairs_in(self._run.details.get(task, {})).get(language)):
            raise UserError(
                f"{self._run.root}: {task} {language} has no scores by label. If it has labels or tags, run the run's "
                "command again; nothing is trained again."
            )
        return label_scores(pairs)

    def predict(
        self, inputs: Sequence[Any], *, language: str | None = None, candidates: Sequence[str] = ()
    ) -> list[Any]:
        """As `xflax predict`. `language` is that of plain texts, by default the one that was trained on."""
        return [output.prediction for output in self._outputs(inputs, language, candidates)]

    def logits(self, inputs: Sequence[Any], *, language: str | None = None) -> np.ndarray | list[np.ndarray]:
        """(inputs, labels). A tagger gives (words, labels) for each input, and multiple choice (choices,)."""
        family = self._model.task.family
        found = [] if family.searches else [output.logits for output in self._outputs(inputs, language)]
        if not found or found[0] is None:
            raise UserError(f"The family {family.name} has no logits for each label. Use `predict`.")
        return found if family.tags_words or family.prediction is int else np.stack(found)

    @cached_property
    def _model(self) -> FinishedRun:
        return FinishedRun(self._run.root, self._task)

    def _tested(self, language: str) -> str:
        by_task = {task: done["languages"] for task, done in self.results["tasks"].items() if done["languages"]}
        if self._task is None and len(by_task) != 1:
            raise UserError(f"{self._run.root} has several tasks. Give open_run one of {', '.join(by_task)} as `task`.")
        task = self._task or next(iter(by_task))
        if language not in (known := by_task.get(task, ())):
            raise UserError(f"{self._run.root}: {task} has no language {language!r}. {suggest(language, known)}")
        return task

    def _outputs(self, inputs: Sequence[Any], language: str | None, candidates: Sequence[str] = ()) -> list[Output]:
        model = self._model
        if isinstance(inputs, str) or not len(inputs):
            raise UserError("Give a list of one input or more, such as ['a text'].")
        if model.task.family.searches != bool(len(candidates)):
            raise UserError("A dual encoder needs `candidates`, the texts to search. No other model takes them.")
        language = language or model.facts["source_language"]
        with user_code.bound(model.experiment):
            examples = [self._example(str(number), one, language) for number, one in enumerate(inputs)]
            return model.predict(examples, [Candidate(text, language, text) for text in dict.fromkeys(candidates)])

    def _example(self, key: str, given: Any, language: str) -> Any:
        model, family = self._model, self._model.task.family
        if issubclass(type(given), family.example):
            return replace(given, label=None)
        texts = [given] if isinstance(given, str) else list(given) if isinstance(given, tuple | list) else []
        count = 1 + family.takes_two(model.facts)
        if len(texts) != count or not all(isinstance(text, str) and text.strip() for text in texts):
            wanted = "a text" if count == 1 else "a pair of texts"
            raise UserError(f"Input {key} is not {wanted} or a {family.example.__name__}, or it is empty.")
        return model.example(key, language, *texts)
