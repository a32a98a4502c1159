"""Runs the checks, side by side where the devices can be shared. Whatever goes wrong becomes a failed row."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from xflax.check import runs
from xflax.check.children import Children, TimedOut, can_share
from xflax.check.parts import COMPUTED
from xflax.check.rows import CheckError, Row, failed
from xflax.formats.text import read_json
from xflax.progress import log

_WORKER = "xflax.check.worker"


def run_checks(parts: Sequence[str], seconds: float) -> tuple[dict[str, Any] | None, list[Row]]:
    """The devices, if JAX could start, and the rows. `seconds` limits each process."""
    with tempfile.TemporaryDirectory(prefix="xflax-check-") as name:
        children, rows = Children(Path(name), seconds), []
        log.info("Making models and data.")
        try:
            children.run(_WORKER, name, "prepare", *parts)
        except CheckError as error:
            rows = [failed("start: JAX, models and data", error)]
        described = children.folder / "devices.json"
        devices = read_json(described) if described.exists() else None
        if rows or devices is None:
            return devices, rows
        rows = _side_by_side(children, parts, (os.cpu_count() or 1) if can_share(devices["platform"]) else 1)
        if "speed" in parts:
            rows += _guarded("speed", partial(runs.speed, children, devices))
        return devices, sorted(rows, key=lambda row: parts.index(row.name.partition(":")[0]))


def _side_by_side(children: Children, parts: Sequence[str], workers: int) -> list[Row]:
    # The kernel's trial compiles and runs in one call, so it cannot share the others' threads.
    groups = [[part for part in parts if part in COMPUTED and (part == "fused") == apart] for apart in (False, True)]
    with ThreadPoolExecutor(workers) as pool:
        try:
            jobs = [pool.submit(_computed, children, group) for group in groups if group]
            if {"learning", "seed", "resume"} & set(parts):
                # Submitted before those that wait for it, so that one worker is enough.
                first = pool.submit(runs.short_run, children, "first")
                checks = {
                    "resume": partial(runs.resume, children, first),
                    "seed": partial(runs.seed, children, first),
                    "learning": partial(runs.learning, first),
                }
                jobs += [pool.submit(_guarded, part, check) for part, check in checks.items() if part in parts]
            return [row for job in jobs for row in job.result()]
        except BaseException:
            children.cancelled.set()
            raise


def _guarded(part: str, check: Callable[[], list[Row]]) -> list[Row]:
    log.info(f"Checking {part}.")
    try:
        return check()
    except Exception as error:
        return [failed(part, error)]


def _computed(children: Children, parts: Sequence[str]) -> list[Row]:
    """If the process dies, each part that it left undone gets a process of its own."""
    log.info(f"Checking {', '.join(parts)}.")
    ending, rows = CheckError("its process gave no result"), []
    try:
        children.run(_WORKER, str(children.folder), "compute", *parts)
    except CheckError as error:
        ending = error
    for part in parts:
        if (path := children.folder / f"{part}.json").exists():
            rows += [Row(**entry) for entry in read_json(path)]
        elif len(parts) > 1 and not isinstance(ending, TimedOut) and not children.cancelled.is_set():
            rows += _computed(children, [part])
        else:
            rows.append(failed(part, ending))
    return rows
