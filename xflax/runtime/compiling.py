"""Compiles a function for several shapes side by side, while the caller goes on with other work."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

Shapes = Mapping[str, tuple[int, ...]]


class Programs:
    """A jitted function's programs, each known by the shapes of its batch's columns."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._programs: dict[frozenset[Any], Future[Any]] = {}

    def start(self, shapes: Shapes, abstract_inputs: Sequence[Any]) -> None:
        """Returns at once. A failure is raised when the program is asked for."""
        if _key(shapes) not in self._programs:
            thread = ThreadPoolExecutor(1, "compile")
            self._programs[_key(shapes)] = thread.submit(lambda: self._function.lower(*abstract_inputs).compile())
            thread.shutdown(wait=False)

    def wait(self) -> None:
        wait(self._programs.values())

    def __getitem__(self, shapes: Shapes) -> Any:
        """If none was started for these shapes, the jitted function itself, which compiles when it is called."""
        program = self._programs.get(_key(shapes))
        return program.result() if program else self._function


def _key(shapes: Shapes) -> frozenset[Any]:
    return frozenset(shapes.items())
