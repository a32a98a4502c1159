"""Downloads that resume, retry, and are checked before they get their name."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from xflax import files
from xflax.data.archives import is_archive, unpacked
from xflax.errors import PASSING_STATUSES, Outage, UserError
from xflax.progress import log, progress_bar

# The factor of urllib3's waits between tries, and the longest wait, even if the server asks for more.
RETRY_SECONDS = (1, 30)
_RETRIES = 2
_CONNECT_SECONDS, _SILENCE_SECONDS = 5, 30
# A cut loses the block that it falls in.
_BLOCK_BYTES = 1 << 13


@dataclass(frozen=True)
class Remote:
    """`path` is the file's place in the downloads folder and on a mirror."""

    path: str
    url: str
    sha256: str | None = None


class DownloadError(UserError):
    """A file could not be had, and trying again later would not help. Where it may, the error is an Outage."""


class OfflineError(DownloadError):
    """A file is not here, and XFLAX_OFFLINE forbids fetching it."""


class _Dead(Exception):
    """Trying again would not help."""


class _Unavailable(Exception):
    """Trying again later may help."""


class _Cut(_Unavailable):
    """The reply began, so urllib3 has not tried again."""


@contextlib.contextmanager
def taking_turns() -> Iterator[None]:
    """Runs that start together prepare data one after another, and the later ones find the work done."""
    path = files.cache_folder("downloads") / ".lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("Waiting for another xflax process that is preparing data.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # Some file systems, such as Lustre by default, have no locks.
        yield


def fetch(remote: Remote, folder: Path, mirror: str | None = None) -> str:
    """Makes sure that `folder` holds the file, and gives its SHA-256. With a mirror, no other host is asked."""
    target = folder / remote.path
    if target.exists():
        digest = files.sha256(target)
        if fault := _fault(remote, target, digest):
            raise DownloadError(f"{target}: {fault}. Delete it to download it again.")
        return digest
    if mirror is None and os.environ.get("XFLAX_OFFLINE", "0") not in ("", "0"):
        raise OfflineError(f"XFLAX_OFFLINE is set, so {target.name} is not downloaded. {_remedy(remote, target)}")
    source = remote.url if mirror is None else f"{mirror.rstrip('/')}/{remote.path}"
    # It has the file's own name, which says whether it is an archive.
    partial = target.parent / ".partial" / target.name
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        digest = _fetch_checked(remote, source, partial)
    except _Dead as error:
        raise DownloadError(f"Cannot download {_shown(source)}: {error}. {_remedy(remote, target)}") from None
    except _Unavailable as error:
        cause = f"Cannot download {_shown(source)}: {error}"
        raise Outage(f"{cause}. Try again later. If it lasts: {_remedy(remote, target)}") from None
    partial.replace(target)
    _discard(partial)
    return digest


def _fetch_checked(remote: Remote, source: str, partial: Path) -> str:
    # Bytes may go wrong once on the way. Wrong twice, they are wrong at the source.
    for _ in range(2):
        if source.startswith(("http://", "https://")):
            _download(source, partial)
        else:
            _copy(source, partial)
        digest = files.sha256(partial)
        if not (fault := _fault(remote, partial, digest)):
            return digest
        _discard(partial)
    raise _Dead(fault)


def _fault(remote: Remote, path: Path, digest: str) -> str | None:
    if remote.sha256 is not None:
        return None if digest == remote.sha256 else f"its SHA-256 is {digest}, not the published {remote.sha256}"
    with path.open("rb") as file:
        opening = file.read(256).lstrip().lower()
    if not opening or opening.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "it is a web page, not the data" if opening else "it is empty"
    if is_archive(path):
        try:
            unpacked(path)
        except UserError as error:
            return str(error).removeprefix(f"{path}: ").removesuffix(" Download it again.").rstrip(".")
    return None


def _copy(source: str, partial: Path) -> None:
    path = files.as_path(unquote(urlsplit(source).path) if source.startswith("file://") else source)
    if not path.exists():
        raise _Dead("no such file")
    files.copy_file(path, partial)


def _download(url: str, partial: Path) -> None:
    """urllib3 tries each request again. A cut reply is resumed for as long as that gets further."""
    factor, longest = RETRY_SECONDS
    retry = Retry(
        _RETRIES,
        other=0,
        status_forcelist=PASSING_STATUSES,
        raise_on_status=False,
        backoff_factor=factor,
        retry_after_max=longest,
    )
    furthest, stalls = _size(partial), 0
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        while True:
            try:
                return _request(session, url, partial)
            except _Cut as error:
                stalls = 0 if _size(partial) > furthest else stalls + 1
                furthest = max(furthest, _size(partial))
                if stalls > _RETRIES:
                    raise
                log.info(f"{partial.name}: {error}; trying again.")


def _request(session: requests.Session, url: str, partial: Path) -> None:
    have, version_file = _size(partial), _version_file(partial)
    version = version_file.read_text() if version_file.exists() else ""
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version and not version.startswith("W/"):  # A weak ETag never matches in If-Range.
            # A file that has changed since then comes whole, and is not joined to its old start.
            headers["If-Range"] = version
    try:
        with session.get(url, headers=headers, stream=True, timeout=(_CONNECT_SECONDS, _SILENCE_SECONDS)) as reply:
            resumed = reply.status_code == 206
            is_misplaced = not reply.headers.get("Content-Range", "").startswith(f"bytes {have}-")
            has_changed = version.startswith("W/") and _version_of(reply) != version
            if reply.status_code == 416 or (resumed and (is_misplaced or has_changed)):
                _discard(partial)
                raise _Cut("the server cannot resume")
            if not reply.ok:
                kind = _Unavailable if reply.status_code in PASSING_STATUSES else _Dead
                raise kind(f"the server answers {reply.status_code} {reply.reason}")
            if not resumed:
                files.write_text(version_file, _version_of(reply))
            try:
                _save(reply, partial, have if resumed else 0)
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                raise _Cut("the connection was cut") from None
    except requests.Timeout:
        raise _Unavailable("the server does not answer") from None
    except requests.exceptions.SSLError:
        raise _Dead("no secure connection could be made; the server's certificate may be invalid") from None
    except requests.ConnectionError:
        raise _Unavailable("the server cannot be reached") from None
    except requests.RequestException as error:
        raise _Dead(f"the request failed ({type(error).__name__})") from None


def _version_of(reply: requests.Response) -> str:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified") or ""


def _save(reply: requests.Response, partial: Path, start: int) -> None:
    length = reply.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    with (
        partial.open("ab" if start else "wb") as file,
        progress_bar(partial.name, total, "B", unit_scale=True, initial=start) as bar,
    ):
        for block in reply.iter_content(_BLOCK_BYTES):
            file.write(block)
            bar.update(len(block))


def _remedy(remote: Remote, target: Path) -> str:
    return (
        f"Get {PurePosixPath(remote.path).name} another way (its home is {remote.url}), save it as {target} and "
        f"repeat the command. Or name a mirror that holds {remote.path} (--mirror, or Data.mirror in a run), or "
        "convert a copy that you trust with `xflax data get TASK --from PATH`."
    )


def _shown(source: str) -> str:
    """Without any user name and password."""
    parts = urlsplit(source)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _version_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")


def _discard(partial: Path) -> None:
    partial.unlink(missing_ok=True)
    _version_file(partial).unlink(missing_ok=True)
