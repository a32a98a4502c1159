"""Asks each source of some tasks' data whether it answers, and downloads nothing."""

import posixpath
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from xflax.data import download
from xflax.data.hub_file import SCHEME, HubFile
from xflax.data.source_faults import SourceError, UnavailableError
from xflax.data.sources import Source
from xflax.errors import Outage, UserError
from xflax.progress import progress_bar

_AT_ONCE = 8
_NAMED_FILES = 3


class Survey:
    """`needs` gives, by task, the sources of each of its parts."""

    def __init__(self, needs: Mapping[str, Sequence[Sequence[Source]]], mirror: str | None) -> None:
        if mirror is None and download.is_offline():
            raise UserError("XFLAX_OFFLINE is set, so no source is asked. Unset it, or name a mirror with --mirror.")
        self._needs, self._mirror = needs, mirror
        addresses = list(dict.fromkeys(address for task in needs for address in self._addresses_of(task)))
        self._errors: dict[str, SourceError | None] = {}
        with ThreadPoolExecutor(_AT_ONCE) as pool, progress_bar("asking", len(addresses), "file") as bar:
            for address, error in zip(addresses, pool.map(_error_of, addresses), strict=True):
                self._errors[address] = error
                bar.update(1)

    def as_dict(self) -> dict[str, Any]:
        """By task: each address with its `fault` or None, and the files that no source gives."""
        return {
            task: {
                "sources": [
                    {"address": download.shown(address), "fault": (error := self._errors[address]) and str(error)}
                    for address in self._addresses_of(task)
                ],
                "lacking": list(dict.fromkeys(path for sources in self._lacking(task) for path in sources[0].paths)),
            }
            for task in self._needs
        }

    def as_text(self) -> str:
        """Files of one folder, or of one data set on the hub, share a line if they answer alike."""
        lines = []
        for task in self._needs:
            groups: dict[tuple[str, str], list[str]] = {}
            for address, url in self._addresses_of(task).items():
                home = HubFile.at(url).repository if url.startswith(SCHEME) else posixpath.dirname(url)
                groups.setdefault((home, str(self._errors[address] or "")), []).append(download.shown(address))
            for (_, fault), (first, *others) in groups.items():
                files = f"{first} and {len(others)} more" if others else first
                lines.append(f"{task:<9} {'fails' if fault else 'answers':<8} {files}{f': {fault}' if fault else ''}")
        return "\n".join(lines)

    def raise_if_lacking(self) -> None:
        lines = []
        for task, found in self.as_dict().items():
            if paths := found["lacking"]:
                more = f" and {len(paths) - _NAMED_FILES} more" if paths[_NAMED_FILES:] else ""
                lines.append(f"{task}: no source answers for {', '.join(paths[:_NAMED_FILES])}{more}.")
        errors = (error for task in self._needs for part in self._lacking(task) for error in self._errors_of(*part))
        if lines:
            may_pass = any(isinstance(error, UnavailableError) for error in errors)
            raise (Outage if may_pass else UserError)("\n".join(lines))

    def _addresses_of(self, task: str) -> dict[str, str]:
        """What is asked, and the file's own address, which differs on a mirror."""
        remotes = (remote for sources in self._needs[task] for source in sources for remote in source.remotes)
        return {remote.address(self._mirror): remote.url for remote in remotes}

    def _errors_of(self, *sources: Source) -> list[SourceError]:
        errors = (self._errors[remote.address(self._mirror)] for source in sources for remote in source.remotes)
        return [error for error in errors if error]

    def _lacking(self, task: str) -> list[Sequence[Source]]:
        return [sources for sources in self._needs[task] if all(map(self._errors_of, sources))]


def _error_of(address: str) -> SourceError | None:
    try:
        download.ask(address)
    except SourceError as error:
        return error
    return None
