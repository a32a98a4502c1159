"""A task or cell that fails while the others go on."""

import traceback
from dataclasses import dataclass

from xflax.errors import StorageError, UserError
from xflax.progress import log
from xflax.runtime import hosts


@dataclass(frozen=True)
class Failure:
    # One line, for the results.
    cause: str
    # Empty if the program is not at fault.
    trace: str = ""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, UserError | OSError):
            return cls(str(error))
        return cls(repr(error), "".join(traceback.format_exception(error)))

    def note(self, name: str, others: str) -> str:
        """Logs it, and gives its cause."""
        log.error(f"{name} failed; going on with the other {others}. {self.trace or self.cause}")
        return self.cause


def can_go_on(name: str, error: Exception) -> bool:
    if isinstance(error, StorageError):
        return False
    return hosts.count() == 1 or (isinstance(error, UserError) and hosts.all_failed_alike(name, str(error)))
