"""One line of the check's table."""

import math
import re
from dataclasses import dataclass
from typing import Literal

_FOLDERS = re.compile(r"(?<![\w/.])~?(?:/[^/\s'\"]+)+/")
_LONGEST_NOTE = 300


@dataclass(frozen=True)
class Row:
    """A figure that has no limit is only `measured`."""

    name: str
    verdict: Literal["ok", "FAILED", "measured"]
    value: float | None = None
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""


def at_most(name: str, value: float, limit: float, unit: str = "") -> Row:
    if not math.isfinite(value):
        return Row(name, "FAILED", at_most=limit, note="the result is not a finite number")
    return Row(name, "ok" if value <= limit else "FAILED", value, unit, at_most=limit)


def failed(name: str, error: BaseException) -> Row:
    """The note names no folder, so that the table can be made public."""
    cause = str(error).strip().partition("\n")[0]
    note = cause if isinstance(error, CheckError) else f"{type(error).__name__}: {cause}"
    return Row(name, "FAILED", note=_FOLDERS.sub(".../", note)[:_LONGEST_NOTE])


class CheckError(Exception):
    """A check could not give its figure."""
