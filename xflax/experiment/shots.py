"""Few-shot transfer: a few labelled examples of each tested language, to train on."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from xflax.formats.examples import Question, TaggedSentence


def input_of(example: Any) -> tuple[str, ...]:
    """What the model reads, without the spacing that differs between copies of an example."""
    if isinstance(example, TaggedSentence):
        parts = ("".join(example.words), "")
    elif isinstance(example, Question):
        parts = (example.question, example.context)
    else:
        parts = (example.text, example.second or "")
    return tuple("".join(part.split()) for part in parts)


def draw_shots(pool: Sequence[Any], tested: Iterable[Any], count: int, seed: int) -> list[Any]:
    """Up to `count` distinct examples, none of which is tested. With one seed, fewer are a subset of more."""
    barred = set(map(input_of, tested))
    allowed = {key: example for example in pool if example.label and (key := input_of(example)) not in barred}
    # By hash, so that the draw depends neither on the order of the file nor on a library's generator.
    ranked = sorted(allowed, key=lambda key: hashlib.sha256("\n".join((str(seed), *key)).encode()).digest())
    return [allowed[key] for key in ranked[:count]]
