"""Arranges devices along the data, fsdp and tensor axes. JAX is imported only to make a mesh."""

import collections
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xflax import config
from xflax.errors import UserError

if TYPE_CHECKING:
    import jax

AXES = ("data", "fsdp", "tensor")


def make_mesh(sizes: config.Mesh, devices: Sequence[Any]) -> "jax.sharding.Mesh":
    """In JAX's order, which follows the chips' links, so a host's devices need not be adjacent."""
    from jax.experimental import mesh_utils
    from jax.sharding import AxisType, Mesh

    shape = mesh_shape(sizes, len(devices))
    # A slice is what fast links join: a TPU slice, or the GPUs of one node.
    slices = collections.Counter(getattr(device, "slice_index", 0) for device in devices)
    if len(slices) == 1:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        across = _across_slices(shape, list(slices.values()), "slice" if devices[0].platform == "tpu" else "node")
        within = [size // parts for size, parts in zip(shape, across, strict=True)]
        grid = mesh_utils.create_hybrid_device_mesh(within, across, devices, allow_split_physical_axes=True)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def mesh_shape(sizes: config.Mesh, devices: int) -> tuple[int, ...]:
    asked = [sizes.data, sizes.fsdp, sizes.tensor]
    if asked.count(-1) > 1:
        asked[0] = 1  # Data takes what is left only if no other axis asks for it.
    fixed = math.prod(size for size in asked if size > 0)
    shape = tuple(size if size > 0 else devices // fixed for size in asked)
    if math.prod(shape) != devices:
        raise UserError(
            f"Mesh.data = {sizes.data}, Mesh.fsdp = {sizes.fsdp} and Mesh.tensor = {sizes.tensor} do not fit "
            f"{devices} device(s). Their product must equal the device count; -1 takes what is left."
        )
    return shape


def _across_slices(shape: Sequence[int], counts: Sequence[int], word: str) -> tuple[int, int, int]:
    """How many slices each axis spans. Data has the least traffic, so it takes the slow links first."""
    data, _, tensor = shape
    if len(set(counts)) > 1:
        raise UserError(f"The {word}s have from {min(counts)} to {max(counts)} devices. Give each as many.")
    if counts[0] % tensor:
        raise UserError(
            f"A tensor axis of {tensor} devices would span {word}s, whose links are too slow for it. "
            f"Set Mesh.tensor to a divisor of {counts[0]}, the devices in one {word}."
        )
    by_data = math.gcd(data, len(counts))
    return by_data, len(counts) // by_data, 1
