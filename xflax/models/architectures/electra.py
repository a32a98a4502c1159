"""ELECTRA: BERT, with embeddings that may be narrower than its layers. Only a generator has a masked-LM head."""

from dataclasses import replace
from typing import Any

from xflax.models.architectures.base import MaskedHeadNames, Settings, require
from xflax.models.architectures.bert import Bert
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import Tokenizer


class Electra(Bert):
    class_prefix, tensor_prefix = "Electra", "electra"
    tokenizer = Tokenizer
    modules = {**Bert.modules, "embeddings/widen": "embeddings_project"}
    sequence_head = ("classifier.dense", "classifier.out_proj")
    pooler = None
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

    def choice_options(self, settings: Settings) -> dict[str, Any]:
        require(settings, summary_type="first", summary_use_proj=True, summary_activation="gelu")
        return {"activation": "gelu", "output_dropout": settings.get("summary_last_dropout", 0.1)}

    def choice_modules(self) -> dict[str, str]:
        return {"head/hidden": "sequence_summary.summary", "head/output": "classifier"}
