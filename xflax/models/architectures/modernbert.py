"""ModernBERT and mmBERT: norms before each sub-layer, rotary positions, and a window in most layers."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.errors import UserError
from xflax.models.architectures.base import Architecture, MaskedHeadNames, Settings, activation_named, require
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.flops import FlopCount
from xflax.models.heads import HeadKind
from xflax.models.layer_loop import Apply
from xflax.models.layers import ACTIVATIONS, Batch, Dense, Embedding, LayerNorm, dropout, split_key

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


@dataclass(frozen=True, kw_only=True)
class ModernBertConfig(EncoderConfig):
    # For each layer: how far a token sees to either side, and the base of the rotary angles.
    windows_and_bases: tuple[tuple[int | None, float], ...]
    embedding_dropout: float
    norm_bias: bool
    attention_bias: bool
    mlp_bias: bool


def _norm(config: ModernBertConfig) -> LayerNorm:
    return LayerNorm(config.width, config.norm_epsilon, bias=config.norm_bias)


class _Embeddings(nnx.Module):
    def __init__(self, config: ModernBertConfig, *, rngs: nnx.Rngs) -> None:
        self.config, self.words, self.norm = (
            config,
            Embedding(config.vocab_size, config.width, rngs=rngs),
            _norm(config),
        )

    def __call__(self, batch: Batch, key: jax.Array | None) -> jax.Array:
        return dropout(self.norm(self.config.pin(self.words(batch["input_ids"]))), self.config.embedding_dropout, key)


class _Layer(nnx.Module):
    """The states between sub-layers stay in float32, as under PyTorch's autocast: no norm ever shrinks them."""

    def __init__(self, config: ModernBertConfig, number: int, *, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.width
        self.attention_norm = _norm(config) if number else None
        self.query_key_value = Dense(width, 3 * width, rngs=rngs, bias=config.attention_bias)
        self.attention_output = Dense(width, width, rngs=rngs, bias=config.attention_bias)
        self.mlp_norm = _norm(config)
        self.expand = Dense(width, 2 * config.mlp_width, rngs=rngs, bias=config.mlp_bias)
        self.contract = Dense(config.mlp_width, width, rngs=rngs, bias=config.mlp_bias)

    def __call__(
        self, x: jax.Array, key: jax.Array | None, segment_ids: jax.Array, window: int | None, turn: jax.Array
    ) -> jax.Array:
        config, pin = self.config, self.config.pin
        weights_key, attention_key, mlp_key = split_key(key, 3)
        inputs = (self.attention_norm(x) if self.attention_norm else x).astype(config.dtype)
        parts = jnp.split(pin(self.query_key_value(inputs)), 3, -1)
        query, keys, values = (part.reshape(*segment_ids.shape, config.heads, -1) for part in parts)
        options = {"dropout_rate": config.attention_dropout, "dropout_key": weights_key, "window": window}
        mixed = config.attend(_rotated(query, turn), _rotated(keys, turn), values, segment_ids, **options)
        update = pin(self.attention_output(pin(mixed.reshape(x.shape))))
        x = pin(x + dropout(update, config.attention_output_dropout, attention_key))
        activated, gate = jnp.split(pin(self.expand(self.mlp_norm(x).astype(config.dtype))), 2, -1)
        hidden = dropout(ACTIVATIONS[config.activation](activated) * gate, config.dropout, mlp_key)
        return pin(x + pin(self.contract(hidden)))


def _rotated(x: jax.Array, turn: jax.Array) -> jax.Array:
    """Each value of a head's first half turns with its fellow in the second."""
    (cos, sin), (first, second) = turn, jnp.split(x.astype(jnp.float32), 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


class ModernBertEncoder(Encoder):
    config: ModernBertConfig
    embeddings_class, layer_class = _Embeddings, _Layer

    def __init__(self, config: ModernBertConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs=rngs)
        self.final_norm = _norm(config)

    def applies(self, batch: Batch) -> list[Apply]:
        width = self.config.width // self.config.heads

        @functools.cache
        def of_kind(window: int | None, base: float) -> Apply:
            rates = 1 / np.float32(base) ** (np.arange(0, width, 2, dtype=np.float32) / width)
            angles = batch["positions"][..., None, None] * rates
            turn = jnp.stack([jnp.cos(angles), jnp.sin(angles)])
            return lambda layer, x, key: layer(x, key, batch["segment_ids"], window, turn)

        return [of_kind(*kind) for kind in self.config.windows_and_bases]

    def finished(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return self.final_norm(x).astype(self.config.dtype)


class ModernBert(Architecture):
    class_prefix, tensor_prefix = "ModernBert", "model"
    has_choice_class = True
    encoder = ModernBertEncoder
    modules = {
        "embeddings/words": "embeddings.tok_embeddings",
        "embeddings/norm": "embeddings.norm",
        "attention_norm": "layers.{}.attn_norm",
        "query_key_value": "layers.{}.attn.Wqkv",
        "attention_output": "layers.{}.attn.Wo",
        "mlp_norm": "layers.{}.mlp_norm",
        "expand": "layers.{}.mlp.Wi",
        "contract": "layers.{}.mlp.Wo",
        "final_norm": "final_norm",
    }
    masked_head = MaskedHeadNames("head.dense", "head.norm", "decoder", "decoder")
    pretraining = ("head.", "decoder.")

    def encoder_config(self, settings: Settings) -> ModernBertConfig:
        require(settings, rope_scaling=None)
        layers, every = settings["num_hidden_layers"], settings.get("global_attn_every_n_layers", 3)
        kinds = settings.get("layer_types") or [_LOCAL if number % every else _GLOBAL for number in range(layers)]
        if len(kinds) != layers or not set(kinds) <= {_GLOBAL, _LOCAL}:
            raise UserError(f"layer_types must give {_GLOBAL!r} or {_LOCAL!r} for each of the {layers} layers.")
        by_kind = {
            _GLOBAL: (None, _rotary_base(settings, _GLOBAL, settings.get("global_rope_theta", 160_000.0))),
            _LOCAL: (
                settings.get("local_attention", 128) // 2,
                _rotary_base(settings, _LOCAL, settings.get("local_rope_theta", 10_000.0)),
            ),
        }
        return ModernBertConfig(
            vocab_size=settings["vocab_size"],
            width=settings["hidden_size"],
            layers=layers,
            heads=settings["num_attention_heads"],
            mlp_width=settings["intermediate_size"],
            max_positions=settings.get("max_position_embeddings", 8192),
            windows_and_bases=tuple(by_kind[kind] for kind in kinds),
            activation=activation_named(settings.get("hidden_activation", "gelu")),
            norm_epsilon=settings.get("norm_eps", 1e-5),
            init_std=settings.get("initializer_range", 0.02),
            dropout=settings.get("mlp_dropout", 0.0),
            embedding_dropout=settings.get("embedding_dropout", 0.0),
            attention_dropout=settings.get("attention_dropout", 0.0),
            attention_output_dropout=settings.get("attention_dropout", 0.0),
            **{name: settings.get(name, False) for name in ("norm_bias", "attention_bias", "mlp_bias")},
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        options = {
            "activation": activation_named(settings.get("classifier_activation", "gelu")),
            "hidden_bias": settings.get("classifier_bias", False),
            "norm_bias": settings.get("norm_bias", False),
        }
        if kind == "masked":
            require(settings, decoder_bias=True)
            return options
        takes_mean = kind == "sequence" and settings.get("classifier_pooling") == "mean"
        return options | {
            "normalises": True,
            "takes_mean": takes_mean,
            "output_dropout": settings.get("classifier_dropout", 0.0),
        }

    def head_modules(self, kind: HeadKind) -> dict[str, str]:
        last = {"head": "decoder"} if kind == "masked" else {"head/output": "classifier"}
        return {"head/hidden": "head.dense", "head/norm": "head.norm", **last}

    def is_pretrained_with_encoder(self, tensor: str) -> bool:
        return tensor.startswith("head.")

    def flops(self, config: Any) -> FlopCount:
        """Scores inside a window are left out, since their number is no multiple of the pairs of tokens."""
        whole = sum(window is None for window, _ in config.windows_and_bases)
        weights = config.layers * config.width * (4 * config.width + 3 * config.mlp_width)
        return FlopCount(6 * weights, 12 * whole * config.width)


def _rotary_base(settings: Settings, kind: str, older: float | None) -> float:
    """Transformers 4 kept the bases apart, and took the global one where the local was null."""
    own = (settings.get("rope_parameters") or {}).get(kind) or {}
    require(own, rope_type="default")
    return float(own.get("rope_theta") or older or settings["global_rope_theta"])
