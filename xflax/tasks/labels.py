"""The labels of a task that lists none, taken from its data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from xflax.config import NO_MODEL
from xflax.errors import UserError, excerpt
from xflax.models.hub import ModelFiles
from xflax.tasks.split_reader import ByLanguage, SplitReader

# CoNLL-U's mark for a word with no tag.
_UNTAGGED = "_"
_SPAN_TAG = re.compile(r"[BIESLU][-_].+|O", re.IGNORECASE)
_ENTITY_SIGN = re.compile(r"O|.+[-_]B")
# Among this many examples, labels that hardly ever repeat are no classes.
_ENOUGH_EXAMPLES = 50


def settle_labels(reader: SplitReader, listed: tuple[str, ...], splits: dict[str, ByLanguage]) -> tuple[str, ...]:
    """The `listed` labels, or else those of the training data before any --limit. Respells `splits` in place."""
    name, are_tags, train = reader.task.name, reader.task.family.tags_words, splits["train"]
    if listed:
        found = () if are_tags else labels_in(example for part in train.values() for example in part)
        if strangers := [label for label in found if label not in listed]:
            raise UserError(f"{name}: the training label {strangers[0]!r} is not one of {_listed(listed)}.")
        return listed
    whole = train | {code: reader.read("train", code) for code in train.keys() & {reader.source}}
    examples = [example for part in whole.values() for example in part]
    counts = labels_in(examples) or _labels_without_training(reader, splits["test"])
    label_set = LabelSet(name, counts, are_tags=are_tags, note=reader.supply.folder.note)
    if train:
        label_set.check_trainable(len(examples))
    for split, parts in splits.items():
        parts |= {code: label_set.respelt(part, f"{split} {code}") for code, part in parts.items()}
    return label_set.labels


def _labels_without_training(reader: SplitReader, test: ByLanguage) -> Counter[str]:
    model = reader.experiment.model.name
    named = model != NO_MODEL and ModelFiles(model).settings().get("id2label")
    if named and not reader.experiment.adapter.load_head:
        return Counter(label.removeprefix("LABEL_") for label in named.values())
    return labels_in(reader.read("train", reader.source) or (example for part in test.values() for example in part))


def labels_in(examples: Iterable[Any]) -> Counter[str]:
    found = (example.label for example in examples if example.label is not None)
    return Counter(item for label in found for item in ([label] if isinstance(label, str) else label))


class LabelSet:
    """Spellings that differ only in case, width or a final full stop are one label, spelt as it most often is.

    Among tags, that holds only for those of spans: in other tag sets, `a` and `A` may well differ.
    """

    def __init__(self, task: str, counts: Counter[str], *, are_tags: bool, note: Callable[[str], None]) -> None:
        self._task, self._are_tags, self._note = task, are_tags, note
        self._spellings: dict[str, str] = {}
        for label in sorted(counts, key=lambda label: (-counts[label], label)):
            self._spellings.setdefault(self._key(label), label)
        self.labels = tuple(sorted(set(self._spellings.values()) - ({_UNTAGGED} if are_tags else set())))

    def check_trainable(self, count: int) -> None:
        labels = self.labels
        if len(labels) < 2:
            raise UserError(f"{self._task}: the training data has only the label {_listed(labels)}; it needs two.")
        if not self._are_tags and count >= _ENOUGH_EXAMPLES and len(labels) > 0.9 * count:
            raise UserError(
                f"{self._task}: {count} training examples have {len(labels)} different labels, such as "
                f"{_listed(labels)}. These are texts or measurements, not classes. Check Columns.label."
            )
        if not self._are_tags:
            return
        bare = [tag for tag in labels if not _SPAN_TAG.fullmatch(tag)]
        if all(tag.isdecimal() for tag in labels):
            self._note("the tags are numbers, so F1 counts words and not entities; write them as B-PER, I-PER, O")
        elif bare and any(tag.upper().startswith(("B-", "I-")) for tag in labels):
            self._note(f"{len(bare)} tags, such as {_listed(bare)}, lack the B- or I- of the others")
        elif not {"B", "I"} & set(bare) and bare and any(map(_ENTITY_SIGN.fullmatch, labels)):
            self._note(f"tags such as {_listed(bare)} do not begin with B- or I-, so F1 counts words and not entities")
        elif twins := [tag for tag in labels if tag != tag.upper() and tag.upper() in labels]:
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
        count = sum(counts[label] for label in changed)
        self._note(f"{where}: {count} labels are respelt, such as {changed[0]!r} as {known[changed[0]]!r}")
        if self._are_tags:
            return [replace(example, label=tuple(map(known.get, example.label))) for example in examples]
        return [replace(example, label=known[example.label]) for example in examples]

    def _key(self, label: str) -> str:
        folded = unicodedata.normalize("NFKC", label).casefold()
        if self._are_tags and not _SPAN_TAG.fullmatch(folded):
            return f" {label}"
        return folded.removesuffix(".") or folded


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(excerpt(label, 30) for label in labels[:5]) + (", …" if len(labels) > 5 else "")
