"""Beam search over the actions that the grammar allows, wholly on the device.

Each hypothesis keeps a stack of its unfinished fields, and the fewest actions that they still need. An action is legal
only if it fits the top field and leaves room to finish, so every search ends with whole trees.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xflax.models.layers import Batch
from xflax.models.tranx.network import Choices, Network, Source, State, advance
from xflax.models.tranx.primitives import PRIMITIVES
from xflax.models.tranx.recurrence import product
from xflax.models.tranx.transitions import Action
from xflax.models.tranx.vocabulary import REDUCE, Vocabulary

_NEVER = 2**20


class Hypothesis(NamedTuple):
    actions: list[Action]
    log_probability: float
    # Whether the length limit ever ruled out its likeliest action.
    was_cut: bool


class Trace(NamedTuple):
    """(rows, steps, beam): the hypotheses of each step, which point back to those of the step before."""

    origins: Any
    # An action's number, or past those a word of the intent.
    choices: Any
    # -inf unless the hypothesis ends here.
    final_scores: Any
    was_cut: Any


class _Beam(NamedTuple):
    """(rows, beam, ...). A free place has the score -inf."""

    scores: jax.Array
    state: State
    previous: jax.Array
    # For each unfinished field: its number, its node's production, and where the history has that node's state.
    stack: jax.Array
    depth: jax.Array
    owed: jax.Array
    was_cut: jax.Array


class GrammarSearch:
    def __init__(self, vocabulary: Vocabulary, beam_size: int, max_actions: int) -> None:
        self._vocabulary, self._size, self._max_actions = vocabulary, beam_size, max_actions
        grammar = vocabulary.grammar
        fewest = {field: int(min(count, _NEVER)) for field, count in grammar.fewest_actions().items()}
        self._root_needs = fewest[grammar.root]

        # By field.
        self._needs = np.array([fewest[field] for field in grammar.fields])
        self._repeats = np.array([field.repeats for field in grammar.fields])
        self._kind_bits = np.array([_kind_bit(field.type) for field in grammar.fields])

        # By action.
        count = len(vocabulary.actions)
        self._adds, self._arity = np.zeros(count, np.int32), np.zeros(count, np.int32)
        self._children = np.zeros((count, max(len(rule.fields) for rule in grammar.productions)), np.int32)
        for number, rule in enumerate(grammar.productions, 1):
            self._adds[number], self._arity[number] = sum(fewest[field] for field in rule.fields), len(rule.fields)
            self._children[number, : len(rule.fields)] = [vocabulary.field_ids[field] for field in rule.fields[::-1]]

        # By field and action.
        token_kinds = np.array([_kinds_of(token) for token in vocabulary.tokens], np.int32)
        self._fits = np.zeros((len(grammar.fields), count), bool)
        self._fits[:, vocabulary.unknown + 1 :] = self._kind_bits[:, None] & token_kinds
        for number, field in enumerate(grammar.fields):
            self._fits[number, vocabulary.closing(field)] = field.may_close
            for rule in grammar.choices.get(field.type, ()):
                self._fits[number, vocabulary.action_id(rule)] = rule.node is not None
        # Code that is only a comment has an empty tree, but that is no answer.
        self._fits[vocabulary.field_ids[grammar.root]] &= self._arity > 0

    def columns(self, words: Sequence[str]) -> dict[str, list[int]]:
        """What the search needs to know of an intent."""
        return self._vocabulary.source_columns(words) | {
            "actions": [self._vocabulary.action_id(word) for word in words],
            "kinds": [_kinds_of(word) for word in words],
        }

    def __call__(self, network: Network, batch: Batch) -> Trace:
        """Rows that are all padding cost no steps."""
        source, rows = network.read(batch), len(batch["input_ids"])
        size, steps, shape = self._size, self._max_actions, (rows, self._size)
        is_started = (jnp.arange(size) == 0) & (batch["segment_ids"][:, :1] > 0)
        beam = _Beam(
            scores=jnp.where(is_started, 0, -jnp.inf).astype(jnp.float32),
            state=State(*(jnp.repeat(part[:, None], size, 1) for part in source.start)),
            previous=jnp.full(shape, -1, jnp.int32),
            stack=jnp.zeros((*shape, steps, 3), jnp.int32),
            depth=jnp.ones(shape, jnp.int32),
            owed=jnp.full(shape, self._root_needs, jnp.int32),
            was_cut=jnp.zeros(shape, bool),
        )
        # Never reordered: a stack says where its states are. The first `size` stay zeros, for the root.
        history = jnp.zeros((rows, (steps + 1) * size, source.start.hidden.shape[-1]))
        blank = jnp.zeros((rows, steps, size), jnp.int32)
        trace = Trace(blank, blank, jnp.full(blank.shape, -jnp.inf, jnp.float32), blank > 0)

        def extend(carried: Any) -> Any:
            step, beam, history, trace = carried
            places = size - (trace.final_scores > -jnp.inf).sum((1, 2))  # A finished hypothesis keeps its place.
            beam, history, record = self._extend(network, source, batch, step, beam, history, places)
            trace = Trace(*(whole.at[:, step].set(part) for whole, part in zip(trace, record, strict=True)))
            return step + 1, beam, history, trace

        def is_open(carried: Any) -> jax.Array:
            return (carried[0] < steps) & (carried[1].scores > -jnp.inf).any()

        return jax.lax.while_loop(is_open, extend, (0, beam, history, trace))[-1]

    def hypotheses(self, trace: Trace, words: Sequence[str], length_penalty: float) -> Iterator[Hypothesis]:
        """From one row of a trace, best first by score / length ** length_penalty. Those that were cut come last."""
        meanings = [*self._vocabulary.actions, *words]
        steps, places = np.nonzero(trace.final_scores > -np.inf)
        scores, was_cut = trace.final_scores[steps, places], trace.was_cut[steps, places]
        for index in np.lexsort((-scores / (steps + 1.0) ** length_penalty, was_cut)):
            actions, place = [], places[index]
            for step in range(steps[index], -1, -1):
                actions.append(meanings[trace.choices[step, place]])
                place = trace.origins[step, place]
            yield Hypothesis(actions[::-1], float(scores[index]), bool(was_cut[index]))

    def _extend(
        self,
        network: Network,
        source: Source,
        batch: Batch,
        step: jax.Array,
        beam: _Beam,
        history: jax.Array,
        places: jax.Array,
    ) -> tuple[_Beam, jax.Array, Trace]:
        size, count = self._size, len(self._vocabulary.actions)
        top = jnp.take_along_axis(beam.stack, (beam.depth - 1)[..., None, None], 2, mode="clip")[:, :, 0]
        fields, parent_rules, parents = jnp.unstack(top, axis=-1)
        state = advance(
            lambda name, x: product(x, source.kernels[name]),
            beam.state,
            network.gates(beam.previous, fields, parent_rules),
            _pick(history, parents),
            source.bias[:, None],
        )
        history = jax.lax.dynamic_update_slice_in_dim(history, state.hidden, (step + 1) * size, 1)

        grammatical = self._grammatical(network.choices(source, state.attended, fields), batch, fields)
        room = self._max_actions - step - 1 - beam.owed
        options = jnp.arange(grammatical.shape[-1])
        legal = jnp.where(self._effect(fields[..., None], options)[1] <= room[..., None], grammatical, -jnp.inf)
        was_cut = beam.was_cut | (legal.max(-1) < grammatical.max(-1))
        scores, best = jax.lax.top_k((beam.scores[..., None] + legal).reshape(len(legal), -1), size)
        scores = jnp.where(jnp.arange(size) < places[:, None], scores, -jnp.inf)
        origins, choices = jnp.divmod(best, len(options))

        beam = jax.tree.map(lambda part: _pick(part, origins), beam._replace(state=state, was_cut=was_cut))
        actions = jnp.where(choices < count, choices, self._vocabulary.unknown)
        beam = self._apply(beam, _pick(fields, origins), actions, (step + 1) * size + origins)
        is_whole = beam.depth == 0
        record = Trace(origins, choices, jnp.where(is_whole, scores, -jnp.inf), beam.was_cut)
        return beam._replace(scores=jnp.where(is_whole, -jnp.inf, scores)), history, record

    def _grammatical(self, choices: Choices, batch: Batch, fields: jax.Array) -> jax.Array:
        """Log-probabilities of the actions, then of the intent's unknown words; -inf where the field forbids one."""
        places, actions, copied = batch["places"], batch["actions"], jnp.exp(choices.copied)

        def gathered(owners: jax.Array, count: int) -> jax.Array:
            return product(copied, jax.nn.one_hot(owners, count))

        def where(is_allowed: jax.Array, probabilities: jax.Array) -> jax.Array:
            # The floor keeps an action possible when its probability underflows.
            return jnp.where(is_allowed, jnp.log(jnp.maximum(probabilities, jnp.finfo(jnp.float32).tiny)), -jnp.inf)

        # A word's copies count for its token, or if it has none for the place where it first stands.
        is_own_choice = (actions == self._vocabulary.unknown) & (places == jnp.arange(1, places.shape[1] + 1))
        word_fits = (batch["kinds"] * is_own_choice)[:, None] & _at(self._kind_bits, fields)[..., None]
        known = where(_at(self._fits, fields), jnp.exp(choices.written) + gathered(actions, self._fits.shape[1]))
        return jnp.concatenate([known, where(word_fits > 0, gathered(places - 1, places.shape[1]))], -1)

    def _effect(self, fields: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Whether an action finishes its field, and how it changes the number of actions owed."""
        finishes = ~_at(self._repeats, fields) | (actions == REDUCE) | (actions == self._vocabulary.end)
        return finishes, _at(self._adds, actions) - finishes * _at(self._needs, fields)

    def _apply(self, beam: _Beam, fields: jax.Array, actions: jax.Array, made_at: jax.Array) -> _Beam:
        finishes, change = self._effect(fields, actions)
        depth = beam.depth - finishes
        above = jnp.arange(self._max_actions) - depth[..., None]
        children = jnp.take_along_axis(_at(self._children, actions), jnp.maximum(above, 0), -1, mode="clip")
        pushed = jnp.stack(jnp.broadcast_arrays(children, actions[..., None], made_at[..., None]), -1)
        return beam._replace(
            previous=actions,
            stack=jnp.where(above[..., None] >= 0, pushed, beam.stack),
            depth=depth + _at(self._arity, actions),
            owed=beam.owed + change,
        )


def _at(table: np.ndarray, index: jax.Array) -> jax.Array:
    return jnp.take(jnp.asarray(table), index, 0, mode="clip")


def _pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """From each row, the entries that its row of `index` names."""
    return jax.vmap(lambda row, wanted: jnp.take(row, wanted, 0, mode="clip"))(values, index)


def _kind_bit(type_name: str) -> int:
    return 1 << list(PRIMITIVES).index(type_name) if type_name in PRIMITIVES else 0


def _kinds_of(token: str) -> int:
    return sum(1 << number for number, kind in enumerate(PRIMITIVES.values()) if kind.takes(token))
