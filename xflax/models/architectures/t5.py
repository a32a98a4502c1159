"""The encoder of T5 and mT5: RMS norms before each sub-layer, and unscaled scores with a bias by distance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx

from xflax.models.architectures.base import HEAD, UNLIMITED, Architecture, Settings, activation_named
from xflax.models.attention import Bias, attend
from xflax.models.buckets import DistanceBias
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.flops import FlopCount
from xflax.models.heads import HeadKind
from xflax.models.layer_loop import Apply
from xflax.models.layers import ACTIVATIONS, Batch, Dense, Embedding, RmsNorm, dropout, split_key


@dataclass(frozen=True, kw_only=True)
class T5Config(EncoderConfig):
    head_width: int
    is_gated: bool
    buckets: int
    farthest: int
    fusable: bool = False


class _Embeddings(nnx.Module):
    def __init__(self, config: T5Config, *, rngs: nnx.Rngs) -> None:
        self.config, self.words = config, Embedding(config.vocab_size, config.width, rngs=rngs)

    def __call__(self, batch: Batch, key: jax.Array | None) -> jax.Array:
        return dropout(self.config.pin(self.words(batch["input_ids"])), self.config.dropout, key)


class _Layer(nnx.Module):
    """The states between sub-layers grow to tens of thousands, and so stay in float32."""

    def __init__(self, config: T5Config, number: int, *, rngs: nnx.Rngs) -> None:
        self.config, width, inner = config, config.width, config.heads * config.head_width
        self.query, self.key, self.value = (Dense(width, inner, rngs=rngs, bias=False) for _ in range(3))
        self.attention_output = Dense(inner, width, rngs=rngs, bias=False)
        self.expand = Dense(width, config.mlp_width, rngs=rngs, bias=False)
        self.gate = Dense(width, config.mlp_width, rngs=rngs, bias=False) if config.is_gated else None
        self.contract = Dense(config.mlp_width, width, rngs=rngs, bias=False)
        self.attention_norm, self.mlp_norm = (RmsNorm(width, config.norm_epsilon) for _ in range(2))

    def __call__(self, x: jax.Array, key: jax.Array | None, segment_ids: jax.Array, bias: Bias) -> jax.Array:
        config, pin, keys = self.config, self.config.pin, split_key(key, 4)
        inputs, by_head = self.attention_norm(x).astype(config.dtype), (*segment_ids.shape, config.heads, -1)
        parts = (pin(project(inputs)).reshape(by_head) for project in (self.query, self.key, self.value))
        options = {"dropout_rate": config.attention_dropout, "dropout_key": keys[0], "bias": bias, "scale": 1}
        mixed = attend(*parts, segment_ids, **options).reshape(len(x), -1)  # type: ignore[arg-type, call-arg]
        x = pin(x + dropout(pin(self.attention_output(pin(mixed))), config.attention_output_dropout, keys[1]))
        inputs = self.mlp_norm(x).astype(config.dtype)
        hidden = ACTIVATIONS[config.activation](pin(self.expand(inputs)))
        hidden = dropout(hidden * pin(self.gate(inputs)) if self.gate else hidden, config.dropout, keys[2])
        return pin(x + dropout(pin(self.contract(hidden)), config.dropout, keys[3]))


class T5Encoder(Encoder):
    config: T5Config
    embeddings_class, layer_class = _Embeddings, _Layer

    def __init__(self, config: T5Config, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs=rngs)
        self.distances = DistanceBias(config.buckets, config.farthest, config.heads, looks_ahead=True, rngs=rngs)
        self.final_norm = RmsNorm(config.width, config.norm_epsilon)

    def applies(self, batch: Batch) -> list[Apply]:
        def bias(query: jax.Array, keys: jax.Array, offset: Any) -> jax.Array:
            return self.distances.square(query.shape[2], offset)

        return [lambda layer, x, key: layer(x, key, batch["segment_ids"], bias)] * self.config.layers

    def finished(self, x: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return dropout(self.final_norm(x).astype(self.config.dtype), self.config.dropout, key)


class T5(Architecture):
    """Transformers' heads for a text and for answers need the decoder too, so ours are all saved as its token head.

    That is linear: the mean of a text's logits there is the logit of its mean state here.
    """

    class_prefix, tensor_prefix = "T5", "transformer"
    encoder = T5Encoder
    modules = {
        "embeddings/words": "shared",
        "distances": "encoder.block.0.layer.0.SelfAttention.relative_attention_bias",
        "attention_norm": "encoder.block.{}.layer.0.layer_norm",
        **{ours: f"encoder.block.{{}}.layer.0.SelfAttention.{ours[0]}" for ours in ("query", "key", "value")},
        "attention_output": "encoder.block.{}.layer.0.SelfAttention.o",
        "mlp_norm": "encoder.block.{}.layer.1.layer_norm",
        "expand": "encoder.block.{}.layer.1.DenseReluDense.wi",
        "gate": "encoder.block.{}.layer.1.DenseReluDense.wi_1",
        "contract": "encoder.block.{}.layer.1.DenseReluDense.wo",
        "final_norm": "encoder.final_layer_norm",
    }
    pretraining = (
        "classification_head.",
        *(f"transformer.{part}." for part in ("decoder", "lm_head", "qa_outputs", "encoder.embed_tokens")),
    )
    feed_forward = "relu"

    def for_checkpoint(self, settings: Settings) -> Architecture:
        """With a gate, the matrix beside it has another name."""
        own = type(self)()
        if self.encoder_config(settings).is_gated:
            own.modules = {**self.modules, "expand": self.modules["expand"] + "_0"}
        return own

    def encoder_config(self, settings: Settings) -> T5Config:
        kind, rate = settings.get("feed_forward_proj", self.feed_forward), settings.get("dropout_rate", 0.1)
        activation = settings.get("dense_act_fn") or ("gelu_new" if kind == "gated-gelu" else kind.split("-")[-1])
        return T5Config(
            vocab_size=settings["vocab_size"],
            width=settings["d_model"],
            layers=settings["num_layers"],
            heads=settings["num_heads"],
            head_width=settings["d_kv"],
            mlp_width=settings["d_ff"],
            is_gated=kind.startswith("gated-"),
            activation=activation_named(activation),
            max_positions=UNLIMITED,
            buckets=settings.get("relative_attention_num_buckets", 32),
            farthest=settings.get("relative_attention_max_distance", 128),
            norm_epsilon=settings.get("layer_norm_epsilon", 1e-6),
            dropout=rate,
            attention_dropout=rate,
            attention_output_dropout=rate,
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        return {"takes_mean": kind == "sequence", "output_dropout": settings.get("classifier_dropout", 0.0)}

    def class_name(self, kind: HeadKind | None) -> str:
        return self.class_prefix + ("ForTokenClassification" if kind else "EncoderModel")

    def head_modules(self, kind: HeadKind) -> dict[str, str]:
        return {"head/output": "classifier"}

    def saved_head(self, settings: Settings) -> HeadKind | None:
        return super().saved_head(settings) and settings.get(HEAD, "token")

    def head_settings(self, kind: HeadKind | None) -> dict[str, Any]:
        return super().head_settings(kind) | {HEAD: kind}

    def aliases(self, settings: Settings) -> Mapping[str, str]:
        return {f"{start}encoder.embed_tokens.": f"{start}shared." for start in ("", "transformer.")}

    def flops(self, config: Any) -> FlopCount:
        inner = config.heads * config.head_width
        weights = config.layers * config.width * (4 * inner + (2 + config.is_gated) * config.mlp_width)
        return FlopCount(6 * weights, 12 * config.layers * inner)


class MT5(T5):
    class_prefix, feed_forward = "MT5", "gated-gelu"
