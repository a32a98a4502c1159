"""Tables as LaTeX, for the booktabs and graphicx packages. They fit a paper of one column or two."""

import math
from collections.abc import Sequence
from itertools import pairwise

from xflax.reporting.tables import BOLD_NOTE, CHOSEN, PARTIAL, SOURCE, Cell, Number, Table

_MARKS = {"*": "*", PARTIAL: r"\dagger", "‡": r"\ddagger", "§": r"\S", SOURCE: r"\circ", CHOSEN: r"\surd"}
_SYMBOLS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After \\ or a rule, these would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", PARTIAL: r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}"}
    | {SOURCE: r"$^\circ$", CHOSEN: r"$\surd$", "`": "'"}
)
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
# LaTeX lets the rows of a longer table run off the page.
_LINES_ON_A_PAGE, _CHARACTERS_IN_A_LINE = 40, 70
# In points: a two-column paper's column and page, and the rough widths of small characters and of a gap.
_COLUMN, _PAGE, _CHARACTER, _SUBSCRIPT, _GAP = 235, 465, 4.7, 4.2, 6


def latex(table: Table) -> str:
    """A wide table spans both columns. One that `wraps` goes on in blocks below, and any other shrinks."""
    widths = [max(map(_width, column)) for column in zip(table.header, *table.rows, strict=True)]
    blocks = table.blocks(widths, _PAGE)
    count = len(blocks[0].header)
    kind = "table*" if len(blocks) > 1 or sum(widths) > _COLUMN else "table"
    columns = "l" * table.labels + ("l" if table.wraps else "r") * (count - table.labels)
    title = table.title[:1].upper() + table.title[1:] if table.wraps else table.title
    caption = " ".join([f"{title}.", *table.notes_with(BOLD_NOTE)])
    lines = []
    for index, part in enumerate(_floats(blocks, len(caption) // (_CHARACTERS_IN_A_LINE * (1 + table.wraps)))):
        own = f"{title}, continued." if index else caption
        lines += [rf"\begin{{{kind}}}", r"\centering\setlength{\belowcaptionskip}{4pt}", rf"\caption{{{_text(own)}}}"]
        lines += [r"\small\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.1}"] * table.wraps
        lines += [_SHRINK_TO_FIT, rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        for place, (block, start, end) in enumerate(part):
            lines += [*[r"\midrule[\heavyrulewidth]"] * bool(place), _line(block.header, count), r"\midrule"]
            cells = _wrapped_cells(block) if table.wraps else [list(map(_cell, row)) for row in block.rows]
            for row in range(start, end):
                lines += [r"\midrule"] * (start < row == len(block.rows) - block.apart)
                lines.append(_joined(cells[row], count))
        lines += [r"\bottomrule", r"\end{tabular}}", rf"\end{{{kind}}}"]
    return "\n".join(lines)


def _floats(blocks: Sequence[Table], above: int) -> list[list[tuple[Table, int, int]]]:
    """For each float, its (block, first row, end). A block is cut only if it fills a page alone."""
    floats: list[list[tuple[Table, int, int]]] = []
    used = 0
    for block in blocks:
        rows = len(block.rows)
        if floats and used + rows + 2 <= _LINES_ON_A_PAGE:
            floats[-1].append((block, 0, rows))
            used += rows + 2
            continue
        before = 0 if floats else above
        count = math.ceil((before + rows) / _LINES_ON_A_PAGE)
        ends = {max((before + rows) * part // count - before, 1) for part in range(1, count)}
        floats += [[(block, *span)] for span in pairwise([0, *sorted(end for end in ends if end < rows), rows])]
        used = before + rows
    return floats


def _width(cell: Cell) -> float:
    if not isinstance(cell, Number):
        return _GAP + _CHARACTER * len(cell)
    return (
        _GAP + _CHARACTER * len(cell.digits) + _SUBSCRIPT * max(len(cell.parts()[1].replace(" ", "")), len(cell.mark))
    )


def _line(cells: Sequence[str], count: int) -> str:
    return _joined(list(map(_text, cells)), count)


def _joined(cells: Sequence[str], count: int) -> str:
    return " & ".join([*cells, *[""] * (count - len(cells))]) + r" \\"


def _text(text: str) -> str:
    return " ".join(text.split()).translate(_SYMBOLS)


def _digits(number: Number) -> str:
    digits = number.digits.replace("-", "$-$")
    return rf"\textbf{{{digits}}}" if number.is_best else digits


def _cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return _text(cell)
    value = _digits(cell) + "".join(mark if mark == "*" else _text(mark) for mark in cell.mark)
    uncertainty = cell.parts()[1].replace("±", r"$\pm$").replace("-", "$-$")
    return f"{value} {{\\scriptsize {uncertainty}}}" if uncertainty else value


def _wrapped_cells(block: Table) -> list[list[str]]:
    """Marks stand above the spread, which saves a third of the width. Digits line up from the left."""
    columns = zip(*block.rows, strict=True)
    longest = [max((len(cell.digits) for cell in column if isinstance(cell, Number)), default=0) for column in columns]

    def text(cell: Cell, length: int) -> str:
        if not isinstance(cell, Number):
            return _text(cell)
        scripts = f"^{{{' '.join(_MARKS[mark] for mark in cell.mark)}}}" if cell.mark else ""
        scripts += "" if cell.spread is None else rf"_{{\pm {cell.spread:{cell.style}}}}"
        return r"\phantom{0}" * (length - len(cell.digits)) + _digits(cell) + (f"${scripts}$" if scripts else "")

    return [list(map(text, row, longest)) for row in block.rows]
