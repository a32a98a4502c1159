"""The device mesh, and one rule by shape for where each array lives on it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from xflax import config
from xflax.data.share import Share
from xflax.models.stacking import is_stack
from xflax.runtime.mesh import AXES, make_mesh

_BATCH_AXES = ("data", "fsdp")
_ACCELERATOR_LAG = 4
GPU_OPTIONS: dict[str, Any] = {
    # By default XLA adds a scatter's terms in any order, and chooses kernels by timing them.
    "xla_gpu_deterministic_ops": True,
    # Untimed, XLA's own matrix kernels would get an arbitrary tiling. cuBLAS chooses one by the shape.
    "xla_gpu_enable_triton_gemm": False,
}


class Layout:
    """Rows split over data and fsdp; matrices over fsdp and tensor; optimiser state over all three."""

    def __init__(self, sizes: config.Mesh | None = None, devices: Sequence[Any] | None = None) -> None:
        sizes, devices = sizes or config.Mesh(), list(devices or jax.devices())
        self.mesh = make_mesh(sizes, devices)
        self.platform: str = devices[0].platform
        self._is_deterministic = sizes.deterministic
        # Results are read this many steps late, so that an accelerator never waits for the host.
        self.lag = 0 if self.platform == "cpu" else _ACCELERATOR_LAG
        self.row_shards = self.mesh.shape["data"] * self.mesh.shape["fsdp"]
        self.replicated = NamedSharding(self.mesh, PartitionSpec())
        self.rows = NamedSharding(self.mesh, PartitionSpec(_BATCH_AXES))
        self.rows_by_step = NamedSharding(self.mesh, PartitionSpec(None, _BATCH_AXES))
        self._highest = jax.jit(jnp.max, out_shardings=self.replicated)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit`, for a program that must give the same result in every run."""
        needs_options = self.platform == "gpu" and self._is_deterministic
        return jax.jit(function, compiler_options=GPU_OPTIONS if needs_options else None, **options)

    def precision(self, model: config.Model) -> str:
        if model.precision == "auto":
            return "float32" if self.platform == "cpu" else "bfloat16"
        return model.precision

    def of_weight(self, shape: Sequence[int], name: str = "") -> NamedSharding:
        """Only a stack of layers needs its `name`."""
        return self._split(shape, name, "tensor", "fsdp")

    def of_optimizer_state(self, shape: Sequence[int], name: str = "") -> NamedSharding:
        """Each device updates only its part of a weight, at no more traffic than an all-reduce."""
        return self._split(shape, name, "tensor", "fsdp", "data")

    def pin_rows(self, activations: jax.Array) -> jax.Array:
        """Left to itself under FSDP, XLA exchanges the whole batch's activations instead of gathering weights."""
        if self.mesh.shape["fsdp"] == 1:
            return activations
        spec = PartitionSpec(_BATCH_AXES, *[PartitionSpec.UNCONSTRAINED] * (activations.ndim - 1))
        return jax.lax.with_sharding_constraint(activations, NamedSharding(self.mesh, spec))

    def for_products(self, weights: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """Inside jit. On a mesh with all three axes, gathers the weights over fsdp before anything multiplies by them.

        Left to do that itself, XLA (jaxlib 0.10.2) may swap a product's rows between devices and never swap them back.
        """
        if 1 in self.mesh.shape.values():
            return dict(weights)
        gathered = {name: self._split(weight.shape, name, "tensor") for name, weight in weights.items()}
        return jax.lax.with_sharding_constraint(dict(weights), gathered)

    def place_weight(self, value: np.ndarray) -> jax.Array:
        return self.place(value, self.of_weight(value.shape))

    def place(self, value: np.ndarray, sharding: NamedSharding) -> jax.Array:
        """Each device receives only its own shard of an array that every host has whole."""
        return jax.make_array_from_callback(value.shape, sharding, value.__getitem__)

    @functools.cached_property
    def share(self) -> Share:
        """The rows of a batch that this host's devices hold."""
        slices = self.rows.addressable_devices_indices_map((self.row_shards,)).values()
        return Share(tuple(sorted({index[0].start or 0 for index in slices if index})), self.row_shards)

    def place_batch(self, batch: Mapping[str, np.ndarray], *, by_step: bool = False) -> dict[str, jax.Array]:
        """`batch` holds this host's share of the rows: along its first axis, or if `by_step` its second."""
        sharding, axis = (self.rows_by_step, 1) if by_step else (self.rows, 0)
        if sharding.is_fully_addressable:
            return jax.device_put(dict(batch), sharding)

        def whole(part: np.ndarray) -> jax.Array:
            shape = list(part.shape)
            shape[axis] = shape[axis] // len(self.share.held) * self.row_shards
            return jax.make_array_from_process_local_data(sharding, part, tuple(shape))

        return {name: whole(part) for name, part in batch.items()}

    def abstract_weights(self, shapes: Mapping[str, Any]) -> dict[str, Any]:
        """What compiling needs to know of placed weights of these shapes."""
        return {
            name: jax.ShapeDtypeStruct(weight.shape, weight.dtype, sharding=self.of_weight(weight.shape, name))
            for name, weight in shapes.items()
        }

    def abstract_batch(self, shapes: Mapping[str, tuple[int, ...]], steps: int | None = None) -> dict[str, Any]:
        """The same of a placed batch, or of that many steps' batches."""
        before, sharding = ((), self.rows) if steps is None else ((steps,), self.rows_by_step)
        return {
            name: jax.ShapeDtypeStruct((*before, *shape), np.int32, sharding=sharding) for name, shape in shapes.items()
        }

    def fetch(self, array: jax.Array) -> np.ndarray:
        """The whole array, on every host."""
        if not array.is_fully_addressable and not array.is_fully_replicated:
            array = jax.jit(_identity, out_shardings=self.replicated)(array)
        return np.asarray(array)

    def within_reach(self, array: jax.Array) -> Any:
        """The whole array, for one host to read alone. It stays on the devices unless other hosts have parts of it."""
        if array.is_fully_replicated:
            return array.addressable_data(0)
        return array if array.is_fully_addressable else self.fetch(array)

    def highest(self, number: int) -> jax.Array:
        """The highest of all hosts' numbers. Only reading it waits for the devices."""
        by_device = NamedSharding(self.mesh, PartitionSpec(AXES))
        return self._highest(self.place(np.full(self.mesh.size, number, np.int32), by_device))

    def _split(self, shape: Sequence[int], name: str, *mesh_axes: str) -> NamedSharding:
        """Each mesh axis in turn splits the largest dimension that it divides. Vectors stay whole.

        A stack is split as each of its layers would be.
        """
        if is_stack(name):
            each = self._split(shape[1:], "", *mesh_axes)
            return NamedSharding(self.mesh, PartitionSpec(None, *each.spec)) if each.spec else each
        remaining = list(shape)
        assigned: list[tuple[str, ...]] = [() for _ in shape]
        for axis in mesh_axes if len(shape) > 1 else ():
            size = self.mesh.shape[axis]
            divisible = [dimension for dimension, length in enumerate(remaining) if length % size == 0]
            if size > 1 and divisible:
                dimension = max(divisible, key=lambda dimension: (remaining[dimension], dimension))
                remaining[dimension] //= size
                assigned[dimension] += (axis,)
        spec = [axes or None for axes in assigned] if any(assigned) else []
        return NamedSharding(self.mesh, PartitionSpec(*spec))


def _identity(array: jax.Array) -> jax.Array:
    return array
