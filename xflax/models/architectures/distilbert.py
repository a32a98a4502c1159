"""DistilBERT."""

from typing import Any

from xflax.models.architectures.base import Architecture, MaskedHeadNames, Settings, activation_named
from xflax.models.architectures.bert import EMBEDDINGS
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import BertTokenizer


class DistilBert(Architecture):
    class_prefix, tensor_prefix = "DistilBert", "distilbert"
    tokenizer = BertTokenizer
    modules = {
        **EMBEDDINGS,
        "query": "transformer.layer.{}.attention.q_lin",
        "key": "transformer.layer.{}.attention.k_lin",
        "value": "transformer.layer.{}.attention.v_lin",
        "attention_output": "transformer.layer.{}.attention.out_lin",
        "attention_norm": "transformer.layer.{}.sa_layer_norm",
        "expand": "transformer.layer.{}.ffn.lin1",
        "contract": "transformer.layer.{}.ffn.lin2",
        "output_norm": "transformer.layer.{}.output_layer_norm",
    }
    sequence_head = ("pre_classifier", "classifier")
    has_choice_class = True
    masked_head = MaskedHeadNames("vocab_transform", "vocab_layer_norm", "vocab_projector", "vocab_projector")
    adapter_sites = {site: f"transformer.layer.{{}}.{site}_adapters" for site in ("attention", "output")}
    pretraining = ("vocab_transform.", "vocab_layer_norm.", "vocab_projector.")

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        return EncoderConfig(
            vocab_size=settings["vocab_size"],
            width=settings["dim"],
            layers=settings["n_layers"],
            heads=settings["n_heads"],
            mlp_width=settings["hidden_dim"],
            max_positions=settings["max_position_embeddings"],
            activation=activation_named(settings.get("activation", "gelu")),
            init_std=settings.get("initializer_range", 0.02),
            dropout=settings.get("dropout", 0.1),
            attention_dropout=settings.get("attention_dropout", 0.1),
            attention_output_dropout=0.0,
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        if kind == "masked":
            return {"activation": self.encoder_config(settings).activation}
        if kind == "sequence":
            return {"activation": "relu", "output_dropout": settings.get("seq_classif_dropout", 0.2)}
        return {"output_dropout": settings.get("dropout" if kind == "token" else "qa_dropout", 0.1)}
