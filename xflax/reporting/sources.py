"""Reads what a command names, be it a run, a folder of seeds or a sweep, as systems."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.errors import UserError
from xflax.reporting.folders import folders_in, is_finished, is_run, runs_below
from xflax.reporting.local_paths import shortened_run, shortened_sweep, shortener
from xflax.reporting.runs import Run, names_of, place_of
from xflax.reporting.sweeps import SWEEP_FILE, Record, Sweep, label_of
from xflax.reporting.systems import SEED, System

_SEED_FOLDER = re.compile(r"(seed[\W_]?)?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    name: str
    root: Path
    runs: list[Run]
    sweep: Sweep | None = None
    unfinished: int = 0
    # Which argument it is from, and the NAME that this gave.
    argument: int = 0
    given_name: str = ""
    # Why the folder that it lies in is not one system.
    why_apart: str = ""

    @property
    def is_run(self) -> bool:
        return [run.root for run in self.runs] == [self.root]


def read_sources(arguments: Sequence[str]) -> tuple[list[Source], Callable[[str], str]]:
    """Each is FOLDER or NAME=FOLDER. They come without local paths, and with what takes those out of other text.

    A folder of several systems gives a source for each.
    """
    names, roots = zip(*map(_name_and_root, arguments), strict=True)
    found = [
        replace(source, argument=index, given_name=name)
        for index, (name, default, root) in enumerate(zip(names, names_of(roots), roots, strict=True))
        for source in _read(name or default, root, is_named=bool(name))
    ]
    shorten = shortener([run for one in found for run in one.runs], [one.sweep for one in found if one.sweep])
    return [
        replace(
            one,
            runs=[shortened_run(run, shorten) for run in one.runs],
            sweep=one.sweep and shortened_sweep(one.sweep, shorten),
        )
        for one in found
    ], shorten


def systems_in(sources: Sequence[Source], *, choose_on_dev: bool = False) -> list[System]:
    """Those that the user gave one name are one."""
    parts: dict[str, list[System]] = defaultdict(list)
    distinct: dict[tuple[str, str], Source] = {}
    for source in sources:
        distinct.setdefault((source.given_name, place_of(source.root)), source)
    unnamed = set()
    for source in distinct.values():
        for system in _systems(source, is_alone=len(sources) == 1, choose_on_dev=choose_on_dev):
            parts[system.name].append(system)
            unnamed |= set() if source.given_name else {system.name}
    if twice := [name for name, own in parts.items() if len(own) > 1 and name in unnamed]:
        raise UserError(f"Two systems would be called {twice[0]!r}. To make them one, give each as NAME=FOLDER.")
    return [own[0] if len(own) == 1 else _checked(_joined(own)) for own in parts.values()]


def _name_and_root(argument: str) -> tuple[str, Path]:
    """A sweep's folders have = in their names, so what exists decides."""
    name, location = "", argument
    if "=" in argument and (files.is_remote(argument) or not files.as_path(argument).exists()):
        splits = [(argument[:at], argument[at + 1 :]) for at, mark in enumerate(argument) if mark == "="]
        splits = [(left, right) for left, right in splits if left.strip() and right and not files.is_remote(left)]
        existing = [split for split in splits if files.as_path(split[1]).exists()]
        name, location = (existing or [split for split in splits if "/" not in split[0]] or [(name, location)])[0]
    root = files.as_path(location)
    return name.strip(), root.parent if root.name == "results.json" else root


def _read(name: str, root: Path, *, is_named: bool) -> list[Source]:
    if (root / SWEEP_FILE).exists():
        sweep = Sweep.read(root)
        return [Source(name, root, sweep.runs(), sweep=sweep)]
    inside = [] if is_run(root) else [path for path in folders_in(root) if is_run(path) or _holds_runs(path)]
    if all(is_run(path) and not is_finished(path) for path in inside):
        return [Source(name, root, [Run.read(name, root)])]
    runs = [Run.read(f"{name}, {path.name}", path) for path in inside if is_finished(path)]
    if nested := [path.name for path in inside if not is_run(path)]:
        cause: str | None = f"{nested[0]} is itself a folder of runs"
    elif not (cause := _why_no_system(runs, is_named=is_named)):
        return [Source(name, root, runs, unfinished=len(inside) - len(runs))]
    sources = []
    for path in inside:
        own = f"{name}{', ' if is_named else '/'}{path.name}"
        is_unfinished = is_run(path) and not is_finished(path)
        sources += [Source(own, path, [], unfinished=1)] if is_unfinished else _read(own, path, is_named=False)
    return [replace(one, why_apart=f"{name} is not the seeds of one system: {cause}") for one in sources]


def _holds_runs(root: Path) -> bool:
    if root.name.startswith("."):
        return False
    return (root / SWEEP_FILE).exists() or any(map(is_run, folders_in(root))) or any(runs_below(root))


def _why_no_system(runs: Sequence[Run], *, is_named: bool) -> str | None:
    """Of the runs in one folder. Those that are meant as seeds stay together, to be refused if they are none."""
    system = System.of("", Path(), runs)
    are_numbered = [bool(_SEED_FOLDER.fullmatch(run.root.name)) for run in runs]
    if len(runs) == 1:
        return None
    has_seeds = all(SEED in run.settings(task) for run in runs for task in run.tasks)
    is_averaged = any(len(seeds) > 1 for seeds in system.seeds.values())
    if not has_seeds and not all(are_numbered) and (is_averaged or not is_named):
        return "scored outputs record no seed or model, and their folders are not named as in seed=1"
    if is_named:
        return None
    models = [{task: own.get("Model.name") for task, own in run.results["settings"].items()} for run in runs]
    is_alike = all(own == models[0] for own in models) or len({name for own in models for name in own.values()}) == 1
    if fault := next(filter(None, map(system.fault, system.seeds)), None):
        return None if any(are_numbered) else fault
    return None if is_alike else "its runs are of other models"


def _systems(source: Source, *, is_alone: bool, choose_on_dev: bool) -> list[System]:
    if not source.sweep:
        return [_checked(System.of(source.name, source.root, source.runs, source.unfinished))]

    def named(values: Mapping[str, Any]) -> str:
        is_bare = values and is_alone and not source.given_name
        return ", ".join(filter(None, ["" if is_bare else source.name, label_of(values)]))

    sweep = source.sweep.over_languages()
    points, chosen = sweep.points(), sweep.chosen()
    if choose_on_dev and len(points) > 1:
        systems = [_best_point(named(model), source, own) for model, own in sweep.by_model()]
        if not any(system.seeds for system in systems):
            for task, cause in (pair for system in systems for pair in system.unchosen.items()):
                raise UserError(f"{source.root}: dev chooses no point for {task}: {cause}.")
        return systems
    return [
        replace(
            _point(named(values if len(points) > 1 else {}), source, sweep, cells),
            chosen=frozenset(task for task, best in chosen.items() if values in best),
        )
        for values, cells in points
    ]


def _point(name: str, source: Source, sweep: Sweep, cells: Sequence[Record]) -> System:
    runs = {run.root: run for run in source.runs}
    unfinished = sum(cell["status"] in ("failed", "pending") and not cell["scores"] for cell in cells)
    return System.of(name, source.root, [runs[sweep.home(cell)] for cell in cells if cell["scores"]], unfinished)


def _best_point(name: str, source: Source, sweep: Sweep) -> System:
    """Each task has its own."""
    points = [(values, _point(name, source, sweep, cells)) for values, cells in sweep.points()]
    chosen, best, labels, unchosen = sweep.chosen(), {}, {}, {}
    for task in dict.fromkeys(task for _, system in points for task in system.seeds):
        winners = [(values, one) for values, one in points if values in chosen.get(task, ()) and task in one.seeds]
        if not winners:
            unchosen[task] = sweep.why_unchosen(task) or "the best on dev has no test score"
            continue
        best[task], (first, *tied) = winners[0][1].seeds[task], [label_of(values) for values, _ in winners]
        labels[task] = first + f" (the first of a tie with {' and '.join(tied)})" * bool(tied)
    return System(name, source.root, best, int(not best and not unchosen), points=labels, unchosen=unchosen)


def _joined(parts: Sequence[System]) -> System:
    """Each part keeps to its own tasks, since dev may have chosen a run for only some of them."""
    seeds = {}
    for task in dict.fromkeys(task for part in parts for task in part.seeds):
        runs: dict[str, Run] = {}
        for run in (run for part in parts for seed in part.seeds.get(task, ()) for run in seed.runs):
            runs.setdefault(place_of(run.root), run)
        seeds[task] = System.of("", parts[0].root, list(runs.values())).seeds[task]
    return replace(
        parts[0],
        seeds=seeds,
        unfinished=sum(part.unfinished for part in parts),
        chosen=frozenset().union(*(part.chosen for part in parts)),
        points={task: label for part in parts for task, label in part.points.items()},
        unchosen={task: cause for part in parts for task, cause in part.unchosen.items()},
    )


def _checked(system: System) -> System:
    for task in system.seeds:
        if fault := system.fault(task):
            raise UserError(
                f"{system.name}: its runs of {task} are not seeds of one system: {fault}. "
                "Give each system's folder on its own, under a name of its own."
            )
    return system
