"""What a model's tokenizer makes of a language's texts."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from xflax.formats.examples import Bitext, language_of
from xflax.metrics.unspaced import space_out

if TYPE_CHECKING:
    from xflax.learners.base import Learner

# Tokenizing everything again would take a GPU longer than predicting does.
_MOST_TEXTS, _MOST_CHARACTERS = 2000, 2000


def measure_pieces(learner: "Learner", examples: Any) -> dict[str, float] | None:
    """In scripts that have no spaces, each character counts as a word. None if the model has no pieces."""
    texts = _sampled_texts(examples)
    counted = learner.count_pieces(texts, language_of(examples))
    words = sum(len(space_out(text).split()) for text in texts)
    if not counted or not words:
        return None
    pieces, unknown = counted
    return {"unknown_share": unknown / pieces if pieces else 1.0, "per_word": pieces / words, "words": words}


def unknown_warning(pieces: Mapping[str, float] | None) -> str | None:
    if not pieces or pieces["unknown_share"] <= 0.5:
        return None
    return (
        f"{pieces['unknown_share']:.0%} of the pieces are unknown to the model's tokenizer, so it hardly sees the "
        "text. Choose a --model whose vocabulary has this script."
    )


def _sampled_texts(examples: Any) -> list[str]:
    """Of examples at even distances. A context that several questions share counts once."""
    items = list(examples.foreign.values()) if isinstance(examples, Bitext) else examples
    sample = items[:: -(-len(items) // _MOST_TEXTS) or 1]
    texts = sample if isinstance(examples, Bitext) else (text for example in sample for text in _texts_of(example))
    return list(dict.fromkeys(text[:_MOST_CHARACTERS] for text in texts))


def _texts_of(example: Any) -> list[str]:
    values = (getattr(example, one.name) for one in fields(example) if one.name not in ("id", "language", "label"))
    filled = (value for value in values if isinstance(value, Sequence) and value and isinstance(value[0], str))
    return [value if isinstance(value, str) else " ".join(value) for value in filled]
