"""A task is a value: a reader, its languages, a family and a way to score."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from xflax.data.folder import DataFolder
from xflax.errors import UserError, suggest
from xflax.tasks.families.base import Family
from xflax.tasks.scorers import Scorer

# (folder, split, language) to a list of examples, or for retrieval a Bitext; None if the files are absent.
Reader = Callable[[DataFolder, str, str], Any]


@dataclass(frozen=True)
class Task:
    name: str
    family: Family
    languages: tuple[str, ...]
    read: Reader
    scorer: Scorer
    labels: tuple[str, ...] = ()
    source_language: str = "en"
    # In place of `labels`, where they come with the data.
    read_labels: Callable[[DataFolder], tuple[str, ...]] | None = None
    # In place of `languages`: those that a folder has for a split.
    read_languages: Callable[[DataFolder, str], tuple[str, ...]] | None = None
    # Patterns for the archives that the task is distributed in.
    archives: tuple[str, ...] = ()
    # Sub-folders of --data, besides its own, that hold files of the task.
    shared_folders: tuple[str, ...] = ()
    # The files to name when none are found.
    expected_files: str = "the files that its reader expects"
    # Whether the only dev set is what is tested on, so that nothing may be selected by it.
    dev_is_test: bool = False
    # In place of `scorer` under Run.paper_era_udpos.
    paper_era_scorer: Scorer | None = None
    # Whether texts get the special tokens of XTREME's scripts, and not the tokenizer's own.
    is_xtreme: bool = False
    # The benchmark whose version of another's task this is.
    edition: str | None = None
    # The task that has its English training and dev data.
    borrows_from: str | None = None
    # (folder, split) to the candidates that all languages' queries are ranked against.
    read_pool: Callable[[DataFolder, str], list[Any]] | None = None

    def check_languages(self, codes: Iterable[str], setting: str) -> None:
        for code in codes if self.languages else ():
            if code not in self.languages:
                raise UserError(
                    f"{setting}: {code!r} is not a language of {self.name}. {suggest(code, self.languages)}"
                )
