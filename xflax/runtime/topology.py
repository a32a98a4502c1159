"""TPU slices that are not here: their devices, and what a program compiled for them costs."""

import importlib.util
import math
import os
import re
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from xflax.errors import UserError

_EXAMPLES = "Give a TPU version and its grid of chips, such as v5e:2x4, v6e:2x2 or v4:2x2x1."
# Cloud TPU joins these chips' two cores into one device; libtpu's default for v4 is two of half the memory.
_JOINED_CORES = ("v4", "v5p")
_COLLECTIVE = re.compile(
    r" = (?P<result>.+?) (?P<kind>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r"(?P<start>-start)?\((?:.*channel_id=(?P<channel>\d+))?"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


@dataclass(frozen=True)
class Traffic:
    count: int
    # The size of the results on one device.
    bytes: int


@dataclass(frozen=True)
class Cost:
    """Of one device. A loop's body counts once in `flops` and `collectives`."""

    memory: int
    output_bytes: int
    flops: float
    collectives: dict[str, Traffic]


class OutOfMemoryError(Exception):
    """The compiler's own refusal."""


def slice_devices(topology: str) -> list[Any]:
    """Devices that can be compiled for and cannot run anything. Loads libtpu, but touches no TPU and no network."""
    if not (match := re.fullmatch(r"(\w+):([1-9]\d*(?:x[1-9]\d*){1,2})", topology, re.ASCII)):
        raise UserError(f"{topology!r} is not a topology. {_EXAMPLES}")
    if importlib.util.find_spec("libtpu") is None:
        raise UserError(
            "Compiling for a TPU needs libtpu, which exists only for x86-64 Linux. "
            "In xflax's folder, run: pip install -e '.[tpu]'"
        )
    os.environ.update(TPU_SKIP_MDS_QUERY="1", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
    # libtpu prints errors if these are missing, although only a TPU's runtime uses them.
    quiet = {"TPU_ACCELERATOR_TYPE": "v5litepod-4", "TPU_WORKER_HOSTNAMES": "localhost", "TPU_LOG_DIR": "disabled"}
    for name, value in quiet.items():
        os.environ.setdefault(name, value)
    options: dict[str, Any] = {}
    if match[1] in _JOINED_CORES:
        options["chip_config_name"] = "megacore"
    if match[2] == "1x1":
        options["chips_per_host_bounds"] = (1, 1, 1)
    try:
        return list(topologies.get_topology_desc(topology, "tpu", **options).devices)
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"libtpu has no topology {topology} ({_first_line(error)}). {_EXAMPLES}") from None


def compiled_cost(lowered: jax.stages.Lowered) -> Cost:
    try:
        compiled: Any = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise OutOfMemoryError(_first_line(error)) from None
    sizes = compiled.memory_analysis()
    # Donated arguments become outputs in place.
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    memory = max(held + sizes.temp_size_in_bytes + sizes.generated_code_size_in_bytes, sizes.peak_memory_in_bytes)
    return Cost(memory, sizes.output_size_in_bytes, compiled.cost_analysis()["flops"], collectives(compiled.as_text()))


def collectives(program: str) -> dict[str, Traffic]:
    """The collectives in a compiled program's text, by kind."""
    found: dict[tuple[str, str | int], int] = {}
    computation = ""
    for number, line in enumerate(program.splitlines()):
        if not line.startswith(" "):
            computation = line
        elif match := _COLLECTIVE.search(line):
            sizes = [
                math.prod(int(length) for length in shape.split(",") if length) * int(bits or 8) // 8
                for bits, shape in _ARRAY.findall(match["result"])
            ]
            kind = match["kind"]
            # The TPU compiler writes a reduce-scatter as an all-reduce and a slice, in a fusion of this name.
            if computation.startswith("%all-reduce-scatter"):
                kind = "reduce-scatter"
            # An asynchronous start's tuple also holds the operand.
            size = max(sizes) if match["start"] and kind != "all-reduce" else sum(sizes)
            # An overlapped collective is written again, under one channel, in each fusion that advances it.
            is_in_fusion = computation.startswith(("%fused_computation", "%async_collective_fusion"))
            found[kind, (is_in_fusion and match["channel"]) or number] = size
    by_kind = {
        kind: [size for (other, _), size in found.items() if other == kind] for kind, _ in sorted(found, key=str)
    }
    return {kind: Traffic(len(sizes), sum(sizes)) for kind, sizes in by_kind.items()}


def bytes_per_device(arrays: Any) -> int:
    """Of a tree of sharded shapes."""
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(arrays)
    )


def _first_line(error: Exception) -> str:
    return re.sub(r"^[A-Z_]+: ", "", str(error).strip().partition("\n")[0]).rstrip(".")
