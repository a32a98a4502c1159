"""TAE (Norouzi, Tang and Cao, 2021): a pretrained encoder, and a new decoder that shares its embeddings."""

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.layers import ACTIVATIONS, Batch, Dense, dropout, precision_of, tied_logits
from xflax.models.lookup import merge_repeats
from xflax.models.seq2seq.blocks import Seq2Seq, Stack, StackConfig


class _Mlp(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.hidden = Dense(width, width, rngs=rngs)
        self.output = Dense(width, width, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.output(ACTIVATIONS["gelu"](self.hidden(x.reshape(-1, x.shape[-1])))).reshape(x.shape)


class TaeDecoder(Stack):
    def __init__(self, encoder: EncoderConfig, decoder_layers: int, copy_attention: bool, *, rngs: nnx.Rngs) -> None:
        config = StackConfig(
            width=encoder.width,
            layers=decoder_layers,
            heads=encoder.heads,
            mlp_width=encoder.mlp_width,
            reads_source=True,
            final_norm=True,
            dropout=encoder.dropout,
            attention_dropout=encoder.attention_dropout,
            activation_dropout=encoder.dropout,
            remat=encoder.remat,
            pin=encoder.pin,
        )
        super().__init__(config, rngs=rngs)
        self.generation = _Mlp(encoder.width, rngs=rngs)
        self.copying = _Mlp(encoder.width, rngs=rngs) if copy_attention else None


class TaeModel(Seq2Seq):
    """No gradient reaches the encoder through source pieces whose `detached` is 1."""

    decoder: TaeDecoder

    def __init__(self, encoder: EncoderConfig, decoder_layers: int, copy_attention: bool, *, rngs: nnx.Rngs) -> None:
        self.encoder = Encoder(encoder, rngs=rngs)
        self.decoder = TaeDecoder(encoder, decoder_layers, copy_attention, rngs=rngs)

    def encode(self, batch: Batch, key: jax.Array | None = None) -> jax.Array:
        states = self.encoder(batch, key)
        if "detached" not in batch:
            return states
        return jnp.where(batch["detached"][..., None] > 0, jax.lax.stop_gradient(states), states)

    def embed_target(self, ids: jax.Array, positions: jax.Array, key: jax.Array | None = None) -> jax.Array:
        shared, config = self.encoder.embeddings, self.encoder.config
        x = config.pin(shared.words(ids)) + config.pin(shared.positions(positions + config.position_offset))
        return dropout(shared.norm(x), config.dropout, key).astype(config.dtype)

    def logits(self, states: jax.Array, source: jax.Array, source_ids: jax.Array, source_mask: jax.Array) -> jax.Array:
        table, copying = self.encoder.embeddings.words.embedding[...], self.decoder.copying
        logits = self.encoder.config.pin(tied_logits(self.decoder.generation(states), table))
        if copying is None:
            return logits
        scores = jnp.einsum(
            "rtw,rsw->rts", copying(states), source, precision=precision_of(states), preferred_element_type=jnp.float32
        )

        def add(row: jax.Array, ids: jax.Array, row_scores: jax.Array) -> jax.Array:
            ids, sums = merge_repeats(ids, row_scores.T, len(table))
            return row.at[:, ids].add(sums.T, mode="drop", unique_indices=True)

        return jax.vmap(add)(logits, source_ids, jnp.where(source_mask, scores, 0))
