"""Trains only the word embeddings that the training data reads.

A row that is never read has no gradient and no Adam moments; only weight decay moves it, and that
has a closed form. Leaving such rows out is exact, and takes most of a multilingual model's
parameters out of the optimiser, the gradient exchange and the checkpoints.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.data.packing import Sequences
from xflax.models.params import Params
from xflax.models.pretrained import WORDS
from xflax.runtime.layout import Layout


class SeenWords:
    def __init__(self, sequences: Sequences, layout: Layout) -> None:
        ids = sequences.columns["input_ids"]
        is_seen = np.bincount(ids) > 0
        self.rows = np.flatnonzero(is_seen).astype(np.int32)
        self.sequences = sequences.with_columns(input_ids=(np.cumsum(is_seen) - 1)[ids])
        self._layout = layout

    def narrow(self, weights: Params) -> Params:
        """The weights with a table of the seen rows alone, as `sequences` numbers them."""
        return {**weights, WORDS: _rows_of(weights[WORDS], self.rows, self._layout)}

    def narrow_shapes(self, shapes: Params) -> Params:
        table: Any = jax.ShapeDtypeStruct((len(self.rows), shapes[WORDS].shape[1]), shapes[WORDS].dtype)
        return {**shapes, WORDS: table}


class WholeTable:
    """Takes over the pretrained table, and writes trained rows into it in place.

    `dev_ids` are the words that evaluation during training reads. Only their rows are kept up to date until the end.
    """

    def __init__(self, table: jax.Array, seen: SeenWords, dev_ids: np.ndarray, layout: Layout) -> None:
        self._table, self._seen_rows, self._dev_rows = table, seen.rows, np.unique(dev_ids).astype(np.int32)
        self._pretrained = _rows_of(table, self._dev_rows, layout)
        places = np.minimum(np.searchsorted(seen.rows, self._dev_rows), len(seen.rows) - 1).astype(np.int32)
        self._places = np.where(seen.rows[places] == self._dev_rows, places, -1)
        self._refresh = jax.jit(_refreshed, donate_argnums=0, out_shardings=table.sharding)
        self._finish = jax.jit(_finished, donate_argnums=0, out_shardings=table.sharding)

    def for_dev(self, weights: Params, decay: float) -> Params:
        """The narrowed `weights` with the table, which the next call will overwrite."""
        self._table = self._refresh(self._table, self._dev_rows, self._pretrained, decay, self._places, weights[WORDS])
        return {**weights, WORDS: self._table}

    def final(self, weights: Params, decay: float) -> Params:
        """The same with every row. It can be called once."""
        table = self._finish(self._table, self._dev_rows, self._pretrained, decay, self._seen_rows, weights[WORDS])
        return {**weights, WORDS: table}


def _rows_of(table: jax.Array, rows: np.ndarray, layout: Layout) -> jax.Array:
    return jax.jit(_take, out_shardings=layout.of_weight((len(rows), table.shape[1])))(table, rows)


def _take(table: jax.Array, rows: jax.Array) -> jax.Array:
    return table[rows]


def _put(table: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
    return table.at[rows].set(values, unique_indices=True, indices_are_sorted=True)


def _refreshed(
    table: jax.Array, dev_rows: jax.Array, pretrained: jax.Array, decay: float, places: jax.Array, trained: jax.Array
) -> jax.Array:
    return _put(table, dev_rows, jnp.where(places[:, None] < 0, pretrained * decay, trained[places]))


def _finished(
    table: jax.Array, dev_rows: jax.Array, pretrained: jax.Array, decay: float, rows: jax.Array, trained: jax.Array
) -> jax.Array:
    return _put(_put(table, dev_rows, pretrained) * decay, rows, trained)
