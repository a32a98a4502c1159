"""Why one address did not give its file. Each text is a cause, to stand after the address."""

from xflax.errors import PASSING_STATUSES


class SourceError(Exception):
    """Another source may still have the file."""


class DeadError(SourceError):
    """Trying again would not help."""


class ForbiddenError(DeadError):
    """XFLAX_OFFLINE is set."""


class UnavailableError(SourceError):
    """Trying again later may help."""


class SlowError(UnavailableError):
    """It was left for another source, and would get there in the end."""


def error_of_status(status: int, reason: str) -> SourceError:
    kind = UnavailableError if status in PASSING_STATUSES else DeadError
    return kind(f"the server answers {status} {reason}".rstrip())
