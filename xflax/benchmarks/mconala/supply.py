"""The benchmark's parts, from a data folder or from downloads: for a run, or copied as they are into a folder."""

from collections.abc import Sequence
from pathlib import Path

from xflax import files
from xflax.benchmarks.mconala.parts import PARTS, STAND_INS, Part
from xflax.benchmarks.mconala.sources import ZENODO, remote_of
from xflax.benchmarks.mconala.tasks import CONALA, MCONALA, read_part
from xflax.config import Data
from xflax.data.download import DownloadError, fetch, taking_turns
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.progress import log
from xflax.tasks.registry import open_folder
from xflax.tasks.supply import Supply, root_of
from xflax.tasks.task import Task


class CodeSupply(Supply):
    """It reads pairs, and its splits are the kinds of part: the test sets, corpora and translations."""

    def __init__(self, task: Task, settings: Data) -> None:
        super().__init__(task, settings)
        # Both tasks look in the same places, so that they train on the same files.
        self.folder = open_folder(MCONALA, root_of(settings))
        self.folder.name = task.name

    def parts(self, parts: Sequence[Part], purpose: str, *, all_needed: bool) -> list[Part]:
        """Those that are at hand, of which there must be some."""
        if (lacking := [part for part in parts if self.read(part.kind, part.language) is None]) and (
            all_needed or lacking == parts or self.settings.folder is None
        ):
            self._fetch_parts(lacking)
        present = [part for part in parts if self.read(part.kind, part.language) is not None]
        names = " or ".join(part.path for part in parts if part not in present)
        if names and (all_needed or not present):
            raise UserError(f"{self.task.name}: {self.folder.home} holds no {names} {purpose}. {self.obstacle}")
        if names:
            log.warning(f"{self.task.name}: there is no {names}; the average will be partial. {self.obstacle}".rstrip())
        return present

    def _read_from(self, folder: DataFolder, split: str, language: str) -> None:
        part = Part({"train": "curated"}.get(split, split), language)
        self._examples[split, language] = None if split == "dev" else read_part(folder, part)

    def _cache_prefix(self) -> str:
        return "cache/"

    def _fetch_parts(self, parts: Sequence[Part]) -> None:
        for part in parts:
            if remote_of(part) is None:
                self.obstacle = f"The translated training files are at {ZENODO}."
            if remote_of(part) is None or not self._may_fetch():
                return
            try:
                self._fetched.append(folder := downloaded(part, self.settings.mirror))
            except DownloadError as error:
                self.obstacle = str(error)
                return
            self._read_from(folder, part.kind, part.language)
            if self.settings.folder is not None:
                self.folder.note(f"{part.path} is not in the data folder, so a downloaded one is used")


def downloaded(part: Part, mirror: str | None) -> DataFolder:
    """The cache's downloads, once they hold the part."""
    remote, downloads = remote_of(part), files.cache_folder("downloads")
    assert remote is not None
    with taking_turns():
        fetch(remote, downloads, mirror)
    if not part.find(folder := open_folder(MCONALA, downloads)):
        raise UserError(f"{downloads / remote.path}: holds no {Path(part.path).name}. Delete it to download it again.")
    return folder


class CodeFolder:
    """A part that fails is listed in `faults`, and the others are still written."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.faults: list[str] = []
        self._own = open_folder(MCONALA, root)
        # A new mconala/ would hide the files that lie directly in the folder.
        self._home = self._own.home if any(part.find(self._own) for part in PARTS) else root / MCONALA.name

    def convert(self, source: Path, parts: Sequence[Part]) -> int:
        """Takes the parts that `source` holds, and says how many."""
        folder = open_folder(MCONALA, source)
        return sum(self._take(folder, part) for part in parts)

    def download(self, parts: Sequence[Part], mirror: str | None) -> None:
        """Adds the parts that are lacking."""
        lacking = [part for part in parts if not part.find(self._own)]
        for part in parts:
            if part.kind == "test":
                self._take(self._own, part)  # For its labels.
        if any(remote_of(part) is None for part in lacking):
            log.warning(f"mconala: get the translated training files from {ZENODO}, and add them with --from.")
        failures: dict[str, DownloadError] = {}
        for part in lacking:
            # Each host is given up after one failure, and does not keep the others' files away.
            if (remote := remote_of(part)) and (host := remote.url.split("/")[2]) not in failures:
                try:
                    self._take(downloaded(part, mirror), part)
                except DownloadError as error:
                    failures[host] = error
        if failures:
            raise DownloadError("\n".join(map(str, failures.values())))

    def _take(self, source: DataFolder, part: Part) -> bool:
        try:
            if read_part(source, part) is None or not (path := part.find(source)):
                return False
            content, place = path.read_bytes(), Path(part.path)
            if part.is_stand_in(path):
                place = place.with_name(STAND_INS[part.kind])
            present = part.find(self._own)
            # The benchmark's own file may join its stand-in, and is then the one that is read.
            is_same_kind = present is not None and part.is_stand_in(present) == part.is_stand_in(path)
            _keep(present if present and is_same_kind else self._home / place, content)
            if part.kind == "test":
                task = CONALA if part.language == "en" else MCONALA
                _keep(self.root / "labels" / task.name / place.name, content)
        except UserError as error:
            self.faults.append(str(error))
            return False
        return True


def _keep(path: Path, content: bytes) -> None:
    if not path.exists():
        files.write_bytes(path, content)
    elif path.read_bytes() != content:
        raise UserError(f"{path}: holds other data, and is not overwritten. Move it, or change --data.")
