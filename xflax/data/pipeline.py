"""A plan's batches in order: from tf.data where TensorFlow is installed, and the same from numpy elsewhere."""

import importlib.util
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from xflax.data.chunks import Columns, split, steps_per_chunk
from xflax.data.ops import NUMPY, TensorFlowOps
from xflax.data.packing import NumpyBatch
from xflax.data.plan import Plan
from xflax.data.share import WHOLE, Share

# A dataset holds its steps' shuffles as a tensor, so a long run is several datasets.
_STEPS_PER_DATASET = 2**16
_PREFETCHED_CHUNKS = 2


def import_tensorflow() -> Any:
    """TensorFlow, kept off the accelerators that JAX owns."""
    # oneDNN speeds up none of our operations, and logs an error on meeting int64.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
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

    The arrays are views of a chunk of steps, and may be read-only.
    A step on the `platform` "cpu" leaves no core free to work ahead, so it is spared TensorFlow's memory.
    """
    steps = range(first_step, plan.steps)
    in_numpy = not steps or platform == "cpu" or importlib.util.find_spec("tensorflow") is None
    for columns, shapes in (_numpy_chunks if in_numpy else _tf_data_chunks)(plan, steps, share):
        yield from split(columns, shapes)


def _numpy_chunks(plan: Plan, steps: range, share: Share) -> Iterator[tuple[Columns, np.ndarray]]:
    for part in _cut(steps, steps_per_chunk(plan.mean_tokens, plan.batch_size)):
        yield plan.packer.assemble(NUMPY, plan.member_table(part), plan.possible_shapes, share)


def _tf_data_chunks(plan: Plan, steps: range, share: Share) -> Iterator[tuple[Columns, np.ndarray]]:
    tf = import_tensorflow()
    assemble = tf.function(
        lambda members: plan.packer.assemble(TensorFlowOps(tf), members, plan.possible_shapes, share), autograph=False
    )
    # The operations are too small to share out, and the train step needs the other cores.
    options = tf.data.Options()
    options.threading.private_threadpool_size = options.threading.max_intra_op_parallelism = 1
    options.autotune.enabled = False
    for part in _cut(steps, _STEPS_PER_DATASET):
        dataset = (
            tf.data.Dataset.from_tensor_slices(plan.member_table(part))
            .batch(steps_per_chunk(plan.mean_tokens, plan.batch_size))
            .map(assemble)
            .prefetch(_PREFETCHED_CHUNKS)
        )
        yield from dataset.with_options(options).as_numpy_iterator()


def _cut(steps: range, size: int) -> Iterator[range]:
    return (steps[start : start + size] for start in range(0, len(steps), size))
