"""The benchmark's parts for a run: from the data folder, or else from downloads in the cache."""

from collections.abc import Sequence

from xflax.benchmarks.mconala.parts import Part
from xflax.benchmarks.mconala.prepare import downloaded
from xflax.benchmarks.mconala.reading import as_examples, read_part
from xflax.benchmarks.mconala.sources import ZENODO, remote_of
from xflax.benchmarks.mconala.tasks import MCONALA
from xflax.benchmarks.xtreme.supply import root_of
from xflax.config import Data
from xflax.data.download import DownloadError
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.code_pairs import CodePair
from xflax.formats.examples import TextExample
from xflax.progress import log
from xflax.tasks.registry import open_folder
from xflax.tasks.task import Task


class CodeSupply:
    """Never writes to a folder that the user named, and adds to it only if it is not enough to run on."""

    def __init__(self, task: Task, settings: Data) -> None:
        self.task, self.settings = task, settings
        # Both tasks look in the same places, so that they train on the same files.
        self.folder = open_folder(MCONALA, root_of(settings))
        self.folder.name = task.name
        self._fetched: list[DataFolder] = []
        self._pairs: dict[Part, list[CodePair] | None] = {}

    def gather(self, parts: Sequence[Part], purpose: str, *, all_needed: bool) -> list[Part]:
        """The parts that are at hand, of which there must be some."""
        self._pairs |= {part: read_part(self.folder, part) for part in parts if part not in self._pairs}

        def lacking() -> list[Part]:
            return [part for part in parts if self._pairs[part] is None]

        def blocks_the_run() -> bool:
            return bool(lacking()) and (all_needed or len(lacking()) == len(parts))

        obstacle = self._fetch(lacking()) if blocks_the_run() or self.settings.folder is None else ""
        names = " or ".join(part.path for part in lacking())
        if blocks_the_run():
            raise UserError(f"{self.task.name}: {self.folder.home} holds no {names} {purpose}. {obstacle}")
        if names:
            log.warning(f"{self.task.name}: there is no {names}; the average will be partial. {obstacle}".rstrip())
        return [part for part in parts if self._pairs[part]]

    def pairs(self, part: Part) -> list[CodePair]:
        return self._pairs[part] or []

    def examples(self, part: Part, limit: int | None = None) -> list[TextExample]:
        return as_examples(part, self.pairs(part)[:limit])

    def note(self, text: str) -> None:
        self.folder.note(text)

    def notes(self) -> dict[str, bool]:
        """What was left out or is amiss, and whether it makes the score partial."""
        return {text: partial for folder in (self.folder, *self._fetched) for text, partial in folder.notes.items()}

    def hashes(self) -> dict[str, str]:
        fetched = {f"cache/{name}": digest for folder in self._fetched for name, digest in folder.hashes().items()}
        return self.folder.hashes() | fetched

    def _fetch(self, parts: Sequence[Part]) -> str:
        """Says why a part was not fetched."""
        for part in parts:
            if remote_of(part) is None:
                return f"The translated training files are at {ZENODO}."
            if not self.settings.download:
                return "Data.download is False, so nothing is fetched."
            if self.settings.folder is not None and not self.folder.root.exists():
                return f"There is no such folder; `xflax data get {self.task.name} --data DIR` makes one."
            try:
                folder = downloaded(part, self.settings.mirror)
            except DownloadError as error:
                return str(error)
            self._fetched.append(folder)
            self._pairs[part] = read_part(folder, part)
            if self.settings.folder is not None:
                self.note(f"{part.path} is not in the data folder, so a downloaded one is used")
        return ""
