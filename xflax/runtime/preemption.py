"""SIGTERM. It stops a run at once, except in training, where the hosts agree on a step and save first."""

import collections
import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xflax.errors import Preempted
from xflax.runtime import hosts

if TYPE_CHECKING:
    from xflax.runtime.layout import Layout

# What a host votes for. The highest vote holds for all.
GO_ON, SAVE, STOP = range(3)


@dataclass
class _State:
    is_signalled: bool = False
    is_deferred: bool = False


_state = _State()


@contextlib.contextmanager
def handling_sigterm() -> Iterator[None]:
    """Turns SIGTERM into the exception Preempted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    has_raised = False

    def handle(number: int, frame: Any) -> None:
        nonlocal has_raised
        is_repeat, _state.is_signalled = _state.is_signalled, True
        if not is_repeat and not _state.is_deferred:
            has_raised = True
            raise Preempted

    earlier = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    except Exception:
        if has_raised:  # A library that was interrupted may report that as an error of its own.
            raise Preempted from None
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if earlier is None else earlier)
        _state.is_signalled = False


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Inside, SIGTERM acts only through Votes, or when all hosts have reached the end."""
    was_deferred, _state.is_deferred = _state.is_deferred, True
    try:
        yield
        if not was_deferred:
            hosts.gather(None)
    finally:
        _state.is_deferred = was_deferred
    check()


def check() -> None:
    if _state.is_signalled and not _state.is_deferred:
        raise Preempted


class Votes:
    """One decision for all hosts at each turn of a loop, although their clocks and signals differ."""

    def __init__(self, layout: "Layout") -> None:
        self._layout = layout
        self._cast: collections.deque[Any] = collections.deque()

    def decide(self, wants_save: bool = False) -> int:
        vote = STOP if _state.is_signalled else SAVE if wants_save else GO_ON
        if hosts.count() == 1:
            return vote
        self._cast.append(self._layout.highest(vote))
        if len(self._cast) <= self._layout.lag:
            return GO_ON
        decision = int(self._cast.popleft())
        if decision != GO_ON:
            self._cast.clear()  # Those still on their way ask for the same.
        return decision

    def stop_if_asked(self) -> None:
        check()
        if _state.is_deferred and self.decide() == STOP:
            raise Preempted
