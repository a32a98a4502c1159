"""Pieces of HTML. Text is escaped where it enters one."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

from xflax.reporting.export import SUFFIXES, export
from xflax.reporting.tables import BOLD_NOTE, Cell, Number, Table

# Control characters, and those that would override the direction of what follows, are shown by their number.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")
_UNFOLDED = 4
# In characters.
_PAGE_WIDTH = 135
_DOWNLOADS = {"markdown": "Markdown", "csv": "CSV", "latex": "LaTeX"}
# From pale yellow to deep blue: lightness alone carries the order, so it survives colour blindness and print.
_SCALE = ((255, 252, 228), (190, 228, 190), (96, 184, 194), (38, 104, 168), (14, 36, 100))


def escape(text: object) -> str:
    return html.escape(_INVISIBLE.sub(lambda found: f"<U+{ord(found[0]):04X}>", str(text)))


def direction(text: str, around: str = "ltr") -> str:
    """By the most letters. A browser goes by the first, which in Arabic or Hebrew text may be of a Latin name."""
    kinds = Counter(map(unicodedata.bidirectional, text))
    lead = kinds["R"] + kinds["AL"] - kinds["L"]
    return "rtl" if lead > 0 else "ltr" if lead < 0 else around


def note(text: str, kind: str = "note") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def folded(summary: str, body: str, *, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{escape(summary)}</summary>\n{body}\n</details>"


def first_few(parts: list[str], kind: str) -> list[str]:
    """Folds the rest of a long list away."""
    if len(parts) <= _UNFOLDED + 1:
        return parts
    return [*parts[:_UNFOLDED], folded(f"{len(parts) - _UNFOLDED} more {kind}", "\n".join(parts[_UNFOLDED:]))]


def table_html(table: Table, *, heat: bool = False, bars: bool = False) -> str:
    """With its notes and exports. `heat` shades numbers from lowest to highest; `bars` draws the last column."""
    values = [cell.value for row in table.rows for cell in row if isinstance(cell, Number)]
    span = (min(values), max(values)) if heat and values else None

    def kind(index: int) -> str:
        is_wide = not heat and any(isinstance(row[index], Number) and " " in str(row[index]) for row in table.rows)
        return ' class="label"' if index < table.labels else ' class="wide"' if is_wide else ""

    kinds = list(map(kind, range(len(table.header))))
    head = "".join(f'<th scope="col"{kinds[index]}>{escape(name)}</th>' for index, name in enumerate(table.header))
    rows = ("".join(_cell(cell, kinds[index], span) for index, cell in enumerate(row)) for row in table.rows)
    drawn = _bars([row[-1] for row in table.rows]) if bars else [""] * len(table.rows)
    body = "\n".join(f"<tr>{row}{bar}</tr>" for row, bar in zip(rows, drawn, strict=True))
    head += "<th></th>" * bars
    grid = f"<table{' class=heat' * heat}><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>"
    grid = _blocks(table) if table.wraps else grid
    notes = [note(" ".join(table.notes_with(BOLD_NOTE)))] if table.wraps else map(note, table.notes_with(BOLD_NOTE))
    return "\n".join(
        [
            f"<figure><figcaption><b>{escape(table.title)}</b>{_downloads(table)}</figcaption>",
            f'<div class="scroll">{grid}</div>' if table.rows else "",
            _legend(*span) if span and span[0] < span[1] else "",
            *first_few(list(notes), "notes"),
            "</figure>",
        ]
    )


def _blocks(table: Table) -> str:
    widths = [2 + max(len(str(cell)) for cell in column) for column in zip(table.header, *table.rows, strict=True)]
    parts = []
    for block in table.blocks(widths, _PAGE_WIDTH):
        head = "".join(f'<th scope="col">{escape(name)}</th>' for name in block.header)
        rows = ["".join(_cell(cell, "", None) for cell in row) for row in block.rows]
        own = len(rows) - block.apart
        body = "\n".join(f"<tr{' class=apart' * (index >= own)}>{row}</tr>" for index, row in enumerate(rows))
        parts.append(f"<tbody><tr>{head}</tr>\n{body}\n</tbody>")
    return f"<table class=results>{''.join(parts)}</table>"


def _cell(cell: Cell, attributes: str, span: tuple[float, float] | None) -> str:
    if not isinstance(cell, Number):
        return f"<td{attributes}>{escape(cell)}</td>"
    value, uncertainty = map(escape, cell.parts())
    if span is None:
        value = f"<b>{value}</b>" if cell.is_best else value
        kind = "interval" if cell.interval else "spread"
        return f'<td>{value} <small class="{kind}">{uncertainty}</small></td>' if uncertainty else f"<td>{value}</td>"
    share = (cell.value - span[0]) / (span[1] - span[0]) if span[0] < span[1] else 0.4
    return f'<td style="{shading(share)}" title="{escape(cell)}">{cell.value:.1f}{escape(cell.mark)}</td>'


def shading(share: float) -> str:
    """A cell's style, for a share from 0 to 1."""
    return f"background:{_shade(share)};color:{'#fff' if share > 0.63 else '#000'}"


def _bars(cells: Sequence[Cell]) -> list[str]:
    """A bar from 0 for each number, and a line for its interval."""
    numbers = [cell if isinstance(cell, Number) else Number(0) for cell in cells]
    places = [(0, number.value, *(number.interval or [number.value] * 2)) for number in numbers]
    low, high = min(map(min, places)), max(map(max, places))
    drawn = []
    for place in places:
        zero, value, start, end = (round(2 + 216 * (x - low) / (high - low or 1), 1) for x in place)
        shapes = f'<path class="bar" d="M{zero} 8H{value}"/><path d="M{zero} 0V16M{start} 8H{end}"/>'
        drawn.append(f'<td><svg class="bars" width="220" height="16" aria-hidden="true">{shapes}</svg></td>')
    return drawn


def _shade(share: float) -> str:
    place = share * (len(_SCALE) - 1)
    index = min(int(place), len(_SCALE) - 2)
    channels = (
        round(low + (high - low) * (place - index)) for low, high in zip(*_SCALE[index : index + 2], strict=True)
    )
    return "#" + "".join(f"{channel:02x}" for channel in channels)


def _legend(low: float, high: float) -> str:
    stops = ",".join(_shade(index / (len(_SCALE) - 1)) for index in range(len(_SCALE)))
    return f'<p class="scale">{low:.1f} <span style="background:linear-gradient(90deg,{stops})"></span> {high:.1f}</p>'


def _downloads(table: Table) -> str:
    stem, links = re.sub(r"\W+", "-", table.title).strip("-") or "table", []
    for kind, name in _DOWNLOADS.items():
        content = quote(export([table], kind) + "\n", safe="[]{}|:,;=()*+/\\$", errors="replace")
        links.append(
            f'<a download="{escape(stem)}{SUFFIXES[kind]}" href="data:text/plain;charset=utf-8,{content}">{name}</a>'
        )
    return f'<span class="downloads">{" ".join(links)}</span>'
