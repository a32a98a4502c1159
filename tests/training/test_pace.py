"""How runs of XLM-R base's size are compiled and dispatched on each kind of device."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from flax import nnx

from xflax.models import params
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.flops import FlopCount
from xflax.training.pace import Costs

BASE = EncoderConfig(vocab_size=100, width=768, layers=12, heads=12, mlp_width=3072, max_positions=128)
KINDS = {"cpu": "cpu", "gpu": "NVIDIA H100 80GB HBM3", "tpu": "TPU v5 lite"}


@functools.cache
def shapes():
    return params.split(nnx.eval_shape(lambda: Encoder(BASE, rngs=nnx.Rngs(0))))[1]


def costs(platform, layers="auto", count=1):
    mesh = SimpleNamespace(devices=np.array([SimpleNamespace(device_kind=KINDS[platform])] * count), size=count)
    layout = SimpleNamespace(platform=platform, mesh=mesh, row_shards=count)
    return Costs(shapes(), FlopCount.of_encoder(BASE), layout, layers)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_only_a_run_that_repays_it_is_unrolled(platform):
    scans = [costs(platform).training(10**power, 500).scans for power in range(7)]
    assert scans[0]
    assert not scans[-1]
    assert scans == sorted(scans, reverse=True)


def test_a_tpu_scans_unless_told_not_to():
    assert costs("tpu").training(10**6, 5000).scans
    assert not costs("tpu", "unroll").training(1, 5000).scans


@pytest.mark.parametrize("platform", KINDS)
def test_the_setting_decides_the_layers_but_never_the_shapes(platform):
    for steps in (1, 10**6):
        assert costs(platform, "scan").training(steps, 500).scans
        assert not costs(platform, "unroll").training(steps, 500).scans
        assert len({costs(platform, layers).shape_cost(steps, 500) for layers in ("auto", "scan", "unroll")}) == 1


def test_short_steps_share_a_dispatch_and_long_ones_do_not():
    together = [costs("gpu").training(1000, tokens).steps_per_dispatch for tokens in (500, 20_000, 10**6)]
    assert together[0] > together[1] > together[2] == 1
    assert costs("cpu").training(1000, 500).steps_per_dispatch == 1


def test_a_faster_device_needs_more_saved_for_another_shape():
    assert costs("cpu").shape_cost(100, 500) < costs("gpu").shape_cost(100, 500)
    assert costs("gpu", count=8).shape_cost(100, 500) == pytest.approx(8 * costs("gpu").shape_cost(100, 500))


def test_prediction_batches_grow_with_the_devices():
    assert costs("cpu").prediction_tokens() < costs("tpu").prediction_tokens() < costs("gpu").prediction_tokens()
    assert costs("gpu", count=4).prediction_tokens() == 4 * costs("gpu").prediction_tokens()
    assert costs("gpu").prediction_tokens(scores_vocabulary=True) == 4096
