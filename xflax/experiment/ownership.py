"""Where a run or a sweep may write: in an empty folder or one of its own, and away from what it reads."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.experiment.sources import LOCATIONS, PER_LANGUAGE
from xflax.gin_files import HEADING
from xflax.reporting.sweeps import SWEEP_FILE
from xflax.tasks.supply import root_of

_FOLDERS = ("checkpoints", "details", "items", "labels", "predictions", "records", "set_aside", "tensorboard")
_FILES = r"config\.gin|results\.json|report\.html|sweep\.json|drop_study\.svg|leaderboard[\w-]*\.zip"
# What a killed run may have left half-written in the folder itself. The last is a probe of a shared file system.
PARTIAL = re.compile(rf"\.({_FILES}|[0-9a-f]{{32}})\.\d+\.partial")
# Neither anyone's work, nor ever overwritten with something else.
_NEGLIGIBLE = (".lock", ".lease", ".DS_Store", ".gitkeep", ".gitignore", "lost+found")


def check_run_folder(root: Path, experiments: Sequence[Experiment]) -> None:
    """Files that the user has since added to a run's folder are left alone."""
    if (root / SWEEP_FILE).exists():
        raise UserError(f"{root} holds a sweep. Give the run another --out.")
    names = _names(root)
    is_started = "config.gin" in names and (root / "config.gin").read_bytes().startswith(HEADING.encode())
    is_ours = is_started and not {"records", "predictions", "checkpoints"}.isdisjoint(names)
    _check_apart(root, experiments, is_ours=is_ours)
    if "records" in names and "config.gin" not in names:
        raise UserError(f"{root} holds a run's records, but no config.gin. Restore it, or use another --out.")
    if not is_ours:
        _refuse(root, names - ({"config.gin", "labels"} if is_started else set()))


def check_sweep_folder(root: Path, experiments: Sequence[Experiment]) -> None:
    names = _names(root)
    is_ours = SWEEP_FILE in names and b'"cells"' in (root / SWEEP_FILE).read_bytes()
    if not is_ours and names >= {"config.gin", "records"}:
        raise UserError(f"{root} holds a single run. Give the sweep another --out.")
    _check_apart(root, experiments, is_ours=is_ours)
    if not is_ours:
        _refuse(root, names)


def _names(root: Path) -> set[str]:
    if root.exists() and not root.is_dir():
        raise UserError(f"{root} is a file. Give --out a new or empty folder.")
    names = (path.name for path in root.iterdir()) if root.is_dir() else ()
    return {name for name in names if name not in _NEGLIGIBLE and not PARTIAL.fullmatch(name)}


def _refuse(root: Path, strangers: set[str]) -> None:
    if strangers:
        listed = ", ".join(sorted(strangers)[:3]) + ", …" * (len(strangers) > 3)
        raise UserError(
            f"{root} holds files that xflax did not make there: {listed}. Give --out a new or empty folder."
        )


def _check_apart(root: Path, experiments: Sequence[Experiment], *, is_ours: bool) -> None:
    out, here = _real(root), _real(Path())
    for setting, path in dict.fromkeys(pair for experiment in experiments for pair in _inputs(experiment)):
        place = _real(path)
        is_written_to = place == out or any(_is_within(place, (*out, name)) for name in _FOLDERS)
        # The working folder holds runs/ by default, and may well hold the data too.
        is_nested = _is_within(place, out) or (_is_within(out, place) and not _is_within(here, place))
        if is_written_to or (is_nested and not is_ours):
            raise UserError(f"--out {root} overlaps {setting} {path}, which the run reads. Give --out a folder apart.")


def _inputs(experiment: Experiment) -> Iterator[tuple[str, Path]]:
    yield "Data.folder", root_of(experiment.data)
    settings = experiment.settings()
    for setting in ("Data.tfds", *LOCATIONS):
        name = settings[setting] or ""
        codes = experiment.run.languages or ("en",)
        for path in (files.as_path(name.replace(PER_LANGUAGE, code)) for code in codes if name):
            if files.is_remote(path) or path.is_dir():
                yield setting, path


def _real(path: Path) -> tuple[str, ...]:
    return tuple((str(path) if files.is_remote(path) else os.path.realpath(path)).rstrip("/").split("/"))


def _is_within(inner: tuple[str, ...], outer: tuple[str, ...]) -> bool:
    return inner[: len(outer)] == outer
