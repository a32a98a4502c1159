"""Scanned layers against the same layers one by one."""

import jax
import numpy as np
import pytest
from flax import nnx

from xflax.models import params
from xflax.models.adapters import AdapterConfig
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.stacking import arrange, find_stacks

BATCH = {
    "input_ids": np.arange(16).reshape(2, 8),
    "segment_ids": np.array([[1, 1, 1, 2, 2, 2, 2, 0], [1] * 8]),
    "positions": np.array([[0, 1, 2, 0, 1, 2, 3, 0], range(8)]),
}
PICKS = (BATCH["segment_ids"][..., None] == np.array([1, 2])) & (BATCH["positions"] == 0)[..., None]


def encoder(layers=6, leave_out=(2,)):
    adapter = AdapterConfig.named("houlsby", 8, layers, reduction=2, leave_out=leave_out)
    sizes = {"vocab_size": 16, "width": 8, "heads": 2, "mlp_width": 12, "max_positions": 8}
    config = EncoderConfig(layers=layers, adapters=(("task", adapter),), **sizes)
    graph, shapes = params.split(nnx.eval_shape(lambda: Encoder(config, rngs=nnx.Rngs(0))))
    random = np.random.default_rng(0)
    return graph, {name: random.normal(0, 0.5, shape.shape).astype(np.float32) for name, shape in shapes.items()}


def test_a_layer_that_differs_ends_a_run_and_stacking_loses_nothing():
    _, weights = encoder()
    stacked = arrange(weights, find_stacks(weights))
    assert {name.split("/")[1] for name in stacked if name.startswith("layers/")} == {"0-1", "2", "3-5"}
    np.testing.assert_equal(jax.device_get(arrange(stacked)), weights)


@pytest.mark.parametrize(
    ("depth", "picks"), [(None, None), (None, PICKS), (1, None), (3, PICKS), (4, PICKS), (5, None)]
)
def test_every_state_is_the_same_at_any_depth_even_with_dropout(depth, picks):
    graph, weights = encoder()

    @jax.jit
    def states(weights):
        return params.merge(graph, weights).hidden_states(BATCH, jax.random.key(1), depth, picks)

    expected = states(weights)
    assert len(expected) == 1 + (depth or 6)
    for found, state in zip(states(arrange(weights, find_stacks(weights))), expected, strict=True):
        np.testing.assert_allclose(found, state, atol=2e-5)


def test_a_scanned_program_does_not_grow_with_the_layers():
    def products(layers):
        graph, weights = encoder(layers, leave_out=())
        gradient = jax.jit(jax.grad(lambda weights: params.merge(graph, weights)(BATCH, picks=PICKS).sum()))
        return gradient.lower(arrange(weights, find_stacks(weights))).as_text().count("dot_general")

    assert products(12) == products(3)
