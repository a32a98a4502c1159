"""Copies the benchmark's files as they are into a data folder, and records where downloads came from."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.mconala.parts import PARTS, STAND_INS, Part
from xflax.benchmarks.mconala.sources import ZENODO, sources_of
from xflax.benchmarks.mconala.tasks import CONALA, MCONALA, read_part
from xflax.data.download import DownloadError, taking_turns
from xflax.data.folder import DataFolder
from xflax.data.sources import Fetcher, Source, joined
from xflax.errors import Outage, UserError
from xflax.formats.text import read_json
from xflax.progress import log
from xflax.tasks.registry import open_folder

# It may lie among the user's own files.
_MANIFEST = "xflax-manifest.json"


def downloaded(part: Part, fetcher: Fetcher) -> tuple[DataFolder, dict[str, Any]]:
    """A folder in the cache that holds the part, and where that came from."""
    with taking_turns():
        return fetcher.first(sources_of(part), partial(_opened, part))


def _opened(part: Part, source: Source, root: Path) -> DataFolder:
    if not part.find(folder := open_folder(MCONALA, root)):
        raise UserError(f"it holds no {Path(part.path).name}.")
    return folder


def origin_in(folder: DataFolder, part: Part) -> dict[str, Any]:
    """Where `xflax data` got a part of this folder. Empty if it did not, or if the file has changed since."""
    record = _records(folder.home).get(f"{part.kind}/{part.language}", {})
    return record if record and (path := part.find(folder)) and files.sha256(path) == record["sha256"] else {}


def _records(home: Path) -> dict[str, Any]:
    if not (path := home / _MANIFEST).exists():
        return {}
    if not isinstance(manifest := read_json(path), dict) or manifest.get("format") != 1:
        raise UserError(f"{path}: is not a manifest that this xflax reads. Upgrade, or delete it.")
    return manifest["parts"]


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

    def sources(self, part: Part) -> list[Source]:
        return sources_of(part)

    def download(self, parts: Sequence[Part], fetcher: Fetcher) -> None:
        """Adds the parts that are lacking. A file that cannot be had does not keep the others away."""
        lacking = [part for part in parts if not part.find(self._own)]
        for part in parts:
            if part.kind == "test":
                self._take(self._own, part)  # For its labels.
        if not all(map(sources_of, lacking)):
            log.warning(f"mconala: get the translated training files from {ZENODO}, and add them with --from.")
        failures: dict[tuple[str, ...], DownloadError | Outage] = {}
        for part in filter(sources_of, lacking):
            try:
                folder, origin = downloaded(part, fetcher)
            except (DownloadError, Outage) as error:
                failures.setdefault(sources_of(part)[0].paths, error)
                continue
            if self._take(folder, part) and (path := part.find(folder)):
                record = {f"{part.kind}/{part.language}": {"sha256": files.sha256(path)} | origin}
                files.write_json(self._home / _MANIFEST, {"format": 1, "parts": _records(self._home) | record})
        if failures:
            raise joined(failures)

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
