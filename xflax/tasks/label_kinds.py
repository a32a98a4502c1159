"""Values in a column of labels that are no classes: marks for "no label", scores, and several labels at once."""

import re
from collections import Counter
from collections.abc import Collection

from xflax.errors import UserError, excerpt
from xflax.formats.own.texts import AS_CLASSES, SEVERAL_LABELS

# SNLI's and OCNLI's, and that of Hugging Face's datasets.
USUAL_MARKS = ("-", "-1")
# A mark is an exception. With this many examples and this share of them, it may be a class such as "other".
_MANY, _COMMON_SHARE = 20, 0.1
# Rarer than this, -1 is unlikely to be the third class beside 0 and 1.
_RARE_SHARE = 0.02
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_WHOLE = re.compile(r"[-+]?\d+")
_MOST_FRACTIONAL_CLASSES = 5
_BETWEEN_LABELS = re.compile(r"[,;|]|(?<=\d) (?=\d)")


def marks_among(found: Collection[str], trained: Counter[str], task: str) -> list[str]:
    """Which of the labels `found` mean "no label". `trained` decides it, so that all files are read alike."""
    return [mark for mark in USUAL_MARKS if mark in found and _is_mark(mark, trained, task)]


def _is_mark(mark: str, trained: Counter[str], task: str) -> bool:
    others, count = trained.keys() - USUAL_MARKS, trained[mark]
    numbers = {int(label) for label in others if _WHOLE.fullmatch(label) and len(label) < 10}
    are_words = all(any(map(str.isalnum, label)) for label in others)
    if count and (len(others) < 2 or not are_words or (mark == "-1" and min(numbers, default=0) < 0)):
        return False  # As in - and +, or a scale from -2.
    is_clear = not (count >= _MANY and count > _COMMON_SHARE * trained.total())
    if mark == "-1" and numbers:
        if numbers == {0, 1} and count > _RARE_SHARE * trained.total():
            return False
        is_clear = is_clear and len(numbers) > 2 and numbers == set(range(len(numbers)))
    if not is_clear:
        extent = f"{count} of {trained.total()} training examples have" if count else "the model has not learnt"
        raise UserError(
            f"{task}: the label {mark!r}, which {extent}, may be a class or may mark examples that have no label. "
            f'To leave those out, --set "Data.no_label=[{mark!r}]". If it is a class, --set "Data.no_label=[]".'
        )
    return True


def check_are_classes(counts: Counter[str], task: str) -> None:
    labels = sorted(counts)
    if all(map(_NUMBER.fullmatch, labels)):
        fractions = [label for label in labels if not _WHOLE.fullmatch(label)]
        if fractions and (len(labels) > _MOST_FRACTIONAL_CLASSES or len(labels) == counts.total() > 2):
            raise UserError(
                f"{task}: the labels are {len(labels)} different numbers, such as {fractions[0]}, which look like "
                f"scores. To predict a score, use configs/custom/regress.gin. {AS_CLASSES}"
            )
        return
    parts = {label: [part.strip(" '\"[](){}") for part in _BETWEEN_LABELS.split(label)] for label in labels}
    parts = {label: list(filter(None, found)) for label, found in parts.items()}
    alone = {found[0] for found in parts.values() if len(found) == 1}
    seen: set[frozenset[str]] = set()
    for label, found in parts.items():
        # Its parts are labels too, or another label has the same ones in another order.
        if len(found) > 1 and (alone.issuperset(found) or frozenset(found) in seen):
            raise UserError(f"{task}: {excerpt(label)} {SEVERAL_LABELS}")
        seen.add(frozenset(found))
