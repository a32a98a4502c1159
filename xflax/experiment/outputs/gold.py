"""What other systems' outputs are scored against: a folder of labels, a run's, or a data folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from xflax.config import NO_MODEL, Adapter, Experiment, Model, Pretrain, Train
from xflax.errors import UserError
from xflax.experiment.digests import texts_digest
from xflax.formats.answer_table import bare_text
from xflax.formats.examples import Bitext
from xflax.formats.own.columns import clean_label
from xflax.formats.text import read_json, read_json_lines
from xflax.gin_files import load_experiments
from xflax.progress import log
from xflax.reporting.items import items_path
from xflax.tasks.registry import benchmark_of, task_of
from xflax.tasks.scoring import label_texts, language_file, write_labels
from xflax.tasks.splits import Splits, read_splits
from xflax.tasks.task import Task

_BESIDE_TEXT = ("second", "context", "question")


@dataclass(frozen=True)
class Items:
    """In the labels' order. A list is empty if it is not known."""

    ids: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    # Every text that some item gives the model, such as a pair's second one.
    inputs: frozenset[str] = frozenset()


@dataclass
class Gold:
    labels: Path
    # The run that the labels are of.
    run: Path | None = None
    # By task, for those that were read from data.
    splits: dict[str, Splits] = field(default_factory=dict)
    _read_with: dict[str, Experiment] = field(default_factory=dict)
    _items: dict[tuple[str, str], Items] = field(default_factory=dict)

    @classmethod
    def at(cls, folder: Path) -> "Gold":
        """`folder` holds labels, or has a sub-folder of that name."""
        if not folder.is_dir():
            raise UserError(f"{folder}: no such folder.")
        labels = folder / "labels" if (folder / "labels").is_dir() else folder
        is_runs = labels.name == "labels" and any((labels.parent / name).is_dir() for name in ("details", "records"))
        return cls(labels, labels.parent if is_runs else None)

    def read_data(self, experiment: Experiment) -> Splits:
        """Writes the labels of its test sets."""
        task, experiment = task_of(experiment), _untrained(experiment)
        benchmark_of(task.name).check(task, experiment)
        splits = self.splits[task.name] = read_splits(task, experiment)
        self._read_with[task.name] = experiment
        source = splits.facts.get("source_language")
        write_labels(label_texts(self.labels, task, splits.test, splits.partial_reasons, source))
        return splits

    def examples(self, experiment: Experiment, codes: Sequence[str]) -> tuple[dict[str, Any], bool | None] | None:
        """The test examples by language, and Run.quote_examples. A run's are read again, if they are still there."""
        name = experiment.task
        if name in self.splits:
            return {code: self.splits[name].test[code] for code in codes}, experiment.run.quote_examples
        if not self.run or not (self.run / "config.gin").exists():
            return None
        try:
            stored = self._experiment(name)
            stored = _untrained(replace(stored, data=replace(stored.data, download=False)))
            test = read_splits(task := task_of(stored), stored).test
            texts = self.stored(f"details/{name}.json")["texts"]
            is_same = all(
                texts_digest(test[code]) == texts[code]
                and task.scorer.format_gold(test[code]).encode()
                == language_file(self.labels, task, code, gold=True).read_bytes()
                for code in codes
            )
        except (ValueError, KeyError, OSError):
            is_same = False
        if not is_same:
            log.info(f"{name}: the data of {self.run} is not at hand, so the page lists no errors. --data gives them.")
            return None
        asked = experiment.run.quote_examples
        return {code: test[code] for code in codes}, stored.run.quote_examples if asked is None else asked

    def _experiment(self, task: str) -> Experiment:
        if task not in self._read_with:
            experiments = load_experiments([str(self.run / "config.gin")], imports=False) if self.run else []
            self._read_with[task] = {one.task: one for one in experiments}[task]
        return self._read_with[task]

    def merges_labels(self, task: str) -> bool:
        """Whether the labels were respelt by Data.merge_labels."""
        try:
            return bool(self._experiment(task).data.merge_labels)
        except (ValueError, KeyError, OSError):
            return False

    def classes(self, task: Task) -> Sequence[str]:
        """All that a model could predict, though a test set may lack some."""
        if task.name in self.splits:
            return self.splits[task.name].labels
        return self.stored(f"records/{task.name}.json").get("facts", {}).get("labels") or task.labels

    def stored(self, name: str) -> dict[str, Any]:
        """One of the run's JSON files. Empty if there is none."""
        content = read_json(self.run / name) if self.run and (self.run / name).exists() else {}
        return content if isinstance(content, dict) else {}

    def stored_items(self, task: str, language: str) -> list[dict[str, Any]]:
        if not self.run or not (path := items_path(self.run, task, language)).exists():
            return []
        records = [record for _, record in read_json_lines(path)]
        if not all(isinstance(record, dict) and "id" in record for record in records):
            raise UserError(f"{path}: each line should be a JSON object with an id. Run the run's command again.")
        return records

    def items(self, task: str, language: str) -> Items:
        """Read once, since each language's file may be checked against every other's texts."""
        if (task, language) not in self._items:
            self._items[task, language] = self._read_items(task, language)
        return self._items[task, language]

    def _read_items(self, task: str, language: str) -> Items:
        inputs: list[Any] = []
        if task not in self.splits:
            records = self.stored_items(task, language)
            pairs = [(record["id"], record.get("text") or "") for record in records]
            inputs = [record.get(name) for record in records for name in _BESIDE_TEXT]
        elif isinstance(examples := self.splits[task].test.get(language, ()), Bitext):
            pairs = list(examples.english.items())
        else:
            pairs = [(example.id, _text_of(example)) for example in examples]
            inputs = [getattr(example, name, None) for example in examples for name in _BESIDE_TEXT]
        texts = [bare_text(text) for _, text in pairs]
        every = frozenset(filter(None, [*texts, *map(bare_text, filter(None, inputs))]))
        return Items([clean_label(str(key)) for key, _ in pairs], texts, every)


def _untrained(experiment: Experiment) -> Experiment:
    """So that only test sets are read, and no model is looked for."""
    transfer = replace(experiment.transfer, after=None, shots=0)
    model, train = Model(name=NO_MODEL), Train(epochs=0)
    return replace(experiment, model=model, train=train, adapter=Adapter(), pretrain=Pretrain(), transfer=transfer)


def _text_of(example: Any) -> Any:
    return next((getattr(example, name) for name in ("text", "words", "question") if hasattr(example, name)), "")
