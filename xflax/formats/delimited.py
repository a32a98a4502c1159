"""Lines to rows of cells, as spreadsheets and scripts write them."""

import csv
import io
import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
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
_FIELD_LIMIT_LOCK = threading.Lock()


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
        rows = _csv_rows(sample, separator)[0]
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


def split_rows(
    path: Path, lines: Sequence[str], separator: str, width: int | None = None, *, has_quoting: bool | None = None
) -> list[Row]:
    """With CSV's quoting or without any. Unless told, whichever leaves fewer rows of another width than `width`."""
    literal = literal_rows(lines, separator)
    if has_quoting is False or not any('"' in line for line in lines):
        return literal
    quoted, has_strays = _csv_rows(lines, separator)
    if has_quoting:
        return quoted
    odd_literal, odd_quoted = (_odd_rows(rows, width or usual_width(rows)) for rows in (literal, quoted))
    # Most TSV has no quoting, but a quoted first row says otherwise.
    may_be_text = len(literal) > len(quoted) or (separator == "\t" and not literal[0][1][0].startswith('"'))
    if odd_literal < odd_quoted or (odd_literal == odd_quoted and has_strays and may_be_text):
        return literal
    starts, width = dict(quoted), width or usual_width(quoted)
    if width == 1:
        # No row can be too wide, so it takes quotes around every cell, or around a comma, to show a quoted file.
        enclosed = [cells[0] for number, cells in quoted if lines[number - 1].startswith('"')]
        is_csv = len(enclosed) == len(quoted) > 1 or any("," in cell or '"' in cell for cell in enclosed)
    else:
        is_csv = separator != "\t"
    for (number, above), (below, cells) in pairwise(literal):
        if number in starts and below not in starts and len(above) == len(cells) == width:
            doubt = f"a quote opens here and closes on a later line, yet line {below} looks like a row of its own."
            if has_strays or not (odd_quoted < odd_literal or is_csv):
                remedy = "In your own data, --set Columns.quoted=True if this is one cell, or False if quotes are text."
                raise error_at(path, number, f'{doubt} {remedy} Or take out the line break, or write "a as """a".')
            log.warning(f"{path}, line {number}: {doubt} Such lines are read as part of the quoted cell.")
            break
    return quoted


def split_line(line: str, separator: str) -> list[str]:
    return next((cells for _, cells in _csv_rows([line], separator)[0]), [])


def quoted_cell(cell: str) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="").writerow([cell])
    return text.getvalue()


def without_quoting(rows: list[Row]) -> list[Row]:
    """Of literal rows. Only if every quote follows CSV's rules, so that a stray quote never costs any text."""
    if any('"' in cell and unquoted(cell) == cell for _, cells in rows for cell in cells):
        return rows
    return [(number, list(map(unquoted, cells))) for number, cells in rows]


def without_closing_separators(rows: list[Row], least: int) -> list[Row]:
    """Takes off the empty columns at the end, down to `least` columns."""

    def spare(cells: list[str]) -> int:
        return next((count for count, cell in enumerate(reversed(cells[least:])) if cell.strip()), len(cells[least:]))

    count = min((spare(cells) for _, cells in rows), default=0)
    return [(number, cells[:-count]) for number, cells in rows] if count else rows


def read_cells(path: Path, *, keep_closing_blanks: bool = False) -> list[str]:
    """A file of one column: its lines, stripped, and without quotes or a separator that every one of them has."""
    cells = [line.strip() for line in read_lines(path, keep_closing_blanks=keep_closing_blanks)]
    for separator in ",;":
        filled = [cell for cell in cells if cell.strip(separator)]
        if len(filled) > 1 and all(cell.endswith(separator) for cell in filled):
            cells = [cell.removesuffix(separator) for cell in cells]
    if all(unquoted(cell) != cell for cell in cells if cell):
        cells = list(map(unquoted, cells))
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


def unquoted(cell: str) -> str:
    cells = _csv_row([cell.strip(" ")], range(1), "\0")[0] if cell.lstrip(" ").startswith('"') else []
    return cells[0] if cells else cell


def _was_stray(cell: str, written: Sequence[str]) -> bool:
    return '"' in cell and quoted_cell(cell) not in "\n".join(written)


def _csv_rows(lines: Sequence[str], separator: str) -> tuple[list[Row], bool]:
    """Also, whether any quote is text. A line that begins no valid row is split at every separator."""
    rows, start, failed_at, has_strays = [], 0, 0, False
    while start < len(lines):
        # A quote that opens inside a failed row would fail at the same place, and take quadratic time.
        span = range(start, start + 1 if start + 1 < failed_at else len(lines))
        cells, end = _csv_row(lines, span, separator) if len(separator) == 1 else ([], 0)
        if not cells:
            cells, failed_at, end = list(map(unquoted, lines[start].split(separator))), max(failed_at, end), start + 1
        has_strays = has_strays or any(_was_stray(cell, lines[start:end]) for cell in cells)
        if lines[start].replace(separator, "").strip():
            rows.append((start + 1, cells))
        start = end
    return rows, has_strays


def _csv_row(lines: Sequence[str], span: range, separator: str) -> tuple[list[str], int]:
    """The cells, if csv accepts them, and the last line read. Only a row with spaces around quotes loses any."""
    for padded in (False, True):
        rest = (f"{lines[index]}\n" for index in span)
        if padded:
            rest = (re.sub(f'(?<!")" +(?=[{re.escape(separator)}\n])', '"', line) for line in rest)
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=True)
        with _FIELD_LIMIT_LOCK:  # The limit is the whole process's, and below that of our lines.
            limit = csv.field_size_limit(2**31 - 1)
            try:
                cells = next(reader)
            except csv.Error:
                cells = []
            finally:
                csv.field_size_limit(limit)
        end = span.start + reader.line_num
        if cells and not any(re.match(' +"', cell) and _was_stray(cell, lines[span.start : end]) for cell in cells):
            break
    return cells, end
