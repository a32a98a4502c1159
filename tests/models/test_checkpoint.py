"""The weight writer, against the safetensors library."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
from safetensors.numpy import save

from xflax.models import checkpoint


def test_it_writes_the_librarys_bytes_and_holds_a_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_BLOCK_NUMBERS", 10_000)
    rng = np.random.default_rng(0)
    shapes = {f"layer{n}/kernel": (100, 90) for n in range(30)} | {"wörter": (3001, 70), "bias": (7,), "scalar": ()}
    weights = {name: np.asarray(rng.normal(size=shape), np.float32) for name, shape in shapes.items()}
    expected = {
        name.upper(): np.asarray(one.T if "kernel" in name else one, order="C") for name, one in weights.items()
    }
    checkpoint.write_weights(tmp_path / "jax", {name: jnp.asarray(one) for name, one in weights.items()}, str.upper)
    tracemalloc.start()
    checkpoint.write_weights(tmp_path / "numpy", weights, str.upper)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "jax").read_bytes() == (tmp_path / "numpy").read_bytes() == save(expected, {"format": "pt"})
    assert peak < (tmp_path / "numpy").stat().st_size / 8
