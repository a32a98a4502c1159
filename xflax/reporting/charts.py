"""Line charts as inline SVG. Importing matplotlib would add a second to every run."""

import math
from collections.abc import Mapping, Sequence

from xflax.reporting.markup import escape

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 230, 46, 18, 10, 36
# Okabe and Ito's colours, which most colour-blind readers tell apart. Further lines repeat them, dashed.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_DASHES = ("none", "6 3", "2 2", "8 2 2 2")
_MOST_MARKERS = 30

Points = Sequence[Sequence[float]]


def line_chart(title: str, lines: Sequence[tuple[str, Points]], styles: Mapping[str, int]) -> str:
    """(name, points) of each line. `styles` numbers the names."""
    steps, values = ([point[axis] for _, points in lines for point in points] for axis in (0, 1))
    across, up = _ticks(0, max(steps), least=1), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * step / across[-1], 1)

    def y(value: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (up[-1] - value) / (up[-1] - up[0]), 1)

    parts = [f'<text x="{x(across[-1] / 2)}" y="{_HEIGHT - 3}" text-anchor="middle">step</text>']
    for value in up:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{value:g}</text>')
    parts += [f'<text x="{x(step)}" y="{_HEIGHT - 19}" text-anchor="middle">{step:.0f}</text>' for step in across]
    for name, points in lines:
        path = " ".join(f"{x(step)},{y(value)}" for step, value in points)
        parts.append(f'<polyline points="{path}" {_stroke(styles[name])}><title>{escape(name)}</title></polyline>')
        if len(points) <= _MOST_MARKERS:
            colour = _COLOURS[styles[name] % len(_COLOURS)]
            parts += [f'<circle cx="{x(step)}" cy="{y(value)}" r="2" fill="{colour}"/>' for step, value in points]
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'
    return f'<figure class="chart"><figcaption><b>{escape(title)}</b></figcaption>{svg}</figure>'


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
