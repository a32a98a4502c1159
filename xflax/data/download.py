"""Downloads from one address, checked before they get their name."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from xflax import files
from xflax.data import http_file
from xflax.data.archives import is_archive, unpacked
from xflax.data.hub_file import SCHEME, HubFile
from xflax.data.source_faults import DeadError, ForbiddenError, SourceError, UnavailableError
from xflax.errors import Outage, UserError
from xflax.progress import log

# The factor of the waits between tries, and the longest wait, even if the server asks for more.
RETRY_SECONDS = (1, 30)
_WEB = ("http://", "https://")
_OPENING_BYTES = 256


@dataclass(frozen=True)
class Remote:
    """`path` is the file's place in the downloads folder and on a mirror."""

    path: str
    url: str
    sha256: str | None = None

    def address(self, mirror: str | None) -> str:
        """With a mirror, no other host is asked."""
        return self.url if mirror is None else f"{mirror.rstrip('/')}/{self.path}"


class DownloadError(UserError):
    """A file could not be had, and trying again later would not help. Where it may, the error is an Outage."""


class OfflineError(DownloadError):
    """A file is not here, and XFLAX_OFFLINE forbids fetching it."""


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


def is_offline() -> bool:
    return os.environ.get("XFLAX_OFFLINE", "0") not in ("", "0")


def fetch(remote: Remote, folder: Path, mirror: str | None = None) -> str:
    """Makes sure that `folder` holds a file that has one source, and gives its SHA-256."""
    try:
        return obtain(remote, folder, mirror, patient=True)
    except SourceError as error:
        raise failure({shown(remote.address(mirror)): error}, [remote], folder) from None


def obtain(remote: Remote, folder: Path, mirror: str | None, *, patient: bool) -> str:
    """As `fetch`, but it raises SourceError. Unless `patient`, a slow server or a wrong file gets no second try."""
    target = folder / remote.path
    if target.exists():
        digest = files.sha256(target)
        if fault := _fault(remote, target, digest):
            raise DeadError(f"{target} is in the way: {fault}. Delete it to download it again")
        return digest
    if mirror is None and is_offline():
        raise ForbiddenError("XFLAX_OFFLINE is set")
    # It has the file's own name, which says whether it is an archive.
    partial = target.parent / ".partial" / target.name
    partial.parent.mkdir(parents=True, exist_ok=True)
    # Bytes may go wrong once on the way. Wrong twice, they are wrong at the source.
    for _ in range(2 if patient else 1):
        address = _transfer(remote.address(mirror), partial, patient)
        digest = files.sha256(partial)
        if not (fault := _fault(remote, partial, digest)):
            files.write_text(_origin_file(target), f"{digest} {shown(address)}")
            partial.replace(target)
        http_file.discard(partial)
        if not fault:
            return digest
    raise DeadError(fault)


def origin_of(remote: Remote, folder: Path, digest: str) -> str:
    """The address that a file in `folder` came from, in this command or an earlier one."""
    record = _origin_file(folder / remote.path)
    recorded, _, address = record.read_text("utf-8").partition(" ") if record.exists() else ("", "", "")
    return address if recorded == digest else f"{remote.path}, found in the downloads folder"


def ask(address: str) -> None:
    """Raises SourceError unless the address seems to give a file. Only its first bytes are read."""
    if address.startswith(SCHEME):
        HubFile.at(address).ask()
        return
    opening = http_file.opening(address, _OPENING_BYTES) if address.startswith(_WEB) else _opening(_existing(address))
    if fault := _no_data(opening):
        raise DeadError(fault)


def failure(errors: Mapping[str, SourceError], wanted: Sequence[Remote], folder: Path) -> DownloadError | Outage:
    """The error for when each address has failed. `wanted` are the files that would do if they were in `folder`."""
    names = " and ".join(PurePosixPath(remote.path).name for remote in wanted)
    targets = " and ".join(str(folder / remote.path) for remote in wanted)
    remedy = (
        f"Get {names} another way (its home is {wanted[0].url}), save it as {targets} and repeat the command. Or "
        f"name a mirror that holds {' and '.join(remote.path for remote in wanted)} (--mirror, or Data.mirror in a "
        "run), or convert a copy that you trust with `xflax data get TASK --from PATH`."
    )
    if all(isinstance(error, ForbiddenError) for error in errors.values()):
        return OfflineError(f"XFLAX_OFFLINE is set, so {names} is not downloaded. {remedy}")
    causes = [f"{address}: {error}." for address, error in errors.items()]
    listed = " ".join(f"({number}) {cause}" for number, cause in enumerate(causes, 1))
    cause = f"Cannot download {names} from any source. {listed}" if causes[1:] else f"Cannot download {causes[0]}"
    if any(isinstance(error, UnavailableError) for error in errors.values()):
        return Outage(f"{cause} Try again later. If it lasts: {remedy}")
    return DownloadError(f"{cause} {remedy}")


def shown(address: str) -> str:
    """Without any user name and password."""
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if "@" in parts.netloc else address


def _transfer(address: str, partial: Path, patient: bool) -> str:
    """Gives the address, with the commit that a branch on the hub stood for."""
    if address.startswith(SCHEME):
        for attempt in range(http_file.RETRIES):
            with contextlib.suppress(UnavailableError):
                return HubFile.at(address).download(partial).address
            time.sleep(RETRY_SECONDS[0] * 2**attempt)
        return HubFile.at(address).download(partial).address
    if address.startswith(_WEB):
        http_file.download(address, partial, RETRY_SECONDS, patient=patient)
    else:
        files.copy_file(_existing(address), partial)
    return address


def _fault(remote: Remote, path: Path, digest: str) -> str | None:
    if digest == remote.sha256:
        return None
    if fault := _no_data(_opening(path)):
        return fault
    if remote.sha256 is not None:
        return f"its SHA-256 is {digest}, not the published {remote.sha256}"
    if is_archive(path):
        try:
            unpacked(path)
        except UserError as error:
            return str(error).removeprefix(f"{path}: ").removesuffix(" Download it again.").rstrip(".")
    return None


def _opening(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_OPENING_BYTES)


def _no_data(opening: bytes) -> str | None:
    if not opening:
        return "it is empty"
    is_page = opening.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!", b"<html", b"<head", b"<?xml"))
    return "it is a web page, not the data" if is_page else None


def _existing(address: str) -> Path:
    path = files.as_path(unquote(urlsplit(address).path) if address.startswith("file://") else address)
    if not path.exists():
        raise DeadError("no such file")
    return path


def _origin_file(target: Path) -> Path:
    return target.parent / ".origins" / target.name
