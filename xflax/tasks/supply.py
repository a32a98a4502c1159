"""A task's examples for a run: from the data folder, and from whatever its benchmark can fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import Data
from xflax.data.folder import DataFolder
from xflax.data.hub_data import cache_of, is_on_hub
from xflax.errors import UserError
from xflax.formats.own.columns import Reading
from xflax.formats.text import read_lines
from xflax.tasks.registry import benchmark_of, find_task, open_folder
from xflax.tasks.scoring import PARTIAL_NOTE
from xflax.tasks.task import Task


def root_of(settings: Data) -> Path:
    if settings.folder is None:
        return files.cache_folder("data")
    if is_on_hub(settings.folder):
        return cache_of(settings.folder)
    root = files.as_path(settings.folder)
    if not root.exists() and settings.folder.startswith("configs/"):
        return files.bundled_root() / settings.folder
    return root


class Supply:
    """Never writes to a folder that the user named: what is fetched goes to the cache."""

    def __init__(self, task: Task, settings: Data) -> None:
        self.task, self.settings = task, settings
        if is_on_hub(settings.folder) and not task.read_languages:
            raise UserError(f"{task.name} reads its own files, not {settings.folder}. Use a config of configs/custom/.")
        self.folder = open_folder(task, root_of(settings))
        self.folder.columns = Reading(data=settings)
        # Why something that is lacking was not fetched.
        self.obstacle = ""
        self._fetched: list[DataFolder] = []
        self._examples: dict[tuple[str, str], Any] = {}

    def read(self, split: str, language: str) -> Any:
        """The examples, or None if they are not at hand."""
        if (split, language) not in self._examples:
            self._read_from(self.folder, split, language)
        return self._examples[split, language]

    def gather(self, split: str, languages: Sequence[str], *, all_needed: bool, optional: bool = False) -> list[str]:
        """The languages that have the split. A user's folder is added to only if it is not enough to run on."""
        lacking = [code for code in languages if self.read(split, code) is None]
        blocks_the_run = all_needed or (len(lacking) == len(languages) and not optional)
        if lacking and (blocks_the_run or self.settings.folder is None):
            self._fetch(split, lacking)
        return [code for code in languages if self.read(split, code) is not None]

    def expected_files(self, split: str) -> str:
        if split.startswith("translate-"):
            return f"{split}/{split.removeprefix('translate-')}-<language>.*"
        return self.task.expected_files

    def hashes(self) -> dict[str, str]:
        prefix = self._cache_prefix()
        fetched = {prefix + name: digest for folder in self._fetched for name, digest in folder.hashes().items()}
        return self.folder.hashes() | fetched

    def sources(self) -> dict[str, list[str]]:
        """The addresses that served what was downloaded, by split/language."""
        return {}

    def notes(self) -> dict[str, bool]:
        """What was left out or is amiss, and whether it makes the score partial."""
        return {text: partial for folder in (self.folder, *self._fetched) for text, partial in folder.notes.items()}

    def _read_from(self, folder: DataFolder, split: str, language: str) -> None:
        examples = self._examples[split, language] = self.task.read(folder, split, language)
        note = folder.root / "labels" / self.task.name / PARTIAL_NOTE
        if examples is not None and split in ("test", "translate-test") and note.exists():
            for reason in read_lines(note):
                folder.note(reason, partial=True)

    def _cache_prefix(self) -> str:
        return "" if self.settings.folder is None else "cache/"

    def _fetch(self, split: str, languages: Sequence[str]) -> None:
        """Reads what it can fetch with `_read_from`, or else sets `obstacle`."""

    def _may_fetch(self) -> bool:
        if not self.settings.download:
            self.obstacle = "Data.download is False, so nothing is fetched."
        elif self.settings.folder is not None and not self.folder.root.exists():
            self.obstacle = f"There is no such folder; `xflax data get {self.task.name} --data DIR` makes one."
        else:
            return True
        return False


class BorrowingSupply(Supply):
    """English training and dev data are those of the task `borrows_from`, found or fetched as for that one."""

    def __init__(self, task: Task, settings: Data) -> None:
        super().__init__(task, settings)
        lender = find_task(str(task.borrows_from))
        self._lender = benchmark_of(lender.name).supply(lender, settings)

    def read(self, split: str, language: str) -> Any:
        return self._lender.read(split, language) if self._borrows(split, language) else super().read(split, language)

    def expected_files(self, split: str) -> str:
        own, theirs = super().expected_files(split), self._lender.expected_files(split)
        return own if split == "test" else f"{own}, and for English {self._lender.task.name}/ with {theirs}"

    def hashes(self) -> dict[str, str]:
        borrowed = self._lender.hashes().items()
        return super().hashes() | {f"{self._lender.task.name}: {name}": digest for name, digest in borrowed}

    def sources(self) -> dict[str, list[str]]:
        return self._lender.sources()

    def notes(self) -> dict[str, bool]:
        return super().notes() | self._lender.notes()

    def _fetch(self, split: str, languages: Sequence[str]) -> None:
        if borrowed := [code for code in languages if self._borrows(split, code)]:
            self._lender.gather(split, borrowed, all_needed=True)
            self.obstacle = self._lender.obstacle

    @staticmethod
    def _borrows(split: str, language: str) -> bool:
        return language == "en" and split in ("train", "dev")
