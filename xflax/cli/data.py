"""xflax data: download, convert and list the data of XTREME and MCoNaLa."""

import argparse
import json
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.mconala import prepare as code_data
from xflax.benchmarks.mconala import tasks as mconala
from xflax.benchmarks.xtreme import translations
from xflax.benchmarks.xtreme.prepare import SPLITS, PreparedFolder, count_fault, has_gold
from xflax.benchmarks.xtreme.prepared import count
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.errors import UserError, suggest
from xflax.progress import log
from xflax.tasks.registry import open_folder
from xflax.tasks.task import Task


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    get = actions.add_parser("get", help="download or convert tasks' data, with gold test labels in DIR/labels")
    listing = actions.add_parser("list", help="count what a data folder holds")
    for action, function in ((get, _get), (listing, _list)):
        action.add_argument(
            "tasks", nargs="*", metavar="TASK", help="default: all nine of XTREME's; or mconala, conala"
        )
        action.add_argument("--data", metavar="DIR", help="the data folder (default: data in the cache)")
        action.set_defaults(action=function)
    source = get.add_mutually_exclusive_group()
    source.add_argument("--from", dest="source", metavar="PATH", help="convert this folder or archive; no download")
    source.add_argument("--mirror", metavar="URL|DIR", help="download from here, and from nowhere else")
    get.add_argument("--languages", metavar="en,de", help="default: all; English train and dev are always included")
    get.add_argument("--translations", action="store_true", help="also download translate-train and translate-test")
    listing.add_argument("--json", action="store_true", help="print each language's count as JSON")


def run(arguments: argparse.Namespace) -> int:
    known = {task.name: task for task in (*TASKS, *mconala.TASKS)}
    for name in arguments.tasks:
        if name not in (*known, "all"):
            raise UserError(f"There is no data for a task {name!r}. {suggest(name, known)}")
    xtreme = [task.name for task in TASKS] if "all" in arguments.tasks or not arguments.tasks else []
    names = dict.fromkeys([*xtreme, *(name for name in arguments.tasks if name != "all")])
    root = files.cache_folder("data") if arguments.data is None else files.as_path(arguments.data)
    arguments.action([known[name] for name in names], root, arguments)
    return 0


def _get(tasks: list[Task], root: Path, arguments: argparse.Namespace) -> None:
    every = {code for task in tasks for code in task.languages}
    asked = every if arguments.languages is None else set(arguments.languages.replace(",", " ").split())
    for code in sorted(asked - every):
        raise UserError(f"{code!r} is not a language of these tasks. {suggest(code, every)}")
    source = None if arguments.source is None else files.as_path(arguments.source)
    if source is not None and not source.exists():
        raise UserError(f"{source}: no such folder or archive.")
    faults, done = [], []
    for task in tasks:
        folder, parts = _folder_and_parts(task, root, asked, translated=arguments.translations or source is not None)
        log.info(f"{task.name}: preparing {root}.")
        try:
            if source is None:
                folder.download(parts, arguments.mirror)
            elif not folder.convert(source, parts) and not folder.faults:
                log.warning(f"{task.name}: {source} holds none of {task.expected_files}.")
                continue
            done.append(task)
        except UserError as error:
            folder.faults.append(str(error))
        faults += [f"{task.name}: {fault}" for fault in dict.fromkeys(folder.faults)]
    if done:
        print(_as_text({task.name: _contents(task, root) for task in done}))
    if faults or not done:
        raise UserError("\n".join(faults) or f"{source} holds no data of {', '.join(task.name for task in tasks)}.")
    log.info(f"Run with --data {root}, and score with --labels {root / 'labels'}.")


def _folder_and_parts(task: Task, root: Path, asked: set[str], *, translated: bool) -> tuple[Any, list[Any]]:
    if task in mconala.TASKS:
        return code_data.CodeFolder(root), code_data.wanted_parts(asked & set(task.languages), translated=translated)
    parts = [
        (split, code)
        for split in (*SPLITS, *(translations.SPLITS if translated else ()))
        for code in task.languages
        if code in asked or (code == "en" and split != "test")
    ]
    return PreparedFolder(task, root), parts


def _list(tasks: list[Task], root: Path, arguments: argparse.Namespace) -> None:
    if arguments.data is not None and not root.exists():
        raise UserError(f"{root}: no such folder.")
    log.info(f"Reading {root}.")
    contents = {task.name: _contents(task, root) for task in tasks}
    print(json.dumps({"format": 1, "tasks": contents}, indent=1) if arguments.json else _as_text(contents))


def _contents(task: Task, root: Path) -> dict[str, Any]:
    """By split: each language's count, and what is amiss."""
    if task in mconala.TASKS:
        return code_data.contents(task, root)
    folder, prepared, contents = open_folder(task, root), PreparedFolder(task, root), {}
    for split in (*SPLITS, *translations.SPLITS):
        counts, problems, unlabelled = {}, [], []
        for code in task.languages:
            # Only test sets are read again, to look for their labels.
            found = None if split == "test" else prepared.recorded_count(split, code)
            try:
                if found is None and (examples := task.read(folder, split, code)) is not None:
                    found = count(examples)
                    unlabelled += [code] if split == "test" and not has_gold(task, code, examples) else []
            except UserError as error:
                problems.append(str(error))
            if found:
                counts[code] = found
                problems += filter(None, [count_fault(task, split, code, found)])
        missing = [code for code in task.languages if code not in counts] if split == "test" and counts else []
        for what, codes in (("no gold labels for", unlabelled), ("missing", missing)):
            problems += [f"{what} {' '.join(codes)}"] if codes else []
        if counts or problems:
            contents[split] = {"examples": counts, "problems": list(dict.fromkeys(problems))}
    return contents


def _as_text(contents: dict[str, dict[str, Any]]) -> str:
    lines = [f"{'task':<9} {'split':<15} {'examples':>9}  languages"]
    for task, splits in contents.items():
        if not splits:
            lines.append(f"{task:<9} nothing")
        for split, found in splits.items():
            lines.append(f"{task:<9} {split:<15} {sum(found['examples'].values()):>9,}  {' '.join(found['examples'])}")
            lines += [f"{'':<9} ! {problem}" for problem in found["problems"]]
    return "\n".join(lines)
