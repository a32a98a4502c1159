"""The first pieces of texts, without the memory that tokenizing all of a very long one takes."""

from collections.abc import Sequence

from xflax.models.tokenizer import Tokenizer

_CHARACTERS_PER_PIECE = 32
# What follows a word may change its pieces, but no further ahead than this many characters.
_MARGIN = 256


def first_pieces(tokenizer: Tokenizer, texts: Sequence[str], language: str, most: int) -> list[list[int]]:
    """Each whole text's first `most` + 1 pieces, so that the caller can tell which have too many."""
    heads = [_head(tokenizer, text, language, most + 1) for text in texts]
    # With no special tokens either, an empty text would have no state to read.
    empty = [] if tokenizer.single.tokens else [tokenizer.unknown_id]
    return [ids[: most + 1] or empty for ids in tokenizer.pieces(heads, language)]


def _head(tokenizer: Tokenizer, text: str, language: str, count: int) -> str:
    """A start of the text whose first `count` pieces lie in whole words. Those do not depend on the rest."""
    size = _CHARACTERS_PER_PIECE * count + _MARGIN
    while 2 * size < len(text):
        whole_words = text[: _last_word_start(tokenizer, text[:size])]
        # Twice as many, since a closing space may be a piece of its own.
        if len(tokenizer.pieces([whole_words], language)[0]) > 2 * count:
            return text[:size]
        size *= 4
    return text


def _last_word_start(tokenizer: Tokenizer, head: str) -> int:
    """Before the margin. Words are the tokenizer's: BERT's end at each Chinese character, and XLM-R's at spaces."""
    end = len(head) - _MARGIN
    if not (fast := tokenizer.fast()):
        return max(head.rfind(" ", 0, end), 0)
    encoding = fast.encode(head, add_special_tokens=False)
    starts: dict[int | None, int] = {}
    for word, (start, _) in zip(encoding.word_ids, encoding.offsets, strict=True):
        starts.setdefault(word, start)
    return max((start for start in starts.values() if start <= end), default=0)
