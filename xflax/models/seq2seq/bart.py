"""BART, and mBART, which normalises before each sub-layer and after each stack; and their checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xflax import files
from xflax.errors import UserError
from xflax.models import params
from xflax.models.checkpoint import Place, read_weights, write_weights
from xflax.models.flops import FlopCount
from xflax.models.hub import ModelFiles
from xflax.models.layers import ACTIVATIONS, Batch, Embedding, LayerNorm, dropout, split_key, tied_logits
from xflax.models.seq2seq.blocks import OUTDATED, Seq2Seq, Stack, StackConfig

# Positions are numbered from just past the padding id.
_POSITION_OFFSET = 2
_WORDS = "words/embedding"
_CLASSES = {"bart": "BartForConditionalGeneration", "mbart": "MBartForConditionalGeneration"}
_MODULES = {
    "words": "shared",
    "positions": "embed_positions",
    "embedding_norm": "layernorm_embedding",
    "final_norm": "layer_norm",
    "attention/norm": "self_attn_layer_norm",
    "source_attention/norm": "encoder_attn_layer_norm",
    "expand": "fc1",
    "contract": "fc2",
    "norm": "final_layer_norm",
} | {
    f"{ours}/{part}": f"{theirs}.{short}_proj"
    for ours, theirs in (("attention", "self_attn"), ("source_attention", "encoder_attn"))
    for part, short in (("query", "q"), ("key", "k"), ("value", "v"), ("output", "out"))
}
# Copies of the one word table. Some checkpoints keep only a copy.
_TIED = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
_LOGITS_BIAS = "final_logits_bias"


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


class BartCheckpoint:
    """By hub name or folder. Weights are fetched only by `load`."""

    tensor_prefix = "model"

    def __init__(self, name: str) -> None:
        self.files = ModelFiles(name)
        self.settings = self.files.settings()
        self.model_type = self.settings.get("model_type")
        if self.model_type not in _CLASSES:
            raise UserError(
                f"{name} is a {self.model_type} model, but Generate.system = 'mbart' needs a BART or an mBART, "
                "such as facebook/mbart-large-cc25 or facebook/bart-base. For T5 and mT5 it is 't5'."
            )
        try:
            self.config = _config(self.settings)
        except KeyError as error:
            raise UserError(f"{name}: config.json lacks {error}.") from None
        if self.config.encoder.activation not in ACTIVATIONS or not self.settings.get("tie_word_embeddings", True):
            raise UserError(f"{name}: config.json: its activation, or an untied output layer, is not supported.")
        self.vocab_size, self.max_length = self.config.vocab_size, self.config.max_length
        self.class_name, self.tensor_name = _CLASSES[self.model_type], _tensor_name

    def abstract(
        self,
        rows: int = 0,
        dtype: str = "float32",
        *,
        dropout: float | None = None,
        attention_dropout: float | None = None,
        **options: Any,
    ) -> BartModel:
        """With shapes in place of weights, and at least `rows` words. `options` replace both StackConfigs' fields.

        As for encoders, Model.dropout leaves alone the further sites that the checkpoint has none at.
        """
        if dropout is not None:
            sites = (site for site in ("attention_dropout", "activation_dropout") if getattr(self.config.encoder, site))
            options |= dict.fromkeys(("dropout", *sites), dropout)
        if attention_dropout is not None:
            options["attention_dropout"] = attention_dropout
        config = replace(
            self.config,
            vocab_size=max(rows, self.config.vocab_size),
            dtype=dtype,
            encoder=replace(self.config.encoder, **options),
            decoder=replace(self.config.decoder, **options),
        )
        return nnx.eval_shape(lambda: BartModel(config, rngs=nnx.Rngs(0)))

    def flops(self, model: BartModel) -> FlopCount:
        config = model.config
        encoder = FlopCount(6 * config.encoder.weights_per_token, 12 * config.encoder.layers * config.encoder.width)
        return encoder.with_decoder(config.decoder, config.vocab_size * config.decoder.width)

    def load(self, shapes: params.Params, place: Place, seed: int = 0) -> params.Params:
        """Words beyond the checkpoint's are drawn from `seed`."""
        source, tensors = self.files.name, self.files.tensors()
        if not any(name.startswith("model.") for name in tensors):
            tensors = {f"model.{name}": load for name, load in tensors.items()}
        if copy := next((name for name in _TIED if name in tensors), None):
            tensors.setdefault(_tensor_name(_WORDS), tensors[copy])
        unused = (*_TIED, _LOGITS_BIAS, "model.encoder.version", "model.decoder.version")
        if _LOGITS_BIAS in tensors and tensors[_LOGITS_BIAS]().any():
            raise UserError(f"{source}: a {_LOGITS_BIAS} other than zeros is not supported.")
        (rows, width), saved = shapes[_WORDS].shape, self.config.vocab_size
        drawn = np.random.default_rng(seed).normal(0, self.settings.get("init_std", 0.02), (rows - saved, width))
        stored = {**shapes, _WORDS: jax.ShapeDtypeStruct((saved, width), np.float32)}
        return {
            parameter: place(np.concatenate([value, drawn], dtype=np.float32) if parameter == _WORDS else value)
            for parameter, value in read_weights(source, tensors, stored, _tensor_name, unused=unused)
        }

    def save(
        self, folder: Path, weights: Mapping[str, np.ndarray], generation: Mapping[str, Any], **extra: Any
    ) -> None:
        """As PyTorch Transformers expects them. `generation` makes its `generate` search as we do."""
        rows = len(weights[_WORDS])
        with_bias = {**weights, _LOGITS_BIAS: np.zeros((1, rows), np.float32)}
        write_weights(folder / "model.safetensors", with_bias, lambda p: p if p == _LOGITS_BIAS else _tensor_name(p))
        settings = {key: value for key, value in self.settings.items() if key not in OUTDATED}
        settings |= {"architectures": [self.class_name], "dtype": "float32", "vocab_size": rows, **extra}
        settings["decoder_start_token_id"] = generation["decoder_start_token_id"]
        files.write_json(folder / "generation_config.json", dict(generation))
        files.write_json(folder / "config.json", settings)


def _config(settings: Mapping[str, Any]) -> BartConfig:
    is_mbart, width = settings["model_type"] == "mbart", settings["d_model"]
    encoder, decoder = (
        StackConfig(
            width=width,
            layers=settings[f"{side}_layers"],
            heads=settings[f"{side}_attention_heads"],
            mlp_width=settings[f"{side}_ffn_dim"],
            reads_source=side == "decoder",
            pre_norm=is_mbart,
            final_norm=is_mbart,
            activation=settings.get("activation_function", "gelu"),
            dropout=settings.get("dropout", 0.1),
            attention_dropout=settings.get("attention_dropout", 0.0),
            activation_dropout=settings.get("activation_dropout", 0.0),
        )
        for side in ("encoder", "decoder")
    )
    return BartConfig(
        vocab_size=settings["vocab_size"],
        max_length=settings.get("max_position_embeddings", 1024),
        embedding_scale=width**0.5 if settings.get("scale_embedding") else 1.0,
        encoder=encoder,
        decoder=decoder,
    )


def _tensor_name(parameter: str) -> str:
    *path, leaf = parameter.split("/")
    depth = 3 if "layers" in path else len(path) - 1
    return ".".join(["model", *path[:depth], _MODULES["/".join(path[depth:])], "bias" if leaf == "bias" else "weight"])
