"""The tasks that read a user's own data."""

from functools import partial
from typing import Any

from xflax.benchmarks.custom.contents import Contents
from xflax.data.folder import DataFolder
from xflax.formats.examples import TextExample
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.families.base import Family
from xflax.tasks.task import Task


def _contents(family: Family, folder: DataFolder) -> Contents:
    if folder.contents is None:
        folder.contents = Contents(folder, family)
    return folder.contents


def _languages(family: Family, folder: DataFolder, split: str) -> tuple[str, ...]:
    return tuple(_contents(family, folder).parts(split))


def _read(family: Family, folder: DataFolder, split: str, language: str) -> Any:
    contents = _contents(family, folder)
    if not (read_file := family.read_own) or not (part := contents.parts(split).get(language)):
        return None
    path, reading = contents.open(part)
    # Test sets are translated into the language that is trained on.
    read_as = folder.source if split == "translate-test" else language
    examples = read_file(path, read_as, reading, labels="needed" if split.endswith("train") else "optional")
    texts = examples if isinstance(examples, list) else []
    if hollow := sum(isinstance(e, TextExample) and "" in (e.text, e.second) for e in texts):
        where = part.names[0] + f" ({language} {split})" * bool(part.sheet)
        folder.note(f"{where}: {hollow} of {len(examples)} examples have an empty text, and are kept")
    return examples


def own_task(family: Family) -> Task:
    """Of a family that reads users' files."""
    files = "train.*, test-<language>.* and, if you have it, dev.*" if family.trains else "test-<language>.*"
    expected = f"{files}, or <language>/<split>.*, as {family.own_formats}. Data.pattern names other layouts"
    read, languages = partial(_read, family), partial(_languages, family)
    return Task(
        f"custom_{family.name}", family, (), read, family.scorer, read_languages=languages, expected_files=expected
    )


CUSTOM = Benchmark("custom", [own_task(FAMILIES[name]) for name in FAMILIES.built_in if FAMILIES[name].read_own])
