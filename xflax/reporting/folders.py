"""Finds runs on disk."""

import re
from collections.abc import Iterator
from pathlib import Path

# As far down as the seeds of a sweep's points lie in a folder of sweeps.
_DEEPEST = 3


def is_finished(root: Path) -> bool:
    return (root / "results.json").exists()


def is_run(root: Path) -> bool:
    """Finished or not."""
    return is_finished(root) or (root / "config.gin").exists()


def folders_in(root: Path) -> list[Path]:
    """Numbers come in their order."""
    try:
        found = [path for path in root.iterdir() if path.is_dir()] if root.is_dir() else []
    except PermissionError:  # Such as lost+found.
        return []
    return sorted(found, key=lambda path: (len(path.name), path.name))


def seeds_in(point: Path) -> list[int]:
    """Of the runs that a sweep has begun in this folder."""
    found = (re.fullmatch(r"seed=(0|[1-9][0-9]*)", path.name) for path in folders_in(point) if is_run(path))
    return [int(match[1]) for match in found if match]


def runs_below(root: Path, depth: int = _DEEPEST) -> Iterator[str]:
    """The way to each finished one."""
    for path in folders_in(root) if depth else ():
        if is_finished(path):
            yield path.name
        elif not is_run(path) and not path.name.startswith("."):
            yield from (f"{path.name}/{way}" for way in runs_below(path, depth - 1))
