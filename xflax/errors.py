"""The errors that are no fault of the program, and how commands report them."""

import argparse
import difflib
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from xflax.progress import show_notes

# EX_TEMPFAIL: the same command, repeated later, resumes.
TRY_AGAIN = 75
# The HTTP statuses of a failure that passes.
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_MOST_LISTED = 50
# What gcsfs and Google's libraries raise when they get no answer, by package and class. ProxyError is gcsfs's 502.
_NO_ANSWER = {
    ("aiohttp", "ClientConnectionError"),
    ("aiohttp", "ClientPayloadError"),
    ("fsspec", "FSTimeoutError"),
    ("google", "TransportError"),
    ("requests", "ProxyError"),
}
# TensorStore raises ValueError, whatever the cause.
_TENSORSTORE_GAVE_UP = re.compile(r"All \d+ retry attempts failed|^(UNAVAILABLE|DEADLINE_EXCEEDED): ")


class UserError(ValueError):
    """Bad input or settings. The command line prints the message alone and exits with 2."""


class StorageError(OSError):
    """Something cannot be written. Going on with other work would only lose that too."""


class Outage(OSError):
    """A service fails for now. Nothing is wrong with the command, which exits with TRY_AGAIN."""


class BucketOutage(Outage, StorageError):
    """Cloud Storage fails for now, and with it all other work."""

    @classmethod
    def because(cls, cause: str) -> "BucketOutage":
        return cls(f"Cloud Storage is out of reach for now: {cause}. The same command resumes; try it again later.")


class Preempted(BaseException):
    """SIGTERM, SIGINT or SIGHUP arrived. Like KeyboardInterrupt, it passes through `except Exception`.

    One that is raised in place of another keeps that one's signal.
    """

    def __init__(self, note: str = "", number: int | None = None) -> None:
        super().__init__(note)
        earlier = sys.exception()
        self.number: int = number or (earlier.number if isinstance(earlier, Preempted) else signal.SIGTERM)


def error_at(path: object, line: int, cause: str) -> UserError:
    return UserError(f"{path}, line {line}: {cause}")


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: its nearest match, or all the choices."""
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, cutoff=0.75)
    # difflib counts two swapped letters as no nearer than a wrong one.
    nearest = sorted(close, key=lambda choice: sorted(choice) != sorted(name))
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


def abridged(codes: Sequence[str]) -> str:
    """Languages, of which a benchmark may have hundreds."""
    return " ".join(codes) if len(codes) <= _MOST_LISTED else f"{' '.join(codes[:8])} and {len(codes) - 8} more"


def excerpt(text: str, length: int = 60) -> str:
    """A user's text, quoted and shortened for a message."""
    return repr(text if len(text) <= length else text[:length] + "…")


def outage_behind(error: BaseException) -> Outage | None:
    """The outage that an error comes from, in whatever words libraries and callers have put it since."""
    for cause in _chain(error):
        if isinstance(cause, Outage):
            return cause
        if _is_passing(cause):
            words = str(cause).partition("\n")[0].partition(" [source locations")[0][:300].rstrip(".")
            return BucketOutage.because(words or type(cause).__name__)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while isinstance(error, Exception) and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_passing(error: BaseException) -> bool:
    """By names, since importing those libraries would slow every command."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    if kinds & {("gcsfs", "HttpError"), ("google", "GoogleAPICallError")}:
        return int(getattr(error, "code", None) or 0) in PASSING_STATUSES
    return bool(kinds & _NO_ANSWER or (type(error) is ValueError and _TENSORSTORE_GAVE_UP.search(str(error))))


def outcome_of(error: BaseException) -> tuple[int, str] | None:
    """The exit status and the one message of an error that is no fault of the program."""
    if isinstance(error, Preempted):
        cause = "Interrupted" if error.number == signal.SIGINT else f"Stopped by {signal.Signals(error.number).name}"
        return 128 + error.number, f"{cause}. {str(error) or 'The same command resumes.'}"
    if isinstance(error, KeyboardInterrupt):
        return 130, "Interrupted."
    if outage := outage_behind(error):
        return TRY_AGAIN, f"error: {outage}"
    if type(error).__module__.partition(".")[0] == "gcsfs":
        return 2, f"error: Cloud Storage answered: {error}. Check the gs:// paths and your credentials."
    return (2, f"error: {error}") if isinstance(error, UserError | OSError) else None


def run_command(command: Callable[[argparse.Namespace], int], arguments: argparse.Namespace) -> int:
    """A command's exit status. What the user can mend gets one message and no traceback."""
    show_notes()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results hold any script, whatever the locale can encode.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs a traceback for each error that it then raises.
    try:
        return command(arguments)
    except BrokenPipeError:
        return 141  # The reader, such as `head`, has all that it wants.
    except BaseException as error:
        if (outcome := outcome_of(error)) is None:
            raise
        try:
            print(outcome[1], file=sys.stderr, flush=True)
        except OSError:  # The terminal is gone. Python would fail to flush at exit, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        return outcome[0]
