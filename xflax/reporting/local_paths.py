"""Pages and tables are handed on, so they show only the end of a path on this machine."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from xflax.reporting.runs import Run
from xflax.reporting.sweeps import Sweep, label_of

# In a message. The paths that the settings give are known in full, spaces and all.
_ABSOLUTE = r"(?<![\w/:.~}-])/(?:[^\s/'\"]+/)+"

Shorten = Callable[[str], str]


def shortener(runs: Sequence[Run], sweeps: Sequence[Sweep] = ()) -> Shorten:
    """Each path keeps as much of its end as tells it from the others."""
    given = [run.results["settings"] for run in runs], [sweep.grid for sweep in sweeps]
    paths = {text for text in _texts(given) if text.startswith(("/", "~/")) and len(PurePosixPath(text).parts) > 1}
    ends = {path: _telling_end(path, paths) for path in paths}
    roots = {str(root.absolute()) for root in (run.root for run in runs) if "://" not in str(root)}
    ends = {root: PurePosixPath(root).name for root in roots} | ends
    known = (rf"(?<![\w/]){re.escape(path)}(?![\w-])" for path in sorted(ends, key=len, reverse=True))
    pattern = re.compile("|".join([*known, _ABSOLUTE]))
    return lambda text: pattern.sub(lambda match: ends.get(match[0], ""), text)


def without_local_paths(runs: Sequence[Run], sweep: Sweep | None) -> tuple[list[Run], Sweep | None]:
    shorten = shortener(runs, [sweep] if sweep else [])
    return [shortened_run(run, shorten) for run in runs], sweep and shortened_sweep(sweep, shorten)


def shortened_run(run: Run, shorten: Shorten) -> Run:
    return replace(run, name=shorten(run.name), results=_mapped(run.results, shorten))


def shortened_sweep(sweep: Sweep, shorten: Shorten) -> Sweep:
    cells = []
    for cell in sweep.cells:
        shown = _mapped(cell, shorten)
        # A cell's folder spells out its values, paths too.
        folder = cell["folder"] if shown["values"] == cell["values"] else label_of(shown["values"])
        cells.append(shown | {"folder": folder, "root": sweep.home(cell)})
    return replace(sweep, grid=_mapped(sweep.grid, shorten), cells=cells)


def _telling_end(path: str, paths: Collection[str]) -> str:
    own, others = PurePosixPath(path).parts[1:], {PurePosixPath(other).parts[1:] for other in paths}
    length = next((n for n in range(1, len(own)) if sum(other[-n:] == own[-n:] for other in others) == 1), len(own))
    return "/".join(own[-length:])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change) for item in value)
    return change(value) if isinstance(value, str) and "/" in value else value
