"""What training and beam search need of an encoder-decoder."""

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models.layers import Batch, precision_of, split_key
from xflax.models.seq2seq.blocks import Stack


class Seq2Seq(nnx.Module):
    """States are (rows, length, width). A batch is packed pairs: the target's columns begin with `target_`."""

    decoder: Stack

    def encode(self, batch: Batch, key: jax.Array | None = None) -> jax.Array:
        raise NotImplementedError

    def embed_target(self, ids: jax.Array, positions: jax.Array, key: jax.Array | None = None) -> jax.Array:
        raise NotImplementedError

    def logits(self, states: jax.Array, source: jax.Array, source_ids: jax.Array, source_mask: jax.Array) -> jax.Array:
        """In float32. `source_mask` is (rows, target length, source length)."""
        raise NotImplementedError

    def __call__(self, batch: Batch, key: jax.Array | None = None) -> jax.Array:
        """The logits of the piece after each of the target's."""
        source_key, embedding_key, decoder_key = split_key(key, 3)
        source = self.encode(batch, source_key)
        segments, positions = batch["target_segment_ids"], batch["target_positions"]
        earlier = (segments[:, :, None] == segments[:, None]) & (positions[:, :, None] >= positions[:, None])
        own_source = segments[:, :, None] == batch["segment_ids"][:, None]
        x = self.embed_target(batch["target_input_ids"], positions, embedding_key)
        states = self.decoder(x, earlier, decoder_key, (source, own_source))
        return self.logits(states, source, batch["input_ids"], own_source)


def tied_logits(states: jax.Array, table: jax.Array) -> jax.Array:
    flat, table = states.reshape(-1, states.shape[-1]), table.astype(states.dtype)
    logits = jnp.einsum("tw,vw->tv", flat, table, precision=precision_of(flat), preferred_element_type=jnp.float32)
    return logits.reshape(*states.shape[:-1], -1)
