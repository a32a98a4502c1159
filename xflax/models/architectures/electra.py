"""ELECTRA: BERT, with embeddings that may be narrower than its layers. Only a generator has a masked-LM head."""

from dataclasses import replace
from typing import Any

from xflax.models.architectures.base import MaskedHeadNames, Settings
from xflax.models.architectures.bert import Bert
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import Tokenizer


class Electra(Bert):
    class_prefix, tensor_prefix = "Electra", "electra"
    tokenizer = Tokenizer
    modules = {**Bert.modules, "embeddings/widen": "embeddings_project"}
    sequence_head = ("classifier.dense", "classifier.out_proj")
    masked_head = MaskedHeadNames(
        "generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head", "generator_lm_head"
    )
    pretraining = ("discriminator_predictions.", "generator_", "electra.embeddings_project.")

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        config, narrow = super().encoder_config(settings), settings.get("embedding_size", 128)
        return replace(config, narrow_words=None if narrow == config.width else narrow)

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        options = super().head_options(settings, kind)
        if kind == "sequence":
            return options | {"activation": "gelu", "hidden_dropout": options["output_dropout"]}
        return {"activation": "gelu"} if kind == "masked" else options
