"""Values in a column of labels that are no classes: marks for "no label", scores, and several labels at once."""

import re
from collections import Counter
from collections.abc import Collection

from xflax.errors import UserError, excerpt
from xflax.formats.own.texts import AS_CLASSES, SEVERAL_LABELS

# SNLI's and OCNLI's, and that of Hugging Face's datasets.
_DASH, _MINUS_ONE = "-", ("-1", "\N{MINUS SIGN}1")
# What data frames and spreadsheets write where a number is missing.
_NO_NUMBER = re.compile(r"nan|n/?a|null|inf|#n/a|#[\w/]+[!?]", re.IGNORECASE)
# A mark is an exception. With this many examples and this share of them, it may be a class such as "other".
_MANY, _COMMON_SHARE = 20, 0.1
# Rarer than this, -1 is unlikely to be the third class beside 0 and 1.
_RARE_SHARE = 0.02
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_WHOLE = re.compile(r"[-+\N{MINUS SIGN}]?\d{1,100}")
_MOST_FRACTIONAL_CLASSES = 5
# A stray word does not turn scores into classes.
_NEARLY_ALL = 0.8
_BETWEEN_LABELS = re.compile(r"[,;|]|(?<=\d) (?=\d)")


def marks_among(found: Collection[str], trained: Counter[str], task: str) -> list[str]:
    """Which of the labels `found` mean "no label". `trained` decides it, so that all files are read alike."""
    return [label for label in sorted(found) if _may_be_mark(label) and _is_mark(label, trained, task)]


def _may_be_mark(label: str) -> bool:
    return label in (_DASH, *_MINUS_ONE) or bool(_NO_NUMBER.fullmatch(label))


def _is_mark(mark: str, trained: Counter[str], task: str) -> bool:
    others, count = [label for label in trained if not _may_be_mark(label)], trained[mark]
    if _NO_NUMBER.fullmatch(mark):  # Among words, "nan" may well be a language.
        if others and all(map(_NUMBER.fullmatch, others)):
            raise _class_or_mark(mark, trained, task)
        return False
    numbers = {int(label.replace("\N{MINUS SIGN}", "-")) for label in others if _WHOLE.fullmatch(label)}
    are_words = all(any(map(str.isalnum, label)) for label in others)
    if count and (len(others) < 2 or not are_words or (mark != _DASH and min(numbers, default=0) < 0)):
        return False  # As in - and +, or a scale from -2.
    is_clear = not (count >= _MANY and count > _COMMON_SHARE * trained.total())
    if mark != _DASH and numbers:
        if numbers == {0, 1} and count > _RARE_SHARE * trained.total():
            return False
        is_clear = is_clear and len(numbers) > 2 and numbers == set(range(len(numbers)))
    if not is_clear:
        raise _class_or_mark(mark, trained, task)
    return True


def _class_or_mark(mark: str, trained: Counter[str], task: str) -> UserError:
    count = trained[mark]
    extent = f"{count} of {trained.total()} training examples have" if count else "the model has not learnt"
    return UserError(
        f"{task}: the label {mark!r}, which {extent}, may be a class or may mark examples that have no label. "
        f'To leave those out, --set "Data.no_label=[{mark!r}]". If it is a class, --set "Data.no_label=[]".'
    )


def check_are_classes(counts: Counter[str], task: str) -> None:
    labels = sorted(counts)
    numbers = [label for label in labels if _NUMBER.fullmatch(label)]
    if len(numbers) > _NEARLY_ALL * len(labels):
        fractions = [label for label in numbers if not _WHOLE.fullmatch(label)]
        if fractions and (len(labels) > _MOST_FRACTIONAL_CLASSES or len(labels) == counts.total() > 2):
            raise UserError(
                f"{task}: the labels are {len(numbers)} different numbers, such as {fractions[0]}, which look like "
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
