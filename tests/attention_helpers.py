import jax
import jax.numpy as jnp
import numpy as np

from xflax.models.attention import attend


def packed_inputs(rows, length, heads, width=16, seed=0):
    """Rows of one segment to dozens, with any amount of trailing padding, and a last row that is all padding."""
    random = np.random.default_rng(seed)
    is_start = random.random((rows, length)) < random.choice([0.01, 0.05, 0.3], (rows, 1))
    is_real = np.arange(length) < random.integers(length // 2, length + 1, (rows, 1))
    segment_ids = ((1 + is_start.cumsum(1)) * is_real).astype(np.int32)
    segment_ids[-1] = 0
    return *random.normal(size=(3, rows, length, heads, width)).astype(np.float32), segment_ids


def with_gradients(function, rate):
    def outcome(query, keys, values, segment_ids, key):
        def attention(*inputs):
            return function(*inputs, segment_ids, dropout_rate=rate, dropout_key=key)

        result, backward = jax.vjp(attention, query, keys, values)
        direction = jnp.cos(jnp.arange(result.size, dtype=jnp.float32)).reshape(result.shape)
        return result, *backward(direction.astype(result.dtype))

    return jax.jit(outcome)


def assert_matches_plain(function, inputs, rate):
    found, expected = (with_gradients(side, rate)(*inputs, jax.random.key(7)) for side in (function, attend))
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-5, equal_nan=False)
