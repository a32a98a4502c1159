"""Meshes on TPU slices and GPU nodes, from JAX's own ordering of fake devices."""

import itertools
from types import SimpleNamespace

import jax
import pytest

from tests.fake_devices import gpu_nodes, tpu_slice
from xflax.config import Mesh
from xflax.errors import UserError
from xflax.experiment.environment import use_compile_cache
from xflax.runtime import hosts
from xflax.runtime.mesh import make_mesh
from xflax.runtime.peaks import peak_flops

RING_4X4 = [0, 0, 1, 1, 1, 1, 0, 2, 3, 3, 3, 3, 2, 2, 2, 0]
SLICES = [
    ("TPU v5 lite", (4, 4), RING_4X4),
    ("TPU v6 lite", (4, 4), RING_4X4),
    ("TPU v4", (2, 2, 2), [0, 1] * 4),
    ("TPU v4", (2, 2, 4), [0, 1, 2, 3] * 4),
    ("TPU v5", (2, 2, 4), [0, 1, 2, 3] * 4),
]


def shapes_of(count):
    sizes = [size for size in range(1, count + 1) if count % size == 0]
    return [shape for shape in itertools.product(sizes, repeat=3) if shape[0] * shape[1] * shape[2] == count]


def grid_of(shape, devices):
    grid = make_mesh(Mesh(**dict(zip(("data", "fsdp", "tensor"), shape, strict=True))), devices).devices
    assert grid.shape == shape and set(grid.flat) == set(devices)
    return grid


def slices_in(devices):
    return len({device.slice_index for device in devices.flat})


@pytest.mark.parametrize("mesh", [Mesh(), Mesh(fsdp=-1)])
@pytest.mark.parametrize(("kind", "grid", "order"), SLICES)
def test_a_slice_keeps_the_order_of_its_links(kind, grid, order, mesh):
    assert [device.process_index for device in make_mesh(mesh, tpu_slice(kind, grid)).devices.flat] == order


@pytest.mark.parametrize(("kind", "grid"), [*(entry[:2] for entry in SLICES), ("TPU v6 lite", (4, 8))])
def test_every_mesh_that_divides_a_slice_is_made(kind, grid):
    devices = tpu_slice(kind, grid)
    assert len([grid_of(shape, devices) for shape in shapes_of(len(devices))]) >= 10


@pytest.mark.parametrize(
    ("devices", "each"), [(gpu_nodes(4, 4), 4), (gpu_nodes(8, 8, 8), 8), (tpu_slice("TPU v6 lite", (4, 4), 2), 16)]
)
def test_tensor_stays_in_a_node_and_fsdp_leaves_it_only_if_data_cannot(devices, each):
    for shape in shapes_of(len(devices)):
        if each % shape[2]:
            with pytest.raises(UserError, match=f"Set Mesh.tensor to a divisor of {each}"):
                grid_of(shape, devices)
            continue
        grid = grid_of(shape, devices)
        assert {slices_in(group) for group in grid.reshape(-1, shape[2])} == {1}
        if shape[0] % (len(devices) // each) == 0:
            assert {slices_in(replica) for replica in grid} == {1}


def test_unequal_nodes_are_refused():
    with pytest.raises(UserError, match="nodes have from 2 to 4 devices"):
        make_mesh(Mesh(), gpu_nodes(4, 2))


@pytest.mark.parametrize(
    ("kind", "peak"),
    [
        ("TPU v3", 61.5e12),
        ("TPU v4 lite", 137e12),
        ("TPU v4", 275e12),
        ("TPU v5e", 197e12),
        ("TPU v5", 459e12),
        ("NVIDIA H200", 989e12),
        ("NVIDIA RTX A1000", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
        ("cpu", None),
    ],
)
def test_a_peak_goes_by_the_whole_name(kind, peak):
    assert peak_flops(SimpleNamespace(device_kind=kind)) == peak


@pytest.mark.parametrize(
    ("count", "worker", "given", "name"),
    [(1, 0, None, "compiled"), (1, 2, None, "compiled-2"), (2, 0, None, None), (2, 0, "/shared/mine", "mine")],
)
def test_the_compile_cache_has_one_writer_and_no_host_without_it(monkeypatch, count, worker, given, name):
    settings = {"jax_compilation_cache_dir": given}
    config = SimpleNamespace(values=settings, update=settings.__setitem__)
    monkeypatch.setattr("xflax.experiment.environment.jax", SimpleNamespace(config=config))
    monkeypatch.setattr(hosts, "count", lambda: count)
    use_compile_cache(worker)
    folder = settings["jax_compilation_cache_dir"]
    assert (folder and folder.rpartition("/")[2]) == name


def test_a_job_whose_state_has_moved_is_not_taken_for_one_host(monkeypatch):
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.delattr("jax._src.distributed.global_state")
    with pytest.raises(ImportError):
        hosts.count()
