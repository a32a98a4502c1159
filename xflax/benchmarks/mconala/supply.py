"""The benchmark's parts for a run, from a data folder or from downloads."""

from collections.abc import Sequence

from xflax.benchmarks.downloading import DownloadingSupply
from xflax.benchmarks.mconala.parts import Part
from xflax.benchmarks.mconala.prepare import downloaded, origin_in
from xflax.benchmarks.mconala.sources import ZENODO, sources_of
from xflax.benchmarks.mconala.tasks import MCONALA, read_part
from xflax.config import Data
from xflax.data.download import DownloadError
from xflax.data.folder import DataFolder
from xflax.data.sources import joined
from xflax.errors import Outage, UserError
from xflax.progress import log
from xflax.tasks.registry import open_folder
from xflax.tasks.supply import root_of
from xflax.tasks.task import Task


class CodeSupply(DownloadingSupply):
    """It reads pairs, and its splits are the kinds of part: the test sets, corpora and translations."""

    def __init__(self, task: Task, settings: Data) -> None:
        super().__init__(task, settings)
        # Both tasks look in the same places, so that they train on the same files.
        self.folder = open_folder(MCONALA, root_of(settings))
        self.folder.name = task.name

    def parts(self, parts: Sequence[Part], purpose: str, *, all_needed: bool) -> list[Part]:
        """Those that are at hand, of which there must be some."""
        lacking = [part for part in parts if self.read(part.kind, part.language) is None]
        fetches = all_needed or lacking == parts or self.settings.folder is None
        failure = self._fetch_parts(lacking) if fetches else None
        present = [part for part in parts if self.read(part.kind, part.language) is not None]
        names = " or ".join(part.path for part in parts if part not in present)
        if names and (all_needed or not present):
            kind = Outage if isinstance(failure, Outage) else UserError
            raise kind(f"{self.task.name}: {self.folder.home} holds no {names} {purpose}. {self.obstacle}")
        if names:
            log.warning(f"{self.task.name}: there is no {names}; the average will be partial. {self.obstacle}".rstrip())
        return present

    def _read_from(self, folder: DataFolder, split: str, language: str) -> None:
        part = Part({"train": "curated"}.get(split, split), language)
        self._examples[split, language] = None if split == "dev" else read_part(folder, part)
        if folder is self.folder and self._examples[split, language]:
            self._note_origin(part.kind, language, origin_in(folder, part))

    def _cache_prefix(self) -> str:
        return "cache/"

    def _fetch_parts(self, parts: Sequence[Part]) -> DownloadError | Outage | None:
        """Reads those that it can fetch, and gives the error of the others."""
        failures: dict[tuple[str, ...], DownloadError | Outage] = {}
        for part in parts:
            if not sources_of(part):
                self.obstacle = f"The translated training files are at {ZENODO}."
            if not sources_of(part) or not self._may_fetch():
                break
            try:
                folder, origin = downloaded(part, self._fetcher)
            except (DownloadError, Outage) as error:
                failures[sources_of(part)[0].paths] = error
                continue
            self._fetched.append(folder)
            self._read_from(folder, part.kind, part.language)
            self._note_origin(part.kind, part.language, origin)
            if self.settings.folder is not None:
                self.folder.note(f"{part.path} is not in the data folder, so a downloaded one is used")
        if not failures:
            return None
        self.obstacle = str(failure := joined(failures))
        return failure
