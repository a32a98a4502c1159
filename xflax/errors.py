"""The error that stands for a user's mistake, and how commands report it."""

import argparse
import difflib
import io
import logging
import sys
from collections.abc import Callable, Iterable

from xflax.progress import show_notes

# EX_TEMPFAIL: the same command, repeated later, resumes.
TRY_AGAIN = 75


class UserError(ValueError):
    """Bad input or settings. The command line prints the message alone and exits with 2."""


class StorageError(OSError):
    """Something cannot be written. Going on with other work would only lose that too."""


class Outage(OSError):
    """A service fails for now. Nothing is wrong with the command, which exits with TRY_AGAIN."""


class Preempted(BaseException):
    """SIGTERM arrived. Like KeyboardInterrupt, it passes through `except Exception`."""


def error_at(path: object, line: int, cause: str) -> UserError:
    return UserError(f"{path}, line {line}: {cause}")


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: its nearest match, or all the choices."""
    choices = sorted(known)
    close = difflib.get_close_matches(name, choices, cutoff=0.75)
    # difflib counts two swapped letters as no nearer than a wrong one.
    nearest = sorted(close, key=lambda choice: sorted(choice) != sorted(name))
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(choices)}."


def excerpt(text: str, length: int = 60) -> str:
    """A user's text, quoted and shortened for a message."""
    return repr(text if len(text) <= length else text[:length] + "…")


def outcome_of(error: BaseException) -> tuple[int, str] | None:
    """The exit status and the one message of an error that is no fault of the program."""
    if isinstance(error, Preempted):
        return 143, f"Stopped by SIGTERM. {str(error) or 'The same command resumes.'}"
    if isinstance(error, KeyboardInterrupt):
        return 130, "Interrupted."
    if isinstance(error, Outage):
        return TRY_AGAIN, f"error: {error}"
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
        print(outcome[1], file=sys.stderr)
        return outcome[0]
