"""xflax check: proves the installation on the devices that are present. Needs no network and no data."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import time
from typing import Any

import xflax
from xflax.check.parts import PARTS
from xflax.check.rows import Row
from xflax.check.suite import run_checks
from xflax.errors import Preempted, UserError, suggest
from xflax.reporting.tables import Table, as_text
from xflax.runtime import cluster, preemption

_FORMAT = 1
# JAX's plug-ins are named for their CUDA version.
_PACKAGES = re.compile(r"jax(lib|-.*-plugin)?|libtpu|flax|optax|orbax-checkpoint|numpy|transformers|tensorflow(-cpu)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the report as JSON")
    add("--only", default=",".join(PARTS), metavar="tag,speed", help=f"some of: {', '.join(PARTS)}")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for each process that it starts (default: 300)")


def run(arguments: argparse.Namespace) -> int:
    """Exits with 1 if a check fails."""
    asked = arguments.only.replace(",", " ").split() or [""]
    if unknown := [name for name in asked if name not in PARTS]:
        raise UserError(f"There is no check {unknown[0]!r}. {suggest(unknown[0], PARTS)}")
    if not arguments.timeout > 0:
        raise UserError(f"--timeout must be above 0, not {arguments.timeout:g}.")
    if cluster.detect(os.environ) is not None:
        raise UserError(
            "xflax check proves one host, but the environment describes a job of several. Run it on each host alone: "
            "without XFLAX_COORDINATOR, as a Slurm step of one task, or on a TPU slice of one host."
        )
    started = time.perf_counter()
    try:
        with preemption.handling_sigterm():
            devices, rows = run_checks([part for part in PARTS if part in asked], arguments.timeout)
    except Preempted:
        raise Preempted("The check is unfinished.") from None
    report = {
        "format": _FORMAT,
        "passed": all(row.verdict != "FAILED" for row in rows),
        "seconds": time.perf_counter() - started,
        "system": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "versions": _versions(),
        "devices": devices,
        "checks": [dataclasses.asdict(row) for row in rows],
    }
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report, rows))
    return 0 if report["passed"] else 1


def _versions() -> dict[str, str]:
    """Read without importing anything, since an import may be what is broken."""
    names = {str(found.name).lower().replace("_", "-") for found in importlib.metadata.distributions()}
    installed = {name: importlib.metadata.version(name) for name in sorted(filter(_PACKAGES.fullmatch, names))}
    return {"xflax": xflax.__version__, "python": platform.python_version(), **installed}


def _as_text(report: dict[str, Any], rows: list[Row]) -> str:
    devices, failures = report["devices"], sum(row.verdict == "FAILED" for row in rows)
    found = f"{devices['count']} x {devices['kind']} ({devices['runtime']})" if devices else "none"
    title = [
        ", ".join(f"{name} {version}" for name, version in report["versions"].items()),
        f"{report['system']}; devices: {found}",
        "",
    ]
    notes = [f"{row.name}: {row.note}" for row in rows if row.note]
    notes.append(f"{f'{failures} FAILED' if failures else 'Passed'}, in {report['seconds']:.0f} s.")
    cells = [[row.name, _figure(row.value, row.unit), _limit(row), row.verdict] for row in rows]
    return as_text([Table("\n".join(title), ["check", "figure", "limit", "verdict"], cells, notes)])


def _limit(row: Row) -> str:
    if row.at_least is not None:
        return f">= {row.at_least:g} {row.unit}".strip()
    return "-" if row.at_most is None else f"<= {row.at_most:g} {row.unit}".strip()


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return "-"
    return f"{value:.1f} {unit}" if unit else str(value) if isinstance(value, int) else f"{value:.1e}"
