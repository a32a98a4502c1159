"""Any number of labels, or none, for a text or a pair of texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from xflax.config import Experiment
from xflax.errors import UserError, excerpt
from xflax.formats.delimited import name_key
from xflax.formats.own.label_lists import NAME_THE_SEPARATOR, joined_labels
from xflax.formats.own.label_sets import LabelledText, read_label_sets
from xflax.tasks.families.base import Pairs, Ranked, error, label_for, softmax
from xflax.tasks.families.whole_text import WholeText
from xflax.tasks.measured_scorers import LabelSetF1
from xflax.tasks.scorers import Scorer

if TYPE_CHECKING:
    from xflax.tasks.splits import Splits


class Multilabel(WholeText):
    name, example, scorer = "multilabel", LabelledText, LabelSetF1()
    objective = "xflax.learners.encoder.multilabel:Multilabel"
    has_classes = label_may_be_empty = True
    prediction = list
    read_own = staticmethod(read_label_sets)
    error_order = "the most missing and extra labels first"

    def check_example(self, example: Any, where: str) -> None:
        if example.label is not None and not (isinstance(example.label, tuple | list) and _are_names(example.label)):
            raise UserError(f"{where} has the label {example.label!r}. Its labels are a tuple of strings, or ().")

    def check_prediction(self, example: Any, value: Any, labels: Sequence[str], where: str) -> None:
        is_collection = hasattr(value, "__len__") and not isinstance(value, str | dict)
        if not (is_collection and _are_names(value)) or (labels and not set(value) <= set(labels)):
            wanted = f"a list of labels{' among ' + ', '.join(labels) if labels else ', as strings'}"
            raise UserError(f"{where}: the prediction {value!r} for example {example.id} is not {wanted}.")

    def inputs(self, example: Any) -> tuple[str, ...]:
        return super().inputs(replace(example, marked=None))

    def settle(self, task: str, splits: "Splits", experiment: Experiment) -> None:
        known = set(splits.labels)
        for split, parts in splits.by_name().items():
            for code, part in parts.items():
                _check_all_marked(f"{task}: {split} {code}", part[0].marked, splits.labels)
                strangers = {label for example in part for label in example.label or ()} - known
                for label in sorted(strangers) if experiment.columns.between_labels is None else ():
                    if joined_labels(label, known):
                        cause = f"{excerpt(label)} is no label of the model's, but its parts are"
                        raise UserError(f"{task}: in {split} {code}, {cause}. {NAME_THE_SEPARATOR}")
        super().settle(task, splits, experiment)

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        for one, predicted in zip(examples, predictions, strict=True):
            if wrong := len(set(one.label) ^ set(predicted)):
                sides = (", ".join(sorted(set(labels))) for labels in (one.label, predicted))
                yield -wrong, error(one.id, *sides, text=one.text, second=one.second)

    def shown(self, example: Any) -> dict[str, Any]:
        return super().shown(replace(example, marked=None))

    def label_pairs(self, gold: Any, predictions: Any) -> Pairs:
        return Counter(
            (label if label in right else None, label if label in found else None)
            for right, found in zip(gold, predictions, strict=True)
            for label in {*right, *found}
        )

    def distribution(self, logits: Any, labels: Sequence[str]) -> Any:
        return {label: softmax(np.array([logit, 0]))[0] for label, logit in zip(labels, logits, strict=True)}

    def stand_in(self, key: str, words: Sequence[str], labels: Sequence[str]) -> Any:
        chosen = tuple(sorted({label_for(word, labels) for word in words[:2]}))
        return LabelledText(key, "en", " ".join(words[:3]), " ".join(words[3:]), chosen)


def _check_all_marked(where: str, marked: Sequence[str] | None, labels: Sequence[str]) -> None:
    """A label that nobody judged would count as absent, and each prediction of it as an error."""
    keys = set(map(name_key, marked or labels))
    if lacking := [label for label in labels if name_key(label) not in keys]:
        shared = ", ".join(label for label in labels if label not in lacking)
        raise UserError(
            f"{where} has no column of 0 and 1 for the label {lacking[0]!r}. If no example has it, add one of zeros. "
            f'If it was not judged, leave it out everywhere: --set "Columns.label={shared!r}".'
        )


def _are_names(labels: Any) -> bool:
    return all(isinstance(label, str) and label for label in labels)
