"""An encoder with a task head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models import foreign
from xflax.models.attention import same_segment
from xflax.models.encoder import Encoder, EncoderConfig, own_tokens, picked
from xflax.models.layers import ACTIVATIONS, Batch, Dense, LayerNorm, dropout, split_key, tied_logits

HeadKind = Literal["sequence", "token", "span", "masked", "choice", "vector"]


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    kind: HeadKind
    labels: tuple[str, ...]
    # The activation of a hidden layer as wide as the encoder; None for a linear head.
    activation: str | None = None
    hidden_bias: bool = True
    # Whether a LayerNorm follows the activation, as it always does in a masked-LM head.
    normalises: bool = False
    norm_bias: bool = True
    # Whether a sequence is read from the mean of its states, and not from its first.
    takes_mean: bool = False
    hidden_dropout: float = 0.0
    output_dropout: float = 0.0
    # Transformers' name for what a sequence's outputs mean, unless they compete as classes.
    problem_type: str | None = None


class Head(nnx.Module):
    def __init__(self, config: HeadConfig, encoder: EncoderConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        if config.activation:
            self.hidden = Dense(encoder.width, encoder.width, rngs=rngs, std=encoder.init_std, bias=config.hidden_bias)
        if config.normalises:
            self.norm = LayerNorm(encoder.width, encoder.norm_epsilon, bias=config.norm_bias)
        self.output = Dense(encoder.width, len(config.labels), rngs=rngs, std=encoder.init_std)

    def __call__(self, x: jax.Array, key: jax.Array | None) -> jax.Array:
        config = self.config
        hidden_key, output_key = split_key(key, 2)
        if config.activation:
            x = ACTIVATIONS[config.activation](self.hidden(dropout(x, config.hidden_dropout, hidden_key)))
        if config.normalises:
            x = self.norm(x)
        # Logits in bfloat16 would tie far too often.
        return self.output(dropout(x, config.output_dropout, output_key).astype(jnp.float32))


class MaskedHead(nnx.Module):
    """The pretrained masked-LM head, up to its output matrix, which is the word embeddings."""

    def __init__(self, config: HeadConfig, encoder: EncoderConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        if config.activation:
            width = encoder.narrow_words or encoder.width
            self.hidden = Dense(encoder.width, width, rngs=rngs, bias=config.hidden_bias)
            self.norm = LayerNorm(width, encoder.norm_epsilon, bias=config.norm_bias)
        self.bias = nnx.Param(jnp.zeros(encoder.vocab_size))

    def __call__(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        activation = self.config.activation
        return self.norm(ACTIVATIONS[activation](self.hidden(x))) if activation else x


class VectorHead(nnx.Module):
    """A dual encoder's: a text as a unit vector. Its one label names the pooling."""

    def __init__(self, config: HeadConfig, encoder: EncoderConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        if config.activation:
            self.hidden = Dense(encoder.width, encoder.width, rngs=rngs, std=encoder.init_std)
        # What the loss multiplies similarities by.
        self.scale = nnx.Param(jnp.ones(1))

    def __call__(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        x = x.astype(jnp.float32)
        x = ACTIVATIONS[self.config.activation](self.hidden(x)) if self.config.activation else x
        return x * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-12))


def make_head(config: HeadConfig, encoder: EncoderConfig, *, rngs: nnx.Rngs) -> Any:
    kinds: dict[str, Any] = {"masked": MaskedHead, "vector": VectorHead}
    return kinds.get(config.kind, Head)(config, encoder, rngs=rngs)


class TaskModel(nnx.Module):
    """Gives logits at every position, or at `picks`; a sequence's are those at its first. With no head, hidden states.

    With a masked-LM head, give `word_logits` the encoder's states at just the positions that matter.
    """

    def __init__(
        self, encoder: EncoderConfig, head: HeadConfig | None, kind: Callable[..., Any] = Encoder, *, rngs: nnx.Rngs
    ) -> None:
        self.config, self.encoder = encoder, kind(encoder, rngs=rngs)
        self.head: Any = head and make_head(head, encoder, rngs=rngs)

    def __call__(self, batch: Batch, key: jax.Array | None = None, picks: jax.Array | None = None) -> jax.Array:
        encoder_key, head_key = split_key(key, 2)
        if self.head is not None and self.head.config.takes_mean:
            segment_ids = batch["segment_ids"]
            members = same_segment(segment_ids) if picks is None else own_tokens(segment_ids, picks)
            return self.head(_means(self.states(batch, encoder_key), members), head_key)
        hidden = self.states(batch, encoder_key, picks)
        return hidden if self.head is None else self.head(hidden, head_key)

    def states(self, batch: Batch, key: jax.Array | None = None, picks: jax.Array | None = None) -> jax.Array:
        """The encoder's last. Only our own can spare the last layer's work where nothing is picked."""
        if isinstance(self.encoder, Encoder):
            return self.encoder(batch, key, picks)
        encoder, inputs = foreign.prepared(self.encoder, batch, key)
        return encoder(inputs, key) if picks is None else picked(encoder(inputs, key), picks)

    def hidden_states(self, batch: Batch, depth: int) -> list[jax.Array]:
        """The embeddings, then the output of each layer up to `depth` at least."""
        if isinstance(self.encoder, Encoder):
            return self.encoder.hidden_states(batch, depth=depth)
        encoder, inputs = foreign.prepared(self.encoder, batch, None)
        return encoder.hidden_states(inputs)

    def word_logits(self, hidden: jax.Array, word_ids: jax.Array | None = None) -> jax.Array:
        """Logits of these words, or of the whole vocabulary."""
        features = self.head(hidden)
        if self.config.adapters:
            features = self.encoder.invertible_adapters.inverse(features)
        table, bias = self.encoder.embeddings.words.embedding[...], self.head.bias[...]
        if word_ids is not None:
            table, bias = table[word_ids], bias[word_ids]
        return tied_logits(features, table) + bias


def _means(states: jax.Array, members: jax.Array) -> jax.Array:
    """`members` is (rows, slots, length). The sums are in float32."""
    sums = jnp.einsum("rst,rtd->rsd", members.astype(jnp.float32), states.astype(jnp.float32), precision="highest")
    return (sums / jnp.maximum(members.sum(-1, keepdims=True), 1)).astype(states.dtype)
