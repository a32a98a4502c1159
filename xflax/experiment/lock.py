"""One run at a time in a folder, on a local disk, a shared file system or a bucket.

flock keeps out this machine's other runs, but buckets lack it and some shared file systems apply it to
one machine only. So the run also holds a lease: the highest-numbered file in .lease/, created only if
absent and rewritten every few seconds. One that stops changing is taken over; no clocks are compared.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from xflax import files
from xflax.errors import StorageError, UserError
from xflax.progress import log

RENEW_SECONDS, EXPIRY_SECONDS = 3.0, 30.0
_FORMAT = 1

# Its number, and the run that holds it.
Lease = tuple[int | None, str]


class Lock:
    def __init__(self, root: Path) -> None:
        self._root, self._leases = root, root / ".lease"
        self._owner = {"format": _FORMAT, "run": uuid.uuid4().hex, "host": socket.gethostname(), "flock": ""}
        self._number: int | None = None
        self._is_released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._held = contextlib.ExitStack()

    def acquire(self) -> None:
        try:
            with files.writing(self._root):
                self._owner["flock"] = self._held.enter_context(self._flock())
                self._take_lease()
        except BaseException:
            self.release()
            raise
        self._renewer.start()

    def check(self) -> None:
        """A run that stalled for longer than its lease must not write again."""
        if self._number is not None and not self._is_mine():
            raise StorageError(f"Another run has taken over {self._root} while this one stalled, so this one stops.")

    def lend(self) -> Lease:
        return self._number, str(self._owner["run"])

    def borrow(self, lease: Lease) -> None:
        """In a worker of the process that holds the lock, makes `check` answer for that one."""
        self._number, self._owner["run"] = lease

    def release(self) -> None:
        self._is_released.set()
        if self._renewer.is_alive():
            self._renewer.join(EXPIRY_SECONDS)
        with contextlib.suppress(Exception):  # A lease that cannot be removed expires.
            if self._number is not None and self._is_mine():
                (self._leases / str(self._number)).unlink()
        self._held.close()

    @contextlib.contextmanager
    def _flock(self) -> Iterator[str]:
        """Yields what names this lock on this machine, or nothing if the file system has no locks."""
        path = self._root / ".lock"
        if files.is_remote(self._root):
            path = files.cache_folder("locks") / hashlib.sha256(str(self._root).encode()).hexdigest()
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            boot, status = Path("/proc/sys/kernel/random/boot_id"), os.fstat(file.fileno())
            machine = boot.read_text().strip() if boot.exists() else socket.gethostname()
            name = f"{machine} {status.st_dev} {status.st_ino}"
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._in_use() from None
            except OSError:
                name = ""
            yield name

    def _take_lease(self) -> None:
        last, content = self._newest()
        owner = _parsed(content)
        # The system frees a flock however its process ends, so a lease under the one that we hold is dead.
        if content is not None and not (self._owner["flock"] and owner.get("flock") == self._owner["flock"]):
            log.info(f"Waiting up to {EXPIRY_SECONDS:.0f} s to see whether the last run in {self._root} is alive.")
            deadline = time.monotonic() + EXPIRY_SECONDS
            while time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 3)
                now = self._newest()
                if now[1] is None:
                    break
                if now != (last, content):
                    raise self._in_use(_parsed(now[1]).get("host"))
        self._number = last + 1
        # Its content tells whose it is: an upload whose reply was lost is sent again, and then finds itself there.
        files.create(self._leases / str(self._number), self._content())
        if not self._is_mine():
            raise self._in_use()
        files.remove_partials(self._leases)
        for number in self._numbers():
            if number < self._number:
                (self._leases / str(number)).unlink(missing_ok=True)

    def _renew(self) -> None:
        while not self._is_released.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # The run's own writes report a full disk or a lost bucket.
                if not self._is_mine():
                    return
                files.write_bytes(self._leases / str(self._number), self._content())

    def _is_mine(self) -> bool:
        number, content = self._newest()
        return number == self._number and _parsed(content).get("run") == self._owner["run"]

    def _newest(self) -> tuple[int, bytes | None]:
        # An object that is replaced while it is read seems to be missing, so look again.
        for _ in range(3):
            with contextlib.suppress(FileNotFoundError):
                if not (numbers := self._numbers()):
                    break
                return max(numbers), files.read_bytes(self._leases / str(max(numbers)))
        return 0, None

    def _numbers(self) -> list[int]:
        try:
            return [int(path.name) for path in self._leases.iterdir() if path.name.isdecimal()]
        except FileNotFoundError:
            return []

    def _content(self) -> bytes:
        return json.dumps({**self._owner, "renewed": time.time()}).encode()

    def _in_use(self, host: str | None = None) -> UserError:
        where = f", on {host}," if host else ""
        return UserError(f"Another run{where} is writing to {self._root}. Stop it, or use another --out.")


def _parsed(content: bytes | None) -> dict[str, str]:
    try:
        return json.loads(content or b"{}")
    except ValueError:  # Its run died while creating it.
        return {}
