"""Assembles a plan's batches ahead of the train step, with tf.data where TensorFlow is installed."""

import importlib.util
import os
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from xflax import files
from xflax.data.packing import NumpyBatch

_PREFETCHED_STEPS = 8


class Plan(Protocol):
    steps: int

    @property
    def padding_share(self) -> float: ...

    def batch(self, step: int, share: tuple[float, float] = ...) -> NumpyBatch: ...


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


def batches(plan: Plan, first_step: int = 0, share: tuple[float, float] = (0, 1)) -> Iterator[NumpyBatch]:
    """This host's share of each batch, from `first_step` to the end of the plan."""
    steps = range(first_step, plan.steps)
    if not steps or importlib.util.find_spec("tensorflow") is None:
        yield from (plan.batch(step, share) for step in steps)
        return
    tf = import_tensorflow()
    names = list(plan.batch(first_step, share))

    def assembled(step: np.int64) -> list[np.ndarray]:
        return list(plan.batch(int(step), share).values())

    dataset = tf.data.Dataset.range(steps.start, steps.stop)
    dataset = dataset.map(lambda step: tf.numpy_function(assembled, [step], [tf.int32] * len(names), stateful=False))
    for columns in dataset.prefetch(_PREFETCHED_STEPS).as_numpy_iterator():
        yield dict(zip(names, columns, strict=True))
