"""Equality of strings after tidying: plain text, and the LaTeX answers of the MATH data set."""

import operator
import re
import string
from collections.abc import Iterable, Sequence

import regex

from xflax.errors import UserError


def exact_match(
    predictions: Sequence[str],
    references: Sequence[str],
    *,
    regexes_to_ignore: Sequence[str] | None,
    ignore_case: bool,
    ignore_punctuation: bool,
    ignore_numbers: bool,
    ascii_only: bool,
) -> dict[str, float]:
    patterns = []
    for index, pattern in enumerate(regexes_to_ignore or ()):
        try:
            patterns.append(re.compile(pattern))
        except re.error as error:
            raise UserError(f"regexes_to_ignore[{index}]: {pattern!r} is not a regular expression: {error}.") from None
    removed = str.maketrans("", "", string.punctuation * ignore_punctuation + string.digits * ignore_numbers)
    beyond_ascii = "" if ascii_only else r"\p{P}" * ignore_punctuation + r"\p{Nd}" * ignore_numbers

    def tidy(texts: Iterable[str]) -> Iterable[str]:
        for pattern in patterns:
            texts = [pattern.sub("", text) for text in texts]
        texts = map(str.lower, texts) if ignore_case else texts
        if beyond_ascii:
            texts = [text if text.isascii() else regex.sub(f"[{beyond_ascii}]", "", text) for text in texts]
        return [text.translate(removed) for text in texts] if removed else texts

    return {"exact_match": sum(map(operator.eq, tidy(predictions), tidy(references))) / len(references)}


# Applied in order, as in the data set's own scorer.
_BEFORE_UNITS = (
    ("\n", ""),
    (r"\!", ""),
    ("\\\\", "\\"),
    ("tfrac", "frac"),
    ("dfrac", "frac"),
    *((noise, "") for noise in (r"\left", r"\right", r"^{\circ}", r"^\circ", r"\$")),
)
_AFTER_UNITS = (*[(r"\%", "")] * 2, (" .", " 0."), ("{.", "{0."))
_INTEGER_RATIO = re.compile(r"(0|-?[1-9][0-9]*)/(0|-?[1-9][0-9]*)")


def competition_math(predictions: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    return {"accuracy": sum(map(_same_answer, predictions, references)) / len(references)}


def _same_answer(prediction: str, reference: str) -> bool:
    if prediction == reference:
        return True
    tidied = _tidy_latex(prediction)
    return tidied is not None and tidied == _tidy_latex(reference)


def _tidy_latex(text: str) -> str | None:
    """None where the scorer gives up and compares the raw strings: two units, or a command with no argument."""
    for old, new in _BEFORE_UNITS:
        text = text.replace(old, new)
    text, *units = text.split(r"\text{ ")
    for old, new in _AFTER_UNITS:
        text = text.replace(old, new)
    text = "0" + text if text.startswith(".") else text
    sides = text.split("=")
    before, *roots = (sides[1] if len(sides) == 2 and len(sides[0]) <= 2 else text).split(r"\sqrt")
    if len(units) > 1 or "" in roots:
        return None
    text = r"\sqrt".join([before, *map(_braced, roots)]).replace(" ", "")
    before, *fractions = text.split(r"\frac")
    cut_short = next((part for part in fractions if len(part) < 2 and part != "{"), None)
    if cut_short == "":
        return None
    if cut_short is None:
        parts = (part if part[0] == "{" else _braced(part[0]) + _braced(part[1:]) for part in fractions)
        text = r"\frac".join([before, *parts])
    ratio = _INTEGER_RATIO.fullmatch("1/2" if text == "0.5" else text)
    return rf"\frac{{{ratio[1]}}}{{{ratio[2]}}}" if ratio else text


def _braced(argument: str) -> str:
    return argument if argument[0] == "{" else f"{{{argument[0]}}}{argument[1:]}"
