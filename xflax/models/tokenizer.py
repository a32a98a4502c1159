"""Text to piece ids, through a checkpoint's own Transformers tokenizer."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax.errors import Outage, UserError
from xflax.models.hub import ModelFiles

Offsets = list[tuple[int, int]]

# In the config.json of a model that was fine-tuned on lower-cased text, which its tokenizer does not know.
LOWERCASE = "xflax_lowercase_input"
# Bounds the memory that the tokenizers library holds for its own records.
_TEXTS_PER_CALL = 8192


class Tokenizer:
    """Pieces come without special tokens; each family adds its own."""

    # How many separators stand between a pair's texts, and how many close a tagged sentence.
    pair_separators = tagging_separators = 1
    # Byte-level BPE needs the space that would precede a word in a sentence.
    word_prefix = ""

    def __init__(self, backend: Any, settings: dict[str, Any], *, lowercase: bool = False) -> None:
        self.backend = backend
        self.lowercase = lowercase or settings.get(LOWERCASE, False)
        self.model_type = settings.get("model_type")
        self.first_id: int = backend.cls_token_id
        self.separator_id: int = backend.sep_token_id
        self.unknown_id: int = backend.unk_token_id
        self.mask_id: int = backend.mask_token_id
        self.between_pair = [self.separator_id] * self.pair_separators

    def pieces(self, texts: Sequence[str], language: str) -> list[list[int]]:
        return [
            encoding.ids
            for start in range(0, len(texts), _TEXTS_PER_CALL)
            for encoding in self._fast().encode_batch_fast(
                self._cased(texts[start : start + _TEXTS_PER_CALL]), add_special_tokens=False
            )
        ]

    def word_pieces(self, words: Sequence[str], language: str) -> list[list[int]]:
        """Each word on its own."""
        return self.pieces([word and self.word_prefix + word for word in words], language)

    def pieces_with_offsets(self, text: str, language: str) -> tuple[list[int], Offsets]:
        """Ids, and the characters of `text` that each covers."""
        encoding = self._fast().encode(self._cased([text])[0], add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def entry_ids(self, words: Sequence[str]) -> list[int | None]:
        """The vocabulary entry spelt exactly like each word, with no mark for a space before it."""
        vocabulary = self.backend.get_vocab()
        return [vocabulary.get(word) for word in words]

    def language_id(self, language: str) -> int | None:
        """The row of the language embeddings, if the model has them."""
        return None

    def save(self, folder: Path) -> None:
        self.backend.save_pretrained(folder)

    def _fast(self) -> Any:
        fast = self.backend.backend_tokenizer
        # A saved tokenizer may carry either, and would then cut or pad silently.
        fast.no_truncation()
        fast.no_padding()
        return fast

    def _cased(self, texts: Sequence[str]) -> list[str]:
        # İ is the one letter that lower() lengthens, which would shift offsets.
        return [text.replace("İ", "i").lower() for text in texts] if self.lowercase else list(texts)


class SelfDescribing(Tokenizer):
    """Where no architecture says how a text is framed, the tokenizer does."""

    def __init__(self, backend: Any, settings: dict[str, Any], *, lowercase: bool = False) -> None:
        def first_of(*kinds: str) -> int:
            found = [number for kind in kinds if (number := getattr(backend, f"{kind}_token_id")) is not None]
            if not found:
                raise UserError(f"{backend.name_or_path}: its tokenizer has no {' or '.join(kinds)} token.")
            return found[0]

        super().__init__(backend, settings, lowercase=lowercase)
        self.first_id, self.separator_id = first_of("cls", "bos", "eos"), first_of("sep", "eos")
        self.unknown_id = first_of("unk", "pad", "eos")
        self.between_pair = [self.separator_id] * max(backend.num_special_tokens_to_add(pair=True) - 2, 1)
        self.word_prefix = " " * ("ByteLevel" in str(self._fast().pre_tokenizer))


def load_backend(name: str) -> Any:
    """The Transformers tokenizer of a hub name or folder."""
    # Otherwise Transformers warns on import that PyTorch is absent.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    from transformers import AutoTokenizer

    model = ModelFiles(name)
    try:
        with model.fetching("tokenizer"):
            # Without a commit, Transformers would ask the hub for its newest, and move the cache on to that.
            backend = AutoTokenizer.from_pretrained(model.name, revision=model.commit())
    except (Outage, UserError):
        raise
    except ImportError as error:
        raise UserError(f"{name}: {str(error).strip()} The 'xlm' extra installs XLM's word splitters.") from None
    except (OSError, ValueError, TypeError) as error:
        raise UserError(f"{name}: its tokenizer cannot be loaded: {str(error).strip().splitlines()[0]}") from None
    # Without vocabulary files Transformers builds a tokenizer that reads every word as unknown.
    if len(backend) <= len(backend.all_special_tokens) + 1:
        raise UserError(f"{name}: has no tokenizer files. Copy in those of the model that it was trained from.")
    return backend
