"""Ends every host of a job when one fails or falls silent.

A host that waits in a collective cannot be interrupted, so threads watch the others and end the process.
"""

import contextlib
import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from xflax.errors import TRY_AGAIN, outcome_of
from xflax.runtime import hosts

# Called before the process is ended without unwinding, to give back what outlives it.
cleanups: list[Callable[[], None]] = []

_BEAT_SECONDS = 0.5
# After an error, a host that is silent for this long is taken to be its cause.
_SUSPECT_SECONDS = 5
_KEYS = "xflax/beat/"


def leave_now(status: int, message: str = "") -> NoReturn:
    """Skips JAX's exit handler, which would wait for hosts that are gone."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        print(message, end="\n" if message else "", file=sys.stderr, flush=True)
    os._exit(status)


class Watchdog:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._heard = dict.fromkeys(set(range(hosts.count())) - {hosts.number()}, time.monotonic())
        # By host, the exit status and message that it leaves with.
        self._endings: dict[int, tuple[int, str]] = {}
        self._ending: tuple[int, str] | None = None
        self._has_told, self._is_done = threading.Event(), threading.Event()
        self._leaving = threading.Lock()
        # A call to a frozen coordinator never returns, so another thread keeps the time.
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._beat, self._watch)]

    def __enter__(self) -> None:
        for thread in self._threads:
            thread.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self._is_done.set()
            self._threads[0].join(_SUSPECT_SECONDS)
            return
        self._leaving.acquire()
        self._leave(self._cause_of(error))

    def _beat(self) -> None:
        seen: dict[int, str] = {}
        for beat in itertools.count():
            ending = self._ending
            with contextlib.suppress(RuntimeError):  # Without a coordinator, everyone is silent.
                hosts.store().key_value_set(f"{_KEYS}{hosts.number()}", json.dumps([beat, ending]), True)
                if ending:
                    self._has_told.set()
                for key, value in hosts.store().key_value_dir_get(_KEYS):
                    host = int(key.removeprefix(_KEYS))
                    if host in self._heard and seen.get(host) != value:
                        seen[host], self._heard[host] = value, time.monotonic()
                        if theirs := json.loads(value)[1]:
                            self._endings[host] = tuple(theirs)
            if self._is_done.wait(_BEAT_SECONDS):
                return

    def _watch(self) -> None:
        while not self._is_done.wait(_BEAT_SECONDS):
            if ending := self._trouble(self._patience):
                time.sleep(_BEAT_SECONDS)  # The main thread may be on its way out, with the same news.
                self._leaving.acquire()
                with contextlib.suppress(OSError):
                    print(file=sys.stderr)  # Ends the line of a progress bar that is still open.
                self._leave(ending)

    def _trouble(self, patience: float) -> tuple[int, str] | None:
        if self._endings:
            return next(iter(self._endings.copy().values()))
        silent = [host for host, heard in sorted(self._heard.items()) if time.monotonic() - heard > patience]
        if not silent:
            return None
        cause = f"Host {silent[0]} of {hosts.count()} has died or cannot be reached, so all hosts stop."
        return TRY_AGAIN, f"error: {cause} The same command resumes from the last checkpoint."

    def _cause_of(self, error: BaseException) -> tuple[int, str]:
        """Collectives and saves fail obscurely when a host has gone, so first see whether all are there."""
        since = time.monotonic() + 2 * _BEAT_SECONDS
        while isinstance(error, Exception) and min(self._heard.values(), default=since) < since:
            if ending := self._trouble(_SUSPECT_SECONDS):
                return ending
            time.sleep(_BEAT_SECONDS / 5)
        trace = "".join(traceback.format_exception(error)).rstrip()
        return outcome_of(error) or (1, f"Host {hosts.number()} failed:\n{trace}")

    def _leave(self, ending: tuple[int, str]) -> NoReturn:
        self._ending = ending
        with contextlib.suppress(OSError):
            print(ending[1], file=sys.stderr, flush=True)
        cleaning = threading.Thread(target=lambda: [cleanup() for cleanup in cleanups], daemon=True)
        cleaning.start()
        self._has_told.wait(4 * _BEAT_SECONDS)
        cleaning.join(_SUSPECT_SECONDS)
        if hosts.is_first():
            # JAX aborts a host whose coordinator vanishes, so the others go first.
            while any(
                host not in self._endings and time.monotonic() - heard < _SUSPECT_SECONDS
                for host, heard in self._heard.items()
            ):
                time.sleep(_BEAT_SECONDS / 5)
            time.sleep(_BEAT_SECONDS)
        leave_now(ending[0])
