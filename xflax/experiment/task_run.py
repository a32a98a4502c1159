"""One task, from data to prediction files. Whatever a run folder already holds is not done again."""

import time
from dataclasses import replace
from typing import Any

from xflax import files, user_code
from xflax.config import Adapter, Experiment
from xflax.experiment import environment
from xflax.experiment.details import write_details
from xflax.experiment.identity import examples_digest, training_fingerprint
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.train import save, train
from xflax.formats.examples import count, without_labels
from xflax.learners.base import Learner, announce, learner_class, open_trained
from xflax.models.params import Params
from xflax.progress import log
from xflax.runtime import hosts, preemption
from xflax.runtime.layout import Layout
from xflax.tasks.registry import find_task, is_built_in
from xflax.tasks.scoring import language_file, write_labels, write_predictions
from xflax.tasks.splits import read_splits

# Fewer equal predictions than this are no sign of a collapse.
_COLLAPSE_MINIMUM = 10


class TaskRun:
    def __init__(self, experiment: Experiment, folder: RunFolder, layout: Layout) -> None:
        self.experiment, self.folder, self.layout = experiment, folder, layout
        task = find_task(experiment.task)
        self.splits = read_splits(task, experiment)
        self._learner_class = learner_class(task, experiment)
        self.task = replace(task, labels=self.splits.labels)
        hosts.check_same(f"{self.task.name} data", self.splits.hashes)
        self.record = folder.read_record(self.task.name) if folder.has_work(self.task.name) else {}
        folder.check_unchanged(self.task.name, "data", self.record.get("data", {}), self.splits.hashes)
        # An added file changes no hash, yet it may add training examples or reorder test ones.
        examples = {
            f"the {name} test set": examples_digest(without_labels(part)) for name, part in self.splits.test.items()
        }
        examples["the training set"] = examples_digest(*task.family.trained_on(self.splits))
        if self.splits.train:
            examples["the dev set"] = examples_digest(*self.splits.dev.values())
        folder.check_unchanged(self.task.name, "examples", self.record.get("examples", {}), examples)
        code = user_code.source_hashes(user_code.names_in(experiment), task.family, task.scorer)
        hosts.check_same("code", code)
        folder.check_unchanged(self.task.name, "code", self.record.get("code", {}), code)
        self.record |= {"code": code} if code else {}
        self.record |= {"data": self.splits.hashes, "examples": examples, "data_notes": self.splits.notes}
        self.record["facts"] = self.splits.facts

    def run(self) -> None:
        task, folder = self.task, self.folder
        pending = [
            code for code in self.splits.test if not folder.exists(language_file(folder.predictions, task, code))
        ]
        # A finished run need not fetch a hub model again, but a folder may have been overwritten.
        if pending or files.as_path(self.experiment.model.name).is_dir() or self.experiment.adapter != Adapter():
            self._check_weights()
        folder.write(lambda: write_labels(folder.labels, task, self.splits.test, self.splits.partial_reasons))
        if pending:
            learner, weights = self._trained()
            for language in pending:
                self._predict(learner, weights, language)
        else:
            log.info(f"{task.name}: already finished.")
            folder.write_record(task.name, self.record)
        folder.write(lambda: write_details(folder, task, self.splits.test))

    def _record_machine(self, learner: Learner) -> None:
        self.record["model"]["precision"] = learner.precision
        self.record |= environment.describe(self.layout)
        self.folder.write_record(self.task.name, self.record)

    def _check_weights(self) -> None:
        name, hashes = self.experiment.model.name, self._learner_class.hashes(self.task, self.experiment, self.splits)
        hosts.check_same("model weights", hashes)
        earlier = {key: value for key, value in self.record.get("model", {}).items() if key in hashes}
        self.folder.check_unchanged(self.task.name, "model weights", earlier, hashes)
        self.record["model"] = self.record.get("model", {}) | {"name": name, **hashes}

    def fingerprint(self) -> str:
        """Equal for tasks whose training would give the same weights."""
        digests = [self.record["examples"][f"the {split} set"] for split in ("training", "dev")]
        # The user's own objective or scorer may train or choose another model from the same examples.
        digests += [] if is_built_in(self.task) else [self.task.name]
        return training_fingerprint(self.experiment, self.task.family.name, self.task.labels, digests)

    def _trains_as(self, other: dict[str, Any]) -> bool:
        """Whether training now, with today's code and starting weights, would give the model of that record."""
        own, theirs = self.record["model"], other["model"]
        starts_alike = all(own[key] == theirs[key] for key in own.keys() & theirs.keys() - {"name", "precision"})
        is_same_code = other.get("code") == self.record.get("code")
        return starts_alike and is_same_code and other["training"].get("fingerprint") == self.fingerprint()

    def _trained(self) -> tuple[Learner, Params]:
        name, folder, given = self.task.name, self.folder, (self.task, self.experiment, self.layout, self.splits)
        # XQuAD and MLQA train on the same data in the same way, so one model serves both.
        for owner in self.experiment.run.tasks if self.splits.train else ():
            record = folder.read_record(owner) if folder.has_model(owner) else {}
            # The folder has vouched for a task's own model, whose fingerprint also covers settings that it ignores.
            if (training := record.get("training")) and (owner == name or self._trains_as(record)):
                log.info(f"{name}: using the model already trained for {owner}.")
                learner, weights = open_trained(*given, folder.model(owner))
                self.record["training"] = training
                self._record_machine(learner)
                return learner, weights

        learner = self._learner_class(*given)
        learner.check()
        self._record_machine(learner)
        if not self.splits.train:
            return learner, learner.load()
        with preemption.deferred():
            weights, training = train(learner, folder)
            self.record["training"] = {"task": name, "fingerprint": self.fingerprint(), **training}
            folder.write_record(name, self.record)
            save(learner, weights, folder, folder.model(name))
        return learner, weights

    def _predict(self, learner: Learner, weights: Params, language: str) -> None:
        task, examples, started = self.task, self.splits.test[language], time.perf_counter()
        where = f"{task.name} {language}"
        predicted = learner.predict(weights, examples, where)
        predictions, changes = predicted.values, announce(where, predicted.changes)
        details: dict[str, Any] = predicted.details | {"examples": count(examples), "changes": changes}
        details["seconds"] = time.perf_counter() - started
        classes = task.scorer.classes(predictions)
        if len(classes) >= _COLLAPSE_MINIMUM and len(set(classes)) == 1:
            details["warning"] = f"the model predicts one class, {classes[0]!r}, for everything."
            if self.splits.train:
                details["warning"] += (
                    " Training was too short or it collapsed: try Train.warmup_steps, a Train.learning_rate of "
                    "5e-6, or another Train.seed."
                )
        self.record.setdefault("languages", {})[language] = details
        # The record goes first, so that a prediction file never stands without its counts.
        self.folder.write_record(task.name, self.record)
        self.folder.write(lambda: write_predictions(self.folder.predictions, task, language, predictions))
        log.info(f"{where}: predicted {count(examples)} examples in {details['seconds']:.0f} s.")
