"""The one jitted train step that every family uses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from xflax.config import Train
from xflax.data.packing import with_floats
from xflax.models import params
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.stacking import arrange, is_stack, members
from xflax.runtime.compiling import Programs
from xflax.runtime.host_memory import release_freed_memory
from xflax.runtime.layout import Layout
from xflax.training.optimizer import adamw, descend
from xflax.training.pace import PLAIN, Pace

# (model, batch, dropout key) to the loss as (sum, weight).
Loss = Callable[[Any, Batch, jax.Array | None], tuple[jax.Array, jax.Array]]


class TrainState(NamedTuple):
    """Arrays, or in the same form their shapes or shardings."""

    step: Any
    weights: Params
    optimizer: Any
    # What the schedule's rate is multiplied by.
    rate_scale: Any
    # The Polyak average of the weights; empty if there is none.
    average: Params

    @property
    def evaluated(self) -> Params:
        return self.average or self.weights


class StepReport(NamedTuple):
    loss: jax.Array
    # Real tokens, and pairs of them that attend to each other.
    tokens: jax.Array
    token_pairs: jax.Array
    # Those that a decoder reads, besides.
    target_tokens: Any = 0


class TrainStep:
    """`step(state, frozen, batch)` gives the next state and a report, and donates `state`.

    `frozen` weights get no gradient and no optimiser state. `shapes` are the trainable ones'. The state and the frozen
    weights hold `pace.stacks` in place of those layers. `optimizer` is what `own_optimizer` makes of Train.optimizer.
    """

    def __init__(
        self,
        graph: Any,
        loss: Loss,
        shapes: Params,
        train: Train,
        steps: int,
        layout: Layout,
        pace: Pace = PLAIN,
        optimizer: Any = None,
    ) -> None:
        self._graph, self._loss, self._train, self._layout = graph, loss, train, layout
        self._optimizer, self._steps, self.pace = optimizer or adamw(train), steps, pace
        abstract = jax.eval_shape(self._initial, arrange(layout.abstract_weights(shapes), pace.stacks))
        self.shardings = TrainState(
            layout.replicated,
            _by_name(layout.of_weight, abstract.weights),
            _by_name(layout.of_optimizer_state, abstract.optimizer),
            layout.replicated,
            _by_name(layout.of_weight, abstract.average),
        )
        self.abstract_state: TrainState = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            abstract,
            self.shardings,
        )
        outputs = {"donate_argnums": 0, "out_shardings": (self.shardings, layout.replicated)}
        self.step = layout.jit(self._step, **outputs)
        # What a run calls: with (state, frozen, batch), or for several steps with (state, frozen, batches, count).
        self.program = layout.jit(self._several_steps, **outputs) if pace.steps_per_dispatch > 1 else self.step
        self.compiled = Programs(self.program)
        self._retreat = jax.jit(_retreated, donate_argnums=0, out_shardings=self.shardings)

    def abstract_inputs(self, frozen: Params, shapes: Mapping[str, tuple[int, ...]]) -> tuple[Any, ...]:
        """`program`'s arguments, given the frozen weights' shapes and those of one step's batch."""
        layout, most = self._layout, self.pace.steps_per_dispatch
        held = self.abstract_state, arrange(layout.abstract_weights(frozen), self.pace.stacks)
        if most == 1:
            return *held, layout.abstract_batch(shapes)
        count = jax.ShapeDtypeStruct((), np.int32, sharding=layout.replicated)
        return *held, layout.abstract_batch(shapes, most), count

    def compile_ahead(self, frozen: Params, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.compiled.start(shapes, self.abstract_inputs(frozen, shapes))

    def initial_state(self, weights: Params) -> TrainState:
        """Takes over the buffers of `weights`."""
        weights = arrange(weights, self.pace.stacks, consume=True)
        release_freed_memory()
        # Without out_shardings, Adam's moments would be replicated.
        return jax.jit(self._initial, donate_argnums=0, out_shardings=self.shardings)(weights)

    def retreat(self, state: TrainState, weights: Params) -> TrainState:
        """The state with a copy of `weights`, and half the rate. Adam's moments stay."""
        return self._retreat(state, weights)

    def gradients(self, weights: Params, frozen: Params, batch: Batch, key: jax.Array) -> tuple[jax.Array, Params]:
        """The mean loss and its gradient. The mean is over the whole step, however its rows are split."""

        def summed(weights: Params, part: Batch, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            whole = self._layout.for_products(frozen | weights)
            return self._loss(
                params.merge(self._graph, whole if self.pace.scans else _by_layer(whole)), with_floats(part), key
            )

        def mean(weights: Params) -> jax.Array:
            total, weight = summed(weights, batch, key)
            return total / jax.lax.stop_gradient(jnp.maximum(weight, 1))

        parts = self._train.accumulation
        if parts == 1:
            # Dividing the loss, not each gradient, spares a pass over the weights.
            return jax.value_and_grad(mean)(weights)

        def add_part(sums: Any, inputs: tuple[Batch, jax.Array]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, sums, jax.value_and_grad(summed, has_aux=True)(weights, *inputs)), None

        # Each part takes every n-th row, so that rows stay on their devices.
        stacked = jax.tree.map(lambda rows: rows.reshape(-1, parts, *rows.shape[1:]).swapaxes(0, 1), batch)
        zeros = ((jnp.zeros(()), jnp.zeros(())), jax.tree.map(jnp.zeros_like, weights))
        ((total, weight), gradients), _ = jax.lax.scan(add_part, zeros, (stacked, jax.random.split(key, parts)))
        scale = 1 / jnp.maximum(weight, 1)
        return total * scale, jax.tree.map(lambda gradient: gradient * scale, gradients)

    def _initial(self, weights: Params) -> TrainState:
        average = jax.tree.map(jnp.copy, weights) if self._train.polyak else {}
        return TrainState(jnp.zeros((), jnp.int32), weights, self._optimizer.init(weights), jnp.ones(()), average)

    def _step(self, state: TrainState, frozen: Params, batch: Batch) -> tuple[TrainState, StepReport]:
        key = jax.random.fold_in(jax.random.key(self._train.seed, impl="threefry2x32"), state.step)
        loss, gradients = self.gradients(state.weights, frozen, batch, key)
        directions, optimizer = self._optimizer.update(gradients, state.optimizer, state.weights)
        weights = descend(state.weights, directions, self._train, self._steps, state.step, state.rate_scale)
        average = {name: mean + self._train.polyak * (weights[name] - mean) for name, mean in state.average.items()}
        # A finite loss can have a NaN gradient, and such a state must never be saved.
        loss = jnp.where(jnp.isfinite(optax.tree.norm(gradients)), loss, jnp.nan)
        is_real = batch["segment_ids"] > 0
        token_pairs = jnp.where(is_real, 2 * batch["positions"] + 1, 0).sum(dtype=jnp.float32)
        target_tokens = jnp.count_nonzero(batch.get("target_segment_ids", 0))
        report = StepReport(loss, is_real.sum(), token_pairs, target_tokens)
        return TrainState(state.step + 1, weights, optimizer, state.rate_scale, average), report

    def _several_steps(
        self, state: TrainState, frozen: Params, batches: Batch, count: jax.Array
    ) -> tuple[TrainState, StepReport]:
        """The first `count` of the batches. The report has a value for each batch."""

        def turn(number: jax.Array, carried: tuple[TrainState, StepReport]) -> tuple[TrainState, StepReport]:
            state, report = self._step(carried[0], frozen, {name: steps[number] for name, steps in batches.items()})
            reports = (so_far.at[number].set(value) for so_far, value in zip(carried[1], report, strict=True))
            # Left alone, XLA may carry the state round the loop in another layout than the one that it is stored in.
            return jax.lax.with_sharding_constraint(state, self.shardings), StepReport(*reports)

        empty = StepReport(*jnp.zeros((len(StepReport._fields), self.pace.steps_per_dispatch)))
        return jax.lax.fori_loop(0, count, turn, (state, empty))


def _by_name(sharding_of: Callable[[Sequence[int], str], Any], tree: Any) -> Any:
    """The shardings of a tree in which the key just above an array is its weight's name."""
    return jax.tree.map_with_path(lambda path, leaf: sharding_of(leaf.shape, str(getattr(path[-1], "key", ""))), tree)


def _by_layer(weights: Params) -> Params:
    """Inside jit. Unlike indexing, `unstack` has one array for its gradient, not a padded one for each layer."""
    return {
        member: layer
        for name, weight in weights.items()
        for member, layer in zip(members(name), jnp.unstack(weight) if is_stack(name) else [weight], strict=True)
    }


def _retreated(state: TrainState, weights: Params) -> TrainState:
    average = jax.tree.map(jnp.copy, weights) if state.average else {}
    return state._replace(weights=jax.tree.map(jnp.copy, weights), average=average, rate_scale=state.rate_scale / 2)
