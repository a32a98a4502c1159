"""A new architecture: ALBERT, which has narrow embeddings and applies one layer again and again.

python examples/new_architecture.py
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
from flax import nnx

from xflax import UserError, extend, launch
from xflax.extend import Dense, Embedding, LayerNorm, dropout


@dataclass(frozen=True, kw_only=True)
class AlbertConfig(extend.EncoderConfig):
    embedding_width: int


class AlbertEncoder(nnx.Module):
    def __init__(self, config: AlbertConfig, *, rngs: nnx.Rngs) -> None:
        self.config, width, narrow = config, config.width, config.embedding_width
        self.words = Embedding(config.vocab_size, narrow, rngs=rngs)
        self.positions = Embedding(config.max_positions, narrow, rngs=rngs)
        self.types = Embedding(config.token_types, narrow, rngs=rngs)
        self.widen = Dense(narrow, width, rngs=rngs)
        self.query, self.key, self.value, self.mix = (Dense(width, width, rngs=rngs) for _ in range(4))
        self.expand = Dense(width, config.mlp_width, rngs=rngs)
        self.contract = Dense(config.mlp_width, width, rngs=rngs)
        self.first_norm, self.mix_norm, self.norm = (LayerNorm(n, config.norm_epsilon) for n in (narrow, width, width))

    def __call__(self, batch: Any, key: jax.Array | None = None) -> jax.Array:
        return self.hidden_states(batch, key)[-1]

    def hidden_states(self, batch: Any, key: jax.Array | None = None) -> list[jax.Array]:
        """Retrieval reads these. `config.attend` keeps packed examples apart, and is fused where it can be."""
        config, keys = self.config, iter(extend.split_key(key, 1 + 2 * self.config.layers))
        x = self.words(batch["input_ids"]) + self.positions(batch["positions"]) + self.types(batch["type_ids"])
        states = [x := self.widen(dropout(self.first_norm(x), config.dropout, next(keys)).astype(config.dtype))]
        for _ in range(config.layers):
            heads = (part(x).reshape(*x.shape[:2], config.heads, -1) for part in (self.query, self.key, self.value))
            dropped = {"dropout_rate": config.attention_dropout, "dropout_key": next(keys)}
            mixed = config.attend(*heads, batch["segment_ids"], **dropped).reshape(x.shape)
            x = self.mix_norm(x + dropout(self.mix(mixed), config.dropout, next(keys)))
            states.append(x := config.pin(self.norm(x + self.contract(jax.nn.gelu(self.expand(x))))))
        return states


LAYER = "encoder.albert_layer_groups.0.albert_layers.0"
MODULES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "first_norm": "embeddings.LayerNorm",
    "widen": "encoder.embedding_hidden_mapping_in",
    **{part: f"{LAYER}.attention.{part}" for part in ("query", "key", "value")},
    "mix": f"{LAYER}.attention.dense",
    "mix_norm": f"{LAYER}.attention.LayerNorm",
    "expand": f"{LAYER}.ffn",
    "contract": f"{LAYER}.ffn_output",
    "norm": f"{LAYER}.full_layer_layer_norm",
}


class Albert(extend.Architecture):
    class_prefix, tensor_prefix = "Albert", "albert"
    encoder, modules = AlbertEncoder, MODULES
    sequence_head = ("albert.pooler", "classifier")
    pretraining = ("predictions.", "sop_classifier.", "albert.pooler.")

    def encoder_config(self, settings: Mapping[str, Any]) -> AlbertConfig:
        if settings["hidden_act"] != "gelu_new":
            raise UserError("only hidden_act = 'gelu_new' is supported.")
        return AlbertConfig(
            vocab_size=settings["vocab_size"],
            embedding_width=settings["embedding_size"],
            width=settings["hidden_size"],
            layers=settings["num_hidden_layers"],
            heads=settings["num_attention_heads"],
            mlp_width=settings["intermediate_size"],
            max_positions=settings["max_position_embeddings"],
            token_types=settings["type_vocab_size"],
            norm_epsilon=settings["layer_norm_eps"],
            dropout=settings["hidden_dropout_prob"],
            attention_dropout=settings["attention_probs_dropout_prob"],
        )

    def head_options(self, settings: Mapping[str, Any], kind: str) -> dict[str, Any]:
        dropped = {} if kind == "span" else {"output_dropout": settings.get("classifier_dropout_prob", 0.1)}
        return dropped | ({"activation": "tanh"} if kind == "sequence" else {})


extend.register_architecture("albert", Albert())

CONFIG = """
import new_architecture
Model.name = 'albert/albert-base-v2'
Run.languages = ['en']
Run.out = 'runs/albert'
"""

if __name__ == "__main__":
    sys.exit(launch.main(["--gin_file=configs/quickstart.gin", f"--gin_bindings={CONFIG}", *sys.argv[1:]]))
