"""A benchmark's file from the first of its sources that gives it rightly."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from xflax import files
from xflax.data import download
from xflax.data.archives import is_archive
from xflax.data.download import DownloadError, OfflineError, Remote
from xflax.data.hub_file import HubFile
from xflax.data.source_faults import DeadError, ForbiddenError, SlowError, SourceError, UnavailableError
from xflax.errors import Outage, UserError
from xflax.progress import log

# A host that fails so many files in a row is down, and waiting for each of its others would take an hour.
_FAILURES_OF_A_HOST = 2
_FAILURES_IN_FULL = 3

Found = TypeVar("Found")
# Gives the text of the authors' files, by name, from a copy in another form. It raises UserError to refuse the copy.
Rebuild = Callable[[Path], Mapping[str, str]]


@dataclass(frozen=True)
class Source:
    """The files that together hold one part of a benchmark."""

    remotes: tuple[Remote, ...]
    rebuild: Rebuild | None = None

    @classmethod
    def on_hub(cls, file: HubFile, rebuild: Rebuild) -> "Source":
        return cls((Remote(f"hub/{file.repository}/{file.name}", file.address),), rebuild)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(remote.path for remote in self.remotes)


class Fetcher:
    """Serves one command. It remembers what has failed, so that nothing is waited for twice."""

    def __init__(self, mirror: str | None = None) -> None:
        self.mirror, self.folder = mirror, files.cache_folder("downloads")
        self._digests: dict[str, str] = {}
        self._failed: dict[str, SourceError] = {}
        self._down: dict[str, list[SourceError]] = {}

    def first(self, sources: Sequence[Source], read: Callable[[Source, Path], Found]) -> tuple[Found, dict[str, Any]]:
        """What `read` makes of the first good source, and a record of where that came from.

        `read` gets a folder or an archive with the authors' files, and raises UserError to refuse it. A source that
        is here already goes first. One that was left for being slow is taken up again when the others have failed.
        """
        ordered = sorted(sources, key=lambda source: not self._is_here(source))
        # A mirror is no faster for the next file.
        turns = [(source, source is ordered[-1] or self.mirror is not None) for source in ordered]
        errors: dict[str, SourceError] = {}
        for source, patient in turns:
            try:
                return self._take(source, read, patient)
            except SourceError as error:
                errors[" and ".join(download.shown(remote.address(self.mirror)) for remote in source.remotes)] = error
                if isinstance(error, SlowError) and not patient:
                    turns.append((source, True))
        raise download.failure(errors, sources[0].remotes, self.folder)

    def _is_here(self, source: Source) -> bool:
        return all((self.folder / path).exists() for path in source.paths)

    def _take(
        self, source: Source, read: Callable[[Source, Path], Found], patient: bool
    ) -> tuple[Found, dict[str, Any]]:
        was_here, first = self._is_here(source), self.folder / source.paths[0]
        digests = {remote.path: self._obtain(remote, patient) for remote in source.remotes}
        try:
            if source.rebuild is None:
                # An archive is read alone, since another source's may lie beside it.
                found = read(source, first if is_archive(first) else self.folder)
            else:
                found = read(source, _rebuilt(first, source.rebuild, repr(digests)))
        except UserError as error:
            cause = str(error).rstrip(".")
            if was_here or source.rebuild is None:
                raise DeadError(f"{cause}. Delete {first} to download it again") from None
            first.unlink()
            del self._digests[source.paths[0]]
            raise DeadError(cause.removeprefix(str(first)).lstrip(":, ")) from None
        origins = [download.origin_of(remote, self.folder, digests[remote.path]) for remote in source.remotes]
        return found, {"downloads": digests, "sources": origins, "rebuilt": source.rebuild is not None}

    def _obtain(self, remote: Remote, patient: bool) -> str:
        if remote.path in self._digests:
            return self._digests[remote.path]
        address = download.shown(remote.address(self.mirror))
        down = self._down.setdefault(urlsplit(address).netloc, [])
        is_here = (self.folder / remote.path).exists()
        known = self._failed.get(address)
        if known is None and len(down) >= _FAILURES_OF_A_HOST and not is_here:
            known = type(down[-1])(f"not asked, since for other files {down[-1]}")
        if known is not None and not (patient and isinstance(known, SlowError)):
            raise known
        try:
            digest = self._digests[remote.path] = download.obtain(remote, self.folder, self.mirror, patient=patient)
        except SourceError as error:
            self._failed[address] = error
            down[:] = [*down, error] if isinstance(error, UnavailableError) else []
            if not patient and not isinstance(error, ForbiddenError):
                log.warning(f"{address}: {error}. Trying the next source.")
            raise
        if not is_here:
            down.clear()
        return digest


def joined(failures: Mapping[tuple[str, ...], DownloadError | Outage]) -> DownloadError | Outage:
    """One error for several files, given by their paths. It is an Outage if trying again may bring any of them."""
    errors = list(failures.values())
    lines = list(map(str, errors[:_FAILURES_IN_FULL]))
    if others := [path for paths in list(failures)[_FAILURES_IN_FULL:] for path in paths]:
        lines.append(f"Nor could these be had, which belong in {files.cache_folder('downloads')}: {' '.join(others)}.")
    if any(isinstance(error, Outage) for error in errors):
        return Outage("\n".join(lines))
    is_offline = all(isinstance(error, OfflineError) for error in errors)
    return (OfflineError if is_offline else DownloadError)("\n".join(lines))


def _rebuilt(copy: Path, rebuild: Rebuild, key: str) -> Path:
    """A cache folder with the authors' files, so that the one reader reads every source."""
    target = files.cache_folder("unpacked") / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}-{copy.stem}"
    if not target.is_dir():
        texts = rebuild(copy)
        with files.atomic_folder(target) as folder:
            for name, text in texts.items():
                files.write_text(folder / name, text)
    return target
