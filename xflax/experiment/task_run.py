"""One task, from data to prediction files. Whatever a run folder already holds is not done again."""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment import environment, sources
from xflax.experiment.details import write_details
from xflax.experiment.digests import examples_digest, json_digest
from xflax.experiment.gold_labels import store_labels
from xflax.experiment.identity import STARTING_MODEL, Identity
from xflax.experiment.items import write_items
from xflax.experiment.pieces import measure_pieces, unknown_warning
from xflax.experiment.predictions import MACHINE, StoredPredictions, subjects
from xflax.experiment.run_folder import RunFolder
from xflax.experiment.train import dev_score, save, train
from xflax.formats.examples import count
from xflax.learners.base import Learner, announce, collapse_warning, learner_class, open_trained
from xflax.models import hub
from xflax.models.params import Params
from xflax.progress import log
from xflax.runtime import hosts, preemption
from xflax.runtime.layout import Layout
from xflax.tasks.registry import benchmark_of, find_task, is_built_in, task_of
from xflax.tasks.splits import read_splits
from xflax.tasks.task import Task


def _way_of(task: Task) -> tuple[Any, ...]:
    """What, beside settings and examples, decides its model: the special tokens, and what a checkpoint is chosen by."""
    return task.family, task.is_xtreme, task.scorer.headline[0]


class TaskRun:
    """Making one reads the data, and refuses work in the folder that was done on other examples or code."""

    def __init__(self, experiment: Experiment, folder: RunFolder, layout: Layout) -> None:
        self.experiment, self.folder, self.layout = experiment, folder, layout
        task, (self._started, start) = task_of(experiment), folder.started(experiment)
        with hub.pinned(experiment.run.revisions):
            self.splits = splits = read_splits(task, self._started)
        self.task = replace(task, labels=splits.labels)
        self.identity, self._subjects = Identity.of(task, experiment, splits, start), subjects(task, experiment, splits)
        hosts.check_same(f"{task.name} data", splits.hashes)
        hosts.check_same("code", dict(self.identity.code))
        self.record = folder.record_of_work(task.name)
        is_begun, self._stored = bool(self.record), StoredPredictions(folder, self.task, self.record)
        if is_begun:
            self._check_against(Identity(**self.record["identity"]))
        self.record |= {"data": splits.hashes, "data_notes": splits.notes, "facts": splits.facts}
        # A run that failed before any work has written labels too.
        self.record |= {
            "data_sources": splits.sources,
            "label_files": folder.read_record(task.name).get("label_files", {}),
        }

    def run(self) -> None:
        task, folder, splits = self.task, self.folder, self.splits
        # With nothing to test, it is here for the task that starts from its model.
        is_awaited = not splits.test and not folder.trained_model(task.name)
        self._forget_stale_dev_score()
        # A finished run of the first release has no "dev_set", and is not opened for that alone.
        if "dev_set" in self.record.get("training", {}) and self._lacks_dev_score():
            is_awaited |= bool(folder.trained_model(task.name))
        with hub.pinned(self.experiment.run.revisions):
            # A finished run need not fetch its model again.
            self._identify_files(needed=is_awaited or hosts.on_first(lambda: self._stored.lacks(self._subjects)))
        pending = self._stored.settle(self._subjects)
        self.record |= folder.write(lambda: store_labels(folder, task, splits, self.record))
        if pending or is_awaited:
            with hub.pinned([*self.experiment.run.revisions, *self.identity.revisions()]):
                learner, weights = self._trained()
                if self._lacks_dev_score():
                    self._score_dev(learner, weights)
                # If the model had to be trained again, what its predecessor predicted may not stay.
                for language in self._stored.settle(self._subjects):
                    self._predict(learner, weights, language)
        else:
            log.info(f"{task.name}: already finished.")
        folder.write(self._describe)

    def _describe(self) -> None:
        task, folder, test, asked = self.task, self.folder, self.splits.test, self.experiment.run.quote_examples
        write_details(folder, task, test, quotes=benchmark_of(task.name).is_public if asked is None else asked)
        write_items(folder, task, test, self._stored.probabilities, with_texts=asked is not False)

    def fingerprint(self) -> str:
        """Equal for tasks that train on the same examples, one of which may then find the other's model."""
        return json_digest([self.task.family.name, self.identity.examples])

    def _check_against(self, earlier: Identity) -> None:
        name, folder, now = self.task.name, self.folder, self.identity
        folder.refuse(name, "examples", earlier.changed_examples(now))
        folder.refuse(name, "code", earlier.changed_code(now.code))
        if stale := hosts.on_first(lambda: self._stored.changes(self._subjects)):
            folder.refuse(name, "examples or predictions", [stale[0], *earlier.changed_reading(now.settings)])
        training = self.record.get("training", {})
        # It may change while training goes on, to fit a device, though it changes the random masks.
        if (used := training.get("accumulation")) not in (None, asked := self.experiment.train.accumulation):
            folder.refuse(name, "settings", [f"Train.accumulation was {used} when training ended, and is now {asked}"])
        if training and not files.is_remote(folder.root) and folder.has_model(training["task"]):
            folder.check_model(training["task"])
        if earlier.is_narrow and all(
            self.splits.hashes.get(file, own) == own for file, own in self.record["data"].items()
        ):
            # Version 1 knew labels and dev sets by their files.
            for code in self.record["languages"].keys() & self._subjects.keys():
                subject = self.record["languages"][code]["subject"]
                subject["labels"] = subject["labels"] or self._subjects[code].labels
        self.identity = earlier.renewed(now)

    def _identify_files(self, *, needed: bool) -> None:
        experiment, identity, name = self.experiment, self.identity, self.task.name
        roles = sources.roles(experiment, self.splits.languages_read())
        if "identity" in self.record:
            earlier = Identity(**self.record["identity"])
            known = earlier.files if earlier.is_narrow else roles
            self.folder.refuse(name, "model files", earlier.changed_files(experiment, known, needed=needed))
        added = {role: sources.hashes(experiment, role) for role in roles if role not in identity.files and needed}
        hosts.check_same("model files", {f"{role}: {key}": own[key] for role, own in added.items() for key in own})
        self.identity = identity = replace(identity, files={**identity.files, **added})
        model = identity.files.get(sources.MODEL, {})
        shown = {"weights_sha256": model.get(sources.WEIGHTS), "revision": model.get(sources.COMMIT)}
        self.record["model"] = self.record.get("model", {}) | {"name": experiment.model.name}
        self.record["model"] |= {key: value for key, value in shown.items() if value}
        self.record |= {"identity": asdict(identity), "inputs": self._inputs()}
        if "revision" in self.record["model"]:
            log.info(f"{name}: {experiment.model.name} is read at the revision {self.record['model']['revision']}.")

    def _inputs(self) -> dict[str, str]:
        """What must be alike among seeds that are averaged. Shots are drawn by the seed."""
        identity, found = self.identity, {"test sets": examples_digest(*self.splits.test.values())}
        if not self.experiment.transfer.shots:
            examples = dict(identity.examples)
            if earlier := self.experiment.after:  # Each seed starts from a model of its own.
                examples[STARTING_MODEL] = json_digest(self.folder.read_record(earlier).get("inputs"))
            found["training sets"] = json_digest(examples)
        if not identity.is_narrow:
            found["model files"] = json_digest([identity.files.get(setting) for setting in sources.LOCATIONS])
        return found | {"modules": json_digest(identity.code)}

    def _record_machine(self, learner: Learner) -> None:
        """Earlier work keeps the versions and devices that it was done with."""
        record, now = self.record, environment.describe(self.layout)
        for work in (record.get("training", {}), *record["languages"].values()):
            work |= {key: record[key] for key in MACHINE if work and key not in work and record[key] != now[key]}
        record["model"]["precision"] = learner.precision
        record |= now

    def _owner(self) -> tuple[str, dict[str, Any]] | None:
        """The task whose stored model this one would train, and its training record. XQuAD's serves MLQA too."""
        own, own_task = self.record.get("training", {}).get("task", self.task.name), find_task(self.task.name)
        for owner in dict.fromkeys([own, *self.experiment.run.tasks]):
            if not self.folder.has_model(owner):
                continue
            record, other = self.folder.record_of_work(owner), find_task(owner)
            if owner == self.task.name and "training" not in record:
                raise UserError(f"There is no record of what trained {self.folder.model(owner)}. Move it away.")
            # The user's own objective or scorer may train or choose another model from the same examples.
            is_alike = is_built_in(other) and is_built_in(own_task) and _way_of(other) == _way_of(own_task)
            if owner == self.task.name or (is_alike and self._trains_as(owner, record)):
                return owner, {key: record[key] for key in MACHINE} | record["training"]
        return None

    def _trains_as(self, owner: str, record: dict[str, Any]) -> bool:
        accumulation = record["training"].get("accumulation", self.experiment.train.accumulation)
        is_same = Identity(**record["identity"]).trains_as(owner, self.identity)
        return is_same and accumulation == self.experiment.train.accumulation

    def _trained(self) -> tuple[Learner, Params]:
        name, folder, given = self.task.name, self.folder, (self.task, self._started, self.layout, self.splits)
        found = self._owner() if self.splits.train else None
        if not found or self.experiment.adapter.train:
            folder.check_start(self.experiment)
        if found:
            owner, training = found
            log.info(f"{name}: using the model already trained for {owner}.")
            folder.check_model(owner)
            learner, weights = open_trained(*given, folder.model(owner))
            self._record_machine(learner)
            self.record["training"] = training
            return learner, weights

        learner = learner_class(self.task, self.experiment)(*given)
        learner.check()
        self._record_machine(learner)
        folder.write_record(name, self.record)
        if not self.splits.train:
            return learner, learner.load()
        pieces = {code: self._pieces(learner, part, f"{name} train {code}") for code, part in self.splits.train.items()}
        with preemption.deferred():
            weights, training = train(learner, folder)
            training = {"task": name, "accumulation": self.experiment.train.accumulation, **training}
            training |= {"dev_set": None} if training["dev_score"] is None else {}
            training |= {"pieces": pieces} if all(pieces.values()) else {}

            def vouch(unfinished: Path) -> dict[str, Any]:
                """The record goes first, so that a model never stands without one."""
                vouched = training | {"files": sources.saved_hashes(unfinished)}
                folder.store_record(name, self.record | {"training": vouched})
                return vouched

            self.record["training"] = save(learner, weights, folder, folder.model(name), vouch)
        return learner, weights

    def _forget_stale_dev_score(self) -> None:
        """A score that chose the checkpoint stays. Another must be of the dev set as it is now."""
        training, dev = self.record.get("training", {}), self.splits.dev_to_score
        if "dev_set" in training and training["dev_set"] != examples_digest(*dev.values()):
            training["dev_score"] = None

    def _lacks_dev_score(self) -> bool:
        return bool(self.splits.dev_to_score) and self.record.get("training", {}).get("dev_score") is None

    def _score_dev(self, learner: Learner, weights: Params) -> None:
        task, dev, predictions = self.task, self.splits.dev_to_score, []
        for code, part in dev.items():
            predicted = learner.predict_dev(weights, part, where := f"{task.name} dev {code}")
            announce(where, predicted.changes)
            predictions.append(predicted.values)
        score = dev_score(task, dev, predictions)
        log.info(f"{task.name}: dev {task.scorer.headline[0]} {-score if task.scorer.lower_is_better else score:.2f}.")
        self.record["training"] |= {"dev_score": score, "dev_set": examples_digest(*dev.values())}
        self.folder.write_record(task.name, self.record)

    def _pieces(self, learner: Learner, examples: Any, where: str) -> dict[str, float] | None:
        pieces = measure_pieces(learner, examples)
        if warning := unknown_warning(pieces):
            log.warning(f"{where}: {warning}")
        return pieces

    def _predict(self, learner: Learner, weights: Params, language: str) -> None:
        task, examples, started = self.task, self.splits.test[language], time.perf_counter()
        where = f"{task.name} {language}"
        predicted = learner.predict(weights, examples, where)
        predictions, changes = predicted.values, announce(where, predicted.changes)
        details: dict[str, Any] = predicted.details | {"examples": count(examples), "changes": changes}
        details["seconds"] = time.perf_counter() - started
        details |= {"pieces": pieces} if (pieces := self._pieces(learner, examples, where)) else {}
        if warning := collapse_warning(task.scorer.classes(predictions), is_trained=bool(self.splits.train)):
            details["warning"] = warning
        self._stored.add(language, predictions, details, predicted.probabilities)
        log.info(f"{where}: predicted {count(examples)} examples in {details['seconds']:.0f} s.")
