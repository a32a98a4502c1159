"""Beam search on the device, over slots that each hold one source and may be at different steps.

It is the search of fairseq, and of Transformers with `early_stopping=True`: a hypothesis finishes if its end is among
a step's best `beams` candidates, and a source is done once that many have finished.

The key-value cache is never reordered. Every step writes to the next column of a ring, and each hypothesis
notes which beam of each column it descends from.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from xflax.models.layers import Batch
from xflax.models.seq2seq.blocks import Cache, KeyValues, Seq2Seq

_BLOCK = 128


@dataclass(frozen=True, kw_only=True)
class BeamSearch:
    beams: int
    start_id: int
    end_id: int
    # In pieces, with the end, which is forced there.
    max_length: int
    forced_first_id: int | None = None
    # A finished hypothesis scores its log-probability over ((offset + length) / (offset + 1)) ** length_penalty.
    length_penalty: float = 1.0
    length_offset: int = 0


class Outcome(NamedTuple):
    """By slot. One that has stopped but is not done ran out of room."""

    is_running: jax.Array
    is_done: jax.Array
    best: jax.Array
    best_length: jax.Array
    best_score: jax.Array


class Beams(NamedTuple):
    """By slot, and where it applies by beam, then by step."""

    pieces: jax.Array
    scores: jax.Array
    # By column of the cache; -1 before the source's first step.
    ancestors: jax.Array
    length: jax.Array
    finished: jax.Array
    outcome: Outcome


class Source(NamedTuple):
    states: jax.Array
    ids: jax.Array
    is_real: jax.Array
    projected: list[KeyValues]


class Slots(NamedTuple):
    source: Source
    cache: list[KeyValues]
    beams: Beams
    clock: jax.Array


def empty_slots(model: Seq2Seq, search: BeamSearch, count: int, source_room: int, room: int, dtype: str) -> Slots:
    config = model.decoder.config

    def key_values(length: int) -> list[KeyValues]:
        values = jnp.zeros((count, config.heads, length, config.attention_width // config.heads), dtype)
        return [(values.swapaxes(2, 3), values)] * config.layers

    ids = jnp.zeros((count, source_room), jnp.int32)
    source = Source(jnp.zeros((*ids.shape, config.width), dtype), ids, ids > 0, key_values(source_room))
    beams = _first_beams(search, jnp.zeros(count, bool), room)
    return Slots(source, key_values(room * search.beams), beams, jnp.zeros((), jnp.int32))


def admit(
    model: Seq2Seq, search: BeamSearch, slots: Slots, batch: Batch, starts: jax.Array, lengths: jax.Array
) -> Slots:
    """Starts a search in each slot whose length is not 0. `starts` are its source's place in the flattened batch."""
    states, offsets = model.encode(batch), jnp.arange(slots.source.ids.shape[1])
    is_real = offsets < lengths[:, None]
    rows, columns = jnp.divmod(starts[:, None] + offsets * is_real, states.shape[1])
    projected = [
        (keys[rows, :, :, columns].transpose(0, 2, 3, 1), values[rows, :, columns].swapaxes(1, 2))
        for keys, values in model.decoder.project(states)
    ]
    source = Source(states[rows, columns], batch["input_ids"][rows, columns], is_real, projected)
    beams = _first_beams(search, lengths > 0, slots.beams.pieces.shape[-1])
    source, beams = _choose(lengths > 0, (source, beams), (slots.source, slots.beams))
    return slots._replace(source=source, beams=beams)


def advance(model: Seq2Seq, search: BeamSearch, slots: Slots, most_running: jax.Array) -> Slots:
    """Takes steps until no more than `most_running` slots are still running."""
    source, room = slots.source, slots.beams.pieces.shape[-1]
    source_mask, own = source.is_real[:, None], jnp.arange(search.beams)

    def step(state: tuple[list[KeyValues], Beams, jax.Array]) -> tuple[list[KeyValues], Beams, jax.Array]:
        cache, beams, clock = state
        column, position = clock % room, jnp.minimum(beams.length, room - 1)[:, None]
        ancestors = jnp.where(jnp.arange(room) == column, own[:, None], beams.ancestors)
        mask = (ancestors[..., None] == own).reshape(*ancestors.shape[:2], -1)
        last = jnp.take_along_axis(beams.pieces, jnp.maximum(position - 1, 0)[:, None], -1)[..., 0]
        x = model.embed_target(jnp.where(position > 0, last, search.start_id), position)
        # A running slot takes every step, so a column's age is its distance in every hypothesis.
        ring = Cache(cache, column * search.beams, ((column - jnp.arange(room)) % room).repeat(search.beams))
        x, cache = model.decoder.advance(x, mask, (source.projected, source_mask), ring)
        logits = model.logits(x, source.states, source.ids, source_mask)
        extended = jax.vmap(lambda *slot: _extend(search, *slot))(beams._replace(ancestors=ancestors), logits)
        return cache, _choose(beams.outcome.is_running, extended, beams), clock + 1

    def is_busy(state: tuple[list[KeyValues], Beams, jax.Array]) -> jax.Array:
        return state[1].outcome.is_running.sum() > most_running

    return Slots(source, *jax.lax.while_loop(is_busy, step, (slots.cache, slots.beams, slots.clock)))


def _first_beams(search: BeamSearch, is_running: jax.Array, room: int) -> Beams:
    count = len(is_running)
    zeros, pieces = jnp.zeros(count, jnp.int32), jnp.zeros((count, search.beams, room), jnp.int32)
    scores = jnp.full((count, search.beams), -jnp.inf, jnp.float32)
    outcome = Outcome(is_running, zeros > 0, pieces[:, 0], zeros, scores[:, 0])
    return Beams(pieces, scores.at[:, 0].set(0), pieces - 1, zeros, zeros, outcome)


def _extend(search: BeamSearch, beams: Beams, logits: jax.Array) -> Beams:
    """One slot's step."""
    width, room, length = search.beams, beams.pieces.shape[-1], beams.length + 1
    # Each beam can end in one way only, so twice as many candidates leave a full beam to go on with.
    top, ids, log_total = _likeliest(logits, min(2 * width, logits.shape[-1]))
    forced = jnp.where(length == search.max_length, search.end_id, -1)
    if search.forced_first_id is not None:
        forced = jnp.where(length == 1, search.forced_first_id, forced)
    only_one = jnp.where(jnp.arange(top.shape[-1]) == 0, 0, -jnp.inf)
    totals = beams.scores[:, None] + jnp.where(forced < 0, top - log_total, only_one)
    scores, places = jax.lax.top_k(totals.ravel(), 2 * width)
    parents, ids = places // top.shape[-1], jnp.where(forced < 0, ids.ravel()[places], forced)
    pieces = jnp.where(jnp.arange(room) == beams.length, ids[:, None], beams.pieces[parents])

    ends = (ids == search.end_id) & (jnp.arange(2 * width) < width) & (scores > -jnp.inf)
    first, outcome, finished = ends.argmax(), beams.outcome, beams.finished + ends.sum()
    score = scores[first] / ((search.length_offset + length) / (search.length_offset + 1)) ** search.length_penalty
    better = outcome._replace(best=pieces[first], best_length=length, best_score=score)
    outcome = _choose(ends.any() & (score > outcome.best_score), better, outcome)
    is_done = (finished >= width) | (length == search.max_length)
    outcome = outcome._replace(is_running=~is_done & (length < room), is_done=is_done)

    scores, kept = jax.lax.top_k(jnp.where(ids == search.end_id, -jnp.inf, scores), width)
    return Beams(pieces[kept], scores, beams.ancestors[parents[kept]], length, finished, outcome)


def _likeliest(logits: jax.Array, count: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each row's highest logits, their ids, and its log-sum-exp.

    The highest lie in the blocks with the highest maxima, which spares ranking a whole vocabulary.
    """
    padded = jnp.pad(logits, ((0, 0), (0, -logits.shape[1] % _BLOCK)), constant_values=-jnp.inf)
    blocks = padded.reshape(len(logits), -1, _BLOCK)
    maxima, chosen = jax.lax.top_k(blocks.max(-1), min(count, blocks.shape[1]))
    top, places = jax.lax.top_k(jnp.take_along_axis(blocks, chosen[..., None], 1).reshape(len(logits), -1), count)
    ids = jnp.take_along_axis(chosen, places // _BLOCK, 1) * _BLOCK + places % _BLOCK
    return top, ids, maxima[:, :1] + jnp.log(jnp.exp(logits - maxima[:, :1]).sum(-1, keepdims=True))


def _choose(condition: jax.Array, chosen: Any, other: Any) -> Any:
    """`condition` covers the first dimensions of every array."""

    def where(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(condition, tuple(range(condition.ndim, a.ndim))), a, b)

    return jax.tree.map(where, chosen, other)
