"""BART, and mBART, which normalises before each sub-layer and after each stack."""

from dataclasses import dataclass

import jax
from flax import nnx

from xflax.models.layers import Batch, Embedding, LayerNorm, dropout, split_key
from xflax.models.seq2seq.base import Seq2Seq, tied_logits
from xflax.models.seq2seq.blocks import Stack, StackConfig

# Positions are numbered from just past the padding id.
_POSITION_OFFSET = 2


@dataclass(frozen=True, kw_only=True)
class BartConfig:
    vocab_size: int
    max_length: int
    embedding_scale: float
    encoder: StackConfig
    decoder: StackConfig
    dtype: str = "float32"


class _Side(Stack):
    def __init__(self, config: StackConfig, max_length: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs=rngs)
        self.positions = Embedding(max_length + _POSITION_OFFSET, config.width, rngs=rngs)
        self.embedding_norm = LayerNorm(config.width, config.norm_epsilon)


class BartModel(Seq2Seq):
    decoder: _Side

    def __init__(self, config: BartConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = Embedding(config.vocab_size, config.encoder.width, rngs=rngs)
        self.encoder = _Side(config.encoder, config.max_length, rngs=rngs)
        self.decoder = _Side(config.decoder, config.max_length, rngs=rngs)

    def encode(self, batch: Batch, key: jax.Array | None = None) -> jax.Array:
        (embedding_key, layers_key), segments = split_key(key, 2), batch["segment_ids"]
        x = self._embed(self.encoder, batch["input_ids"], batch["positions"], embedding_key)
        return self.encoder(x, segments[:, :, None] == segments[:, None], layers_key)

    def embed_target(self, ids: jax.Array, positions: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return self._embed(self.decoder, ids, positions, key)

    def logits(self, states: jax.Array, source: jax.Array, source_ids: jax.Array, source_mask: jax.Array) -> jax.Array:
        return self.decoder.config.pin(tied_logits(states, self.words.embedding[...]))

    def _embed(self, side: _Side, ids: jax.Array, positions: jax.Array, key: jax.Array | None) -> jax.Array:
        pin = side.config.pin
        x = pin(self.words(ids)) * self.config.embedding_scale + pin(side.positions(positions + _POSITION_OFFSET))
        return dropout(side.embedding_norm(x), side.config.dropout, key).astype(self.config.dtype)
