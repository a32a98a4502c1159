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
        if shapes not in self:
            thread = ThreadPoolExecutor(1, "compile")
            self._programs[_key(shapes)] = thread.submit(lambda: self._function.lower(*abstract_inputs).compile())
            thread.shutdown(wait=False)

    def wait(self) -> None:
        wait(self._programs.values())

    def __contains__(self, shapes: Shapes) -> bool:
        return _key(shapes) in self._programs

    def __getitem__(self, shapes: Shapes) -> Any:
        return self._programs[_key(shapes)].result()


def _key(shapes: Shapes) -> frozenset[Any]:
    return frozenset(shapes.items())
