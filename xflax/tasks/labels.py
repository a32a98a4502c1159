"""The labels of a task that lists none, taken from its data."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xflax.config import NO_MODEL
from xflax.errors import UserError, excerpt
from xflax.formats.examples import without_labels
from xflax.formats.own.texts import AS_CLASSES
from xflax.metrics.tag_schemes import UNTAGGED, is_span_tag
from xflax.models.hub import ModelFiles
from xflax.tasks.label_kinds import check_are_classes, marks_among
from xflax.tasks.own_scorers import OwnTags
from xflax.tasks.split_reader import ByLanguage, SplitReader

# Among this many examples, labels that hardly ever repeat are no classes.
_ENOUGH_EXAMPLES = 50


def settle_labels(reader: SplitReader, listed: tuple[str, ...], splits: dict[str, ByLanguage]) -> tuple[str, ...]:
    """The `listed` labels, or else those of the training data before any --limit. Respells `splits` in place."""
    name, are_tags, train = reader.task.name, reader.task.family.tags_words, splits["train"]
    for split, parts in splits.items():
        parts |= {code: _with_clear_tags(reader, part, f"{split} {code}") for code, part in parts.items()}
    if listed:
        found = () if are_tags else labels_in(example for part in train.values() for example in part)
        if strangers := [label for label in found if label not in listed]:
            raise UserError(f"{name}: the training label {strangers[0]!r} is not one of {_listed(listed)}.")
        return tuple(_rewritten(reader, Counter(listed)))
    whole = train | {code: reader.read("train", code) for code in train.keys() & {reader.source}}
    examples = [example for part in whole.values() for example in part]
    counts = _rewritten(reader, labels_in(examples) or _labels_without_training(reader, splits["test"]))
    data = reader.experiment.data
    if _has_one_class_each(reader):
        counts = _leave_out_unlabelled(reader, splits, counts, is_the_models=not train and bool(_models_labels(reader)))
        if train and not data.labels_are_classes:
            check_are_classes(counts, name)
    label_set = LabelSet(name, counts, are_tags=are_tags, merge=data.merge_labels, note=reader.supply.folder.note)
    if train:
        label_set.check_trainable(0 if data.labels_are_classes else len(examples))
    for split, parts in splits.items():
        parts |= {code: label_set.respelt(part, f"{split} {code}") for code, part in parts.items()}
    return label_set.labels


def trainable(reader: SplitReader, examples: list[Any]) -> list[Any]:
    """Those of a set that is not meant for training which a model can learn from."""
    marks: Sequence[str] = ()
    if _has_one_class_each(reader):
        marks = _marks(reader, labels_in(examples), labels_in(reader.read("train", reader.source) or ()))
    return [example for example in examples if reader.task.family.teaches(example) and example.label not in marks]


def _has_one_class_each(reader: SplitReader) -> bool:
    """And whether those come from the data."""
    task, family = reader.task, reader.task.family
    is_one = family.has_classes and family.prediction is str and not family.tags_words
    return is_one and not task.labels and not task.read_labels


def _marks(reader: SplitReader, found: Counter[str], trained: Counter[str]) -> Sequence[str]:
    given = reader.experiment.data.no_label
    return marks_among(found, trained, reader.task.name) if given is None else given


def _leave_out_unlabelled(
    reader: SplitReader, splits: dict[str, ByLanguage], counts: Counter[str], *, is_the_models: bool
) -> Counter[str]:
    """Of `splits`, in place. Gives the `counts` of the real classes."""
    name, is_told, note = reader.task.name, reader.experiment.data.no_label is not None, reader.supply.folder.note
    found = labels_in(example for parts in splits.values() for part in parts.values() for example in part)
    marks = _marks(reader, Counter(found.keys() - counts) if is_the_models else found + counts, counts)
    for split, parts in splits.items():
        for code, part in parts.items():
            kept = [example for example in part if example.label not in marks]
            listed = _listed([mark for mark in marks if mark in found])
            if not kept and not (is_told and split == "test"):
                raise UserError(
                    f"{name}: the labels of {split} {code} ({listed}) are none of the model's. To predict a test set "
                    f'with no score, remove the column or --set "Data.no_label={list(marks)}".'
                )
            if not kept:
                note(f"{split} {code}: every example has {listed} for no label, so there is no score")
            elif len(kept) < len(part):
                otherwise = "" if is_told else "; if that is a class, set Data.no_label = []"
                count = f"{len(part) - len(kept)} of {len(part)}"
                note(f"{split} {code}: {count} examples have {listed} for no label, and are left out{otherwise}")
            parts[code] = kept or without_labels(part)
    if not is_told and not is_the_models and counts.keys() == {"-1", "0", "1"}:
        note("-1 is read as a class beside 0 and 1; if it means no label, set Data.no_label = ['-1']")
    return Counter({label: count for label, count in counts.items() if label not in marks})


def _tag_reader(reader: SplitReader) -> OwnTags | None:
    """None for a benchmark's tags, or those that a user's scorer reads."""
    scorer, data = reader.task.scorer, reader.experiment.data
    return replace(scorer, tag_names=data.tag_names, bare_tags=data.bare_tags) if isinstance(scorer, OwnTags) else None


def _with_clear_tags(reader: SplitReader, examples: list[Any], where: str) -> list[Any]:
    if not (tags := _tag_reader(reader)):
        return examples
    new = tags.rewritten(labels_in(examples), where := f"{reader.task.name}, {where}")
    tags.check_clear(new.values(), where)
    return _relabelled(examples, new)


def _rewritten(reader: SplitReader, counts: Counter[str]) -> Counter[str]:
    if not (tags := _tag_reader(reader)):
        return counts
    return Counter(map(tags.rewritten(counts, reader.task.name).__getitem__, counts.elements()))


def _relabelled(examples: list[Any], new: Mapping[str, str]) -> list[Any]:
    def relabel(label: Any) -> Any:
        return label and (new[label] if isinstance(label, str) else tuple(new[tag] for tag in label))

    if all(old == label for old, label in new.items()):
        return examples
    return [replace(example, label=relabel(example.label)) for example in examples]


def _models_labels(reader: SplitReader) -> dict[str, str]:
    model = reader.experiment.model.name
    has_head = model != NO_MODEL and not reader.experiment.adapter.load_head
    return (has_head and ModelFiles(model).settings().get("id2label")) or {}


def _labels_without_training(reader: SplitReader, test: ByLanguage) -> Counter[str]:
    if named := _models_labels(reader):
        return Counter(label.removeprefix("LABEL_") for label in named.values())
    return labels_in(reader.read("train", reader.source) or (example for part in test.values() for example in part))


def labels_in(examples: Iterable[Any]) -> Counter[str]:
    found = (example.label for example in examples if example.label is not None)
    return Counter(item for label in found for item in ([label] if isinstance(label, str) else label))


class LabelSet:
    """With `merge`, spellings that differ only in case, width or a final full stop are one, spelt as it most often is.

    Among tags, that holds only for those of spans: in other tag sets, `a` and `A` may well differ.
    """

    def __init__(
        self, task: str, counts: Counter[str], *, are_tags: bool, merge: bool | None, note: Callable[[str], None]
    ) -> None:
        self._task, self._are_tags, self._merge, self._note = task, are_tags, merge, note
        self._spellings: dict[str, str] = {}
        for label in sorted(counts, key=lambda label: (-counts[label], label)):
            usual = self._spellings.setdefault(self._key(label), label)
            if usual != label and merge is None:
                raise self._one_or_two(f"{usual!r} ({counts[usual]} times)", f"{label!r} ({counts[label]})")
        self.labels = tuple(sorted(set(self._spellings.values()) - ({UNTAGGED} if are_tags else set())))

    def check_trainable(self, count: int) -> None:
        labels = self.labels
        if len(labels) < 2:
            raise UserError(f"{self._task}: the training data has only the label {_listed(labels)}; it needs two.")
        if not self._are_tags and count >= _ENOUGH_EXAMPLES and len(labels) > 0.9 * count:
            raise UserError(
                f"{self._task}: {count} training examples have {len(labels)} different labels, such as "
                f"{_listed(labels)}. These are texts or measurements, not classes. Check Columns.label, or "
                f"for scores use configs/custom/regress.gin. {AS_CLASSES}"
            )
        if self._are_tags and (twins := [tag for tag in labels if tag != tag.upper() and tag.upper() in labels]):
            self._note(f"the tags {twins[0]!r} and {twins[0].upper()!r} differ only in case, and are kept apart")

    def respelt(self, examples: list[Any], where: str) -> list[Any]:
        """A label that training lacks stays, and so counts as an error."""
        counts = labels_in(examples)
        known = {label: self._spellings.get(self._key(label), label) for label in counts}
        unknown = [label for label in counts if known[label] not in self.labels]
        if unknown and len(unknown) == len(counts) and not where.startswith("train"):
            raise UserError(
                f"{self._task}: the labels of {where} ({_listed(unknown)}) are none of the model's "
                f"({_listed(self.labels)}). Spell them alike, or remove the column if these are placeholders."
            )
        if strangers := [label for label in unknown if where.startswith(("dev", "test"))]:
            count = sum(counts[label] for label in strangers)
            self._note(
                f"{where}: {count} labels, such as {_listed(strangers)}, are never predicted and count as errors"
            )
        if not (changed := [label for label in counts if known[label] != label]):
            return examples
        if self._merge is None and not self._is_own_style(known):
            raise self._one_or_two(repr(known[changed[0]]), f"{changed[0]!r} ({counts[changed[0]]} in {where})")
        count = sum(counts[label] for label in changed)
        self._note(f"{where}: {count} labels are respelt, such as {changed[0]!r} as {known[changed[0]]!r}")
        return _relabelled(examples, known)

    def _is_own_style(self, known: Mapping[str, str]) -> bool:
        """Whether a file spells every label its own way, and each in one way: `positive` for a model's POSITIVE."""
        alike = [label for label in self.labels if label in known and label != "O" and label.lower() != label.upper()]
        return not alike and len(set(known.values())) == len(known) > 1

    def _one_or_two(self, first: str, second: str) -> UserError:
        return UserError(
            f"{self._task}: the labels {first} and {second} differ only in case, width or a final full stop. If they "
            "are one label, spell them alike or --set Data.merge_labels=True. If they are two, set it to False."
        )

    def _key(self, label: str) -> str:
        if self._merge is False or (self._are_tags and not is_span_tag(_folded(label))):
            return f" {label}"
        return merge_key(label)


def merge_key(label: str) -> str:
    """What the spellings that Data.merge_labels joins have in common."""
    folded = _folded(label)
    return folded.removesuffix(".") or folded


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(excerpt(label, 30) for label in labels[:5]) + (", …" if len(labels) > 5 else "")
