"""Devices with the attributes that JAX's mesh code reads, numbered as real ones are."""

import itertools
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    id: int
    process_index: int
    slice_index: int
    device_kind: str = "NVIDIA H100 80GB HBM3"
    platform: str = "gpu"


@dataclass(frozen=True, kw_only=True)
class Tpu(Gpu):
    coords: tuple[int, int, int]
    core_on_chip: int = 0
    platform: str = "tpu"


def tpu_slice(kind, grid, slices=1):
    """Each host has 2x2x1 chips. As in jax.devices(), hosts come in z, y, x order, and so do a host's chips."""
    width, depth, height = (*grid, 1)[:3]
    corners = itertools.product(range(slices), range(height), range(0, depth, 2), range(0, width, 2))
    return [
        Tpu(4 * host + 2 * dy + dx, host, part, kind, coords=(x + dx, y + dy, z))
        for host, (part, z, y, x) in enumerate(corners)
        for dy in range(2)
        for dx in range(2)
    ]


def gpu_nodes(*counts):
    """A process for each GPU, as under Slurm. Each node is a slice."""
    nodes = [node for node, count in enumerate(counts) for _ in range(count)]
    return [Gpu(number, number, node) for number, node in enumerate(nodes)]
