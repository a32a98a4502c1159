"""Reads what a command names, be it a run, a folder of seeds or a sweep, as systems."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xflax import files
from xflax.errors import UserError
from xflax.reporting.local_paths import shortened_run, shortened_sweep, shortener
from xflax.reporting.runs import Run, names_of
from xflax.reporting.sweeps import SWEEP_FILE, Sweep, label_of
from xflax.reporting.systems import LANGUAGES, SEED, System


@dataclass(frozen=True)
class Source:
    name: str
    root: Path
    runs: list[Run]
    is_named: bool = False
    sweep: Sweep | None = None
    unfinished: int = 0

    @property
    def is_run(self) -> bool:
        return [run.root for run in self.runs] == [self.root]


def read_sources(arguments: Sequence[str]) -> tuple[list[Source], Callable[[str], str]]:
    """Each is FOLDER or NAME=FOLDER. They come without local paths, and with what takes those out of other text."""
    names, roots = zip(*map(_name_and_root, arguments), strict=True)
    found = [
        replace(_read(name or default, root), is_named=bool(name))
        for name, default, root in zip(names, names_of(roots), roots, strict=True)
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
    seen: set[tuple[str, Path]] = set()
    for source in sources:
        if (source.name, source.root) not in seen:
            seen.add((source.name, source.root))
            for system in _systems(source, is_alone=len(sources) == 1, choose_on_dev=choose_on_dev):
                parts[system.name].append(system)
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


def _read(name: str, root: Path) -> Source:
    if (root / SWEEP_FILE).exists():
        sweep = Sweep.read(root)
        return Source(name, root, sweep.runs(), sweep=sweep)
    is_run = any((root / file).exists() for file in ("results.json", "config.gin"))
    inside = sorted(root.iterdir(), key=lambda path: (len(path.name), path.name)) if root.is_dir() else []
    finished = [] if is_run else [path for path in inside if path.is_dir() and (path / "results.json").exists()]
    if not finished:
        return Source(name, root, [Run.read(name, root)])
    unfinished = sum(path.is_dir() and (path / "config.gin").exists() for path in inside if path not in finished)
    return Source(name, root, [Run.read(f"{name}, {path.name}", path) for path in finished], unfinished=unfinished)


def _systems(source: Source, *, is_alone: bool, choose_on_dev: bool) -> list[System]:
    if not (sweep := source.sweep):
        return [_checked(System.of(source.name, source.root, source.runs, source.unfinished))]
    runs, chosen = {run.root: run for run in source.runs}, sweep.chosen()
    # A model for each language is one system.
    languages = [code for codes in sweep.grid.get(LANGUAGES, ()) for code in codes or ["", ""]]
    points = sweep.points(over=(SEED, LANGUAGES) if len(set(languages)) == len(languages) else (SEED,))
    systems = []
    for values, cells in points:
        own = [runs[sweep.home(cell)] for cell in cells if cell["scores"]]
        unfinished = sum(cell["status"] in ("failed", "pending") and not cell["scores"] for cell in cells)
        label = label_of(values) if len(points) > 1 else ""
        name = label if label and is_alone and not source.is_named else ", ".join(filter(None, [source.name, label]))
        tasks = frozenset(task for task, best in chosen.items() if values in best)
        systems.append(replace(System.of(name, source.root, own, unfinished), chosen=tasks))
    if not choose_on_dev or len(systems) == 1:
        return systems
    best, labels = {}, {}
    for task in dict.fromkeys(task for system in systems for task in system.seeds):
        if not (winners := [system for system in systems if task in system.chosen and task in system.seeds]):
            raise UserError(f"{source.root}: dev chooses no point for {task}: {sweep.why_unchosen(task)}.")
        best[task], labels[task] = winners[0].seeds[task], label_of(chosen[task][0])
    return [System(source.name, source.root, best, points=labels)]


def _joined(parts: Sequence[System]) -> System:
    """Each part keeps to its own tasks, since dev may have chosen a run for only some of them."""
    seeds = {}
    for task in dict.fromkeys(task for part in parts for task in part.seeds):
        runs = [run for part in parts for seed in part.seeds.get(task, ()) for run in seed.runs]
        seeds[task] = System.of("", parts[0].root, runs).seeds[task]
    chosen = frozenset().union(*(part.chosen for part in parts))
    points = {task: label for part in parts for task, label in part.points.items()}
    return System(parts[0].name, parts[0].root, seeds, sum(part.unfinished for part in parts), chosen, points)


def _checked(system: System) -> System:
    for task in system.seeds:
        if fault := system.fault(task):
            raise UserError(
                f"{system.name}: its runs of {task} are not seeds of one system: {fault}. "
                "Give each system's folder on its own, under a name of its own."
            )
    return system
