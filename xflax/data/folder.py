"""Finds a task's files in a --data folder, loose or in archives, and notes which were used."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from xflax import files
from xflax.config import Columns
from xflax.data.archives import is_archive, unpacked
from xflax.errors import UserError
from xflax.progress import log

_MAX_DEPTH = 6
_Index = dict[PurePosixPath, Path]


class DataFolder:
    """`homes` are the sub-folders that may hold the task; without any of them, the root (a folder or an archive) does.

    `archives` are patterns for the archives worth opening. `others` are sub-folders of other
    tasks, whose files have the same names and must never be taken for this task's.
    """

    def __init__(
        self, root: Path, homes: Sequence[str], archives: Sequence[str] = (), others: Collection[str] = ()
    ) -> None:
        self.root = root
        self.name = homes[0]
        self.home = root / self.name if (root / self.name).is_dir() else root
        # Where users' own files keep each field.
        self.columns = Columns()
        # The language of users' own files that name none, and what their reader has found in the folder so far.
        self.source = "en"
        self.contents: Any = None
        self._homes = homes
        self._archives = archives
        self._others = set(others) - set(homes)
        self._used: _Index = {}
        # What readers left out, and whether that keeps a score from being the benchmark's own.
        self.notes: dict[str, bool] = {}

    def note(self, text: str, *, partial: bool = False) -> None:
        if text not in self.notes:
            log.warning(f"{self.name}: {text}.")
        self.notes[text] = partial

    def prepared(self, name: str) -> Path | None:
        """A file at a fixed place in the task's folder."""
        return self._existing(self.home, name)

    def gold(self, name: str) -> Path | None:
        """A file of test labels, which `xflax data` keeps apart in labels/<task>/."""
        return self._existing(self.root, f"labels/{self.name}/{name}")

    def find_all(self, pattern: str, *, outside: str = "") -> list[Path]:
        """Files whose path ends in `pattern`, by file name. Archives are opened only if none lies loose.

        Those in a folder called `outside` are passed over.
        """

        def matching(index: _Index) -> _Index:
            return {name: path for name, path in _matching(index, pattern).items() if outside not in path.parts}

        matches = matching(self._loose) or matching(self._archived)
        by_name: _Index = {}
        for name, path in sorted(matches.items()):
            twin = by_name.setdefault(PurePosixPath(name.name), path)
            if twin is path:
                self._used[name] = path
            elif files.sha256(twin) != files.sha256(path):
                raise UserError(f"{twin} and {path} differ, and either could be {pattern}. Remove one.")
        return [path for _, path in sorted(by_name.items())]

    def find(self, *patterns: str) -> Path | None:
        """The file of the first pattern that has one."""
        return next((path for pattern in patterns for path in self.find_all(pattern)), None)

    def names(self, depth: int) -> list[str]:
        """The paths of the files in the task's folder, of up to `depth` parts. A file stands for itself."""
        if not self.home.is_dir():
            return [self.home.name] if self.home.exists() else []
        return sorted(str(name) for name, _ in self._walk(self.home, PurePosixPath(), depth - 1))

    def used(self, path: Path, name: str | None = None) -> Path:
        """Notes a file that a reader found by itself."""
        self._used[PurePosixPath(name or path.name)] = path
        return path

    def hashes(self) -> dict[str, str]:
        """SHA-256 of each file handed out so far."""
        return {str(name): files.sha256(path) for name, path in sorted(self._used.items())}

    def _existing(self, folder: Path, name: str) -> Path | None:
        stem, _, suffix = name.rpartition(".")
        for path in (folder / name, folder / f"{name}.gz", folder / f"{stem}.{suffix.upper()}"):
            if path.exists() and not path.is_dir():
                self._used[PurePosixPath(name)] = path
                return path
        return None

    @cached_property
    def _loose(self) -> _Index:
        if not self.root.is_dir():
            is_one_archive = is_archive(self.root) and self.root.exists()
            return dict(self._walk(unpacked(self.root), PurePosixPath())) if is_one_archive else {}
        if self.home == self.root:
            return dict(self._walk(self.root, PurePosixPath()))
        folders = [name for name in self._homes if (self.root / name).is_dir()]
        return dict(entry for name in folders for entry in self._walk(self.root / name, PurePosixPath(name)))

    @cached_property
    def _archived(self) -> _Index:
        found: _Index = {}
        level = self._loose
        for _ in range(2):  # WikiANN is an archive of archives.
            archives = {path for pattern in self._archives for path in _matching(level, pattern).values()}
            level = {}
            for archive in sorted(archives):
                level.update(self._walk(unpacked(archive), PurePosixPath()))
            found.update(level)
        return found

    def _walk(
        self, folder: Path, prefix: PurePosixPath, depth: int = _MAX_DEPTH
    ) -> Iterator[tuple[PurePosixPath, Path]]:
        for path in folder.iterdir():
            if path.name.startswith((".", "__MACOSX")):
                continue
            if not path.is_dir():
                yield prefix / path.name, path
            elif path.name not in self._others and len(prefix.parts) < depth:
                with contextlib.suppress(PermissionError):  # A disk's lost+found, say.
                    yield from () if _is_run(path) else self._walk(path, prefix / path.name, depth)


def _is_run(folder: Path) -> bool:
    """Its predictions are named like test sets."""
    return (folder / "config.gin").exists() and (folder / "records").is_dir()


def _matching(index: _Index, pattern: str) -> _Index:
    """A file that was gzipped, or has its extension in capitals, answers to its plain name."""
    # Hundreds of languages are each looked for among thousands of files, and `match` is slow.
    fixed = [] if "[" in pattern else [part.lower() for part in re.split(r"[*?/]", pattern)]
    index = {name: path for name, path in index.items() if all(map(str(name).lower().__contains__, fixed))}
    exact = {name: path for name, path in index.items() if name.match(pattern)}
    plain = ((_plain(name), name, path) for name, path in index.items())
    return exact | {new: path for new, name, path in plain if new != name and new not in exact and new.match(pattern)}


def _plain(name: PurePosixPath) -> PurePosixPath:
    name = name.with_suffix("") if name.suffix.lower() == ".gz" and not is_archive(Path(name)) else name
    return name if name.suffix == name.suffix.lower() else name.with_suffix(name.suffix.lower())
