"""Line charts as SVG, inside a page or as a file."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from xflax.reporting.markup import escape

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 230, 46, 18, 10, 36
# Okabe and Ito's colours, which most colour-blind readers tell apart. Further lines repeat them, dashed.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_DASHES = ("none", "6 3", "2 2", "8 2 2 2")
_MOST_MARKERS = 30
_LEVEL = 'stroke-dasharray="4 4"'

Points = Sequence[Sequence[float]]
Lines = Sequence[tuple[str, Points]]


def line_chart(title: str, lines: Lines, styles: Mapping[str, int]) -> str:
    """(name, points) of each line. `styles` numbers the names."""
    across = {step: f"{step:.0f}" for step in _ticks(0, max(p[0] for _, points in lines for p in points), least=1)}
    drawing = _draw(lines, styles, "step", across, levels={})
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{drawing}</svg>'
    return f'<figure class="chart"><figcaption><b>{escape(title)}</b></figcaption>{svg}</figure>'


def render_drop_plot(studies: Mapping[str, Mapping[str, Any]]) -> bytes:
    """A stand-alone SVG with a curve per language, and a dashed level for its accuracy with no adapter."""
    lines = [(name, list(enumerate(study["accuracy_by_first_dropped_layer"]))) for name, study in studies.items()]
    levels = {name: study["accuracy_without_adapter"] for name, study in studies.items()}
    styles = {name: style for style, name in enumerate(studies)}
    layers = max(len(points) for _, points in lines) - 1
    stride = layers // 13 + 1  # No more labels than fit side by side.
    across: dict[float, str] = {layer: str(layer) for layer in range(0, layers - stride + 1, stride)}
    parts = [_draw(lines, styles, "first dropped layer", across | {layers: "none"}, levels)]
    turned = f"translate(6 {(_TOP + _HEIGHT - _BOTTOM) / 2}) rotate(-90)"
    parts.append(f'<text transform="{turned}" text-anchor="middle">cloze accuracy (%)</text>')
    keys = [*((name, _stroke(style)) for name, style in styles.items()), ("no adapter", f'stroke="#555" {_LEVEL}')]
    for row, (name, stroke) in enumerate(keys, 1):
        parts.append(f'<path d="M{_WIDTH} {16 * row}h28" {stroke}/>')
        parts.append(f'<text x="{_WIDTH + 34}" y="{16 * row + 4}">{escape(name)}</text>')
    width, height = _WIDTH + 50 + 8 * max(len(name) for name, _ in keys), max(_HEIGHT, 16 * len(keys)) + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-8 0 {width} {height}" width="{width * 1.25}" '
        f'height="{height * 1.25}" font-family="sans-serif" font-size="12"><style>.grid {{ stroke: #e2e6eb }}</style>'
        f'<rect x="-8" width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>\n'
    ).encode()


def _draw(
    lines: Lines, styles: Mapping[str, int], axis: str, across: Mapping[float, str], levels: Mapping[str, float]
) -> str:
    """`across` labels the horizontal axis, and `levels` gives a line a dashed level in its colour."""
    values = [*(point[1] for _, points in lines for point in points), *levels.values()]
    last, up = max(across), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * step / last, 1)

    def y(value: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (up[-1] - value) / (up[-1] - up[0]), 1)

    parts = [f'<text x="{x(last / 2)}" y="{_HEIGHT - 3}" text-anchor="middle">{axis}</text>']
    for value in up:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{value:g}</text>')
    parts += [f'<text x="{x(step)}" y="{_HEIGHT - 19}" text-anchor="middle">{across[step]}</text>' for step in across]
    for name, points in lines:
        path = " ".join(f"{x(step)},{y(value)}" for step, value in points)
        parts.append(f'<polyline points="{path}" {_stroke(styles[name])}><title>{escape(name)}</title></polyline>')
        colour = _COLOURS[styles[name] % len(_COLOURS)]
        if len(points) <= _MOST_MARKERS:
            parts += [f'<circle cx="{x(step)}" cy="{y(value)}" r="2" fill="{colour}"/>' for step, value in points]
        if name in levels:
            parts.append(f'<path d="M{_LEFT} {y(levels[name])}H{x(last)}" stroke="{colour}" {_LEVEL}/>')
    return "".join(parts)


def legend(styles: Mapping[str, int]) -> str:
    keys = (
        f'<span><svg width="28" height="8"><path d="M0 4H28" {_stroke(style)}/></svg> {escape(name)}</span>'
        for name, style in styles.items()
    )
    return f'<p class="legend">{" ".join(keys)}</p>'


def _stroke(style: int) -> str:
    dashes = _DASHES[style // len(_COLOURS) % len(_DASHES)]
    return f'fill="none" stroke="{_COLOURS[style % len(_COLOURS)]}" stroke-width="1.6" stroke-dasharray="{dashes}"'


def _ticks(low: float, high: float, least: float = 1e-3) -> list[float]:
    """Round numbers that span the range."""
    rough = max((high - low) / 5, least)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [round(step * count, 9) for count in range(first, max(math.ceil(high / step), first + 1) + 1)]
