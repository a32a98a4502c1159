"""Sweeps, comparisons and reports from Python."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import SECTIONS, Experiment
from xflax.errors import UserError, suggest
from xflax.reporting.comparison import Comparer, Comparison
from xflax.reporting.export import FORMATS, SUFFIXES, export
from xflax.reporting.page import is_page
from xflax.reporting.report import Options, Report
from xflax.reporting.sources import read_sources, systems_in
from xflax.reporting.sweeps import Sweep
from xflax.reporting.systems import SEED

Location = str | os.PathLike[str]

_KINDS = {suffix: kind for kind, suffix in SUFFIXES.items()} | {".html": "html", ".htm": "html"}


def sweep(
    *experiments: Experiment,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] | None = None,
    out: Location | None = None,
    parallel: int = 1,
) -> Sweep:
    """Does what `xflax sweep` does, in `out` or else the first experiment's `run.out`.

    `grid` has the values to try by setting, such as {"Train.learning_rate": [2e-5, 5e-5]}; "xnli/Train.epochs" varies
    one task's. The result prints as the table, and its `as_json()` is what sweep.json holds. A cell that fails raises
    nothing: it has the `status` "failed" among the result's `cells`.
    """
    from xflax.experiment.sweep import plan_cells, run_sweep

    if not experiments or not all(isinstance(one, Experiment) for one in experiments):
        raise UserError("Give at least one xflax.config.Experiment.")
    if (location := out or experiments[0].run.out) is None:
        raise UserError("Give `out` a folder for the sweep.")
    root = files.as_path(location)
    root = root if files.is_remote(root) else Path(os.path.abspath(root))
    given = dict(grid or {}) | ({} if seeds is None else {SEED: seeds})
    axes = {name: _axis(name, values, experiments) for name, values in given.items()}

    def resolve(values: Mapping[str, Any], folder: Path) -> list[Experiment]:
        return [_with_settings(one, {**values, "Run.out": str(folder)}) for one in experiments]

    return run_sweep(axes, plan_cells(axes, root, resolve), root, parallel)


def compare(a: Location, b: Location, *, tasks: Sequence[str] = (), languages: Sequence[str] = ()) -> Comparison:
    """Does what `xflax compare` does. Each side is a run or a folder of seeds, and may be written NAME=FOLDER.

    The result prints as the table, and has B less A in its `differences`.
    """
    sides = []
    for source in read_sources([os.fspath(a), os.fspath(b)])[0]:
        system, *others = systems_in([source])
        if others:
            raise UserError(
                f"{source.root} is a sweep of {1 + len(others)} points. Give the folder of one of them, or set them "
                "all side by side with `xflax report --table results`."
            )
        sides.append(system)
    return Comparer().compare(sides[0], sides[1], _listed(tasks), _listed(languages))


def report(
    *folders: Location,
    out: Location | None = None,
    format: str | None = None,
    tables: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    against: str | None = None,
    metrics: Sequence[str] = (),
    choose_on_dev: bool = False,
    published: bool = True,
) -> str:
    """Gives what `xflax report` would print or write, and writes it to `out` if that is given.

    Each folder is a run, a folder of seeds or a sweep, and may be written NAME=FOLDER. `format` is html, text,
    markdown, csv or latex: by default that of the suffix of `out`, or else text.
    """
    path = None if out is None else files.as_path(out)
    if path and path.is_dir():
        raise UserError(f"{path} is a folder. Give --out a file, such as {path / 'report.html'}.")
    if (kind := format or (_KINDS.get(path.suffix.lower()) if path else "text")) is None:
        raise UserError(f"{path}: its suffix names no format. End it in one of {' '.join(_KINDS)}, or add --format.")
    if kind not in (kinds := ["html", *FORMATS]):
        raise UserError(f"There is no format {kind!r}. {suggest(kind, kinds)}")
    if kind == "html" and tables:
        raise UserError(f"--table chooses among exported tables. Add --format with one of {', '.join(FORMATS)}.")
    options = Options(dict(names or {}), against, _listed(metrics), choose_on_dev, published)
    found = Report([os.fspath(folder) for folder in folders], options)
    if kind == "html":
        text = found.page(path.parent if path else Path())
    else:
        text = export(found.tables(_listed(tables)), kind) + "\n"
    if path:
        _write(path, text)
    return text


def _listed(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _axis(name: str, values: Sequence[Any], experiments: Sequence[Experiment]) -> list[Any]:
    task, _, setting = name.rpartition("/")
    known = [f"{section}.{entry.name}" for section, kind in SECTIONS.items() for entry in fields(kind)]
    if setting not in known:
        raise UserError(f"There is no setting {setting!r}. {suggest(setting, known)}")
    if task and task not in (tasks := [one.task for one in experiments]):
        raise UserError(f"{name}: no experiment has the task {task!r}. {suggest(task, tasks)}")
    if setting in ("Run.out", "Run.tasks"):
        raise UserError(f"{setting} cannot vary within a sweep.")
    if not isinstance(values, list | tuple | range) or not values:
        raise UserError(f"{name} needs a list of the values to try, not {values!r}.")
    try:
        return json.loads(json.dumps(list(values), allow_nan=False))
    except (TypeError, ValueError):
        raise UserError(
            f"{name}: a grid holds finite numbers, texts, None and lists of them, not {values!r}."
        ) from None


def _with_settings(experiment: Experiment, values: Mapping[str, Any]) -> Experiment:
    """A section changes at once, since its settings are checked together. A task's own value wins."""
    changes: dict[str, dict[str, Any]] = {}
    for name in sorted(values, key=lambda name: "/" in name):
        task, _, setting = name.rpartition("/")
        if task in ("", experiment.task):
            section, _, key = setting.partition(".")
            changes.setdefault(section.lower(), {})[key] = values[name]
    return replace(experiment, **{name: replace(getattr(experiment, name), **own) for name, own in changes.items()})


def _write(out: Path, text: str) -> None:
    """Replaces only an earlier report. A table has no room for a mark, so the cache keeps its hash."""
    content = text.encode()
    if out.exists() and (old := out.read_bytes()) != content and not (is_page(old) or _receipt(old).exists()):
        raise UserError(f"{out} exists, and is not a report as xflax wrote it. Remove it, or choose another --out.")
    files.write_bytes(out, content)
    with contextlib.suppress(OSError):
        files.write_bytes(_receipt(content), b"")


def _receipt(content: bytes) -> Path:
    return files.cache_folder("reports") / hashlib.sha256(content).hexdigest()
