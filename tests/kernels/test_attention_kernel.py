"""Both platforms' kernels in Pallas's interpreter, and lowered for their own compilers."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, use_abstract_mesh

from tests.attention_helpers import assert_matches_plain, packed_inputs, with_gradients
from xflax.kernels.attention import Kernel, kernel_for
from xflax.kernels.attention_tiles import Tiling
from xflax.models.attention import attend


def test_the_plain_path_is_jaxs_attention():
    def reference(query, keys, values, segment_ids, **_):
        mask = (segment_ids[:, :, None] == segment_ids[:, None, :])[:, None]
        return jax.nn.dot_product_attention(query, keys, values, mask=mask, implementation="xla")

    assert_matches_plain(reference, packed_inputs(3, 40, 2), 0.0)


@pytest.mark.parametrize(
    ("platform", "length", "rate"), [("gpu", 384, 0.1), ("gpu", 96, 0.0), ("tpu", 128, 0.0), ("tpu", 640, 0.1)]
)
def test_the_result_and_gradients_are_the_plain_paths(platform, length, rate):
    kernel = replace(kernel_for(platform, length, 16), interpret=True)
    assert_matches_plain(kernel, packed_inputs(3, length, 2), rate)


@pytest.mark.parametrize(("platform", "length"), [("gpu", 192), ("tpu", 128)])
def test_a_window_is_the_plain_paths(platform, length):
    kernel, inputs = replace(kernel_for(platform, length, 16), interpret=True), packed_inputs(3, length, 2)
    fused, plain = (with_gradients(functools.partial(side, window=9), 0.1) for side in (kernel, attend))
    np.testing.assert_allclose(fused(*inputs, jax.random.key(7)), plain(*inputs, jax.random.key(7)), atol=3e-5)


def test_any_segments_and_keys_with_uneven_tiles():
    kernel = Kernel("gpu", Tiling(32, 16), Tiling(16, 32), interpret=True)
    fused, plain = (with_gradients(side, 0.4) for side in (kernel, attend))
    for seed in range(30):
        *inputs, segment_ids = packed_inputs(3, 96, 2, seed=seed)
        if seed % 3 == 0:  # Out of order, and in pieces.
            segment_ids = np.random.default_rng(seed).permuted(segment_ids.reshape(3, -1, 8), axis=1).reshape(3, -1)
        arguments = *inputs, segment_ids, jax.random.key(seed)
        np.testing.assert_allclose(fused(*arguments), plain(*arguments), atol=3e-5, err_msg=f"seed {seed}")


def test_blocks_of_other_segments_are_never_read():
    query, keys, values, _ = packed_inputs(1, 128, 1)
    segment_ids = np.repeat(np.int32([[1, 2, 3, 0]]), 32, axis=1)
    spoilt = [np.where((segment_ids == 2)[..., None, None], x, np.nan) for x in (query, keys, values)]
    kernel = Kernel("gpu", Tiling(32, 32), Tiling(32, 32), interpret=True)
    found = np.asarray(with_gradients(kernel, 0.0)(*spoilt, segment_ids, None))
    expected = np.asarray(with_gradients(attend, 0.0)(query, keys, values, segment_ids, None))
    np.testing.assert_allclose(found[:, :, 32:64], expected[:, :, 32:64], atol=2e-5, equal_nan=False)


def test_predicting_needs_no_key():
    inputs = packed_inputs(2, 128, 2)
    found = jax.jit(functools.partial(kernel_for("cpu", 128, 16), dropout_rate=0.1))(*inputs)
    np.testing.assert_allclose(found, jax.jit(attend)(*inputs), atol=2e-5)


@pytest.mark.parametrize(
    ("platform", "target", "chip", "call"),
    [("gpu", "cuda", "NVIDIA H100", "triton"), ("tpu", "tpu", "TPU v5 lite", "tpu_custom_call")],
)
@pytest.mark.parametrize(("length", "rate"), [(128, 0.0), (384, 0.1)])
def test_it_lowers_to_one_launch_each_way(platform, target, chip, call, length, rate):
    x = jax.ShapeDtypeStruct((4, length, 12, 64), jnp.bfloat16)
    arguments = x, x, x, jax.ShapeDtypeStruct((4, length), jnp.int32), jax.random.key(0)
    device = AbstractDevice(device_kind=chip, num_cores=1, platform=target)
    with use_abstract_mesh(AbstractMesh((1,), ("data",), (AxisType.Auto,), abstract_device=device)):
        traced = with_gradients(kernel_for(platform, length, 64), rate).trace(*arguments)
        lines = traced.lower(lowering_platforms=(target,)).as_text().splitlines()
    assert sum("stablehlo.custom_call" in line and call in line for line in lines) == 2
    assert platform == "tpu" or not any("stablehlo.transpose" in line for line in lines)
