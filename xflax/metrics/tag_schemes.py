"""How a set of tags marks spans: before the type, after it, with no type, or not at all."""

import re
from collections.abc import Set

from xflax.metrics.spans import TagParser

# CoNLL-U's mark for a word with no tag.
UNTAGGED = "_"
_OUTSIDE = frozenset("Oo")
_MARKER = re.compile("[BIESLUMW]", re.IGNORECASE)
_PREFIXED = re.compile(rf"({_MARKER.pattern})[-_](.+)", re.IGNORECASE)
_SUFFIXED = re.compile(rf"(.+)[-_]({_MARKER.pattern})")
# The markers of BILOU, BMES and BMEWO, as IOBES writes them.
_AS_IOBES = str.maketrans("LUMW", "ESIS")


def is_span_tag(tag: str) -> bool:
    """Whether it is O, or begins with B-, I- or the like."""
    return tag in _OUTSIDE or bool(_PREFIXED.fullmatch(tag))


def parser_for(gold: Set[str], predicted: Set[str] = frozenset()) -> TagParser:
    """It goes by all the tags, since M-SG among parts of speech is no middle of a span."""
    tags, inner = gold | predicted, gold - _OUTSIDE - {UNTAGGED}
    if any(_PREFIXED.fullmatch(tag) and tag[0] in "BIbi" for tag in tags):
        return _parse_prefixed
    if any(_SUFFIXED.fullmatch(tag) and tag[-1] in "BI" for tag in tags) and all(
        map(_SUFFIXED.fullmatch, inner - {"-"})
    ):
        return _parse_suffixed
    return _parse_marker if tags & set("BIbi") and all(map(_MARKER.fullmatch, inner)) else _parse_word


def are_numbers(tags: Set[str]) -> bool:
    inner = tags - _OUTSIDE - {UNTAGGED}
    return bool(inner) and all(tag.removeprefix("-").isdecimal() for tag in inner)


def unclear_tags(tags: Set[str]) -> list[str]:
    """Those that mark no span's start or end, in a set that seems to be about spans."""
    parse = parser_for(tags)
    has_outside = not tags.isdisjoint({*_OUTSIDE, "0"})
    has_starts = parse is _parse_prefixed or any(tag.endswith(("-B", "_B")) for tag in tags)
    if parse in (_parse_suffixed, _parse_marker) or not (has_outside or has_starts or are_numbers(tags)):
        return []
    return sorted(tag for tag in tags - {UNTAGGED} if not is_span_tag(tag))


def _parse_prefixed(tag: str) -> tuple[str, str]:
    if found := _PREFIXED.fullmatch(tag):
        return found[1].upper().translate(_AS_IOBES), found[2]
    return (tag, "_") if tag in ("B", "I") else _parse_word(tag)


def _parse_suffixed(tag: str) -> tuple[str, str]:
    if found := _SUFFIXED.fullmatch(tag):
        return found[2].translate(_AS_IOBES), found[1]
    return _parse_word("O" if tag == "-" else tag)  # As in Korean NER.


def _parse_marker(tag: str) -> tuple[str, str]:
    return (tag.upper().translate(_AS_IOBES), "_") if _MARKER.fullmatch(tag) else _parse_word(tag)


def _parse_word(tag: str) -> tuple[str, str]:
    return ("O", "_") if tag in _OUTSIDE else ("S", tag)
