"""Lines to rows of cells, as spreadsheets and scripts write them.

The csv module is not used: it lets one stray quote swallow the rows below, or drops the quotes of `"No," he said`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from xflax.errors import error_at
from xflax.formats.text import read_lines
from xflax.progress import log

# A line number, and the cells of the row that begins there.
Row = tuple[int, list[str]]

SEPARATORS = ("\t", ",", ";", "|")
# How many rows of title and the like may stand above a header.
MAX_TITLE_ROWS = 20
_SAMPLED_LINES = 200
_QUOTED = r'"(?:[^"]++|"")*+"'
_QUOTED_CELL = re.compile(f" *{_QUOTED} *")


def name_key(name: str) -> str:
    """What remains of a column's name without case, spaces and punctuation: "Sentence 1" is sentence_1."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def declared_separator(lines: list[str]) -> str | None:
    """Takes out the `sep=;` with which a file may tell Excel its separator."""
    if not lines or not (declared := re.fullmatch(r'"?sep=(.)"?', lines[0])):
        return None
    lines[0] = ""
    return declared[1]


def guess_separator(lines: Sequence[str]) -> str | None:
    """A tab if most lines have one, or else the separator that gives the most rows one width above 1."""
    sample = [line for line in lines[:_SAMPLED_LINES] if line.strip()]
    if sum("\t" in line for line in sample) > len(sample) / 2:
        return "\t"

    def regularity(separator: str) -> tuple[float, int]:
        rows = _quoted_rows(sample, separator)[0]
        width = usual_width(rows)
        return sum(len(cells) == width for _, cells in rows) / len(rows) if width > 1 else 0, width

    best = max(SEPARATORS, key=regularity)
    return best if regularity(best)[0] > 0.5 else None


def usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if rows else 0


def literal_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Quotes are text. Empty rows are left out."""
    numbered = enumerate(lines, 1)
    return [(number, line.split(separator)) for number, line in numbered if line.replace(separator, "").strip()]


def split_rows(path: Path, lines: Sequence[str], separator: str, width: int | None = None) -> list[Row]:
    """With CSV's quoting or without any, whichever leaves fewer rows of another width than `width`, or the usual."""
    literal = literal_rows(lines, separator)
    if not any('"' in line for line in lines):
        return literal
    quoted, has_strays = _quoted_rows(lines, separator)
    odd_literal, odd_quoted = (_odd_rows(rows, width or usual_width(rows)) for rows in (literal, quoted))
    if odd_literal != odd_quoted:
        return literal if odd_literal < odd_quoted else quoted
    if len(literal) == len(quoted):
        # Most TSV has no quoting, but a quoted first row says otherwise.
        return literal if has_strays and separator == "\t" and not literal[0][1][0].startswith('"') else quoted
    if has_strays:
        return literal
    starts = {number for number, _ in quoted}
    swallowed = next(number for number, _ in literal if number not in starts)
    if usual_width(quoted) == 1:  # Any line looks like a row of one column.
        log.warning(f"{path}: {len(literal) - len(quoted)} lines, first line {swallowed}, go on with a quoted cell.")
        return quoted
    raise error_at(
        path,
        max(number for number in starts if number < swallowed),
        f"a quote opens here and closes on a later line, yet line {swallowed} looks like a row of its own. If the "
        'quotes are text, write "a as """a". If this is one cell, take out its line break.',
    )


def split_line(line: str, separator: str) -> list[str]:
    return _quoted_rows([line], separator)[0][0][1] if line.replace(separator, "").strip() else []


def without_quoting(rows: list[Row]) -> list[Row]:
    """Of literal rows. Only if every quote follows CSV's rules, so that a stray quote never costs any text."""
    if all(_QUOTED_CELL.fullmatch(cell) for _, cells in rows for cell in cells if '"' in cell):
        return [(number, [_unquoted(cell) if '"' in cell else cell for cell in cells]) for number, cells in rows]
    return rows


def without_closing_separators(rows: list[Row], least: int) -> list[Row]:
    """Takes off the empty columns at the end, down to `least` columns."""
    while rows and all(len(cells) > least and not cells[-1].strip() for _, cells in rows):
        rows = [(number, cells[:-1]) for number, cells in rows]
    return rows


def read_cells(path: Path, *, keep_closing_blanks: bool = False) -> list[str]:
    """A file of one column: its lines, stripped, and without quotes or a separator that every one of them has."""
    cells = [line.strip() for line in read_lines(path, keep_closing_blanks=keep_closing_blanks)]
    for separator in ",;":
        filled = [cell for cell in cells if cell.strip(separator)]
        if len(filled) > 1 and all(cell.endswith(separator) for cell in filled):
            cells = [cell.removesuffix(separator) for cell in cells]
    if all(_QUOTED_CELL.fullmatch(cell) for cell in cells if cell):
        cells = [_unquoted(cell) if cell else cell for cell in cells]
    while cells and not cells[-1] and not keep_closing_blanks:
        cells.pop()
    return cells


def find_header(path: Path, rows: Sequence[Row], is_header: Callable[[list[str]], bool]) -> int | None:
    """The index of the first row whose name keys satisfy `is_header`."""
    for index, (number, cells) in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        if is_header([name_key(cell) for cell in cells]):
            if index:
                note_title(path, number)
            return index
    return None


def note_title(path: Path, header_line: int) -> None:
    log.info(f"{path}: the header is on line {header_line}; what stands above it is not read.")


def _odd_rows(rows: Sequence[Row], width: int) -> int:
    return sum(len(cells) != width for _, cells in rows)


def _unquoted(cell: str) -> str:
    return cell.strip(" ")[1:-1].replace('""', '"')


def _quoted_rows(lines: Sequence[str], separator: str) -> tuple[list[Row], bool]:
    """A cell is quoted only if its quote closes at its end. Also, whether any other cell holds a quote."""
    between, pad = re.escape(separator), "" if separator == " " else " *+"
    cell_pattern = re.compile(f"({pad}{_QUOTED}{pad})(?={between}|\n)|[^{between}\n]*")
    text = "".join(f"{line}\n" for line in lines)
    rows: list[Row] = []
    position, number, has_strays = 0, 1, False
    while position < len(text):
        start = position
        cells: list[str] = []
        while not cells or text[position - 1] != "\n":
            found = cell_pattern.match(text, position)
            assert found is not None
            cells.append(_unquoted(found[0]) if found[1] else found[0])
            has_strays |= not found[1] and '"' in found[0]
            position = found.end() + 1
        if text[start:position].replace(separator, "").strip():
            rows.append((number, cells))
        number += text.count("\n", start, position)
    return rows, has_strays
