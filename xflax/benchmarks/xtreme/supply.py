"""A task's examples for a run: from TensorFlow Datasets, the data folder, or downloads in the cache."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.xtreme.prepare import PreparedFolder
from xflax.benchmarks.xtreme.sources import remotes
from xflax.config import Data
from xflax.data.download import DownloadError, OfflineError
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.text import read_lines
from xflax.tasks.registry import open_folder
from xflax.tasks.scoring import PARTIAL_NOTE
from xflax.tasks.task import Task


def root_of(settings: Data) -> Path:
    if settings.folder is None:
        return files.cache_folder("data")
    root = files.as_path(settings.folder)
    if not root.exists() and settings.folder.startswith("configs/"):
        return files.bundled_root() / settings.folder
    return root


class Supply:
    """Never writes to a folder that the user named: what is fetched goes to the cache's data folder."""

    def __init__(self, task: Task, settings: Data) -> None:
        self.task, self.settings = task, settings
        self.folder = open_folder(task, root_of(settings))
        # Why something that is lacking was not fetched.
        self.obstacle = ""
        self._fetched: list[DataFolder] = []
        self._examples: dict[tuple[str, str], Any] = {}
        self._tfds = None
        if settings.tfds is not None:
            from xflax.benchmarks.xtreme.tfds_source import TfdsSource

            self._tfds = TfdsSource(task, settings.tfds, self.folder)

    def read(self, split: str, language: str) -> Any:
        """The examples, or None if they are not at hand."""
        if (split, language) not in self._examples:
            if self._tfds and self._tfds.serves(split):
                self._examples[split, language] = self._tfds.read(split, language)
            else:
                self._read_from(self.folder, split, language)
        return self._examples[split, language]

    def gather(self, split: str, languages: Sequence[str], *, all_needed: bool, optional: bool = False) -> list[str]:
        """The languages that have the split. A user's folder is added to only if it is not enough to run on."""
        lacking = [code for code in languages if self.read(split, code) is None]
        blocks_the_run = all_needed or (len(lacking) == len(languages) and not optional)
        if lacking and (blocks_the_run or self.settings.folder is None):
            self._fetch(split, lacking)
        return [code for code in languages if self.read(split, code) is not None]

    def hashes(self) -> dict[str, str]:
        hashes = self.folder.hashes() | (self._tfds.hashes if self._tfds else {})
        prefix = "" if self.settings.folder is None else "cache/"
        return hashes | {prefix + name: digest for folder in self._fetched for name, digest in folder.hashes().items()}

    def notes(self) -> dict[str, bool]:
        """What was left out or is amiss, and whether it makes the score partial."""
        return {text: partial for folder in (self.folder, *self._fetched) for text, partial in folder.notes.items()}

    def _read_from(self, folder: DataFolder, split: str, language: str) -> None:
        examples = self._examples[split, language] = self.task.read(folder, split, language)
        note = folder.root / "labels" / self.task.name / PARTIAL_NOTE
        if examples is not None and split in ("test", "translate-test") and note.exists():
            for reason in read_lines(note):
                folder.note(reason, partial=True)

    def _fetch(self, split: str, languages: Sequence[str]) -> None:
        task, settings = self.task, self.settings
        if self._tfds and self._tfds.serves(split):
            self.obstacle = f"While Data.tfds holds a {split} split, it must be prepared for every language needed."
            return
        if not (languages := [code for code in languages if remotes(task.name, split, code)]):
            return
        if not settings.download:
            self.obstacle = "Data.download is False, so nothing is fetched."
            return
        if settings.folder is not None and not self.folder.root.exists():
            self.obstacle = f"There is no such folder; `xflax data get {task.name} --data DIR` makes one."
            return
        cache = PreparedFolder(task, files.cache_folder("data"))
        # Translated test examples are matched with the originals.
        splits = ("test", split) if split == "translate-test" else (split,)
        try:
            cache.download([(name, code) for name in splits for code in languages], settings.mirror)
        except OfflineError as error:
            self.obstacle = str(error)
        except DownloadError as error:
            raise DownloadError(f"{task.name}: {error} Data.download = False runs on what is here.") from None
        if cache.faults:
            raise UserError(f"{task.name}: {cache.faults[0]}")
        folder = open_folder(task, cache.root)
        self._fetched.append(folder)
        for code in languages:
            self._read_from(folder, split, code)
        if settings.folder is not None and (added := [code for code in languages if self.read(split, code)]):
            folder.note(f"{split} data for {' '.join(added)} is not in the data folder, so XTREME's own is used")
