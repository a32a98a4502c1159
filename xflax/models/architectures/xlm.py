"""XLM, and its tokenizer."""

import re
from collections.abc import Sequence
from typing import Any

from xflax.errors import UserError
from xflax.languages import short_code
from xflax.models.architectures.base import Architecture, MaskedHeadNames, Settings, require
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import HeadKind
from xflax.models.tokenizer import Offsets, Tokenizer

_SPLITTER_PACKAGES = {
    "ja": "kytea, with KyTea's model in ~/local/share/kytea",
    "th": "pythainlp",
    "zh": "rjieba",
}


class XlmTokenizer(Tokenizer):
    """XLM splits words by language first: Moses, or jieba, KyTea and PyThaiNLP."""

    def __init__(self, backend: Any, settings: dict[str, Any], *, lowercase: bool = False) -> None:
        super().__init__(backend, settings, lowercase=lowercase)
        self.first_id, language_rows = backend.bos_token_id, Xlm().encoder_config(settings).languages
        self._language_ids = (settings.get("lang2id") or backend.lang2id) if language_rows else None
        if language_rows and not self._language_ids:
            raise UserError("The model has language embeddings, but its config.json has no lang2id.")

    def pieces(self, texts: Sequence[str], language: str) -> list[list[int]]:
        return [self.backend.convert_tokens_to_ids(self._split(text, language)) for text in self._cased(texts)]

    def pieces_with_offsets(self, text: str, language: str) -> tuple[list[int], Offsets]:
        """XLM's tokenizer reports no offsets, so each piece is looked for in its own run of non-blanks."""
        pieces: list[str] = []
        offsets: Offsets = []
        for run in re.finditer(r"\S+", self._cased([text])[0]):
            found = self._split(run[0], language)
            pieces += found
            spans = _locate([piece.removesuffix("</w>") for piece in found], run[0])
            offsets += [(run.start() + start, run.start() + end) for start, end in spans]
        return self.backend.convert_tokens_to_ids(pieces), offsets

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


def _locate(pieces: Sequence[str], text: str) -> Offsets:
    """A piece that normalisation changed takes the characters between its found neighbours."""
    folded = text.replace("İ", "i").lower()
    spans: list[tuple[int, int] | None] = []
    position, lost = 0, 0
    for piece in pieces:
        start = folded.find(piece.lower(), position)
        # A match far ahead is a later repeat of the piece, not the piece.
        if start < 0 or start - position > lost + 2:
            spans.append(None)
            lost += len(piece)
        else:
            position, lost = start + len(piece), 0
            spans.append((start, position))
    located: Offsets = []
    for index, span in enumerate(spans):
        if span is None:
            before = next((found[1] for found in reversed(spans[:index]) if found), 0)
            span = (before, next((found[0] for found in spans[index:] if found), len(text)))
        located.append(span)
    return located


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
