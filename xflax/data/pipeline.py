"""Assembles a plan's batches ahead of the train step, with tf.data where TensorFlow is installed."""

import importlib.util
import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from xflax import files
from xflax.data.packing import NumpyBatch
from xflax.data.share import WHOLE, Share

# Passing an element through tf.data costs several times what assembling a small step does.
_STEPS_PER_ELEMENT, _PREFETCHED_ELEMENTS = 32, 2


class Plan(Protocol):
    steps: int
    # The tokens of an average step, padding included.
    mean_tokens: float

    def shapes(self) -> list[dict[str, tuple[int, int]]]:
        """The global shapes of the int32 columns, for each batch shape that the plan expects, in order of first use."""

    @property
    def padding_share(self) -> float: ...

    def batch(self, step: int, share: Share = ...) -> NumpyBatch: ...


def import_tensorflow() -> Any:
    """TensorFlow, kept off the accelerators that JAX owns and away from cloud metadata."""
    if not files.uses_buckets():  # On a cloud VM, the credentials for a bucket come from that metadata.
        os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow as tf

    for kind in ("GPU", "TPU"):
        try:
            tf.config.set_visible_devices([], kind)
        except RuntimeError:
            break  # The caller's program already uses TensorFlow and has chosen its devices.
    return tf


def batches(
    plan: Plan, first_step: int = 0, share: Share = WHOLE, *, platform: str | None = None
) -> Iterator[NumpyBatch]:
    """This host's share of each batch, from `first_step` to the end of the plan.

    A step on the `platform` "cpu" leaves no core free to work ahead, so it is spared TensorFlow's memory.
    """
    steps = range(first_step, plan.steps)
    if not steps or platform == "cpu" or importlib.util.find_spec("tensorflow") is None:
        yield from (plan.batch(step, share) for step in steps)
        return
    tf = import_tensorflow()
    names = list(plan.batch(first_step, share))

    def assembled(start: np.int64) -> tuple[np.ndarray, np.ndarray]:
        """Every column of some steps end to end, and the columns' shapes by step."""
        numbers = range(int(start), min(int(start) + _STEPS_PER_ELEMENT, steps.stop))
        columns = [column for step in numbers for column in plan.batch(step, share).values()]
        shapes = np.array([column.shape for column in columns], np.int32).reshape(len(numbers), len(names), -1)
        return np.concatenate(columns, axis=None), shapes

    dataset = tf.data.Dataset.range(steps.start, steps.stop, _STEPS_PER_ELEMENT)
    dataset = dataset.map(lambda start: tf.numpy_function(assembled, [start], [tf.int32] * 2, stateful=False))
    for values, shapes in dataset.prefetch(_PREFETCHED_ELEMENTS).as_numpy_iterator():
        columns = iter(np.split(values, shapes.prod(-1).cumsum()[:-1]))
        for step_shapes in shapes.tolist():
            yield {name: next(columns).reshape(shape) for name, shape in zip(names, step_shapes, strict=True)}
