"""Code as MCoNaLa's submissions hold it, one item a line, and as JSON Lines, which lose nothing."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from xflax.errors import UserError
from xflax.formats.code_pairs import read_records, text_field

FORMAT = 1
_LINE_END = re.compile(r"\r\n?|\n")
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
    """Line ends become a backslash and `n`. What no text file can hold is written as Python would escape it."""
    return _LINE_END.sub(r"\\n", code).replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def from_line(line: str) -> str:
    """The likeliest code behind a line: a backslash and `n` is a line feed, except in a one-line string."""
    return _PIECE.sub(lambda piece: piece["short"] or piece[0].replace("\\n", "\n"), line)


def format_snippets(snippets: Iterable[str]) -> str:
    return "".join(json.dumps({"format": FORMAT, "snippet": snippet}) + "\n" for snippet in snippets)


def read_snippets(path: Path) -> list[str]:
    """Reads the benchmark's own files too."""
    snippets = []
    for where, record in read_records(path):
        if record.get("format", FORMAT) != FORMAT:
            raise UserError(f"{where}: is in format {record['format']!r}, and this xflax reads {FORMAT}. Upgrade it.")
        snippets.append(text_field(where, record, "snippet"))
    return snippets
