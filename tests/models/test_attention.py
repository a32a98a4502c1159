import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx

from tests import attention_helpers
from tests.attention_helpers import packed_inputs
from xflax.data.packing import Sequences, assemble
from xflax.learners.encoder.objective import picks_at
from xflax.models import attention, params
from xflax.models.attention import attend_where
from xflax.models.encoder import Encoder, EncoderConfig


@jax.jit
def with_gradients(inputs, allowed, direction):
    result, backward = jax.vjp(lambda *inputs: attend_where(*inputs, allowed, 0, None), *inputs)
    return result, *backward(direction)


@pytest.mark.parametrize("scale", [1, 30])  # At 30, an unshifted exponential would overflow.
def test_results_and_gradients_match_pytorch(scale):
    random = np.random.default_rng(scale)
    query, direction = random.standard_normal((2, 2, 3, 4, 8), np.float32)
    keys, values = random.standard_normal((2, 2, 7, 4, 8), np.float32)
    allowed = (random.random((2, 3, 7)) < 0.5) | (np.arange(7) == 2)
    inputs = [scale * query, scale**0.5 * keys, values]
    tensors = [torch.tensor(part, requires_grad=True) for part in inputs]
    heads_first = (tensor.transpose(1, 2) for tensor in tensors)
    theirs = torch.nn.functional.scaled_dot_product_attention(*heads_first, torch.tensor(allowed)[:, None])
    theirs = theirs.transpose(1, 2)
    expected = [theirs.detach(), *torch.autograd.grad(theirs, tensors, torch.tensor(direction))]
    for ours, tensor in zip(with_gradients(inputs, allowed, direction), expected, strict=True):
        np.testing.assert_allclose(ours, tensor.numpy(), atol=2e-5 * scale)


@pytest.mark.parametrize("window", [None, 5])
def test_blocks_give_the_whole_rows_result_and_drop_the_same_weights(monkeypatch, window):
    inputs = *packed_inputs(3, 75, 2), jax.random.key(3)
    whole = attention_helpers.with_gradients(functools.partial(attention.attend, window=window), 0.2)(*inputs)
    monkeypatch.setattr(attention, "LONGEST_WHOLE_ROW", 32)
    monkeypatch.setattr(attention, "_BLOCK", 16)
    in_blocks = attention_helpers.with_gradients(functools.partial(attention.attend, window=window), 0.2)(*inputs)
    np.testing.assert_allclose(in_blocks, whole, atol=2e-5)


def test_dropout_acts_on_the_normalised_weights():
    zeros, identity = jnp.zeros((1, 64, 1, 64)), jnp.eye(64)[None, :, None]
    dropped = {"dropout_rate": 0.5, "dropout_key": jax.random.key(0)}
    weights = jax.jit(lambda: attend_where(zeros, zeros, identity, jnp.ones((1, 64, 64), bool), **dropped))()
    assert np.unique(weights).tolist() == [0, 2 / 64]


@pytest.mark.parametrize("remat", [False, True])
def test_the_last_layer_at_picked_tokens_equals_the_whole_layer_there(remat):
    config = EncoderConfig(vocab_size=9, width=8, layers=2, heads=2, mlp_width=8, max_positions=16, remat=remat)
    graph, shapes = params.split(nnx.eval_shape(lambda: Encoder(config, rngs=nnx.Rngs(0))))
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal(shape.shape, np.float32) for name, shape in shapes.items()}
    sequences = Sequences.from_lists(input_ids=[random.integers(0, 9, length) for length in (5, 3, 7, 16)])
    batch = assemble(sequences, [[0, 1, 2], [3]], (3, 16))

    @jax.jit
    def both(weights):
        encoder = params.merge(graph, weights)
        return encoder(batch), encoder(batch, picks=picks_at(batch, batch["positions"] == 2))

    whole, picked = map(np.asarray, both(weights))
    np.testing.assert_allclose(picked[[0, 0, 0, 1], [0, 1, 2, 0]], whole[[0, 0, 0, 1], [2, 7, 10, 2]], atol=1e-5)
    assert np.isfinite(picked).all()
