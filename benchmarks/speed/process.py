"""An object in a process of its own, so that each side has its own memory, threads and imports."""

import importlib
import multiprocessing
import os
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, Self


class Failure(Exception):
    """One side of a row gave no figure. The other rows go on."""


class Process:
    """`kind` is module.Class. `environment` is set before that module is imported."""

    def __init__(self, kind: str, environment: dict[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(kind, environment, theirs))
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: Any) -> None:
        """Returns once the process has the request, so that several can work at once."""
        self._asked = time.monotonic()
        try:
            self._connection.send((method, arguments))
        except OSError:
            raise Failure("its process has ended") from None

    def answer(self, timeout: float | None = None) -> Any:
        """`timeout` counts from the asking. A process that overruns it is ended, lest it disturb what is timed next."""
        if not self._connection.poll(timeout and max(self._asked + timeout - time.monotonic(), 0)):
            self.close()
            raise Failure(f"timed out after {timeout:g} s")
        try:
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise Failure("its process has ended") from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        self.ask(method, *arguments)
        return self.answer(timeout)

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _serve(kind: str, environment: dict[str, str], connection: Connection) -> None:
    os.environ.update(environment)
    module, name = kind.split(".")
    held = getattr(importlib.import_module(module), name)()
    while True:
        method, arguments = connection.recv()
        try:
            answer = getattr(held, method)(*arguments)
        except Exception as error:
            traceback.print_exc()
            answer = Failure(f"{type(error).__name__}: {error}".splitlines()[0][:200])
        connection.send(answer)
