"""An object in a process of its own, so that each side has its own memory, threads and imports."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Self

_held: Any = None


class Process:
    """`kind` is module.Class. `environment` is set before that module is imported. Only a call waits for it."""

    def __init__(self, kind: str, *arguments: Any, environment: dict[str, str] | None = None) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._created = self._pool.submit(_create, kind, arguments, environment or {})

    def call(self, method: str, *arguments: Any) -> Any:
        self._created.result()
        return self._pool.submit(_call, method, arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)


def _create(kind: str, arguments: tuple[Any, ...], environment: dict[str, str]) -> None:
    global _held
    os.environ.update(environment)
    module, name = kind.split(".")
    _held = getattr(importlib.import_module(module), name)(*arguments)


def _call(method: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(_held, method)(*arguments)
