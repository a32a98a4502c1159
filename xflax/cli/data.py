"""xflax data: download, convert, list and look for the data of XTREME and MCoNaLa."""

import argparse
import json
from pathlib import Path
from typing import Any

from xflax import files
from xflax.data.sources import Fetcher
from xflax.data.survey import Survey
from xflax.errors import Outage, UserError, suggest
from xflax.progress import log
from xflax.tasks.registry import BENCHMARKS, benchmark_of, find_task
from xflax.tasks.task import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    get = actions.add_parser("get", help="download or convert tasks' data, with gold test labels in DIR/labels")
    listing = actions.add_parser("list", help="count what a data folder holds")
    edition: dict[str, Any] = {
        "choices": ("xtreme", "xtreme-r"),
        "help": "xtreme-r adds its languages to XTREME's tasks",
    }
    for action, function in ((get, _get), (listing, _list)):
        action.add_argument(
            "tasks", nargs="*", metavar="TASK", help="default: all nine of XTREME's; or mconala, conala"
        )
        action.add_argument("--data", metavar="DIR", help="the data folder (default: data in the cache)")
        action.set_defaults(action=function)
        action.add_argument("--edition", **edition)
    source = get.add_mutually_exclusive_group()
    source.add_argument("--from", dest="source", metavar="PATH", help="convert this folder or archive; no download")
    source.add_argument("--mirror", metavar="URL|DIR", help="download from here, and from nowhere else")
    get.add_argument("--languages", metavar="en,de", help="default: all; English train and dev are always included")
    get.add_argument("--translations", action="store_true", help="also download translate-train and translate-test")
    listing.add_argument("--json", action="store_true", help="print each language's count as JSON")
    check = actions.add_parser("check", help="ask each source of the data, and print which answer")
    check.add_argument("tasks", nargs="*", metavar="TASK", help="default: XTREME's nine, mconala and conala")
    check.add_argument("--languages", metavar="en,de", help="default: all")
    check.add_argument("--mirror", metavar="URL|DIR", help="ask this mirror, and no other host")
    check.add_argument("--json", action="store_true", help="print each address's answer as JSON")
    check.add_argument("--edition", **edition)
    check.set_defaults(action=_check, data=None)


def run(arguments: argparse.Namespace) -> int:
    known = {task.name: task for one in BENCHMARKS.values() if one.has_sources for task in one.tasks}
    for name in arguments.tasks:
        if name not in (*known, "all"):
            raise UserError(f"There is no data for a task {name!r}. {suggest(name, known)}")
    xtreme = BENCHMARKS["XTREME"].task_names if "all" in arguments.tasks or not arguments.tasks else []
    names = dict.fromkeys([*xtreme, *(name for name in arguments.tasks if name != "all")])
    if arguments.action is _check and not arguments.tasks:
        names = dict.fromkeys(known)
    root = files.cache_folder("data") if arguments.data is None else files.as_path(arguments.data)
    arguments.action([find_task(name, arguments.edition) for name in names], root, arguments)
    return 0


def _languages(tasks: list[Task], arguments: argparse.Namespace) -> set[str]:
    every = {code for task in tasks for code in task.languages}
    asked = every if arguments.languages is None else set(arguments.languages.replace(",", " ").split())
    for code in sorted(asked - every):
        raise UserError(f"{code!r} is not a language of these tasks. {suggest(code, every)}")
    return asked


def _get(tasks: list[Task], root: Path, arguments: argparse.Namespace) -> None:
    asked = _languages(tasks, arguments)
    source = None if arguments.source is None else files.as_path(arguments.source)
    if source is not None and not source.exists():
        raise UserError(f"{source}: no such folder or archive.")
    faults, done, fetcher, may_pass = [], [], Fetcher(arguments.mirror), False
    for task in tasks:
        translated = arguments.translations or source is not None
        folder, parts = benchmark_of(task.name).prepared(task, root, asked, translated)
        log.info(f"{task.name}: preparing {root}.")
        try:
            if source is None:
                folder.download(parts, fetcher)
            elif not folder.convert(source, parts) and not folder.faults:
                log.warning(f"{task.name}: {source} holds none of {task.expected_files}.")
                continue
            done.append(task)
        except (UserError, Outage) as error:
            may_pass |= isinstance(error, Outage)
            folder.faults.append(str(error))
        faults += [f"{task.name}: {fault}" for fault in dict.fromkeys(folder.faults)]
    if done:
        print(_as_text({task.name: benchmark_of(task.name).contents(task, root) for task in done}))
    if faults or not done:
        kind = Outage if may_pass else UserError
        raise kind("\n".join(faults) or f"{source} holds no data of {', '.join(task.name for task in tasks)}.")
    log.info(f"Run with --data {root}, and score with --labels {root / 'labels'}.")


def _check(tasks: list[Task], root: Path, arguments: argparse.Namespace) -> None:
    asked, needs = _languages(tasks, arguments), {}
    for task in tasks:
        folder, parts = benchmark_of(task.name).prepared(task, root, asked, True)
        needs[task.name] = [sources for part in parts if (sources := folder.sources(part))]
    found = Survey(needs, arguments.mirror)
    print(json.dumps({"format": 1, "tasks": found.as_dict()}, indent=1) if arguments.json else found.as_text())
    found.raise_if_lacking()


def _list(tasks: list[Task], root: Path, arguments: argparse.Namespace) -> None:
    if arguments.data is not None and not root.exists():
        raise UserError(f"{root}: no such folder.")
    log.info(f"Reading {root}.")
    contents = {task.name: benchmark_of(task.name).contents(task, root) for task in tasks}
    print(json.dumps({"format": 1, "tasks": contents}, indent=1) if arguments.json else _as_text(contents))


def _as_text(contents: dict[str, dict[str, Any]]) -> str:
    lines = [f"{'task':<9} {'split':<15} {'examples':>9}  languages"]
    for task, splits in contents.items():
        if not splits:
            lines.append(f"{task:<9} nothing")
        for split, found in splits.items():
            lines.append(f"{task:<9} {split:<15} {sum(found['examples'].values()):>9,}  {' '.join(found['examples'])}")
            lines += [f"{'':<9} ! {problem}" for problem in found["problems"]]
    return "\n".join(lines)
