"""Reads and checks everything that a task needs, before any model is loaded."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from xflax.config import Experiment
from xflax.errors import UserError
from xflax.formats.examples import Bitext, count, language_of
from xflax.tasks.labels import settle_labels
from xflax.tasks.registry import benchmark_of
from xflax.tasks.scoring import LIMITED
from xflax.tasks.shots import shots_for
from xflax.tasks.split_reader import ByLanguage, SplitReader
from xflax.tasks.supply import Supply
from xflax.tasks.task import Task


@dataclass
class Splits:
    train: ByLanguage = field(default_factory=dict)
    dev: ByLanguage = field(default_factory=dict)
    test: ByLanguage = field(default_factory=dict)
    # The dev sets of a run that chooses nothing on them. They are scored at the end, and do not decide the model.
    unused_dev: ByLanguage = field(default_factory=dict)
    # The examples of an earlier stage of training, and outputs that have no input, such as code to auto-encode.
    pretrain: list[Any] = field(default_factory=list)
    unpaired: list[Any] = field(default_factory=list)
    # The candidates that all tested languages' queries are ranked against.
    pool: list[Any] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    hashes: dict[str, str] = field(default_factory=dict)
    sources: dict[str, list[str]] = field(default_factory=dict)
    # Why the scores will not be the benchmark's full ones.
    partial_reasons: list[str] = field(default_factory=list)
    # What was left out or is amiss without making the scores partial.
    notes: list[str] = field(default_factory=list)
    # What `xflax predict` must know once the data is gone.
    facts: dict[str, Any] = field(default_factory=dict)

    def describe(self, supply: Supply, experiment: Experiment) -> None:
        self.hashes, self.sources = supply.hashes(), supply.sources()
        for text, partial in supply.notes().items():
            (self.partial_reasons if partial else self.notes).append(text)
        if experiment.run.limit is not None:
            self.partial_reasons.append(f"{LIMITED} {experiment.run.limit} examples of each split")
        if experiment.data.split != "test":
            self.partial_reasons.append(f"scored on the {experiment.data.split} split, not on test")

    def languages_read(self) -> list[str]:
        """Those of the texts themselves. Training's come first."""
        return list(dict.fromkeys([*self.train, *self.dev, *map(language_of, self.test.values())]))

    def by_name(self) -> dict[str, ByLanguage]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


def trains(task: Task, experiment: Experiment) -> bool:
    return task.family.trains and experiment.train.total_steps(examples=1) > 0


def read_splits(task: Task, experiment: Experiment) -> Splits:
    return benchmark_of(task.name).splits(task, experiment)


def choose_splits(task: Task, experiment: Experiment, supply: Supply) -> Splits:
    """As the transfer setting says."""
    task.family.check_settings(task.name, experiment)
    reader = SplitReader(task, experiment, supply)
    splits = Splits(test=reader.test() if experiment.is_tested else {})
    if task.read_pool and splits.test:
        splits.pool = task.read_pool(supply.folder, experiment.data.split)
    if trains(task, experiment):
        splits.train = reader.train(list(splits.test))
        splits.dev = reader.dev_for_selection(splits.train)
    elif task.family.tunes_on_dev(task.scorer):
        splits.dev = reader.labelled("dev", list(splits.test), "to tune the threshold on")
    is_in_one = experiment.transfer.setting == "in-language" and len(splits.train) == 1
    source = next(iter(splits.train)) if is_in_one else reader.source
    trained = list(splits.train)
    if experiment.transfer.shots and experiment.is_tested:
        splits.train |= shots_for(reader, list(splits.train), list(splits.test))
    _compare_counts(reader, splits)
    splits.labels = listed = task.read_labels(supply.folder) if task.read_labels else task.labels
    unsettled = dict(splits.train)
    if task.family.has_classes:
        splits.labels = settle_labels(reader, listed, splits.by_name())
    task.family.settle(task.name, splits, experiment)
    splits.facts = {"source_language": source, "labels": list(splits.labels)}
    splits.facts |= task.family.facts(task.name, splits)
    _mark_overlap(reader, splits)
    splits.describe(supply, experiment)
    if trained and not experiment.train.eval_every:
        _add_unused_dev(reader, splits, Splits(unsettled, labels=listed), trained)
    return splits


def _add_unused_dev(reader: SplitReader, splits: Splits, as_read: Splits, trained: list[str]) -> None:
    """The test score does not stand on it, so a fault in it is said, and stops nothing."""
    task, supply, known = reader.task, reader.supply, set(reader.supply.notes())
    try:
        as_read.dev = reader.dev_at_hand(trained)
        if as_read.dev and task.family.has_classes:
            settle_labels(reader, as_read.labels, as_read.by_name())
        task.family.settle(task.name, Splits(dev=as_read.dev, labels=splits.labels), reader.experiment)
    except UserError as error:
        splits.notes.append(f"the dev set is not scored: {str(error).removesuffix('.')}")
        return
    splits.unused_dev, splits.hashes, splits.sources = as_read.dev, supply.hashes(), supply.sources()
    splits.notes += [text for text in supply.notes() if text not in known and as_read.dev]


def read_training(task: Task, experiment: Experiment) -> tuple[ByLanguage, tuple[str, ...]]:
    """The training examples and the labels, with no need of a test set."""
    reader = SplitReader(task, experiment, benchmark_of(task.name).supply(task, experiment.data))
    train = reader.train([])
    return train, settle_labels(reader, task.labels, {"train": train}) if task.family.has_classes else ()


def _compare_counts(reader: SplitReader, splits: Splits) -> None:
    """A cut file gives a plausible score, so a count that is not the benchmark's is said."""
    name, benchmark = reader.task.name, benchmark_of(reader.task.name)
    tested = [] if reader.experiment.transfer.setting == "translate-test" else list(splits.test)
    is_in_language = reader.experiment.transfer.setting == "in-language"
    trained = [code for code in splits.train if is_in_language or code == reader.source]
    for split, codes in ((reader.experiment.data.split, tested), ("train", trained)):
        found = (benchmark.count_fault(name, split, code, count(reader.read(split, code))) for code in codes)
        if faults := [fault for fault in found if fault and fault not in reader.supply.notes()]:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            # Less training data is a choice; a score on other test examples is not the benchmark's.
            text = f"these are not {benchmark.name}'s whole files: {'; '.join(faults[:3])}{more}"
            reader.supply.folder.note(text, partial=split != "train")


def _mark_overlap(reader: SplitReader, splits: Splits) -> None:
    """A score on items that trained or chose the model is no test score, so it is marked wherever it is shown."""
    task, split = reader.task, reader.experiment.data.split
    benchmark, seen = benchmark_of(task.name), {"the training data": splits.train}
    if split == "test":
        seen["the dev set"] = splits.dev
    for where, parts in seen.items():
        # A benchmark's own files overlap a little, as for every published score. Only a mix-up of files is marked.
        is_official = bool(benchmark.counts) and benchmark.is_public
        if is_official and parts is splits.train and all(_is_whole(reader, code) for code in parts):
            continue
        inputs = {key for part in parts.values() for key in _inputs(task, part)}
        for code, part in splits.test.items() if inputs else ():
            again = [key in inputs for key in _inputs(task, part)]
            if sum(again) > (len(again) / 2 if is_official else 0):
                text = f"{sum(again)} of the {len(again)} {code} {split} examples are in {where} too"
                reader.supply.folder.note(text, partial=True)


def _is_whole(reader: SplitReader, code: str) -> bool:
    examples, name = reader.read("train", code), reader.task.name
    return not examples or not benchmark_of(name).count_fault(name, "train", code, len(examples))


def _inputs(task: Task, part: Any) -> Iterable[Any]:
    return part.foreign.values() if isinstance(part, Bitext) else map(task.family.inputs, part)
