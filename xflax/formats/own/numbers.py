"""A column of numbers as people write them: with a decimal point or comma, and perhaps with marks between thousands."""

import math
import re
from collections.abc import Sequence
from typing import Any

from xflax.errors import UserError, excerpt

_NAMES = {".": "point", ",": "comma"}
_OTHER = {".": ",", ",": "."}
# Typographic, wide and Arabic forms of the signs and marks. Not NFKC, by which 10³ is 103.
_PLAIN = str.maketrans("−–－．，٫٬’\u00a0\u2009\u202f", "---.,.''   ")
# By decimal mark.
_FORMS = {
    mark: re.compile(
        rf"[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
        rf"|[-+]?(?!0)\d{{1,3}}([{other} '])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?"
    )
    for mark, other in _OTHER.items()
}


def read_numbers(path: object, cells: Sequence[tuple[str, Any]]) -> list[float]:
    """Of (place, value) pairs. Whether 1,234 is above a thousand is taken from the other cells, or else refused."""
    readings = [_readings(f"{path}, {place}", value) for place, value in cells]
    # A cell that can be read in only one way shows the file's decimal mark, and perhaps that it marks thousands too.
    clear = [
        (mark, str(value)) for (_, value), one in zip(cells, readings, strict=True) for mark in one if len(one) < 2
    ]
    marks, has_groups = {mark for mark, _ in clear}, any(_OTHER[mark] in text for mark, text in clear)
    # Nothing else shows it, but 1.200 beside 950 looks like more than a thousand.
    if not marks and not any(re.fullmatch(r"\s*-?\d{3}\s*", value) for _, value in cells):
        marks = {"."}
    numbers = []
    for (place, value), one in zip(cells, readings, strict=True):
        written = min(one, key=lambda mark: abs(one[mark]))
        if len(set(one.values())) == 1 or marks == {written}:
            numbers.append(one[written])
        elif len(marks) == 1 and has_groups:
            numbers.append(one[_OTHER[written]])
        else:
            raise UserError(
                f"{path}, {place}: the {_NAMES[written]} in {excerpt(value)} may mark decimals or thousands, and the "
                f"other rows do not settle which. Write it as {one[written]:.4f} or as {one[_OTHER[written]]:.0f}."
            )
    return numbers


def is_number(value: Any) -> bool:
    return bool(_by_mark(value))


def _readings(where: str, value: Any) -> dict[str, float]:
    if not (found := _by_mark(value)):
        raise UserError(f"{where}: {excerpt(str(value))} is not a number. Write one such as 3.5 or 3,5, with no unit.")
    return found


def _by_mark(value: Any) -> dict[str, float]:
    """What it is under each decimal mark that it can be read with."""
    text = str(value).translate(_PLAIN).strip()
    found = {
        mark: float(re.sub(f"[{_OTHER[mark]} ']", "", text).replace(mark, "."))
        for mark in (_FORMS if isinstance(value, str) else ".")
        if _FORMS[mark].fullmatch(text)
    }
    return {mark: number for mark, number in found.items() if math.isfinite(number)}
