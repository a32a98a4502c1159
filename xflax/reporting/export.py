"""Tables as Markdown, CSV and LaTeX. Whatever a cell holds stays text there."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

from xflax.reporting.latex import latex
from xflax.reporting.tables import BOLD_NOTE, Cell, Number, Table

# Where a spreadsheet would see a formula begin, in full-width forms too. One that splits at semicolons or tabs does not
# see the quotes around a later cell, so a cell may begin inside the text as well. A number is no formula.
_FORMULA = re.compile(
    r"""
    (?: \A (?= \s* [=+\-@＝＋－＠] | [\t\r] ) | (?<= [;|\t\r\n] ) (?= (?: " | [^\S\t\r\n] )*+ [=+\-@＝＋－＠] ) )
    (?! [+-] (?: [0-9]++ \.? [0-9]*+ | \. [0-9]++ ) (?: [eE] [+-]? [0-9]++ )? \Z )
    """,
    re.VERBOSE,
)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def export(tables: Sequence[Table], kind: str) -> str:
    """Several tables follow one another, with a blank line between them."""
    if kind == "csv" and len(tables) > 1:
        return "\n\n".join(f"{csv_lines([[table.title]])}\n{_csv(table)}" for table in tables)
    return "\n\n".join(map(FORMATS[kind], tables))


def _markdown(table: Table) -> str:
    def text(cell: Cell) -> str:
        if isinstance(cell, Number):
            rest = str(cell).removeprefix(cell.digits).replace("*", r"\*")
            return (f"**{cell.digits}**" if cell.is_best else cell.digits) + rest
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", _one_line(cell))

    rule = [":--" if index < table.labels else "--:" for index in range(len(table.header))]
    header, *rows = ([*map(text, row)] for row in (table.header, *table.rows))
    grid = "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
    return "\n\n".join([f"### {text(table.title)}", *([grid] if rows else []), *map(text, table.notes_with(BOLD_NOTE))])


def _csv(table: Table) -> str:
    """A number is unrounded, and its interval, spread and mark have columns of their own."""
    columns: list[list[object]] = []
    for index, name in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        numbers = [cell if isinstance(cell, Number) else Number(0) for cell in cells]
        columns.append([name, *(cell.value if isinstance(cell, Number) else cell for cell in cells)])
        details: dict[str, Sequence[object]] = {
            "low": [number.interval[0] if number.interval else None for number in numbers],
            "high": [number.interval[1] if number.interval else None for number in numbers],
            "sd": [number.spread for number in numbers],
            "mark": [number.mark or None for number in numbers],
            "best": ["yes" if number.is_best else None for number in numbers],
        }
        given = {detail: values for detail, values in details.items() if any(value is not None for value in values)}
        columns += [[f"{name} {detail}", *values] for detail, values in given.items()]
    rows = [list(row) for row in zip(*columns, strict=True)]
    if table.notes:
        rows += [] if table.rows else [[None] * len(columns)]
        notes = ["notes", " ".join(table.notes), *[None] * (len(rows) - 2)]
        rows = [[*row, note] for row, note in zip(rows, notes, strict=True)]
    return csv_lines(rows)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Text is quoted, with an apostrophe before whatever a spreadsheet might run. The last line has no end."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows((_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
    return text.getvalue().removesuffix("\n")


def _one_line(text: str) -> str:
    return " ".join(text.split())


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": Table.as_text,
    "markdown": _markdown,
    "csv": _csv,
    "latex": latex,
}
SUFFIXES = {"text": ".txt", "markdown": ".md", "csv": ".csv", "latex": ".tex"}
