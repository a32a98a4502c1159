"""The one jitted train step that every family uses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from xflax.config import Train
from xflax.models import params
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.training.host_memory import release_freed_memory
from xflax.training.layout import Layout
from xflax.training.optimizer import adamw, descend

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

    `frozen` weights get no gradient and no optimiser state. `shapes` are the trainable ones'.
    """

    def __init__(self, graph: Any, loss: Loss, shapes: Params, train: Train, steps: int, layout: Layout) -> None:
        self._graph, self._loss, self._train, self._layout = graph, loss, train, layout
        self._optimizer, self._steps = adamw(train), steps
        abstract = jax.eval_shape(self._initial, shapes)
        self.shardings = TrainState(
            layout.replicated,
            jax.tree.map(lambda weight: layout.of_weight(weight.shape), abstract.weights),
            jax.tree.map(lambda moment: layout.of_optimizer_state(moment.shape), abstract.optimizer),
            layout.replicated,
            jax.tree.map(lambda weight: layout.of_weight(weight.shape), abstract.average),
        )
        self.abstract_state: TrainState = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            abstract,
            self.shardings,
        )
        self.step = jax.jit(self._step, donate_argnums=0, out_shardings=(self.shardings, layout.replicated))
        self._retreat = jax.jit(_retreated, donate_argnums=0, out_shardings=self.shardings)

    def initial_state(self, weights: Params) -> TrainState:
        """Takes over the buffers of `weights`."""
        release_freed_memory()
        # Without out_shardings, Adam's moments would be replicated.
        return jax.jit(self._initial, donate_argnums=0, out_shardings=self.shardings)(weights)

    def make_room(self, state: TrainState, frozen: Params, batch: Batch) -> None:
        """Before the first step of a shape. On a CPU, compiles it and frees what that took, to lower the peak."""
        if self._layout.platform == "cpu":
            release_freed_memory()
            self.step.lower(state, frozen, batch).compile()
            release_freed_memory()

    def retreat(self, state: TrainState, weights: Params) -> TrainState:
        """The state with a copy of `weights`, and half the rate. Adam's moments stay."""
        return self._retreat(state, weights)

    def gradients(self, weights: Params, frozen: Params, batch: Batch, key: jax.Array) -> tuple[jax.Array, Params]:
        """The mean loss and its gradient. The mean is over the whole step, however its rows are split."""

        def summed(weights: Params, part: Batch, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self._loss(params.merge(self._graph, self._layout.for_products(frozen | weights)), part, key)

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


def _retreated(state: TrainState, weights: Params) -> TrainState:
    average = jax.tree.map(jnp.copy, weights) if state.average else {}
    return state._replace(weights=jax.tree.map(jnp.copy, weights), average=average, rate_scale=state.rate_scale / 2)
