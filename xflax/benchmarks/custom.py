"""The tasks that read a user's own folder: train.*, dev.* and test-<language>.*."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.table import JSON_SUFFIXES
from xflax.formats.text import suffix_of
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.base import Family
from xflax.tasks.task import Task

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *JSON_SUFFIXES, ".conll", ".conllu", ".bio", ".iob", ".iob2")
_UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".arrow", ".zip", ".xz", ".bz2")
_SPLIT_NAMES = {"train": "train|training", "dev": "dev|valid|validation|val", "test": "test"}


def files_of(folder: DataFolder, split: str) -> dict[str, Path]:
    """By language. A file that names none is in the language of the one training file that does, or else English."""
    named = _named_files(folder, split)
    if "" in named:
        training = _named_files(folder, "train")
        language = next(iter(training)) if len(training) == 1 and "" not in training else "en"
        if language in named:
            raise _either(named[""], named[language], split)
        named[language] = named.pop("")
    return dict(sorted(named.items()))


def _named_files(folder: DataFolder, split: str) -> dict[str, Path]:
    home, name = (folder.home / split, split.partition("-")[2]) if "-" in split else (folder.home, split)
    pattern = re.compile(rf"(?:{_SPLIT_NAMES[name]})(?:[-_.]([\w-]+))?\.\w+(?:\.gz)?", re.IGNORECASE)
    found: dict[str, Path] = {}
    unread = []
    for path in sorted(home.iterdir()) if home.is_dir() else ():
        if path.is_dir() or not re.match(rf"({_SPLIT_NAMES[name]})[\W_]", path.name, re.IGNORECASE):
            continue
        match = pattern.fullmatch(re.sub(r"\.gz$", "", path.name, flags=re.IGNORECASE))
        if not match or suffix_of(path) not in SUFFIXES:
            unread.append(path)
        elif (twin := found.setdefault(_language(match[1] or ""), path)) != path:
            raise _either(twin, path, split)
    stems = {path.name.partition(".")[0] for path in found.values()}
    for path in unread:
        # The average then lacks a test set, unless this is only the source of one that is read.
        is_data = suffix_of(path) in (*SUFFIXES, *_UNREAD_TABLES) and path.name.partition(".")[0] not in stems
        expected = f"{name}.EXT or {name}-LANGUAGE.EXT, such as {name}-de.csv"
        folder.note(f"{path.name} is not read: expected {expected}", partial=is_data and name == "test")
    return found


def _language(name: str) -> str:
    return name.lower() if len(name) <= 3 else name


def _either(first: Path, second: Path, split: str) -> UserError:
    return UserError(f"{first} and {second.name} could each be the {split} file of one language. Remove one.")


def _languages(folder: DataFolder, split: str) -> tuple[str, ...]:
    return tuple(files_of(folder, split))


def _read(family: Family, folder: DataFolder, split: str, language: str) -> Any:
    if not (read_file := family.read_own) or not (path := files_of(folder, split).get(language)):
        return None
    is_translated = split.startswith("translate-")
    folder.used(path, f"{split}/{path.name}" if is_translated else path.name)
    read_as = "en" if split == "translate-test" else language
    examples = read_file(path, read_as, folder.columns, labels="needed" if split.endswith("train") else "optional")
    texts = examples if isinstance(examples, list) else []
    if hollow := sum(isinstance(e, TextExample) and "" in (e.text, e.second) for e in texts):
        folder.note(f"{path.name}: {hollow} of {len(examples)} examples have an empty text, and are kept")
    return examples


def own_task(family: Family) -> Task:
    """Of a family that reads users' files."""
    files = "train.*, test-<language>.* and, if you have it, dev.*" if family.trains else "test-<language>.*"
    read, expected = partial(_read, family), f"{files}, as {family.own_formats}"
    return Task(
        f"custom_{family.name}", family, (), read, family.scorer, read_languages=_languages, expected_files=expected
    )


CUSTOM = Benchmark("custom", [own_task(FAMILIES[name]) for name in FAMILIES.built_in if FAMILIES[name].read_own])
