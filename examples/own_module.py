"""A gin ablation: an NNX module of your own, trained by Lion and by AdamW, with its weights split over the devices.

JAX_NUM_CPU_DEVICES=4 python examples/own_module.py
"""

import sys
from typing import Any

import jax
from flax import nnx

from xflax import cli


class Block(nnx.Module):
    def __init__(self, width: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.attention = nnx.MultiHeadAttention(4, width, decode=False, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        return self.norm(x + self.dropout(self.attention(x, mask=mask)))


class Net(nnx.Module):
    def __init__(self, vocab_size: int, rngs: nnx.Rngs, width: int = 64, depth: int = 2, dropout: float = 0.1) -> None:
        self.width = width
        self.words = nnx.Embed(vocab_size, width, rngs=rngs)
        self.positions = nnx.Embed(512, width, rngs=rngs)
        self.blocks = nnx.List([Block(width, dropout, rngs) for _ in range(depth)])

    def __call__(self, batch: Any, key: jax.Array | None) -> jax.Array:
        """It goes by `segment_ids` and `positions`, so xflax may pack several examples into a row."""
        segments = batch["segment_ids"]
        x = self.words(batch["input_ids"]) + self.positions(batch["positions"])
        for block in self.blocks:
            x = block(x, segments[:, None, :, None] == segments[:, None, None, :])
        return x


CONFIG = """
import optax
import own_module

Model.module = @own_module.Net
own_module.Net.width = 32
own_module.Net.depth = 1

Mesh.data = 1
Mesh.fsdp = -1
Train.epochs = 20
Train.schedule = 'cosine'
Train.warmup_share = 0.1

variant/adamw/Train.learning_rate = 1e-2
variant/lion/Train.learning_rate = 2e-3
variant/lion/Train.optimizer = @optax.lion
optax.lion.b2 = 0.98
"""

if __name__ == "__main__":
    flags = ["--gin_file=configs/quickstart.gin", f"--gin_bindings={CONFIG}", "--languages=en", "--out=runs/own_module"]
    sys.exit(cli.main(["sweep", *flags, *sys.argv[1:]]))
