"""The tasks that read a user's own folder: train.*, dev.* and test-<language>.*."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from xflax.benchmarks.mconala.scorer import CodeBleu
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import Bitext, TextExample
from xflax.formats.own.questions import read_questions
from xflax.formats.own.tags import read_sentences_with_tags
from xflax.formats.own.texts import read_classified, read_intents, read_translations
from xflax.formats.table import JSON_SUFFIXES
from xflax.formats.text import suffix_of
from xflax.tasks.scorers import Accuracy, Alignment, AnswerOverlap, Scorer, SpanF1
from xflax.tasks.task import Task

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", *JSON_SUFFIXES, ".conll", ".conllu", ".bio", ".iob", ".iob2")
_SPLIT_NAMES = {"train": "train|training", "dev": "dev|valid|validation|val", "test": "test"}
_SPAN_TAG = re.compile(r"([BIESLU])[-_](.+)", re.IGNORECASE)
# BILOU's markers, as IOBES writes them.
_MARKERS = {"L": "E", "U": "S"}


def parse_any_tag(tag: str) -> tuple[str, str]:
    """(marker, type). A tag with no B-, I- or the like, such as a part of speech, is a span of its one word."""
    if found := _SPAN_TAG.fullmatch(tag):
        return _MARKERS.get(marker := found[1].upper(), marker), found[2]
    return (tag.upper(), "_") if tag in ("O", "o", "B", "I") else ("S", tag)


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
    for path in sorted(home.iterdir()) if home.is_dir() else ():
        if path.is_dir() or not re.match(rf"({_SPLIT_NAMES[name]})[\W_]", path.name, re.IGNORECASE):
            continue
        match = pattern.fullmatch(re.sub(r"\.gz$", "", path.name, flags=re.IGNORECASE))
        if not match or suffix_of(path) not in SUFFIXES:
            folder.note(f"{path.name} is not read: expected {name}.EXT or {name}-LANGUAGE.EXT, such as {name}-de.csv")
        elif (twin := found.setdefault(_language(match[1] or ""), path)) != path:
            raise _either(twin, path, split)
    return found


def _language(name: str) -> str:
    return name.lower() if len(name) <= 3 else name


def _either(first: Path, second: Path, split: str) -> UserError:
    return UserError(f"{first} and {second.name} could each be the {split} file of one language. Remove one.")


def _languages(folder: DataFolder, split: str) -> tuple[str, ...]:
    return tuple(files_of(folder, split))


def _read(read_file: Callable[..., Any], folder: DataFolder, split: str, language: str) -> Any:
    if not (path := files_of(folder, split).get(language)):
        return None
    is_translated = split.startswith("translate-")
    folder.used(path, f"{split}/{path.name}" if is_translated else path.name)
    read_as = "en" if split == "translate-test" else language
    examples = read_file(path, read_as, folder.columns, labels="needed" if split.endswith("train") else "optional")
    if isinstance(examples, Bitext):
        if twins := len(examples.foreign) - len(set(examples.foreign.values())):
            folder.note(f"{path.name}: {twins} sentences repeat an earlier one, which is found in their place")
    elif hollow := sum(isinstance(e, TextExample) and "" in (e.text, e.second) for e in examples):
        folder.note(f"{path.name}: {hollow} of {len(examples)} examples have an empty text, and are kept")
    return examples


def _task(family: str, read_file: Callable[..., Any], scorer: Scorer, formats: str) -> Task:
    files = "test-<language>.*" if family == "retrieve" else "train.*, test-<language>.* and, if you have it, dev.*"
    return Task(
        f"custom_{family}",
        family,
        (),
        partial(_read, read_file),
        scorer,
        read_languages=_languages,
        expected_files=f"{files}, as {formats}",
    )


_TABLES = "CSV, TSV or JSON Lines"
TASKS = (
    _task("classify", read_classified, Accuracy(), _TABLES),
    _task(
        "tag", read_sentences_with_tags, SpanF1(token_accuracy=True, parse=parse_any_tag), f"CoNLL, CoNLL-U, {_TABLES}"
    ),
    _task("span", read_questions, AnswerOverlap(), f"SQuAD JSON, {_TABLES}"),
    _task("retrieve", read_translations, Alignment(), _TABLES),
    _task("generate", read_intents, CodeBleu(), _TABLES),
)
