"""The few array operations that turn steps into batches, in numpy and in TensorFlow, with equal results.

Code written with these, with operators and with slices runs in either. Indices are int64, and columns int32.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Array = Any
# From a state and one value of each input per step, to the next state and an output per step.
ScanBody = Callable[[Any, list[Array]], tuple[Any, Array]]


class Ops:
    """In numpy."""

    def __init__(self) -> None:
        self.arange: Callable[..., Array] = np.arange
        self.argmin: Callable[..., Array] = np.argmin
        self.cumsum: Callable[..., Array] = np.cumsum
        self.full: Callable[..., Array] = np.full
        self.max: Callable[..., Array] = np.max
        self.maximum: Callable[..., Array] = np.maximum
        self.minimum: Callable[..., Array] = np.minimum
        self.reshape: Callable[..., Array] = np.reshape
        self.searchsorted: Callable[..., Array] = np.searchsorted
        self.stack: Callable[..., Array] = np.stack
        self.sum: Callable[..., Array] = np.sum
        self.where: Callable[..., Array] = np.where

    def constant(self, values: np.ndarray) -> Array:
        return values

    def count(self, values: Array) -> Array:
        return len(values)

    def take(self, values: Array, indices: Array) -> Array:
        return values.take(indices, 0)

    def take_by_row(self, values: Array, indices: Array) -> Array:
        return np.take_along_axis(values, indices, 1)

    def put(self, values: Array, indices: Array, updates: Array) -> Array:
        """The caller gives up `values`."""
        values[indices] = updates
        return values

    def spreader(self, starts: Array, lengths: Array, size: Array) -> Callable[[Array], Array]:
        """Spreads values over these ranges of an int32 column of zeros. The ranges that are not empty ascend."""
        edges = np.stack([starts, starts + lengths], 1)[lengths > 0].ravel()
        runs = np.append(edges, size) - np.append(0, edges)
        # A mask is an eighth of the size of indices, and twice as fast to assign through.
        mask = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        return lambda values: self.put(np.zeros(size, np.int32), mask, values)

    def descending(self, keys: Array) -> Array:
        """Each row's order from its largest key down, with ties as they stand."""
        return np.argsort(-keys, 1, kind="stable")

    def ranges(self, starts: Array, lengths: Array, dtype: type = np.int64) -> Array:
        """`range(start, start + length)` for each, end to end."""
        values = np.repeat((starts - lengths.cumsum() + lengths).astype(dtype), lengths)
        values += np.arange(len(values), dtype=dtype)
        return values

    def scan(self, body: ScanBody, state: Any, inputs: Sequence[Array]) -> Array:
        """Runs along the second axis of the inputs, and stacks the outputs on it."""
        outputs = []
        for values in zip(*(part.T for part in inputs), strict=True):
            state, output = body(state, list(values))
            outputs.append(output)
        return np.stack(outputs, 1)


class TensorFlowOps(Ops):
    def __init__(self, tf: Any) -> None:
        self._tf = tf
        self.arange = lambda count: tf.range(count, dtype=tf.int64)
        self.argmin = tf.argmin
        self.cumsum = tf.cumsum
        self.full = lambda shape, value: tf.fill(shape, np.asarray(value))
        self.max = tf.reduce_max
        self.maximum = tf.maximum
        self.minimum = tf.minimum
        self.reshape = tf.reshape
        self.searchsorted = lambda values, sought: tf.searchsorted(values, sought, out_type=tf.int64)
        self.stack = tf.stack
        self.sum = tf.reduce_sum
        self.where = lambda mask, chosen, other: tf.where(mask, chosen, tf.cast(other, chosen.dtype))

    def constant(self, values: np.ndarray) -> Array:
        # Made outside the graph, which may not exceed 2 GB, and captured by reference.
        with self._tf.init_scope():
            return self._tf.convert_to_tensor(values)

    def count(self, values: Array) -> Array:
        return self._tf.shape(values, self._tf.int64)[0]

    def take(self, values: Array, indices: Array) -> Array:
        return self._tf.gather(values, indices)

    def take_by_row(self, values: Array, indices: Array) -> Array:
        return self._tf.gather(values, indices, axis=1, batch_dims=1)

    def put(self, values: Array, indices: Array, updates: Array) -> Array:
        return self._tf.tensor_scatter_nd_update(values, indices[:, None], updates)

    def spreader(self, starts: Array, lengths: Array, size: Array) -> Callable[[Array], Array]:
        tf, indices = self._tf, self.ranges(starts, lengths)
        # Several times faster than scatter_nd.
        return lambda values: tf.math.unsorted_segment_sum(tf.cast(values, tf.int32), indices, size)

    def descending(self, keys: Array) -> Array:
        return self._tf.math.top_k(keys, keys.shape[1], index_type=self._tf.int64).indices

    def ranges(self, starts: Array, lengths: Array, dtype: type = np.int64) -> Array:
        tf = self._tf
        return tf.ragged.range(tf.cast(starts, dtype), tf.cast(starts + lengths, dtype)).flat_values

    def scan(self, body: ScanBody, state: Any, inputs: Sequence[Array]) -> Array:
        tf, turns = self._tf, inputs[0].shape[1]
        by_turn = [tf.transpose(part) for part in inputs]

        def step(turn: Array, state: Any, outputs: Any) -> tuple[Array, Any, Any]:
            state, output = body(state, [tf.gather(part, turn) for part in by_turn])
            return turn + 1, state, outputs.write(turn, output)

        *_, outputs = tf.while_loop(lambda turn, *_: turn < turns, step, (0, state, tf.TensorArray(tf.int64, turns)))
        return tf.ensure_shape(tf.transpose(outputs.stack()), inputs[0].shape)


NUMPY = Ops()
