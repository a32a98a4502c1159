"""The post-norm Transformer encoder of BERT and its kin, which the other built-in encoders extend."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models.adapters import Invertible, Stack, StackedAdapters
from xflax.models.attention import LONGEST_WHOLE_ROW, attend, attend_where
from xflax.models.layer_loop import Apply, through_layers
from xflax.models.layers import ACTIVATIONS, Batch, Dense, Embedding, LayerNorm, dropout, precision_of, split_key


def _unchanged(x: jax.Array) -> jax.Array:
    return x


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    vocab_size: int
    width: int
    layers: int
    heads: int
    mlp_width: int
    max_positions: int
    # RoBERTa numbers positions from just past its padding id.
    position_offset: int = 0
    absolute_positions: bool = True
    # The width of the embeddings, where a projection brings them to the layers'.
    narrow_words: int | None = None
    token_types: int = 0
    languages: int = 0
    activation: str = "gelu"
    norm_epsilon: float = 1e-12
    init_std: float = 0.02
    dropout: float = 0.1
    attention_dropout: float = 0.1
    attention_output_dropout: float = 0.1
    adapters: Stack = ()
    dtype: str = "float32"
    remat: bool = False
    # Anything with attend's signature and result, such as a fused kernel.
    attend: Callable[..., jax.Array] = attend
    # False if the scores have terms that the fused kernel lacks.
    fusable: bool = True
    # Applied to activations, whose first dimension is the batch's. A caller with a mesh pins their place with it.
    pin: Callable[[jax.Array], jax.Array] = _unchanged

    @property
    def max_length(self) -> int:
        return self.max_positions - self.position_offset


class Embeddings(nnx.Module):
    def __init__(self, config: EncoderConfig, *, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.narrow_words or config.width
        self.words = Embedding(config.vocab_size, width, rngs=rngs)
        if config.absolute_positions:
            self.positions = Embedding(config.max_positions, width, rngs=rngs)
        if config.token_types:
            self.types = Embedding(config.token_types, width, rngs=rngs)
        if config.languages:
            self.languages = Embedding(config.languages, width, rngs=rngs)
        self.norm = LayerNorm(width, config.norm_epsilon)
        if config.narrow_words:
            self.widen = Dense(width, config.width, rngs=rngs)

    def __call__(self, batch: Batch, key: jax.Array | None) -> jax.Array:
        config = self.config
        x = config.pin(self.words(batch["input_ids"]))
        if config.absolute_positions:
            x += config.pin(self.positions(batch["positions"] + config.position_offset))
        if config.token_types:
            # With a single type, as in RoBERTa, both sentences of a pair share it.
            typed = config.token_types > 1 and "type_ids" in batch
            x += self.types(batch["type_ids"]) if typed else self.types.embedding[...][0]
        if config.languages:
            x += self.languages(batch["language_ids"])
        x = dropout(self.norm(x), config.dropout, key).astype(config.dtype)
        return config.pin(self.widen(x)) if config.narrow_words else x


class Layer(nnx.Module):
    def __init__(self, config: EncoderConfig, number: int, *, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.query = Dense(width, width, rngs=rngs)
        self.key = Dense(width, width, rngs=rngs)
        self.value = Dense(width, width, rngs=rngs)
        self.attention_output = Dense(width, width, rngs=rngs)
        self.attention_norm = LayerNorm(width, config.norm_epsilon)
        self.expand = Dense(width, config.mlp_width, rngs=rngs)
        self.contract = Dense(config.mlp_width, width, rngs=rngs)
        self.output_norm = LayerNorm(width, config.norm_epsilon)
        self.attention_adapters = StackedAdapters(config.adapters, number, "attention", width, rngs=rngs)
        self.output_adapters = StackedAdapters(config.adapters, number, "output", width, rngs=rngs)

    def __call__(
        self,
        x: jax.Array,
        segment_ids: jax.Array,
        key: jax.Array | None,
        picks: jax.Array | None = None,
        mix: Callable[..., jax.Array] | None = None,
    ) -> jax.Array:
        """`x` is (rows * length, width): plain matrices spare XLA transposes in the backward pass."""
        config, pin = self.config, self.config.pin
        weights_key, attention_key, output_key = split_key(key, 3)
        by_head = (len(segment_ids), -1, config.heads, config.width // config.heads)
        keys, values = (pin(project(x)).reshape(by_head) for project in (self.key, self.value))
        mix, mask = mix or config.attend, segment_ids
        if picks is not None:
            x = pin(picked(x.reshape(*segment_ids.shape, -1), picks).reshape(-1, config.width))
            mix, mask = attend_where, own_tokens(segment_ids, picks)
        query = pin(self.query(x)).reshape(by_head)
        mixed = mix(query, keys, values, mask, dropout_rate=config.attention_dropout, dropout_key=weights_key)
        update = pin(self.attention_output(pin(mixed.reshape(x.shape))))
        update = dropout(update, config.attention_output_dropout, attention_key)
        x = pin(self.attention_adapters(x, update, self.attention_norm))
        update = pin(self.contract(ACTIVATIONS[config.activation](pin(self.expand(x)))))
        return pin(self.output_adapters(x, dropout(update, config.dropout, output_key), self.output_norm))


class Encoder(nnx.Module):
    """Reads packed rows: `input_ids`, `segment_ids` and `positions`, each (rows, length).

    `type_ids` is optional, and `language_ids` is needed only with language embeddings.
    `picks` is (rows, length, slots), true at no more than one token for each slot. With it, the last layer's output is
    (rows, slots, width), and in BERT's own layers it is computed only at those tokens.
    """

    embeddings_class: ClassVar[Any] = Embeddings
    layer_class: ClassVar[Any] = Layer

    def __init__(self, config: EncoderConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.embeddings = self.embeddings_class(config, rngs=rngs)
        self.layers = nnx.List([self.layer_class(config, number, rngs=rngs) for number in range(config.layers)])
        self.invertible_adapters = Invertible(config.adapters, config.width, rngs=rngs)

    def __call__(self, batch: Batch, key: jax.Array | None = None, picks: jax.Array | None = None) -> jax.Array:
        return self.hidden_states(batch, key, picks=picks)[-1]

    def applies(self, batch: Batch) -> list[Apply]:
        """How each layer is called on this batch."""
        return [lambda layer, x, key: layer(x, batch["segment_ids"], key)] * self.config.layers

    def finished(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """What follows the last layer."""
        return x

    def hidden_states(
        self, batch: Batch, key: jax.Array | None = None, depth: int | None = None, picks: jax.Array | None = None
    ) -> list[jax.Array]:
        """The embeddings, then the output of each of the first `depth` layers. The model's last is `finished`."""
        embeddings_key, *layer_keys = split_key(key, 1 + len(self.layers))
        embedded = self.invertible_adapters(self.embeddings(batch, embeddings_key))
        (rows, length, width), config = embedded.shape, self.config
        layer_keys, applies = layer_keys[:depth], self.applies(batch)
        is_short = length <= LONGEST_WHOLE_ROW
        spares = picks is not None and self.layer_class is Layer and is_short and len(layer_keys) == config.layers > 0
        if spares:
            applies[-1] = lambda layer, x, key: layer(x, batch["segment_ids"], key, picks)
        options: Any = {"remat": config.remat, "dtype": config.dtype, "stores_scores": is_short}
        outputs = through_layers(self.layers, applies, embedded.reshape(-1, width), layer_keys, **options)
        states = [embedded, *(x.reshape(rows, -1, width) for x in outputs)]
        if picks is not None and not spares:
            states[-1] = picked(states[-1], picks)
        if len(outputs) == config.layers:
            states[-1] = self.finished(states[-1], None if key is None else jax.random.fold_in(key, len(states)))
        return states


def own_tokens(segment_ids: jax.Array, picks: jax.Array) -> jax.Array:
    """(rows, slots, length): the tokens of each picked token's example."""
    return (picks * segment_ids[..., None]).sum(1)[..., None] == segment_ids[:, None]


def picked(states: jax.Array, picks: jax.Array) -> jax.Array:
    # A product, unlike a gather, needs no scatter in the backward pass.
    return jnp.einsum("rts,rtd->rsd", picks.astype(states.dtype), states, precision=precision_of(states))
