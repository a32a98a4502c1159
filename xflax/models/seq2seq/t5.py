"""T5 and mT5 whole, and their checkpoints."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xflax import files
from xflax.errors import UserError
from xflax.models import params
from xflax.models.architectures.t5 import T5Config, T5Encoder
from xflax.models.checkpoint import Place, read_weights, write_weights
from xflax.models.flops import FlopCount
from xflax.models.hub import ModelFiles
from xflax.models.layers import Batch, Embedding, dropout, tied_logits
from xflax.models.pretrained import WORDS, Pretrained
from xflax.models.seq2seq.blocks import OUTDATED, Seq2Seq, Stack, StackConfig

_SHARED, _OUTPUT = "shared.weight", "lm_head.weight"
_DECODER_MODULES = {
    "distances": "block.0.layer.0.SelfAttention.relative_attention_bias",
    "final_norm": "final_layer_norm",
    "attention/norm": "block.{}.layer.0.layer_norm",
    "source_attention/norm": "block.{}.layer.1.layer_norm",
    "norm": "block.{}.layer.2.layer_norm",
    "expand": "block.{}.layer.2.DenseReluDense.wi",
    "gate": "block.{}.layer.2.DenseReluDense.wi_1",
    "contract": "block.{}.layer.2.DenseReluDense.wo",
} | {
    f"{ours}/{part}": f"block.{{}}.{theirs}.{part[0]}"
    for ours, theirs in (("attention", "layer.0.SelfAttention"), ("source_attention", "layer.1.EncDecAttention"))
    for part in ("query", "key", "value", "output")
}
# Copies of the word table, and a bias that the first T5s carry and never read.
_UNUSED = (
    "encoder.embed_tokens.",
    "decoder.embed_tokens.",
    "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.",
    _OUTPUT,
)


@dataclass(frozen=True, kw_only=True)
class T5ModelConfig:
    encoder: T5Config
    decoder: StackConfig
    # Whether the word table is the output matrix too, and what the decoder's states are first multiplied by.
    is_tied: bool
    output_scale: float


class T5Model(Seq2Seq):
    def __init__(self, config: T5ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.config, self.encoder = config, T5Encoder(config.encoder, rngs=rngs)
        self.decoder = Stack(config.decoder, rngs=rngs)
        self.output = None if config.is_tied else Embedding(config.encoder.vocab_size, config.encoder.width, rngs=rngs)

    def encode(self, batch: Batch, key: jax.Array | None = None) -> jax.Array:
        return self.encoder(batch, key)

    def embed_target(self, ids: jax.Array, positions: jax.Array, key: jax.Array | None = None) -> jax.Array:
        config = self.config.encoder
        return dropout(config.pin(self.encoder.embeddings.words(ids)), config.dropout, key).astype(config.dtype)

    def logits(self, states: jax.Array, source: jax.Array, source_ids: jax.Array, source_mask: jax.Array) -> jax.Array:
        table = (self.output or self.encoder.embeddings.words).embedding[...]
        return self.config.encoder.pin(tied_logits(states * self.config.output_scale, table))


class T5Checkpoint:
    """By hub name or folder."""

    tensor_prefix = ""

    def __init__(self, name: str) -> None:
        if (kind := ModelFiles(name).settings().get("model_type")) not in ("t5", "mt5"):
            raise UserError(f"{name} is a {kind} model, but Generate.system = 't5' needs a T5 or an mT5.")
        self._pretrained = pretrained = Pretrained(name)
        self.files, self.settings = pretrained.files, pretrained.settings
        self.vocab_size, self.max_length = pretrained.config.vocab_size, pretrained.config.max_length
        self.class_name = f"{pretrained.architecture.class_prefix}ForConditionalGeneration"
        is_original = self.settings.get("tie_word_embeddings") is not False
        self._scales_output = kind == "t5" and self.settings.get("scale_decoder_outputs", is_original)

    @functools.cached_property
    def _is_tied(self) -> bool:
        """Transformers 5 writes that the matrices are tied whether they are or not, so there the tensors tell."""
        if self.settings.get("tie_word_embeddings") is False:
            return False
        is_in_doubt = "scale_decoder_outputs" in self.settings or not self._scales_output
        return not (is_in_doubt and self._has_own_output(self._tensors()))

    def abstract(self, rows: int = 0, dtype: str = "float32", **options: Any) -> T5Model:
        """With shapes in place of weights. `options` are the arguments of `Pretrained.abstract`."""
        encoder: Any = self._pretrained.configured(dtype=dtype, **options)
        shared = ("width", "heads", "head_width", "mlp_width", "is_gated", "activation", "norm_epsilon", "remat", "pin")
        decoder = StackConfig(
            layers=self.settings.get("num_decoder_layers") or encoder.layers,
            reads_source=True,
            pre_norm=True,
            final_norm=True,
            distances=(encoder.buckets, encoder.farthest),
            dropout=encoder.dropout,
            attention_dropout=encoder.attention_dropout,
            activation_dropout=encoder.dropout,
            **{name: getattr(encoder, name) for name in shared},
        )
        scale = encoder.width**-0.5 if self._scales_output else 1.0
        config = T5ModelConfig(encoder=encoder, decoder=decoder, is_tied=self._is_tied, output_scale=scale)
        return nnx.eval_shape(lambda: T5Model(config, rngs=nnx.Rngs(0)))

    def flops(self, model: T5Model) -> FlopCount:
        encoder = self._pretrained.architecture.flops(model.config.encoder)
        return encoder.with_decoder(model.config.decoder, self.vocab_size * model.config.decoder.width)

    def load(self, shapes: params.Params, place: Place, seed: int = 0) -> params.Params:
        tensors, source = self._tensors(), self.files.name
        if self._is_tied and self._has_own_output(tensors):
            raise UserError(f"{source}: {_OUTPUT} differs from the word table. Set tie_word_embeddings to false there.")
        tensors = {_OUTPUT: tensors[_SHARED]} | tensors if _SHARED in tensors else tensors
        weights = read_weights(source, tensors, shapes, self.tensor_name, unused=_UNUSED)
        return {parameter: place(value) for parameter, value in weights}

    def save(
        self, folder: Path, weights: Mapping[str, np.ndarray], generation: Mapping[str, Any], **extra: Any
    ) -> None:
        """As PyTorch Transformers expects them. `generation` makes its `generate` search as we do."""
        write_weights(folder / "model.safetensors", weights, self.tensor_name)
        settings = {key: value for key, value in self.settings.items() if key not in OUTDATED}
        settings |= {"architectures": [self.class_name], "dtype": "float32", "tie_word_embeddings": self._is_tied}
        files.write_json(folder / "generation_config.json", dict(generation))
        files.write_json(folder / "config.json", settings | {"scale_decoder_outputs": self._scales_output, **extra})

    def tensor_name(self, parameter: str) -> str:
        side, *path, _ = parameter.split("/")
        if side == "encoder":
            return self._pretrained.architecture.tensor_name(parameter, None).removeprefix("transformer.")
        if side == "output":
            return _OUTPUT
        number, within = (path[1], path[2:]) if path[0] == "layers" else ("", path)
        name = _DECODER_MODULES["/".join(within)].format(number)
        beside_gate = within == ["expand"] and getattr(self._pretrained.config, "is_gated", False)
        return f"decoder.{name}{'_0' * beside_gate}.weight"

    def _tensors(self) -> dict[str, Any]:
        named = self._pretrained.tensors(self._pretrained.architecture.tensor_name(WORDS, None))
        return {name.removeprefix("transformer."): load for name, load in named.items()}

    @staticmethod
    def _has_own_output(tensors: Mapping[str, Any]) -> bool:
        return {_OUTPUT, _SHARED} <= tensors.keys() and not np.array_equal(tensors[_OUTPUT](), tensors[_SHARED]())
