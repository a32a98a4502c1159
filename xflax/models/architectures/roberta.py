"""RoBERTa, XLM-R and CamemBERT."""

from dataclasses import replace
from typing import Any

from xflax.models.architectures.base import MaskedHeadNames, Settings
from xflax.models.architectures.bert import Bert
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import Tokenizer


class _RobertaTokenizer(Tokenizer):
    xtreme_separators = (2, 1)


class _XlmRobertaTokenizer(Tokenizer):
    xtreme_separators = (2, 2)


class Roberta(Bert):
    class_prefix, tensor_prefix = "Roberta", "roberta"
    tokenizer: type[Tokenizer] = _RobertaTokenizer
    sequence_head = ("classifier.dense", "classifier.out_proj")
    pooler = "roberta.pooler.dense"
    masked_head = MaskedHeadNames("lm_head.dense", "lm_head.layer_norm", "lm_head", "lm_head.decoder")
    pretraining = ("lm_head.", "roberta.pooler.")

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        return replace(super().encoder_config(settings), position_offset=settings.get("pad_token_id", 1) + 1)

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        if kind == "masked":
            return {"activation": "gelu"}  # Whatever its layers use.
        options = super().head_options(settings, kind)
        return options | {"hidden_dropout": options["output_dropout"]} if kind == "sequence" else options

    def choice_options(self, settings: Settings) -> dict[str, Any]:
        return {"activation": "tanh", "output_dropout": settings.get("hidden_dropout_prob", 0.1)}

    def choice_modules(self) -> dict[str, str]:
        return {"head/hidden": "roberta.pooler.dense", "head/output": "classifier"}


class XlmRoberta(Roberta):
    class_prefix, tokenizer = "XLMRoberta", _XlmRobertaTokenizer


class Camembert(Roberta):
    class_prefix, tokenizer = "Camembert", Tokenizer
