"""XLM, and its tokenizer."""

from typing import Any

from xflax.errors import UserError
from xflax.languages import short_code
from xflax.models.architectures.base import Architecture, MaskedHeadNames, Settings, require
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.offsets import Offsets
from xflax.models.tokenizer import Tokenizer

_SPLITTER_PACKAGES = {
    "ja": "kytea, with KyTea's model in ~/local/share/kytea",
    "th": "pythainlp",
    "zh": "rjieba",
}


class XlmTokenizer(Tokenizer):
    """XLM splits words by language first: Moses, or jieba, KyTea and PyThaiNLP."""

    xtreme_separators, first_tokens = (1, 1), ("bos",)

    def __init__(self, backend: Any, settings: Settings, **options: Any) -> None:
        super().__init__(backend, settings, **options)
        language_rows = Xlm().encoder_config(settings).languages
        self._language_ids = (settings.get("lang2id") or backend.lang2id) if language_rows else None
        if language_rows and not self._language_ids:
            raise UserError("The model has language embeddings, but its config.json has no lang2id.")

    def _with_offsets(self, text: str, language: str) -> tuple[list[int], Offsets]:
        return self._located(text, language, r"\S+")

    def language_id(self, language: str) -> int | None:
        if not self._language_ids:
            return None
        return self._language_ids.get(short_code(language), self._language_ids.get("en", 0))

    def _split(self, text: str, language: str) -> list[str]:
        language = short_code(language)
        # The backend logs an error per call for a language that the model lacks, such as Yoruba.
        known, self.backend.lang2id = self.backend.lang2id, None
        try:
            # The public tokenize() drops its lang argument and splits every language as English.
            return self.backend._tokenize(text, lang=language)
        except (ImportError, AttributeError):
            package = _SPLITTER_PACKAGES.get(language, "sacremoses")
            raise UserError(
                f"XLM splits {language} with {package}. Install it, or leave {language} out with --languages."
            ) from None
        finally:
            self.backend.lang2id = known


class Xlm(Architecture):
    class_prefix, tensor_prefix = "XLM", "transformer"
    modules = {
        "embeddings/words": "embeddings",
        "embeddings/positions": "position_embeddings",
        "embeddings/languages": "lang_embeddings",
        "embeddings/norm": "layer_norm_emb",
        "query": "attentions.{}.q_lin",
        "key": "attentions.{}.k_lin",
        "value": "attentions.{}.v_lin",
        "attention_output": "attentions.{}.out_lin",
        "attention_norm": "layer_norm1.{}",
        "expand": "ffns.{}.lin1",
        "contract": "ffns.{}.lin2",
        "output_norm": "layer_norm2.{}",
    }
    tokenizer = XlmTokenizer
    sequence_head = (None, "sequence_summary.summary")
    masked_head = MaskedHeadNames("", "", "pred_layer.proj", "pred_layer.proj")
    span_class = "ForQuestionAnsweringSimple"
    pretraining = ("pred_layer.",)

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        require(settings, causal=False, is_encoder=True, summary_type="first", summary_use_proj=True)
        require(settings, summary_activation=None, summary_proj_to_labels=True)
        languages = settings.get("n_langs", 1)
        return EncoderConfig(
            vocab_size=settings.get("vocab_size") or settings["n_words"],
            width=settings["emb_dim"],
            layers=settings["n_layers"],
            heads=settings["n_heads"],
            mlp_width=4 * settings["emb_dim"],
            max_positions=settings.get("max_position_embeddings", 512),
            languages=languages if languages > 1 and settings.get("use_lang_emb", True) else 0,
            activation="gelu" if settings.get("gelu_activation", True) else "relu",
            norm_epsilon=settings.get("layer_norm_eps", 1e-12),
            init_std=settings.get("init_std", 0.02),
            dropout=settings.get("dropout", 0.1),
            attention_dropout=settings.get("attention_dropout", 0.1),
            attention_output_dropout=settings.get("dropout", 0.1),
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        if kind in ("span", "masked"):
            return {}
        return {"output_dropout": settings.get("dropout" if kind == "token" else "summary_first_dropout", 0.1)}
