"""One file over HTTP: resumed when it is cut, and given up when it stalls or trickles."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry, exceptions

from xflax import files
from xflax.data.source_faults import DeadError, SlowError, UnavailableError, error_of_status
from xflax.errors import PASSING_STATUSES
from xflax.progress import log, progress_bar

RETRIES = 2
CONNECT_SECONDS, SILENCE_SECONDS = 5, 30
# A span of seconds, and the fewest bytes a second over it: while another source waits, and when none does.
HURRIED_PACE, PATIENT_PACE = (30, 32 << 10), (120, 256)
_BLOCK_BYTES = 1 << 16


class _CutError(UnavailableError):
    """The reply began, so urllib3 has not tried again."""


class _Pace:
    """It spans a file's requests, so that a server that sends a little of each is given up too."""

    def __init__(self, patient: bool) -> None:
        self.patient = patient
        self._span, self._least = PATIENT_PACE if patient else HURRIED_PACE
        self._since: float | None = None
        self._count = 0

    def add(self, count: int) -> None:
        now = time.monotonic()
        self._since = self._since or now
        self._count += count
        if (seconds := now - self._since) >= self._span:
            if (rate := self._count / seconds) < self._least:
                kind = UnavailableError if self.patient else SlowError
                raise kind(f"the server is too slow, at {rate:,.0f} bytes a second")
            self._since, self._count = now, 0


def download(url: str, partial: Path, waits: tuple[float, int], *, patient: bool) -> None:
    """urllib3 tries each request again. A cut reply is resumed for as long as that gets further."""
    retry = Retry(
        RETRIES,
        read=None if patient else 0,
        other=0,
        status_forcelist=PASSING_STATUSES,
        raise_on_status=False,
        backoff_factor=waits[0],
        retry_after_max=waits[1],
    )
    furthest, stalls, pace = _size(partial), 0, _Pace(patient)
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        while True:
            try:
                return _request(session, url, partial, pace)
            except _CutError as error:
                stalls = 0 if _size(partial) > furthest else stalls + 1
                furthest = max(furthest, _size(partial))
                if stalls > RETRIES:
                    raise
                log.info(f"{partial.name}: {error}; trying again.")


def opening(url: str, count: int) -> bytes:
    """Some of the file's first bytes, asked for once."""
    with requests.Session() as session, _reply(session, url, {"Range": f"bytes=0-{count - 1}"}) as reply:
        if not reply.ok:
            raise error_of_status(reply.status_code, reply.reason)
        return _next_block(reply, patient=False)[:count]


def discard(partial: Path) -> None:
    partial.unlink(missing_ok=True)
    _version_file(partial).unlink(missing_ok=True)


def _request(session: requests.Session, url: str, partial: Path, pace: _Pace) -> None:
    have, version_file = _size(partial), _version_file(partial)
    version = version_file.read_text() if version_file.exists() else ""
    headers = {}
    if have:
        headers["Range"] = f"bytes={have}-"
        if version and not version.startswith("W/"):  # A weak ETag never matches in If-Range.
            # A file that has changed since then comes whole, and is not joined to its old start.
            headers["If-Range"] = version
    with _reply(session, url, headers) as reply:
        resumed = reply.status_code == 206
        is_misplaced = not reply.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        has_changed = version.startswith("W/") and _version_of(reply) != version
        if reply.status_code == 416 or (resumed and (is_misplaced or has_changed)):
            discard(partial)
            raise _CutError("the server cannot resume")
        if not reply.ok:
            raise error_of_status(reply.status_code, reply.reason)
        if not resumed:
            files.write_text(version_file, _version_of(reply))
        _save(reply, partial, have if resumed else 0, pace)


@contextlib.contextmanager
def _reply(session: requests.Session, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
    headers = headers | {"Accept-Encoding": "identity"}
    try:
        reply = session.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, SILENCE_SECONDS))
    except requests.exceptions.SSLError:
        raise DeadError("no secure connection could be made; the server's certificate may be invalid") from None
    except (requests.Timeout, requests.ConnectionError) as error:
        # After urllib3's last try, requests takes silence for a failed connection.
        reason = getattr(error.args[0], "reason", None)
        is_silent = isinstance(error, requests.Timeout) or isinstance(reason, exceptions.ReadTimeoutError)
        raise UnavailableError("the server does not answer" if is_silent else "the server cannot be reached") from None
    except requests.RequestException as error:
        raise DeadError(f"the request failed ({type(error).__name__})") from None
    with reply:
        yield reply


def _save(reply: requests.Response, partial: Path, start: int, pace: _Pace) -> None:
    length = reply.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    with (
        partial.open("ab" if start else "wb") as file,
        progress_bar(partial.name, total, "B", unit_scale=True, initial=start) as bar,
    ):
        while block := _next_block(reply, pace.patient):
            file.write(block)
            bar.update(len(block))
            if file.tell() != total:
                pace.add(len(block))


def _next_block(reply: requests.Response, patient: bool) -> bytes:
    """Whatever has arrived. Waiting for a whole block would hide a trickle."""
    try:
        return reply.raw.read1(_BLOCK_BYTES, decode_content=True)
    except exceptions.ReadTimeoutError:
        raise (_CutError if patient else SlowError)("the server stopped sending") from None
    except exceptions.HTTPError:
        raise _CutError("the connection was cut") from None


def _version_of(reply: requests.Response) -> str:
    return reply.headers.get("ETag") or reply.headers.get("Last-Modified") or ""


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _version_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")
