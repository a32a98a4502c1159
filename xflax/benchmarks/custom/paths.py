"""What a file's path says of its split and language. docs/own-data.md lists the forms."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from xflax.errors import UserError
from xflax.formats.parquet import PARQUET_SUFFIXES
from xflax.formats.table import JSON_SUFFIXES
from xflax.formats.text import suffix_of
from xflax.languages import is_language, short_code

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *JSON_SUFFIXES, *PARQUET_SUFFIXES)
SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".conll", ".conllu", ".bio", ".iob", ".iob2")
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".arrow", ".zip", ".xz", ".bz2")
_SPLITS = {"training": "train", "train": "train", "test": "test"} | dict.fromkeys(
    ("validation", "valid", "val", "development", "dev"), "dev"
)
_PARTS = {"split": f"(?P<split>{'|'.join(_SPLITS)})", "language": r"(?P<language>[\w -]+)"}
# Hugging Face numbers shards from 0, and may add a hash.
_SHARD = re.compile(r"[-_.](\d{4,5})-of-(\d{4,5})(-[0-9a-f]{16})?$")
# What Hugging Face calls the folder of a data set that has one config.
UNNAMED = ("data", "default")
# Each is some language's code too, but in a path it seldom means that.
_EVERYDAY_WORDS = "all bak big bin doc env img lib log mix my ner new old out pos raw run src tmp"
# The first is the usual form. Each is matched to a path without its extension.
_FORMS = [
    re.compile(form.format(**_PARTS), re.IGNORECASE)
    for form in (
        r"{split}(?:[-_.](?P<language>[\w-]+))?",
        r"{split}/(?:(?:part[-_])?(?P<shard>\d+)|(?P=split))",
        r"{split}/{language}[-_.](?P=split)",
        r"{split}/(?:(?P=split)[-_.])?{language}",
        r"{language}/{split}/(?:(?:part[-_])?(?P<shard>\d+)|[^/]+)",
        r"{language}/(?:[^/]*[-_.])?{split}(?:[-_.][^/]*)?",
        r"{language}[-_.]{split}",
    )
]


@dataclass(frozen=True)
class Place:
    # From the top of the data folder.
    name: str
    # None and "" where the path does not say.
    split: str | None
    language: str
    # Whether it is `test-de.csv` or the like, at the top.
    is_usual: bool = False
    is_shard: bool = False


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().lower())


def begins_with_split(name: str) -> str | None:
    return split_named(re.split(r"[\W_]", name)[0]) if "/" not in name else None


def may_be_language(word: str) -> bool:
    return word.lower() not in _EVERYDAY_WORDS.split() and is_language(word)


def is_surely_language(word: str) -> bool:
    """Nearly any three letters are a language's code, so they count only for one that has a shorter code too."""
    return may_be_language(word) and (len(word) != 3 or len(short_code(word)) == 2)


def stem_of(name: str) -> str:
    return re.sub(r"\.\w+(\.gz)?$", "", name, flags=re.IGNORECASE)


def is_readable(name: str) -> bool:
    return suffix_of(Path(name)) in SUFFIXES


def place_of(name: str) -> Place | None:
    """By the forms that data is usually published in."""
    stem, shards = _SHARD.subn("", stem_of(name))
    folders = stem.split("/")
    while folders[1:] and folders[0].lower() in UNNAMED:
        folders.pop(0)
    for form in _FORMS:
        if match := form.fullmatch("/".join(folders)):
            language, is_shard = match.groupdict().get("language") or "", bool(shards or match.groupdict().get("shard"))
            is_usual = form is _FORMS[0] and "/" not in name
            return Place(name, split_named(match["split"]), language, is_usual, is_shard)
    return None


def places_by_pattern(pattern: str, names: Iterable[str]) -> Iterator[Place]:
    """Several files of one split and language are shards, if the pattern has a `*`."""
    form = compiled(pattern)
    for name in names:
        if match := form.fullmatch(name):
            found = match.groupdict()
            yield Place(name, split_named(found.get("split", "")), found.get("language", ""), is_shard="*" in pattern)


def check_shards(where: object, names: Sequence[str]) -> None:
    """A missing shard would give a plausible score."""
    numbers = [(int(match[1]), int(match[2])) for name in names if (match := _SHARD.search(stem_of(name)))]
    if numbers and {total for _, total in numbers} != {len(set(numbers))}:
        raise UserError(f"{where}: {names[0]} is one of {numbers[0][1]} shards, but {len(numbers)} are there.")
    padded = [re.fullmatch(r"(.*?)(0\d{2,})", stem_of(name)) for name in names]
    if numbers or len({match and match[1] for match in padded}) != 1 or not padded[0]:
        return
    present, place = {int(match[2]) for match in padded if match}, place_of(names[0])
    # Where the folder names the split, the numbers begin again in each.
    first = min(1, *present) if place and place.is_shard else min(present)
    if lacking := next((number for number in range(first, max(present)) if number not in present), None):
        raise UserError(f"{where}: {names[-1]} is a shard, but number {lacking} is not there.")


def compiled(pattern: str, flags: re.RegexFlag = re.IGNORECASE) -> re.Pattern[str]:
    wildcards, seen, parts = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}, set(), []
    for part in re.split(r"(\{[^{}]*\}|\*\*/?|[*?])", pattern.removeprefix("./")):
        if not part.startswith("{"):
            parts.append(wildcards.get(part) or re.escape(part))
        elif (field := part[1:-1]) not in _PARTS:
            raise UserError(f"Data.pattern has {part}, but only {{language}}, {{split}} and * stand for something.")
        else:
            parts.append(f"(?P={field})" if field in seen else _PARTS[field])
            seen.add(field)
    return re.compile("".join(parts), flags)
