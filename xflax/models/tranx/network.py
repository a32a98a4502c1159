"""The LSTM encoder, and the decoder with attention, parent feeding and copying."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.models.layers import Batch, dropout
from xflax.models.lookup import take_along, take_rows
from xflax.models.tranx.recurrence import Kernels, Multiply, product, scan
from xflax.models.tranx.vocabulary import Vocabulary

# The logarithm of an impossible event. Unlike -inf, it keeps gradients finite.
IMPOSSIBLE = -1e30


@dataclass(frozen=True)
class Widths:
    embedding_width: int
    hidden_width: int
    field_width: int
    parent_production_width: int
    field_type_width: int


class State(NamedTuple):
    hidden: jax.Array
    cell: jax.Array
    attended: jax.Array


class Source(NamedTuple):
    """An encoded batch of intents."""

    start: State
    # What `advance` multiplies by.
    kernels: Kernels
    pointer_keys: jax.Array
    # (rows, words): 0, or IMPOSSIBLE at padding.
    bias: jax.Array


class Choices(NamedTuple):
    """Log-probabilities. On a primitive field, the two together sum to 1, and otherwise `written` alone does."""

    written: jax.Array
    # By word of the intent.
    copied: jax.Array


def _weight(*shape: int) -> nnx.Param:
    return nnx.Param(jnp.zeros(shape))


def initial_weights(shapes: Mapping[str, Any], seed: int) -> dict[str, np.ndarray]:
    """Xavier normal matrices and zero biases."""
    generator = np.random.default_rng(seed)
    return {
        name: generator.standard_normal(weight.shape, np.float32) * (weight.ndim > 1) * (2 / sum(weight.shape)) ** 0.5
        for name, weight in sorted(shapes.items())
    }


class Lstm(nnx.Module):
    """Gates are in PyTorch's order. `recurrent` reads what is known only a step ahead, and `input` the rest."""

    def __init__(self, inputs: int, recurrent: int, width: int) -> None:
        self.input = _weight(inputs, 4 * width)
        self.recurrent = _weight(recurrent, 4 * width)
        self.bias = _weight(4 * width)

    def gates(self, x: jax.Array, dtype: str) -> jax.Array:
        return product(x, self.input[...].astype(dtype)) + self.bias[...]


def _update(gates: jax.Array, cell: jax.Array) -> tuple[jax.Array, jax.Array]:
    admit, keep, candidate, show = jnp.split(gates, 4, -1)
    cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return jax.nn.sigmoid(show) * jnp.tanh(cell), cell


class Encoder(nnx.Module):
    def __init__(self, words: int, embedding_width: int, width: int) -> None:
        self.words = _weight(words, embedding_width)
        self.forward = Lstm(embedding_width, width, width)
        self.backward = Lstm(embedding_width, width, width)

    def __call__(self, ids: jax.Array, is_word: jax.Array, dtype: str) -> tuple[jax.Array, jax.Array]:
        """Each word's two states, and the two last cells."""
        embedded, states, cells = take_rows(self.words[...], ids), [], []
        for lstm, order in ((self.forward, 1), (self.backward, -1)):
            zeros = jnp.zeros((len(ids), lstm.recurrent.shape[0]))
            inputs = lstm.gates(embedded[:, ::order], dtype).swapaxes(0, 1), is_word.T[::order, :, None]
            hidden, cell = scan(_read_word, {"recurrent": lstm.recurrent[...].astype(dtype)}, (zeros, zeros), inputs)
            states.append(hidden[::order])
            cells.append(cell[-1])
        return jnp.concatenate(states, -1).swapaxes(0, 1), jnp.concatenate(cells, -1)


def _read_word(multiply: Multiply, state: Any, given: Any) -> tuple[Any, Any]:
    (hidden, cell), (gates, is_word) = state, given
    updated = _update(gates + multiply("recurrent", hidden), cell)
    state = jnp.where(is_word, updated[0], hidden), jnp.where(is_word, updated[1], cell)
    return state, state


def advance(multiply: Multiply, state: State, gates: jax.Array, parent: jax.Array, bias: jax.Array) -> State:
    """One step of the decoder. `parent` is the hidden state of the step that made the frontier's node."""
    gates += multiply("recurrent", jnp.concatenate([state.attended, parent, state.hidden], -1))
    hidden, cell = _update(gates, state.cell)
    context = multiply("values", jax.nn.softmax(multiply("keys", hidden) + bias))
    return State(hidden, cell, jnp.tanh(multiply("combine", jnp.concatenate([hidden, context], -1))))


def _follow_action(multiply: Multiply, carried: Any, given: Any) -> tuple[Any, jax.Array]:
    (state, history, step), (gates, parents, bias, kept) = carried, given
    parent = take_along(history, parents[:, None])[:, 0]
    state = advance(multiply, state, gates, parent, bias)
    state = state._replace(attended=state.attended * kept)
    return (state, jax.lax.dynamic_update_index_in_dim(history, state.hidden, step, 1), step + 1), state.attended


class Network(nnx.Module):
    """Its weights are zeros until `initial_weights` or saved ones are merged in."""

    def __init__(self, widths: Widths, vocabulary: Vocabulary, dropout_rate: float, dtype: str) -> None:
        self.dropout_rate, self.dtype = dropout_rate, dtype
        grammar, narrow, wide = vocabulary.grammar, widths.embedding_width, widths.hidden_width
        self._type_of_field = tuple(grammar.types.index(field.type) for field in grammar.fields)
        self._is_primitive = tuple(field.is_primitive for field in grammar.fields)
        self._end, self._unknown = vocabulary.end, vocabulary.unknown
        encoded = 2 * (wide // 2)
        self.encoder = Encoder(vocabulary.word_count, narrow, wide // 2)
        self.start, self.start_bias = _weight(encoded, wide), _weight(wide)
        self.rules = _weight(vocabulary.end, narrow)
        self.tokens = _weight(len(vocabulary.actions) - vocabulary.end, narrow)
        self.fields = _weight(len(grammar.fields), widths.field_width)
        extra = widths.parent_production_width, widths.field_type_width
        self.parent_rules = _weight(vocabulary.end, extra[0]) if extra[0] else None
        self.types = _weight(len(grammar.types), extra[1]) if extra[1] else None
        self.decoder = Lstm(narrow + widths.field_width + sum(extra), 3 * wide, wide)
        self.attention, self.combine = _weight(encoded, wide), _weight(wide + encoded, wide)
        self.query, self.action_bias = _weight(wide, narrow), _weight(len(vocabulary.actions))
        self.pointer, self.gate, self.gate_bias = _weight(encoded, wide), _weight(wide, 2), _weight(2)

    def products_per_word_and_action(self) -> tuple[int, int]:
        """How many weights each word and each action is multiplied by."""
        lstms = self.encoder.forward, self.encoder.backward, self.decoder
        forward, backward, decoder = (lstm.input.size + lstm.recurrent.size for lstm in lstms)
        read_out = self.combine, self.query, self.rules, self.tokens, self.gate
        return forward + backward + self.attention.size + self.pointer.size, decoder + sum(w.size for w in read_out)

    def read(self, batch: Batch) -> Source:
        is_word = batch["segment_ids"] > 0
        states, cells = self.encoder(batch["input_ids"], is_word, self.dtype)
        hidden = jnp.tanh(self._times(cells, self.start[...]) + self.start_bias[...])
        kernels = {
            "recurrent": self.decoder.recurrent[...],
            "keys": self._times(states, self.attention[...]).swapaxes(1, 2),
            "values": states,
            "combine": self.combine[...],
        }
        return Source(
            State(hidden, jnp.zeros_like(hidden), jnp.zeros_like(hidden)),
            {name: kernel.astype(self.dtype) for name, kernel in kernels.items()},
            self._times(states, self.pointer[...]).swapaxes(1, 2),
            jnp.where(is_word, 0, IMPOSSIBLE),
        )

    def gates(self, previous: jax.Array, fields: jax.Array, parent_rules: jax.Array) -> jax.Array:
        """The part of the decoder's gates that actions alone decide. Before the first action, `previous` is -1."""
        actions = jnp.where(previous[..., None] < 0, 0, take_rows(self._actions(), previous))
        parts = [actions, take_rows(self.fields[...], fields)]
        if self.parent_rules is not None:
            parts.append(take_rows(self.parent_rules[...], parent_rules))
        if self.types is not None:
            parts.append(take_rows(self.types[...], jnp.array(self._type_of_field)[fields]))
        return self.decoder.gates(jnp.concatenate(parts, -1), self.dtype)

    def choices(self, source: Source, attended: jax.Array, fields: jax.Array) -> Choices:
        """For (rows, any number) of decoder states. The softmax is not narrowed to the legal actions."""
        is_primitive = jnp.array(self._is_primitive)[fields][..., None]
        logits = self._times(self._times(attended, self.query[...]), self._actions().T) + self.action_bias[...]
        is_token = jnp.arange(logits.shape[-1]) >= self._end
        written = jax.nn.log_softmax(jnp.where(is_token == is_primitive, logits, IMPOSSIBLE))
        gate = jax.nn.log_softmax(self._times(attended, self.gate[...]) + self.gate_bias[...])
        pointed = jax.nn.log_softmax(self._times(attended, source.pointer_keys) + source.bias[:, None])
        return Choices(
            written + jnp.where(is_primitive, gate[..., :1], 0),
            jnp.where(is_primitive, pointed + gate[..., 1:], IMPOSSIBLE),
        )

    def dropout_factors(self, batch: Batch, key: jax.Array | None) -> jax.Array:
        return dropout(jnp.ones((*batch["target_input_ids"].shape, len(self.start_bias))), self.dropout_rate, key)

    def log_likelihoods(self, batch: Batch, dropout_factors: jax.Array) -> jax.Array:
        """Of each action, given the true ones before it; 0 at padding."""
        source, actions, fields = self.read(batch), batch["target_input_ids"], batch["target_fields"]
        rows, steps, width = dropout_factors.shape
        previous = jnp.pad(actions[:, :-1], ((0, 0), (1, 0)), constant_values=-1)
        inputs = (
            self.gates(previous, fields, batch["target_parent_rules"]).swapaxes(0, 1),
            batch["target_parents"].T,
            jnp.broadcast_to(source.bias, (steps, *source.bias.shape)),
            dropout_factors.swapaxes(0, 1),
        )
        carried = source.start, jnp.zeros((rows, steps + 1, width)), jnp.ones((), jnp.int32)
        choices = self.choices(source, scan(_follow_action, source.kernels, carried, inputs).swapaxes(0, 1), fields)

        places = batch["target_places"]
        holds_token = (places[..., None] == batch["places"][:, None]) & (places[..., None] > 0)
        copied = jax.nn.logsumexp(jnp.where(holds_token, choices.copied, IMPOSSIBLE), -1)
        written = take_along(choices.written, actions[..., None])[..., 0]
        written = jnp.where((actions == self._unknown) & (places > 0), IMPOSSIBLE, written)
        return jnp.where(batch["target_segment_ids"] > 0, jnp.logaddexp(written, copied), 0)

    def _actions(self) -> jax.Array:
        return jnp.concatenate([self.rules[...], self.tokens[...]])

    def _times(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return product(x, kernel.astype(self.dtype))
