"""XTREME's examples for a run: from TensorFlow Datasets, the data folder, or downloads in the cache."""

from collections.abc import Sequence
from typing import Any

from xflax import files
from xflax.benchmarks.downloading import DownloadingSupply
from xflax.benchmarks.xtreme import translations
from xflax.benchmarks.xtreme.classification import placeholder_note
from xflax.benchmarks.xtreme.prepare import PreparedFolder
from xflax.benchmarks.xtreme.sources import sources_of
from xflax.config import Data
from xflax.data.download import DownloadError, OfflineError
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.tasks.registry import open_folder
from xflax.tasks.task import Task


class XtremeSupply(DownloadingSupply):
    def __init__(self, task: Task, settings: Data) -> None:
        super().__init__(task, settings)
        self._tfds = None
        if settings.tfds is not None:
            from xflax.benchmarks.xtreme.tfds_source import TfdsSource

            self._tfds = TfdsSource(task, settings.tfds, self.folder)

    def read(self, split: str, language: str) -> Any:
        if (split, language) not in self._examples and self._tfds and self._tfds.serves(split):
            self._examples[split, language] = self._tfds.read(split, language)
        examples = super().read(split, language)
        if self.task.name == "pawsx" and examples and (note := placeholder_note(split, language, examples)):
            self.folder.note(note)
        return examples

    def expected_files(self, split: str) -> str:
        is_translated = split in translations.SPLITS
        names = translations.file_names(self.task.name, split, "<language>")
        return " or ".join(names) if is_translated else self.task.expected_files

    def hashes(self) -> dict[str, str]:
        return super().hashes() | (self._tfds.hashes if self._tfds else {})

    def _read_from(self, folder: DataFolder, split: str, language: str) -> None:
        super()._read_from(folder, split, language)
        if (examples := self._examples[split, language]) and folder.root.is_dir():
            prepared = PreparedFolder(self.task, folder.root)
            self._note_origin(split, language, prepared.origin(split, language))
            if split == "test":
                prepared.check_test(language, examples)

    def _fetch(self, split: str, languages: Sequence[str]) -> None:
        task, settings = self.task, self.settings
        if self._tfds and self._tfds.serves(split):
            self.obstacle = f"While Data.tfds holds a {split} split, it must be prepared for every language needed."
            return
        languages = [code for code in languages if sources_of(task.name, split, code)]
        if not languages or not self._may_fetch():
            return
        cache = PreparedFolder(task, files.cache_folder("data"))
        # Translated test examples are matched with the originals.
        splits = ("test", split) if split == "translate-test" else (split,)
        try:
            cache.download([(name, code) for name in splits for code in languages], self._fetcher)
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
