"""xflax plan: whether a config fits a TPU slice, and what its steps cost there. Needs no TPU."""

import argparse
import dataclasses
import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from xflax import launch, user_code
from xflax.experiment.runner import with_languages_to_run
from xflax.reporting.tables import Table, as_text

if TYPE_CHECKING:
    from xflax.experiment.estimate import StepEstimate, TaskEstimate

_FORMAT = 1
_ABSENT = "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    launch.add_settings(parser)
    add = parser.add_argument
    add("--topology", required=True, metavar="v5e:2x4", help="the TPU version and its grid of chips")
    add("--json", action="store_true", help="print the plan as JSON, with sizes in bytes")


def run(arguments: argparse.Namespace) -> int:
    """Exits with 1 if a step does not fit."""
    # Before JAX is imported: libtpu must neither claim a TPU nor ask the cloud's metadata server for one.
    os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    experiments = with_languages_to_run(launch.experiments_from(arguments))
    from xflax.runtime.topology import slice_devices

    devices = slice_devices(arguments.topology)
    from xflax.experiment.estimate import estimate_task

    chip_memory, estimates = devices[0].device_memory_bytes_limit, []
    for experiment in experiments:
        with user_code.bound(experiment):
            estimates.append(estimate_task(experiment, devices))
        if not arguments.json:
            print(as_text([_table(estimates[-1], arguments.topology, chip_memory)]), end="\n\n", flush=True)
    fits = all(step.fits for estimate in estimates for step in estimate.steps)
    if arguments.json:
        report = {
            "format": _FORMAT,
            "topology": arguments.topology,
            "devices": len(devices),
            "chip_memory": chip_memory,
            "fits": fits,
            "tasks": {estimate.task: dataclasses.asdict(estimate) for estimate in estimates},
        }
        print(json.dumps(report, indent=2))
    else:
        print(f"{'Fits' if fits else 'Does not fit'} {arguments.topology}. Compiled for it, not run on it.")
    return 0 if fits else 1


def _table(estimate: "TaskEstimate", topology: str, chip_memory: int) -> Table:
    steps = estimate.steps

    def row(label: str, cell: Callable[["StepEstimate"], object]) -> list[str]:
        return [label, *(str(cell(step) or _ABSENT) for step in steps)]

    def beside(name: str) -> list[str]:
        return row(f"  {name}", lambda step: _size(step.beside.get(name)))

    def traffic(kind: str) -> list[str]:
        def cell(step: "StepEstimate") -> str | None:
            found = step.cost.collectives.get(kind) if step.cost else None
            return f"{found.count}: {_size(found.bytes)}" if found else None

        return row(kind, cell)

    rows = [
        row("largest batch", lambda step: f"{step.rows} x {step.row_length}"),
        row("padding", lambda step: step.padding_share is not None and f"{step.padding_share:.0%}"),
        row("attention", lambda step: "fused" if step.fused_attention else "XLA"),
        row(f"memory per chip, of {_size(chip_memory)}", lambda step: _size(step.memory)),
        row("  the step and its inputs", lambda step: step.cost and _size(step.cost.memory)),
        *map(beside, dict.fromkeys(name for step in steps for name in step.beside)),
        row("FLOPs per chip, as compiled", lambda step: step.cost and f"{step.cost.flops:.2e}"),
        row("FLOPs of the real tokens, all chips", lambda step: step.model_flops and f"{step.model_flops:.2e}"),
        *map(traffic, sorted({kind for step in steps if step.cost for kind in step.cost.collectives})),
    ]
    mesh = ", ".join(f"{axis} {size}" for axis, size in estimate.mesh.items())
    title = f"{estimate.task} on {topology} ({mesh}): {estimate.model} in {estimate.precision}"
    return Table(title, ["", *(step.name for step in steps)], rows, _notes(estimate, chip_memory))


def _notes(estimate: "TaskEstimate", chip_memory: int) -> list[str]:
    notes, trains = [], estimate.steps[0].name.endswith("train")
    if estimate.worst_case_reason:
        case = "every example fills a row and every word is trained" if trains else "rows of the greatest length"
        notes.append(f"The worst case ({case}), because {estimate.worst_case_reason}.")
    notes.append("Compiled FLOPs and collectives count a loop's body once, so they are lower bounds.")
    for step in estimate.steps:
        if not step.fits:
            cause = step.refusal or f"It needs {_size(step.memory)} of {_size(chip_memory)}"
            notes.append(f"The {step.name} step does not fit. {cause}. What would help:")
            notes += [f"  {remedy}" for remedy in step.remedies]
    return notes


def _size(count: int | None) -> str | None:
    if count is None:
        return None
    for unit, size in (("GiB", 2**30), ("MiB", 2**20)):
        if count >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count / 2**10:.2f} KiB"
