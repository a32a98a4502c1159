"""Loads a Hugging Face BART or mBART checkpoint, and saves one back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from xflax import files
from xflax.errors import UserError
from xflax.models import params
from xflax.models.hub import ModelFiles
from xflax.models.layers import ACTIVATIONS
from xflax.models.pretrained import check_tensor_names, read_tensor, write_tensors
from xflax.models.seq2seq.bart import BartConfig, BartModel
from xflax.models.seq2seq.blocks import StackConfig
from xflax.models.weights import Place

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
# Older checkpoints keep decoding settings, meant for summaries, in config.json.
_OUTDATED = (
    "early_stopping", "forced_bos_token_id", "forced_eos_token_id", "length_penalty", "max_length", "min_length",
    "no_repeat_ngram_size", "num_beams", "task_specific_params", "torch_dtype",
)  # fmt: skip


class BartCheckpoint:
    """By hub name or folder. Weights are fetched only by `load`."""

    def __init__(self, name: str) -> None:
        self.files = ModelFiles(name)
        self.settings = self.files.settings()
        self.model_type = self.settings.get("model_type")
        if self.model_type not in _CLASSES:
            raise UserError(
                f"{name} is a {self.model_type} model, but Generate.system = 'mbart' needs a BART or an mBART, "
                "such as facebook/mbart-large-cc25 or facebook/bart-base."
            )
        try:
            self.config = _config(self.settings)
        except KeyError as error:
            raise UserError(f"{name}: config.json lacks {error}.") from None
        if self.config.encoder.activation not in ACTIVATIONS or not self.settings.get("tie_word_embeddings", True):
            raise UserError(f"{name}: config.json: its activation, or an untied output layer, is not supported.")

    def abstract(self, rows: int = 0, dtype: str = "float32", **options: Any) -> BartModel:
        """With shapes in place of weights, and at least `rows` words. `options` replace both StackConfigs' fields."""
        config = replace(
            self.config,
            vocab_size=max(rows, self.config.vocab_size),
            dtype=dtype,
            encoder=replace(self.config.encoder, **options),
            decoder=replace(self.config.decoder, **options),
        )
        return nnx.eval_shape(lambda: BartModel(config, rngs=nnx.Rngs(0)))

    def load(self, shapes: params.Params, place: Place, seed: int = 0) -> params.Params:
        """Words beyond the checkpoint's are drawn from `seed`."""
        source, tensors = self.files.name, self.files.tensors()
        if not any(name.startswith("model.") for name in tensors):
            tensors = {f"model.{name}": load for name, load in tensors.items()}
        names = {parameter: _tensor_name(parameter) for parameter in shapes}
        if copy := next((name for name in _TIED if name in tensors), None):
            tensors.setdefault(names[_WORDS], tensors[copy])
        unused = (*_TIED, _LOGITS_BIAS, "model.encoder.version", "model.decoder.version")
        check_tensor_names(source, set(names.values()), tensors, unused)
        if _LOGITS_BIAS in tensors and tensors[_LOGITS_BIAS]().any():
            raise UserError(f"{source}: a {_LOGITS_BIAS} other than zeros is not supported.")
        (rows, width), saved = shapes[_WORDS].shape, self.config.vocab_size
        words = read_tensor(source, _WORDS, names.pop(_WORDS), tensors, (saved, width))
        drawn = np.random.default_rng(seed).normal(0, self.settings.get("init_std", 0.02), (rows - saved, width))
        weights = {_WORDS: place(np.concatenate([words, drawn], dtype=np.float32))}
        for parameter, name in names.items():
            weights[parameter] = place(read_tensor(source, parameter, name, tensors, shapes[parameter].shape))
        return weights

    def save(self, folder: Path, weights: Mapping[str, np.ndarray], generation: Mapping[str, Any]) -> None:
        """As PyTorch Transformers expects them. `generation` makes its `generate` search as we do."""
        rows = len(weights[_WORDS])
        names = {parameter: _tensor_name(parameter) for parameter in weights} | {_LOGITS_BIAS: _LOGITS_BIAS}
        write_tensors(folder / "model.safetensors", {**weights, _LOGITS_BIAS: np.zeros((1, rows), np.float32)}, names)
        settings = {key: value for key, value in self.settings.items() if key not in _OUTDATED}
        settings |= {"architectures": [_CLASSES[self.settings["model_type"]]], "dtype": "float32", "vocab_size": rows}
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
