import pytest

from tests.fake_devices import Tpu
from xflax.errors import UserError
from xflax.experiment.device_groups import Devices, divide


def values(name, devices, parts, **environment):
    return [group.variables.get(name) for group in divide(devices, parts, environment)]


def test_gpus_are_chosen_among_those_that_the_user_shows():
    name = "CUDA_VISIBLE_DEVICES"
    assert values(name, Devices("cuda", 4), 2) == ["0,1", "2,3"]
    assert values(name, Devices("cuda", 4), 2, CUDA_VISIBLE_DEVICES="7, 5,GPU-ab,1") == ["7,5", "GPU-ab,1"]
    assert values(name, Devices("cuda", 2), 4, CUDA_VISIBLE_DEVICES="3,6") == ["3", "6", "3", "6"]


def test_runs_on_one_gpu_divide_its_memory():
    old, new = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
    assert values(old, Devices("cuda", 2), 2) == [None, None]
    assert values(old, Devices("cuda", 2), 6) == ["0.25"] * 6
    assert values(new, Devices("cuda", 1), 2, **{new: ".9"}) == ["0.45"] * 2
    assert values(old, Devices("cuda", 1), 2, **{new: ".9"}) == [None, None]


def test_each_tpu_group_is_a_slice_of_its_own():
    v5e, v3 = Devices("tpu", 8), Devices("tpu", 8, per_chip=2)
    assert values("TPU_VISIBLE_CHIPS", v5e, 2) == ["0,1,2,3", "4,5,6,7"]
    bounds = [values("TPU_CHIPS_PER_PROCESS_BOUNDS", v5e, parts)[0] for parts in (2, 4, 8)]
    assert bounds == ["2,2,1", "1,2,1", "1,1,1"]
    assert set(values("TPU_PROCESS_BOUNDS", v5e, 8)) == {"1,1,1"}
    assert len(set(values("TPU_PROCESS_PORT", v5e, 8))) == 8
    assert values("TPU_VISIBLE_CHIPS", v3, 4) == ["0", "1", "2", "3"]
    assert divide(v3, 4, {})[0].devices == Devices("tpu", 2, per_chip=2)
    for name in ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"):
        assert values(name, Devices("tpu", 2), 2, TPU_VISIBLE_DEVICES="2,3") == ["2", "3"]


def test_a_chip_of_two_cores_counts_once(monkeypatch):
    cores = [Tpu(number, 0, 0, "TPU v3", coords=(number // 2, 0, 0), core_on_chip=number % 2) for number in range(4)]
    monkeypatch.setattr("jax.local_devices", lambda: cores)
    assert Devices.found() == Devices("tpu", 4, per_chip=2)


@pytest.mark.parametrize(
    ("devices", "parts", "environment", "message"),
    [
        (Devices("cuda", 8), 3, {}, "does not divide 8 cuda device"),
        (Devices("cuda", 2), 3, {}, "or a multiple to share"),
        (Devices("cuda", 2), 2, {"JAX_CUDA_VISIBLE_DEVICES": "2,3"}, "choose GPUs with CUDA_VISIBLE_DEVICES"),
        (Devices("tpu", 4), 8, {}, "cannot share a chip"),
        (Devices("tpu", 8, per_chip=2), 8, {}, "does not divide 4 TPU chip"),
        (Devices("rocm", 2), 2, {}, "not on rocm"),
    ],
)
def test_what_cannot_be_divided_is_refused(devices, parts, environment, message):
    with pytest.raises(UserError, match=message):
        divide(devices, parts, environment)
