"""Reads and checks everything that a task needs, before any model is loaded."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xflax.benchmarks.xtreme.prepare import count_fault
from xflax.benchmarks.xtreme.prepared import count
from xflax.benchmarks.xtreme.supply import Supply, root_of
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.tasks.labels import settle_labels
from xflax.tasks.scorers import MinedPairs
from xflax.tasks.scoring import LIMITED
from xflax.tasks.shots import input_of, shots_for
from xflax.tasks.split_reader import ByLanguage, SplitReader
from xflax.tasks.task import Task


@dataclass
class Splits:
    train: ByLanguage = field(default_factory=dict)
    dev: ByLanguage = field(default_factory=dict)
    test: ByLanguage = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    hashes: dict[str, str] = field(default_factory=dict)
    # Why the scores will not be the benchmark's full ones.
    partial_reasons: list[str] = field(default_factory=list)
    # What was left out or is amiss without making the scores partial.
    notes: list[str] = field(default_factory=list)
    # What `xflax predict` must know once the data is gone.
    facts: dict[str, Any] = field(default_factory=dict)

    def describe(self, hashes: dict[str, str], notes: dict[str, bool], experiment: Experiment) -> None:
        """`notes` are what the readers said, and whether each makes the scores partial."""
        self.hashes = hashes
        for text, partial in notes.items():
            (self.partial_reasons if partial else self.notes).append(text)
        if experiment.run.limit is not None:
            self.partial_reasons.append(f"{LIMITED} {experiment.run.limit} examples of each split")
        if experiment.data.split != "test":
            self.partial_reasons.append(f"scored on the {experiment.data.split} split, not on test")

    def by_name(self) -> dict[str, ByLanguage]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


def data_root(experiment: Experiment) -> Path:
    return root_of(experiment.data)


def trains(task: Task, experiment: Experiment) -> bool:
    return task.family not in ("retrieve", "cloze") and experiment.train.total_steps(examples=1) > 0


def read_splits(task: Task, experiment: Experiment) -> Splits:
    supply = Supply(task, experiment.data)
    supply.folder.columns = experiment.columns
    reader = SplitReader(task, experiment, supply)
    splits = Splits(test=reader.test())
    if trains(task, experiment):
        splits.train = reader.train(list(splits.test))
        splits.dev = reader.dev_for_selection(splits.train)
    elif isinstance(task.scorer, MinedPairs):
        splits.dev = reader.labelled("dev", list(splits.test), "to tune the threshold on")
    if experiment.transfer.shots:
        splits.train |= shots_for(reader, list(splits.train), list(splits.test))
    _compare_counts(reader, splits)
    splits.labels = task.read_labels(supply.folder) if task.read_labels else task.labels
    splits.facts = {"source_language": reader.source}
    if task.family in ("classify", "tag"):
        splits.labels = settle_labels(reader, splits.labels, splits.by_name())
    if task.family == "classify":
        splits.facts["pairs"] = _has_pairs(reader, splits)
    if task.read_languages and splits.train and experiment.data.split == "test":
        _note_overlap(reader, splits)
    splits.facts["labels"] = list(splits.labels)
    splits.describe(supply.hashes(), supply.notes(), experiment)
    return splits


def read_training(task: Task, experiment: Experiment) -> tuple[ByLanguage, tuple[str, ...]]:
    """The training examples and the labels, with no need of a test set."""
    reader = SplitReader(task, experiment, Supply(task, experiment.data))
    train = reader.train([])
    return train, settle_labels(reader, task.labels, {"train": train}) if task.family != "span" else ()


def _compare_counts(reader: SplitReader, splits: Splits) -> None:
    """A cut file gives a plausible score, so a count that is not XTREME's is said."""
    tested = [] if reader.experiment.transfer.setting == "translate-test" else list(splits.test)
    for split, codes in ((reader.experiment.data.split, tested), ("train", splits.train.keys() & {"en"})):
        found = (count_fault(reader.task, split, code, count(reader.read(split, code))) for code in codes)
        if faults := [fault for fault in found if fault and fault not in reader.supply.notes()]:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            # Less training data is a choice; a score on other test examples is not the benchmark's.
            text = f"these are not XTREME's whole files: {'; '.join(faults[:3])}{more}"
            reader.supply.folder.note(text, partial=split != "train")


def _has_pairs(reader: SplitReader, splits: Splits) -> bool:
    parts = splits.by_name().items()
    kinds = {part[0].second is not None: f"{split} {code}" for split, by in parts for code, part in by.items()}
    if len(kinds) > 1:
        raise UserError(
            f"{reader.task.name}: {kinds[True]} has pairs of texts, but {kinds[False]} has single ones. "
            "Name their columns alike."
        )
    return True in kinds


def _note_overlap(reader: SplitReader, splits: Splits) -> None:
    seen = {input_of(example) for part in splits.train.values() for example in part}
    for code, part in splits.test.items():
        if again := sum(input_of(example) in seen for example in part):
            reader.supply.folder.note(f"{again} of the {len(part)} {code} test examples are in the training data too")
