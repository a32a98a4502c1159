"""Groups steps' batches into dispatches, and has them on the devices before they are needed."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xflax.data.packing import NumpyBatch
from xflax.runtime.layout import Layout

Item = TypeVar("Item")


class Dispatch(NamedTuple):
    steps: int
    # Of one step's columns, on all hosts together.
    shapes: dict[str, tuple[int, ...]]
    # What `TrainStep.program` takes after the state and the frozen weights.
    inputs: tuple[Any, ...]


def feed(
    batches: Iterable[NumpyBatch], step: int, most: int, is_stop: Callable[[int], bool], layout: Layout
) -> Generator[Dispatch, None, None]:
    """The batches after `step`, up to `most` of one shape together. No dispatch runs past a step that `is_stop`."""
    return ahead((_placed(group, most, layout) for group in _groups(batches, step, most, is_stop)), layout.lag)


def ahead(items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """The items, made by another thread that keeps `depth` of them ready. With 0, each is made when asked for."""
    if not depth:
        yield from items
        return
    thread = ThreadPoolExecutor(1, "feed")
    try:
        ready = [thread.submit(next, items, None) for _ in range(depth)]
        while (item := ready.pop(0).result()) is not None:
            ready.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)


def _groups(
    batches: Iterable[NumpyBatch], step: int, most: int, is_stop: Callable[[int], bool]
) -> Iterator[list[NumpyBatch]]:
    group: list[NumpyBatch] = []
    for end, batch in enumerate(batches, step + 1):
        if group and any(column.shape != group[0][name].shape for name, column in batch.items()):
            yield group
            group = []
        group.append(batch)
        if len(group) == most or is_stop(end):
            yield group
            group = []
    if group:
        yield group


def _placed(group: list[NumpyBatch], most: int, layout: Layout) -> Dispatch:
    if most == 1:
        batch = layout.place_batch(group[0])
        return Dispatch(1, {name: column.shape for name, column in batch.items()}, (batch,))
    # A short group is filled up with batches that are never read, so that one program serves every count.
    filled = group + group[:1] * (most - len(group))
    batches = layout.place_batch({name: np.array([each[name] for each in filled]) for name in group[0]}, by_step=True)
    count = layout.place(np.array(len(group), np.int32), layout.replicated)
    return Dispatch(len(group), {name: column.shape[1:] for name, column in batches.items()}, (batches, count))
