"""Text to piece ids, through a checkpoint's own Transformers tokenizer."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError, excerpt
from xflax.models import offsets
from xflax.models.framing import Frame
from xflax.models.offsets import Offsets

# In the config.json of a model that was fine-tuned on lower-cased text, or with XTREME's special tokens where those
# are not its tokenizer's.
LOWERCASE, SPECIAL_TOKENS = "xflax_lowercase_input", "xflax_special_tokens"
# Bounds the memory that the tokenizers library holds for its own records.
_TEXTS_PER_CALL = 8192
_TYPES = "token_type_ids"


class Tokenizer:
    """Pieces come without special tokens. Each family adds those of `single`, `pair` or, to words, `tagged`.

    `special_tokens` is Model.special_tokens, and `for_xtreme` says whether the task is one of XTREME's.
    """

    # In XTREME's scripts: how many separators part a pair's texts, and how many close a tagged sentence.
    # None for an architecture that they do not know.
    xtreme_separators: tuple[int, int] | None = None
    first_tokens: tuple[str, ...] = ("cls", "bos", "eos")

    def __init__(
        self,
        backend: Any,
        settings: Mapping[str, Any],
        *,
        lowercase: bool = False,
        special_tokens: str = "auto",
        for_xtreme: bool = False,
    ) -> None:
        self.backend = backend
        self.lowercase = lowercase or settings.get(LOWERCASE, False)
        self.model_type = settings.get("model_type")
        self.unknown_id, self.mask_id = self._first_of("unk", "pad", "eos"), backend.mask_token_id
        # Transformers 4 gave type ids unless told not to, so its models know them. Some of 5's classes give none.
        is_older = str(settings.get("transformers_version", "4")).partition(".")[0] in ("2", "3", "4")
        is_silent = "model_input_names" not in backend.init_kwargs and _TYPES not in backend.model_input_names
        self.restores_types = is_older and is_silent and settings.get("type_vocab_size", 0) > 1
        if self.restores_types:
            backend.model_input_names = backend.init_kwargs["model_input_names"] = [*backend.model_input_names, _TYPES]
        self.own_frames = Frame.of(backend, pair=False), Frame.of(backend, pair=True)
        self.single, self.pair = self.own_frames
        self.tagged = self.single
        if special_tokens == "auto":
            special_tokens = "xtreme" if for_xtreme and self.xtreme_separators else settings.get(SPECIAL_TOKENS, "")
        if special_tokens == "xtreme":
            ends = self._first_of(*self.first_tokens), self._first_of("sep", "eos")
            between, closing = self.xtreme_separators or (max(len(self.pair.between), 1), 1)
            self.single, self.pair = Frame.like_bert(*ends), Frame.like_bert(*ends, between=between)
            self.tagged = Frame.like_bert(*ends, closing=closing)

    @functools.cached_property
    def word_prefix(self) -> str:
        """A space, if a word's pieces hold the one that precedes it in a sentence, as in byte-level BPE."""
        both, first, bare, spaced = self.pieces(["the cat", "the", "cat", " cat"], "en")
        return " " * (both != first + bare and both == first + spaced)

    def frames(self, *, tags_words: bool) -> tuple[Frame, Frame]:
        """For one text and for two."""
        return self.tagged if tags_words else self.single, self.pair

    def departs(self, *, tags_words: bool, has_types: bool) -> bool:
        """Whether a model that is trained on these frames needs others than the backend's own."""
        pairs = zip(self.frames(tags_words=tags_words), self.own_frames, strict=True)
        return any(used != own if has_types else used.tokens != own.tokens for used, own in pairs)

    def pieces(self, texts: Sequence[str], language: str) -> list[list[int]]:
        if not (fast := self.fast()):
            return [self.backend.convert_tokens_to_ids(self._split(text, language)) for text in self._cased(texts)]
        return [
            encoding.ids
            for start in range(0, len(texts), _TEXTS_PER_CALL)
            for encoding in fast.encode_batch_fast(
                self._cased(texts[start : start + _TEXTS_PER_CALL]), add_special_tokens=False
            )
        ]

    def word_pieces(self, words: Sequence[str], language: str) -> list[list[int]]:
        """Each word on its own."""
        return self.pieces([word and self.word_prefix + word for word in words], language)

    def pieces_with_offsets(self, text: str, language: str) -> tuple[list[int], Offsets]:
        """Ids, and the characters of `text` that each covers. Offsets that would cut a word are refused."""
        ids, spans = self._with_offsets(self._cased([text])[0], language)
        spans = offsets.with_joined(spans, text)
        if not self.fast():  # These offsets are our own, and leave out only what the tokenizer spelt otherwise.
            return ids, spans
        left_out = (place for place in np.flatnonzero(~offsets.covered(spans, len(text))) if text[place].isalnum())
        # A letter that has no piece is rightly in none.
        if (lost := next((place for place in left_out if self.pieces([text[place]], language)[0]), None)) is not None:
            raise UserError(
                f"{self.backend.name_or_path}: its tokenizer's offsets leave out the first letter of "
                f"{excerpt(text[lost:])}, so answers cannot be sliced by them. Use another model."
            )
        return ids, spans

    def count_unknown(self, pieces: Sequence[Sequence[int]]) -> int:
        """By name, since CamemBERT has two such ids."""
        counts = Counter(itertools.chain.from_iterable(pieces))
        named = zip(self.backend.convert_ids_to_tokens(list(counts)), counts.values(), strict=True)
        return sum(count for piece, count in named if piece == self.backend.unk_token)

    def entry_ids(self, words: Sequence[str]) -> list[int | None]:
        """The vocabulary entry spelt exactly like each word, with no mark for a space before it."""
        vocabulary = self.backend.get_vocab()
        return [vocabulary.get(word) for word in words]

    def language_id(self, language: str) -> int | None:
        """The row of the language embeddings, if the model has them."""
        return None

    def save(self, folder: Path) -> None:
        self.backend.save_pretrained(folder)

    def fast(self) -> Any:
        """The tokenizers library's own object. None for a tokenizer that is written in Python."""
        if fast := getattr(self.backend, "backend_tokenizer", None):
            # A saved tokenizer may carry either, and would then cut or pad silently.
            fast.no_truncation()
            fast.no_padding()
        return fast

    def _split(self, text: str, language: str) -> list[str]:
        return self.backend.tokenize(text)

    def _with_offsets(self, text: str, language: str) -> tuple[list[int], Offsets]:
        if not (fast := self.fast()):
            by_word, whole = (self._located(text, language, parts) for parts in (r"\S+", r"(?s).+"))
            # Word by word a piece is surer to be found, but a few tokenizers give other pieces so.
            return by_word if by_word[0] == whole[0] else whole
        # The last step trims a leading space off each piece's offsets, even one that the text never had.
        last_step, fast.post_processor = fast.post_processor, None
        try:
            encoding = fast.encode(text, add_special_tokens=False)
        finally:
            fast.post_processor = last_step
        return encoding.ids, encoding.offsets

    def _located(self, text: str, language: str, parts: str) -> tuple[list[int], Offsets]:
        """Each match of the pattern `parts` is split alone."""
        ids, spans, unknown = [], [], self.backend.unk_token
        for part in re.finditer(parts, text):
            pieces = self._split(part[0], language)
            found = offsets.located([None if piece == unknown else piece for piece in pieces], part[0])
            ids += self.backend.convert_tokens_to_ids(pieces)
            spans += [(part.start() + start, part.start() + end) for start, end in found]
        return ids, spans

    def _first_of(self, *kinds: str) -> int:
        found = [number for kind in kinds if (number := getattr(self.backend, f"{kind}_token_id")) is not None]
        if not found:
            raise UserError(f"{self.backend.name_or_path}: its tokenizer has no {' or '.join(kinds)} token.")
        return found[0]

    def _cased(self, texts: Sequence[str]) -> list[str]:
        # İ is the one letter that lower() lengthens, which would shift offsets.
        return [text.replace("İ", "i").lower() for text in texts] if self.lowercase else list(texts)


class BertTokenizer(Tokenizer):
    xtreme_separators: tuple[int, int] | None = (1, 1)
