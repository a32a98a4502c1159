"""SIGTERM, Ctrl-C and SIGHUP. They stop a run at once, but in training the hosts agree on a step and save first."""

import collections
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

from xflax.errors import Preempted
from xflax.runtime import hosts

if TYPE_CHECKING:
    from xflax.runtime.layout import Layout

# What a host votes for. The highest vote holds for all. To stop, it adds its signal's number to the last.
_GO_ON, _SAVE, _STOP = range(3)
# A wrapper such as `timeout` may pass on a Ctrl-C that has already reached the whole process group.
_ECHO_SECONDS = 0.1


@dataclass
class _State:
    # The first signal that came.
    number: int | None = None
    is_deferred: bool = False


_state = _State()


@contextlib.contextmanager
def handling_sigterm() -> Iterator[None]:
    """Turns SIGTERM into the exception Preempted, and likewise SIGINT and SIGHUP unless they are ignored, as by nohup.

    A second SIGINT ends the process as a kill would.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    has_raised, interrupted_at = False, None

    def handle(number: int, frame: Any) -> None:
        nonlocal has_raised, interrupted_at
        if number == signal.SIGINT and interrupted_at is None:
            interrupted_at = time.monotonic()
            _say("\nStopping. A second Ctrl-C does not wait for a save.\n")
        elif number == signal.SIGINT and interrupted_at and time.monotonic() - interrupted_at > _ECHO_SECONDS:
            _say("\nInterrupted. The same command resumes from the last finished checkpoint.\n")
            os._exit(128 + number)
        if _state.number is None:
            _state.number = number
            if not _state.is_deferred:
                has_raised = True
                raise Preempted(number=number)

    heeded = [number for number in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handle) for number in (signal.SIGTERM, *heeded)}
    try:
        with contextlib.redirect_stderr(_Dispensable(sys.stderr)):  # type: ignore[type-var]
            yield
    except Exception:
        if has_raised:  # A library that was interrupted may report that as an error of its own.
            raise Preempted(number=_state.number) from None
        raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _state.number = None


def _say(text: str) -> None:
    """Without Python's buffer, which the code that a signal interrupts may be using."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode())


class _Dispensable:
    """SIGHUP takes the terminal away, and Ctrl-C ends `| tee`. A note that nobody can read must not stop the save."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Inside, a signal acts only through Votes, or when all hosts have reached the end."""
    was_deferred, _state.is_deferred = _state.is_deferred, True
    try:
        yield
        if not was_deferred:
            hosts.gather(None)
    finally:
        _state.is_deferred = was_deferred
    check()


def check() -> None:
    if _state.number and not _state.is_deferred:
        raise Preempted(number=_state.number)


class Votes:
    """One decision for all hosts at each turn of a loop, although their clocks and signals differ."""

    def __init__(self, layout: "Layout") -> None:
        self._layout = layout
        self._cast: collections.deque[Any] = collections.deque()

    def decide(self, wants_save: bool = False) -> bool:
        """Whether to save now. Raises Preempted if a host has had a signal."""
        decision = self._tally(_STOP + _state.number if _state.number else _SAVE if wants_save else _GO_ON)
        if decision > _STOP:
            raise Preempted(number=decision - _STOP)
        return decision == _SAVE

    def stop_if_asked(self) -> None:
        check()
        if _state.is_deferred:
            self.decide()

    def _tally(self, vote: int) -> int:
        if hosts.count() == 1:
            return vote
        self._cast.append(self._layout.highest(vote))
        if len(self._cast) <= self._layout.lag:
            return _GO_ON
        decision = int(self._cast.popleft())
        if decision != _GO_ON:
            self._cast.clear()  # Those still on their way ask for the same.
        return decision
