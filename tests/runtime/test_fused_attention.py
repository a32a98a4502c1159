"""When the kernel is used, and on a mesh. It runs here in Pallas's interpreter."""

import functools
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.attention_helpers import assert_matches_plain, packed_inputs
from xflax.config import Mesh, Model
from xflax.errors import UserError
from xflax.kernels.attention import kernel_for
from xflax.models.attention import attend
from xflax.models.encoder import EncoderConfig
from xflax.runtime import fused_attention, hosts
from xflax.runtime.attention_trial import Trial
from xflax.runtime.fused_attention import TOLERANCE, FusedAttention, choose_attention, kernel_error, on_mesh
from xflax.runtime.layout import Layout

ENCODER = EncoderConfig(vocab_size=9, width=32, layers=1, heads=2, mlp_width=8, max_positions=512)


@pytest.fixture(autouse=True)
def fresh_verdicts(monkeypatch, tmp_path):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path))
    monkeypatch.setattr(fused_attention, "_verdicts", {})
    monkeypatch.setattr(fused_attention, "_TRIAL_TOKENS", 64)
    monkeypatch.setattr(fused_attention, "_TRIAL_HEADS", 1)


@pytest.fixture
def one_device():
    return Layout(devices=jax.devices()[:1])


@pytest.fixture
def trials(monkeypatch):
    """Stands in for the device: each trial is listed in `kinds` and ends with `verdict`."""
    state = SimpleNamespace(kinds=[], verdict=fused_attention._FIT)

    def trial(kind, device):
        state.kinds.append((kind.length, kind.has_dropout))
        return state.verdict

    monkeypatch.setattr(fused_attention, "_try", trial)
    return state


def is_fused(attention, length=32, rate=0.1, has_key=True):
    options = {"dropout_rate": rate, "dropout_key": jax.random.key(0) if has_key else None}
    return "pallas_call" in str(jax.make_jaxpr(functools.partial(attention, **options))(*packed_inputs(2, length, 1)))


@pytest.mark.parametrize(
    ("mesh", "heads", "rate"),
    [(Mesh(fsdp=2, tensor=2), 4, 0.3), (Mesh(tensor=4), 3, 0.3), (Mesh(fsdp=2, tensor=2), 2, 0.0)],
)
def test_the_mesh_changes_neither_the_result_nor_what_is_dropped(mesh, heads, rate):
    spread = functools.partial(on_mesh, kernel_for("cpu", 32, 16), Layout(mesh))
    assert_matches_plain(spread, packed_inputs(8, 32, heads), rate)


def test_the_kernels_error_is_small_in_bfloat16():
    assert 0 < kernel_error(Layout(), length=128) < TOLERANCE / 3
    with pytest.raises(UserError, match="rows of 50"):
        kernel_error(Layout(), length=50)


@dataclass(frozen=True)
class Faulty:
    fault: str

    def __call__(self, query, keys, values, segment_ids, *, dropout_rate, dropout_key):
        if self.fault == "refuses":
            raise NotImplementedError("no such instruction")
        return attend(
            query * math.nan if self.fault == "nan" else query,
            jax.lax.stop_gradient(keys) if self.fault == "gradient" else keys,
            values,
            0 * segment_ids if self.fault == "segments" else segment_ids,
            dropout_rate=dropout_rate,
            dropout_key=jax.random.key(1) if self.fault == "dropout" else dropout_key,
        )


@pytest.mark.parametrize("fault", ["refuses", "nan", "gradient", "segments", "dropout"])
def test_a_kernel_that_fails_its_trial_is_never_used(monkeypatch, caplog, one_device, tmp_path, fault):
    monkeypatch.setattr(fused_attention, "_kernel_for", lambda *_: Faulty(fault))
    cause = "no such instruction" if fault == "refuses" else "disagrees"
    inputs, options = packed_inputs(2, 32, 1), {"dropout_rate": 0.1, "dropout_key": jax.random.key(0)}
    found, expected = (
        jax.make_jaxpr(functools.partial(f, **options))(*inputs) for f in (FusedAttention(one_device), attend)
    )
    assert str(found) == str(expected)
    assert cause in caplog.text
    with pytest.raises(UserError, match=cause):
        is_fused(FusedAttention(one_device, is_required=True))
    assert len(list(tmp_path.rglob("*.json"))) == (fault != "refuses")


def test_a_real_trial_can_be_reached_while_tracing(one_device):
    assert is_fused(FusedAttention(one_device, is_required=True))


@pytest.mark.parametrize(
    ("seconds", "is_slower"),
    [([1, 2], False), ([1.2, 1], False), ([9, 1, 4, 4], False), ([2, 1, 8, 4, 32, 16], True)],
)
def test_only_a_kernel_that_is_clearly_slower_every_time_counts_as_slower(seconds, is_slower):
    timings = iter(seconds)
    trial = SimpleNamespace(_programs=["kernel", "plain"], _seconds=lambda *_: next(timings))
    assert Trial.is_clearly_slower(trial) is is_slower
    assert next(timings, None) is None


def test_each_kind_is_tried_once_among_threads(trials, one_device):
    calls = [(32, 0.1, True), (32, 0.2, True), (32, 0.1, False), (32, 0.0, True), (64, 0.1, True), (40, 0.1, True)]
    together = threading.Barrier(len(calls))

    def trace(call):
        together.wait()
        return is_fused(FusedAttention(one_device), *call)

    with ThreadPoolExecutor(len(calls)) as pool:
        assert list(pool.map(trace, calls)) == [True] * 5 + [False]
    assert sorted(trials.kinds) == [(32, False), (32, True), (64, True)]


def test_a_later_run_keeps_the_first_verdict_unless_its_file_is_damaged(trials, one_device, tmp_path):
    trials.verdict = fused_attention._SLOWER
    assert not is_fused(FusedAttention(one_device))
    assert is_fused(FusedAttention(one_device, is_required=True))
    trials.verdict = fused_attention._FIT
    fused_attention._verdicts.clear()
    assert not is_fused(FusedAttention(one_device))
    assert len(trials.kinds) == 1
    (path,) = (tmp_path / "attention").iterdir()
    assert jax.__version__ in json.loads(path.read_text())["subject"]
    path.write_text("[")
    fused_attention._verdicts.clear()
    assert is_fused(FusedAttention(one_device))


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(trials, one_device, tmp_path):
    (tmp_path / "attention").touch()
    assert is_fused(FusedAttention(one_device))


def test_other_hosts_take_the_first_hosts_verdict(monkeypatch, trials, tmp_path):
    devices = [SimpleNamespace(process_index=host, device_kind="chip") for host in range(2)]
    mesh, shared = SimpleNamespace(devices=np.array(devices)), {}
    store = SimpleNamespace(key_value_set=shared.__setitem__, blocking_key_value_get=lambda key, _: shared[key])
    monkeypatch.setattr(hosts, "store", lambda: store)
    kind = fused_attention._Kind(kernel_for("gpu", 128, 64), 128, 64, True)
    for device, own_verdict in zip(devices, (fused_attention._SLOWER, fused_attention._FIT), strict=True):
        monkeypatch.setattr(jax, "local_devices", functools.partial(list, [device]))
        monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / str(device.process_index)))
        fused_attention._verdicts.clear()
        trials.verdict = own_verdict
        assert fused_attention._verdict(kind, mesh) == fused_attention._SLOWER
    assert len(trials.kinds) == 1


@pytest.mark.parametrize(
    ("platform", "precision", "width", "obstacle"),
    [
        ("cpu", "bfloat16", 32, "no fused kernel for cpu"),
        ("gpu", "float32", 32, "only in bfloat16"),
        ("gpu", "bfloat16", 52, "heads of width 26"),
        ("gpu", "bfloat16", 32, None),
        ("tpu", "bfloat16", 52, None),
    ],
)
def test_each_setting_gives_its_attention(trials, one_device, platform, precision, width, obstacle):
    one_device.platform = platform

    def chosen(setting):
        return choose_attention(Model(attention=setting), replace(ENCODER, width=width), precision, one_device)

    assert chosen("xla") is attend
    if obstacle:
        assert chosen("auto") is attend
        with pytest.raises(UserError, match=obstacle):
            chosen("fused")
    else:
        assert (chosen("auto"), chosen("fused")) == (FusedAttention(one_device), FusedAttention(one_device, True))
    assert trials.kinds == []


def test_the_kernel_works_in_a_rematerialised_scan_in_a_while_loop_on_a_mesh(trials):
    def two_steps(attention, x, keys, values, segment_ids):
        @jax.checkpoint
        def layer(x, key):
            return x + attention(x, keys * x, values + x, segment_ids, dropout_rate=0.2, dropout_key=key), None

        def step(state):
            layer_keys = jax.random.split(jax.random.key(state[0]))
            gradient = jax.grad(lambda x: jnp.sin(jax.lax.scan(layer, x, layer_keys)[0]).sum())(state[1])
            return state[0] + 1, state[1] - 0.01 * gradient

        return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, x))[1]

    inputs, sides = packed_inputs(4, 32, 2), (FusedAttention(Layout(Mesh(tensor=2))), attend)
    found, expected = (jax.jit(two_steps, static_argnums=0)(side, *inputs) for side in sides)
    assert trials.kinds == [(32, True)]
    np.testing.assert_allclose(found, expected, atol=1e-4)
