"""Runs beam search over any number of sources, in at most two sets of compiled shapes."""

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from xflax.data.packing import Sequences, assemble
from xflax.data.plan import round_up
from xflax.errors import UserError
from xflax.inference import beam
from xflax.models import params
from xflax.models.params import Params
from xflax.progress import progress_bar
from xflax.runtime.layout import Layout
from xflax.runtime.preemption import Votes

# Every step reads the whole cache, and nearly all searches are short. The others start again with full room.
_SHORT_SOURCE, _SHORT_TARGET = 48, 48
_CACHED_PER_DEVICE = {"cpu": 6000}
_CACHED_PER_ACCELERATOR = 16384
_TYPICAL_SOURCE = 20


class Shape(NamedTuple):
    slots: int
    source_room: int
    room: int
    # New sources come in once this many slots are free, packed in a batch of that shape.
    intake: int
    batch: tuple[int, int]


class Generator:
    """A finished search hands its slot to the next source, so no step waits for a batch's longest output."""

    def __init__(
        self,
        graph: Any,
        search: beam.BeamSearch,
        layout: Layout,
        *,
        max_source: int,
        dtype: str,
        batch_tokens: int | None = None,
    ) -> None:
        self._search, self._layout = search, layout
        per_device = _CACHED_PER_DEVICE.get(layout.platform, _CACHED_PER_ACCELERATOR)
        self._cached = batch_tokens or per_device * layout.row_shards
        short = self._shape(min(max_source, _SHORT_SOURCE), min(search.max_length, _SHORT_TARGET))
        self.shapes = list(dict.fromkeys([short, self._shape(max_source, search.max_length)]))
        by_slot: Any = layout.rows
        self.placed = beam.Slots(by_slot, by_slot, by_slot, layout.replicated)  # type: ignore[arg-type]

        def model(weights: Params) -> Any:
            return params.merge(graph, layout.for_products(weights))

        def empty(weights: Params, shape: Shape) -> beam.Slots:
            return beam.empty_slots(model(weights), search, *shape[:3], dtype)

        def admit(weights: Params, slots: beam.Slots, *arrivals: Any) -> beam.Slots:
            return beam.admit(model(weights), search, slots, *arrivals)

        def advance(weights: Params, slots: beam.Slots, most_running: Any) -> tuple[beam.Slots, beam.Outcome]:
            slots = beam.advance(model(weights), search, slots, most_running)
            return slots, slots.beams.outcome

        self.empty = layout.jit(empty, static_argnums=1, out_shardings=self.placed)
        self.admit = layout.jit(admit, donate_argnums=1, out_shardings=self.placed)
        self.advance = layout.jit(advance, donate_argnums=1, out_shardings=(self.placed, layout.replicated))

    def __call__(self, weights: Params, sources: Sequences, description: str = "") -> list[list[int]]:
        """Each source's best pieces, with the end, on every host."""
        outputs: dict[int, list[int]] = {}
        # Long intents tend to ask for long code, which should not be left to run alone at the end.
        order = np.argsort(-sources.lengths, kind="stable").tolist()
        with progress_bar(description, len(sources), "seq", leave=False) as bar:
            for shape in self.shapes:
                members = [n for n in order if n not in outputs and sources.lengths[n] <= shape.source_room]
                for member, pieces in self._run(weights, sources, members, shape) if members else ():
                    outputs[member] = pieces
                    bar.update()
        return [outputs[member] for member in range(len(sources))]

    def _shape(self, source_room: int, room: int) -> Shape:
        shards = self._layout.row_shards
        slots = round_up(max(self._cached // (room * self._search.beams), 1), shards)
        intake, width = max(slots // 5, 1), max(source_room, 128)
        rows = round_up(max(intake * _TYPICAL_SOURCE // width, 1), shards)
        return Shape(slots, source_room, room, intake, (rows, width))

    def _run(
        self, weights: Params, sources: Sequences, members: Sequence[int], shape: Shape
    ) -> Iterator[tuple[int, list[int]]]:
        """Yields those whose search had room enough."""
        layout, votes, waiting = self._layout, Votes(self._layout), collections.deque(members)
        place = functools.partial(layout.place, sharding=layout.rows)
        slots, running = self.empty(weights, shape), dict[int, int]()
        while waiting or running:
            votes.stop_if_asked()
            while waiting and shape.slots - len(running) >= shape.intake:
                slots = self.admit(weights, slots, *jax.tree.map(place, _arrivals(sources, waiting, running, shape)))
            most_running = shape.slots - shape.intake if waiting else 0
            slots, outcome = self.advance(weights, slots, np.int32(most_running))
            outcome = jax.device_get(outcome)
            for slot in [slot for slot in running if not outcome.is_running[slot]]:
                member = running.pop(slot)
                if not outcome.is_done[slot]:
                    continue
                if not np.isfinite(outcome.best_score[slot]):
                    raise UserError("The model's output is NaN, so its weights are damaged or training diverged.")
                yield member, outcome.best[slot, : outcome.best_length[slot]].tolist()


def _arrivals(
    sources: Sequences, waiting: collections.deque[int], running: dict[int, int], shape: Shape
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Moves sources from `waiting` to free slots while they fit the batch. Gives what `beam.admit` takes."""
    row_count, width = shape.batch
    rows: list[list[int]] = [[] for _ in range(row_count)]
    filled, (starts, lengths) = np.zeros(row_count, int), np.zeros((2, shape.slots), np.int32)
    for slot in [slot for slot in range(shape.slots) if slot not in running]:
        row = filled.argmin()
        if not waiting or filled[row] + sources.lengths[waiting[0]] > width:
            break
        running[slot] = member = waiting.popleft()
        starts[slot], lengths[slot] = row * width + filled[row], sources.lengths[member]
        filled[row] += lengths[slot]
        rows[row].append(member)
    return assemble(sources, rows, shape.batch), starts, lengths
