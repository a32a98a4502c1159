"""BERT."""

from typing import Any

from xflax.models.architectures.base import Architecture, MaskedHeadNames, Settings, activation_named, require
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import BertTokenizer, Tokenizer

EMBEDDINGS = {
    "embeddings/words": "embeddings.word_embeddings",
    "embeddings/positions": "embeddings.position_embeddings",
    "embeddings/types": "embeddings.token_type_embeddings",
    "embeddings/norm": "embeddings.LayerNorm",
}


class Bert(Architecture):
    class_prefix, tensor_prefix = "Bert", "bert"
    tokenizer: type[Tokenizer] = BertTokenizer
    modules = {
        **EMBEDDINGS,
        "query": "encoder.layer.{}.attention.self.query",
        "key": "encoder.layer.{}.attention.self.key",
        "value": "encoder.layer.{}.attention.self.value",
        "attention_output": "encoder.layer.{}.attention.output.dense",
        "attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "expand": "encoder.layer.{}.intermediate.dense",
        "contract": "encoder.layer.{}.output.dense",
        "output_norm": "encoder.layer.{}.output.LayerNorm",
    }
    sequence_head = ("bert.pooler.dense", "classifier")
    pooler: str | None = "bert.pooler.dense"
    has_choice_class = True
    masked_head = MaskedHeadNames(
        *(f"cls.predictions{part}" for part in (".transform.dense", ".transform.LayerNorm", "", ".decoder"))
    )
    adapter_sites = {"attention": "encoder.layer.{}.attention.output", "output": "encoder.layer.{}.output"}
    pretraining: tuple[str, ...] = ("cls.predictions.", "cls.seq_relationship.", "bert.pooler.")

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        require(settings, position_embedding_type="absolute", is_decoder=False, add_cross_attention=False)
        return EncoderConfig(
            vocab_size=settings["vocab_size"],
            width=settings["hidden_size"],
            layers=settings["num_hidden_layers"],
            heads=settings["num_attention_heads"],
            mlp_width=settings["intermediate_size"],
            max_positions=settings["max_position_embeddings"],
            token_types=settings.get("type_vocab_size", 2),
            activation=activation_named(settings.get("hidden_act", "gelu")),
            norm_epsilon=settings.get("layer_norm_eps", 1e-12),
            init_std=settings.get("initializer_range", 0.02),
            dropout=settings.get("hidden_dropout_prob", 0.1),
            attention_dropout=settings.get("attention_probs_dropout_prob", 0.1),
            attention_output_dropout=settings.get("hidden_dropout_prob", 0.1),
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        rate = settings.get("classifier_dropout")
        rate = settings.get("hidden_dropout_prob", 0.1) if rate is None else rate
        return {
            "sequence": {"activation": "tanh", "output_dropout": rate},
            "token": {"output_dropout": rate},
            "masked": {"activation": self.encoder_config(settings).activation},
        }.get(kind, {})
