"""One task, from data to prediction files. Whatever a run folder already holds is not done again."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from xflax import files
from xflax.benchmarks.mconala.splits import CodeSplits, read_code_splits
from xflax.benchmarks.xtreme.prepared import is_labelled, without_labels
from xflax.config import NO_MODEL, Adapter, Experiment
from xflax.errors import UserError
from xflax.experiment import environment
from xflax.experiment.code_engine import CodeEngine
from xflax.experiment.code_training import CodeTraining
from xflax.experiment.dropping import drop_study, without_adapters
from xflax.experiment.engine import Engine, announce
from xflax.experiment.finetune import Finetuning
from xflax.experiment.identity import examples_digest, training_fingerprint
from xflax.experiment.retrieval import Retrieval
from xflax.experiment.run_folder import RunFolder
from xflax.formats.text import join_lines
from xflax.learners.encoder.adapting import Adapting
from xflax.models.adapters import switched_off
from xflax.models.hub import ModelFiles
from xflax.models.params import Params
from xflax.models.pretrained import Pretrained
from xflax.progress import log
from xflax.runtime import hosts, preemption
from xflax.runtime.layout import Layout
from xflax.tasks.registry import find_task
from xflax.tasks.scoring import PARTIAL_NOTE, language_file
from xflax.tasks.splits import read_splits

# Fewer equal predictions than this are no sign of a collapse.
_COLLAPSE_MINIMUM = 10


class TaskRun:
    def __init__(self, experiment: Experiment, folder: RunFolder, layout: Layout) -> None:
        self.experiment, self.folder, self.layout = experiment, folder, layout
        task = find_task(experiment.task)
        self.splits = (read_code_splits if task.family == "generate" else read_splits)(task, experiment)
        self.task = replace(task, labels=self.splits.labels)
        hosts.check_same(f"{self.task.name} data", self.splits.hashes)
        self.record = folder.read_record(self.task.name) if folder.has_work(self.task.name) else {}
        folder.check_unchanged(self.task.name, "data", self.record.get("data", {}), self.splits.hashes)
        # An added file changes no hash, yet it may add training examples or reorder test ones.
        examples = {
            f"the {code} test set": examples_digest(without_labels(part)) for code, part in self.splits.test.items()
        }
        examples["the training set"] = examples_digest(*self.splits.train.values())
        if isinstance(self.splits, CodeSplits):
            examples["the training set"] = examples_digest(
                self.splits.train, self.splits.pretrain, self.splits.monolingual
            )
        if self.splits.train:
            examples["the dev set"] = examples_digest(*self.splits.dev.values())
        folder.check_unchanged(self.task.name, "examples", self.record.get("examples", {}), examples)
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
        folder.write(self._write_labels)
        if not pending:
            log.info(f"{task.name}: already finished.")
            folder.write_record(task.name, self.record)
            return
        if isinstance(self.splits, CodeSplits):
            writer = CodeEngine(task, self.experiment, self.layout, self.splits.corpus)
            if not self.splits.train and writer.system.is_untrained:
                raise UserError(
                    f"Model.name is {self.experiment.model.name!r}, which is not a trained "
                    f"{self.experiment.generate.system}, so it cannot write code. Set Train.epochs above 0, or give "
                    "--model a run's checkpoints/<task>/model."
                )
            self._record_machine(writer.precision)
            weights = self._weights(writer)
            for language in pending:
                self._predict(writer, weights, language)
            return
        engine = Engine(task, self.experiment, self.layout, self._languages_read()[0])
        self._check(engine, pending)
        self._record_machine(engine.precision)
        weights, dropped = self._weights(engine), cast(tuple[int, ...], self.experiment.cloze.drop_layers)
        for language in pending:
            reader, swapped = engine.in_language(self._read_as(language), weights)
            self._predict(reader, switched_off(swapped, dropped), language)

    def _read_as(self, language: str) -> str:
        return "en" if self.experiment.transfer.setting == "translate-test" else language

    def _languages_read(self) -> list[str]:
        """Training's come first."""
        return [*self.splits.train, *self.splits.dev, *map(self._read_as, self.splits.test)]

    def _write_labels(self) -> None:
        """The labels of just the examples that this run predicts, for `xflax score`."""
        task, labels = self.task, self.folder.labels
        note = labels / task.name / PARTIAL_NOTE
        if self.splits.partial_reasons:
            files.write_text(note, join_lines(self.splits.partial_reasons))
        else:
            note.unlink(missing_ok=True)
        for language in task.languages or self.splits.test:
            examples, path = self.splits.test.get(language), language_file(labels, task, language, gold=True)
            if examples is not None and is_labelled(examples):
                files.write_text(path, task.scorer.format_gold(examples))
            else:
                path.unlink(missing_ok=True)

    def _check(self, engine: Engine, languages: Sequence[str]) -> None:
        """Finds now what would otherwise fail, or give a meaningless score, after hours of training."""
        name, family = self.experiment.model.name, engine.family
        for language in languages:
            engine.tokenizer.pieces(["a"], self._read_as(language))
        if self.experiment.cloze.drop_study and not all(map(is_labelled, self.splits.test.values())):
            raise UserError("The drop study measures accuracy, so it needs answers: see `xflax cloze build`.")
        has_head = self.splits.train or self.experiment.adapter.load_head or family.head in (None, "masked")
        if not has_head and engine.pretrained.head_rows(family.head, family.labels) is None:
            raise UserError(
                f"{name} has no fine-tuned {family.head} head with the labels {', '.join(family.labels)}, so it "
                f"cannot predict {self.task.name} untrained. Set Train.epochs above 0, or give another --model. "
                "A head beside an adapter loads with Adapter.load_head = True."
            )

    def _record_machine(self, precision: str) -> None:
        self.record["model"]["precision"] = precision
        self.record |= environment.describe(self.layout)
        self.folder.write_record(self.task.name, self.record)

    def _check_weights(self) -> None:
        name, hashes = self.experiment.model.name, {}
        if self.task.family != "generate":
            hashes = Adapting(self.task, self.experiment, Pretrained(name)).hashes(self._languages_read())
        if name != NO_MODEL:
            hashes["weights_sha256"] = ModelFiles(name).weights_hash()
        hosts.check_same("model weights", hashes)
        earlier = {key: value for key, value in self.record.get("model", {}).items() if key in hashes}
        self.folder.check_unchanged(self.task.name, "model weights", earlier, hashes)
        self.record["model"] = self.record.get("model", {}) | {"name": name, **hashes}

    def fingerprint(self) -> str:
        """Equal for tasks whose training would give the same weights."""
        digests = [self.record["examples"][f"the {split} set"] for split in ("training", "dev")]
        return training_fingerprint(self.experiment, self.task.family, self.task.labels, digests)

    def _weights(self, engine: Engine | CodeEngine) -> Params:
        name, folder = self.task.name, self.folder
        if not self.splits.train:
            return engine.load_weights()
        fingerprint = self.fingerprint()
        # XQuAD and MLQA train on the same data in the same way, so one model serves both.
        for owner in self.experiment.run.tasks:
            training = folder.read_record(owner).get("training", {}) if folder.has_model(owner) else {}
            # The folder has vouched for a task's own model, whose fingerprint also covers settings that it ignores.
            if training and (owner == name or training.get("fingerprint") == fingerprint):
                log.info(f"{name}: using the model already trained for {owner}.")
                self.record["training"] = training
                return engine.load_weights(folder.model(owner))
        finetuning = (
            Finetuning(engine, self.splits)
            if isinstance(engine, Engine)
            else CodeTraining(engine, cast(CodeSplits, self.splits))
        )
        with preemption.deferred():
            weights, training = finetuning.run(folder)
            self.record["training"] = {"task": name, "fingerprint": fingerprint, **training}
            folder.write_record(name, self.record)
            finetuning.save(weights, folder)
        return weights

    def _predict(self, engine: Engine | CodeEngine, weights: Params, language: str) -> None:
        task, examples, started = self.task, self.splits.test[language], time.perf_counter()
        where = f"{task.name} {language}"
        details: dict[str, Any] = {}
        if isinstance(engine, CodeEngine):
            (predictions, changes), count = engine.answer(weights, examples, where), len(examples)
        elif task.family == "retrieve":
            retrieval = Retrieval(engine, weights)
            predictions, details = retrieval.predict(examples, self.splits.dev.get(language))
            changes, count = retrieval.changes, len(examples.english)
        else:
            encoded = engine.encode(examples)
            predictions = engine.predict(weights, examples, encoded, where)
            changes, count = encoded.changes, len(examples)
            if task.family == "masked":
                plain = engine.predict(without_adapters(engine, weights), examples, encoded, f"{where}, no adapter")
                predictions["loss_without_adapter"] = plain["loss"]
                predictions["by_text"]["loss_without_adapter"] = plain["by_text"]["loss"]
            if self.experiment.cloze.drop_study:
                details = drop_study(engine, weights, examples, encoded, predictions)
        details |= {
            "examples": count,
            "changes": announce(where, changes),
            "seconds": time.perf_counter() - started,
        }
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
        path = language_file(self.folder.predictions, task, language)

        def write() -> None:
            for suffix, text in task.scorer.companions(predictions):
                files.write_text(path.with_suffix(f".{suffix}"), text)
            files.write_text(path, task.scorer.format(predictions))

        self.folder.write(write)
        log.info(f"{where}: predicted {count} examples in {details['seconds']:.0f} s.")
