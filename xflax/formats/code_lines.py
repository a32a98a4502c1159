"""Code as MCoNaLa's submissions hold it, one item a line, and as JSON Lines, which lose nothing."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xflax.errors import UserError
from xflax.formats.code_pairs import text_field
from xflax.formats.text import read_records

FORMAT = 1
_LINE_END = re.compile(r"\r\n?|\n")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# What is looked at to tell a written line feed from the same two characters in a string. A comment's quotes open none.
_PIECE = re.compile(
    r"""
    (?P<long> '''.*?''' | \"\"\".*?\"\"\" )
    | (?P<short> '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*" )
    | \#(?:(?!\\n).)* | \\n
    """,
    re.VERBOSE,
)


def to_line(code: str) -> str:
    """Line ends become a backslash and `n`. What no text file can hold becomes U+FFFD."""
    return _NOT_TEXT.sub("\ufffd", _LINE_END.sub(r"\\n", code))


def from_line(line: str) -> str:
    """The likeliest code behind a line: a backslash and `n` is a line feed, except in a one-line string."""
    return _PIECE.sub(lambda piece: piece["short"] or piece[0].replace("\\n", "\n"), line)


def format_snippets(snippets: Iterable[str]) -> str:
    return "".join(json.dumps({"format": FORMAT, "snippet": snippet}) + "\n" for snippet in snippets)


def read_snippets(path: Path) -> list[str]:
    """Reads the benchmark's own files too, and bare JSON strings."""
    return [_snippet(f"{path}, {place}", record) for place, record in read_records(path)]


def _snippet(where: str, record: Any) -> str:
    if isinstance(record, dict) and record.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise UserError(f"{where}: is in format {record['format']!r}, and this xflax reads {FORMAT}. Upgrade it.")
    return record if isinstance(record, str) else text_field(where, record, "snippet")
