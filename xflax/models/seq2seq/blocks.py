"""The layers of an encoder-decoder. The same ones serve packed training and cached decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.models.attention import attend_by_head
from xflax.models.buckets import DistanceBias
from xflax.models.layer_loop import through_layers
from xflax.models.layers import ACTIVATIONS, Batch, Dense, LayerNorm, RmsNorm, dropout, split_key

# Keys (rows, heads, head width, length) and values (rows, heads, length, head width): as their products read them.
KeyValues = tuple[jax.Array, jax.Array]
Norm = LayerNorm | RmsNorm

# Older checkpoints keep decoding settings, meant for summaries, in config.json.
OUTDATED = (
    "early_stopping", "forced_bos_token_id", "forced_eos_token_id", "length_penalty", "max_length", "min_length",
    "no_repeat_ngram_size", "num_beams", "task_specific_params", "torch_dtype",
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    width: int
    layers: int
    heads: int
    mlp_width: int
    # By default the heads share the width.
    head_width: int = 0
    is_gated: bool = False
    # DistanceBias's buckets and farthest distance. They make it T5's: with RMS norms, no biases and unscaled scores.
    distances: tuple[int, int] | None = None
    reads_source: bool = False
    pre_norm: bool = False
    final_norm: bool = False
    activation: str = "gelu"
    norm_epsilon: float = 1e-5
    dropout: float = 0.1
    attention_dropout: float = 0.1
    activation_dropout: float = 0.0
    remat: bool = False
    # As in EncoderConfig.
    pin: Callable[[jax.Array], jax.Array] = jnp.asarray

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width or self.width

    @property
    def weights_per_token(self) -> int:
        """Without those that project the source."""
        attention = (6 if self.reads_source else 4) * self.attention_width
        return self.layers * self.width * (attention + (2 + self.is_gated) * self.mlp_width)

    def dense(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> Dense:
        return Dense(inputs, outputs, rngs=rngs, bias=not self.distances)

    def norm(self) -> Norm:
        return (RmsNorm if self.distances else LayerNorm)(self.width, self.norm_epsilon)


class Cache(NamedTuple):
    """Earlier keys and values, a pair for each layer. This step's are written from `column` on."""

    layers: Sequence[KeyValues]
    column: jax.Array
    # How many steps ago each column was written.
    ages: jax.Array


class Attention(nnx.Module):
    """Activations are (rows * length, width)."""

    def __init__(self, config: StackConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.query, self.key, self.value = (config.dense(config.width, config.attention_width, rngs) for _ in range(3))
        self.output, self.norm = config.dense(config.attention_width, config.width, rngs), config.norm()

    def project(self, x: jax.Array, rows: int) -> KeyValues:
        return self._by_head(self.key(x), rows).swapaxes(2, 3), self._by_head(self.value(x), rows)

    def __call__(
        self, x: jax.Array, seen: KeyValues, mask: jax.Array, key: jax.Array | None, added: jax.Array | None = None
    ) -> jax.Array:
        """`mask` is (rows, queries, keys). `added` goes onto the scores."""
        query = self._by_head(self.query(x) * (1 if self.config.distances else seen[1].shape[-1] ** -0.5), len(mask))
        mixed = attend_by_head(query, *seen, mask, self.config.attention_dropout, key, "rhdk", added)
        return self.output(self.config.pin(mixed.swapaxes(1, 2).reshape(len(x), -1)))

    def _by_head(self, x: jax.Array, rows: int) -> jax.Array:
        heads = self.config.heads
        return self.config.pin(x).reshape(rows, -1, heads, x.shape[-1] // heads).swapaxes(1, 2)


class Block(nnx.Module):
    def __init__(self, config: StackConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.attention = Attention(config, rngs=rngs)
        if config.reads_source:
            self.source_attention = Attention(config, rngs=rngs)
        self.expand = config.dense(config.width, config.mlp_width, rngs)
        self.gate = config.dense(config.width, config.mlp_width, rngs) if config.is_gated else None
        self.contract, self.norm = config.dense(config.mlp_width, config.width, rngs), config.norm()

    def __call__(
        self,
        x: jax.Array,
        mask: jax.Array,
        source: tuple[KeyValues, jax.Array] | None,
        cached: tuple[KeyValues, jax.Array] | None,
        key: jax.Array | None,
        added: jax.Array | None = None,
    ) -> tuple[jax.Array, KeyValues]:
        """Also gives the keys and values that it attended to. `source` comes with its mask, `cached` its column."""
        config, keys = self.config, split_key(key, 6)

        def before(x: jax.Array, norm: Norm) -> jax.Array:
            return norm(x) if config.pre_norm else x

        def after(x: jax.Array, update: jax.Array, norm: Norm, key: jax.Array | None) -> jax.Array:
            x += dropout(config.pin(update), config.dropout, key)
            return config.pin(x if config.pre_norm else norm(x))

        inputs = before(x, self.attention.norm)
        seen = self.attention.project(inputs, len(mask))
        if cached:
            (earlier, column), write = cached, jax.lax.dynamic_update_slice_in_dim
            seen = write(earlier[0], seen[0], column, 3), write(earlier[1], seen[1], column, 2)
        x = after(x, self.attention(inputs, seen, mask, keys[0], added), self.attention.norm, keys[1])
        if source:
            norm = self.source_attention.norm
            x = after(x, self.source_attention(before(x, norm), *source, keys[2]), norm, keys[3])
        inputs = before(x, self.norm)
        hidden = ACTIVATIONS[config.activation](config.pin(self.expand(inputs)))
        hidden = hidden * config.pin(self.gate(inputs)) if self.gate else hidden
        return after(x, self.contract(dropout(hidden, config.activation_dropout, keys[4])), self.norm, keys[5]), seen


class Stack(nnx.Module):
    def __init__(self, config: StackConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.layers = nnx.List([Block(config, rngs=rngs) for _ in range(config.layers)])
        if config.final_norm:
            self.final_norm = config.norm()
        if config.distances:
            self.distances = DistanceBias(*config.distances, config.heads, looks_ahead=False, rngs=rngs)

    def project(self, source: jax.Array) -> list[KeyValues]:
        """What each layer reads of the encoder's states, which are (rows, length, width)."""
        return [_projected(layer, source) for layer in self.layers]

    def __call__(
        self, x: jax.Array, mask: jax.Array, key: jax.Array | None, source: tuple[jax.Array, jax.Array] | None = None
    ) -> jax.Array:
        """`x` is (rows, length, width). `source` is the encoder's states and their mask."""
        added = self.distances.square(x.shape[1]) if self.config.distances else None

        def apply(layer: Block, x: jax.Array, key: jax.Array | None) -> jax.Array:
            return layer(x, mask, source and (_projected(layer, source[0]), source[1]), None, key, added)[0]

        keys = split_key(key, len(self.layers))
        outputs = through_layers(
            self.layers, [apply] * len(keys), x.reshape(-1, x.shape[-1]), keys, remat=self.config.remat
        )
        states = self._finished(outputs[-1]).reshape(x.shape)
        if self.config.distances and key is not None:  # T5 alone has dropout after its last norm.
            return dropout(states, self.config.dropout, jax.random.fold_in(key, len(keys)))
        return states

    def advance(
        self, x: jax.Array, mask: jax.Array, source: tuple[Sequence[KeyValues], jax.Array], cache: Cache
    ) -> tuple[jax.Array, list[KeyValues]]:
        """One step of decoding, on what `project` gave. Also gives the cache's new layers."""
        shape, x, layers = x.shape, x.reshape(-1, x.shape[-1]), []
        added = self.distances.at(-cache.ages)[None, :, None] if self.config.distances else None
        for layer, read, earlier in zip(self.layers, source[0], cache.layers, strict=True):
            x, seen = layer(x, mask, (read, source[1]), (earlier, cache.column), None, added)
            layers.append(seen)
        return self._finished(x).reshape(shape), layers

    def _finished(self, x: jax.Array) -> jax.Array:
        return self.final_norm(x) if self.config.final_norm else x


def _projected(layer: Block, source: jax.Array) -> KeyValues:
    return layer.source_attention.project(source.reshape(-1, source.shape[-1]), len(source))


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
