"""Arranges devices along the data, fsdp and tensor axes."""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AxisType

from xflax import config
from xflax.errors import UserError

AXES = ("data", "fsdp", "tensor")


def make_mesh(sizes: config.Mesh, devices: Sequence[Any]) -> jax.sharding.Mesh:
    return jax.make_mesh(_resolve(sizes, len(devices)), AXES, axis_types=(AxisType.Auto,) * 3, devices=devices)


def _resolve(sizes: config.Mesh, devices: int) -> tuple[int, ...]:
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
