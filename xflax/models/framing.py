"""The special tokens around a text or a pair of texts, and their type ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xflax.errors import UserError

_PROBE = "a 1 の"


@dataclass(frozen=True)
class Frame:
    opening: tuple[int, ...]
    between: tuple[int, ...]
    closing: tuple[int, ...]
    # One for each of those tokens in turn, and one for each of the two texts in its place among them.
    types: tuple[int, ...]

    @classmethod
    def of(cls, backend: Any, *, pair: bool) -> "Frame":
        """As a Transformers tokenizer frames its texts. A model that is given no type ids reads zeros."""
        own, framed = backend(_PROBE, add_special_tokens=False)["input_ids"], backend(*[_PROBE] * (1 + pair))
        ids = framed["input_ids"]
        types = framed.get("token_type_ids") or [0] * len(ids)
        try:
            first = _find(own, ids, 0)
            second = _find(own, ids, first + len(own)) if pair else first + len(own)
        except StopIteration:
            raise UserError(
                f"{backend.name_or_path}: cannot tell its tokenizer's special tokens from a text."
            ) from None
        end = second + len(own) * pair
        kept = [*types[: first + 1], *types[first + len(own) : second], types[end - 1], *types[end:]]
        return cls(tuple(ids[:first]), tuple(ids[first + len(own) : second]), tuple(ids[end:]), tuple(kept))

    @classmethod
    def like_bert(cls, first: int, separator: int, *, between: int = 0, closing: int = 1) -> "Frame":
        """With so many separators. A pair's second text has type 1."""
        types = (0,) * (2 + between) + (min(between, 1),) * (1 + closing)
        return cls((first,), (separator,) * between, (separator,) * closing, types)

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.opening + self.between + self.closing

    def around(self, first: Sequence[int], second: Sequence[int] = ()) -> list[int]:
        return [*self.opening, *first, *self.between, *second, *self.closing]

    def type_ids(self, first: int, second: int = 0) -> list[int]:
        """For texts of these lengths."""
        types, one, other = list(self.types), len(self.opening), len(self.opening) + 1 + len(self.between)
        types[other : other + 1] *= second
        types[one : one + 1] *= first
        return types


def _find(part: list[int], whole: list[int], start: int) -> int:
    return next(at for at in range(start, len(whole)) if part and whole[at : at + len(part)] == part)
