"""Fills and lists a data folder. Files are checked, then copied as they are."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.mconala.parts import CORPORA, PARTS, STAND_INS, Part, parts_of
from xflax.benchmarks.mconala.reading import read_part
from xflax.benchmarks.mconala.sources import ZENODO, remote_of
from xflax.benchmarks.mconala.tasks import CONALA, MCONALA
from xflax.data.download import DownloadError, fetch, taking_turns
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.code_pairs import read_pairs
from xflax.progress import log
from xflax.tasks.registry import open_folder
from xflax.tasks.task import Task


def wanted_parts(languages: Collection[str], *, translated: bool) -> list[Part]:
    """`translated` adds the training files of translate-train."""
    return [part for part in parts_of(languages) if translated or remote_of(part)]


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


def contents(task: Task, root: Path) -> dict[str, Any]:
    """By kind of file: each language's count, and what is amiss."""
    folder = open_folder(MCONALA, root)
    found: dict[str, Any] = {}
    for part in parts_of(task.languages):
        entry = found.setdefault(part.kind, {"examples": {}, "problems": []})
        try:
            if not (path := part.find(folder)):
                continue
            count = entry["examples"][part.language] = len(read_pairs(path))
        except UserError as error:
            entry["problems"].append(str(error))
            continue
        entry["problems"] += filter(None, [part.count_fault(count), part.stand_in_note(path)])
    for kind, entry in found.items():
        missing = [code for code in task.languages if code not in entry["examples"]]
        if kind not in CORPORA and entry["examples"] and missing:
            entry["problems"].append(f"missing {' '.join(missing)}")
    return {kind: entry for kind, entry in found.items() if entry["examples"] or entry["problems"]}
