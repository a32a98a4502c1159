"""The training loop: steps, evaluation on dev, checkpoints and resuming."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Train
from xflax.data.packing import NumpyBatch
from xflax.errors import Preempted
from xflax.models.params import Params
from xflax.models.stacking import arrange
from xflax.progress import log
from xflax.runtime import hosts, preemption
from xflax.runtime.host_memory import has_room_for_copy, release_freed_memory
from xflax.runtime.layout import Layout
from xflax.training.feeding import feed
from xflax.training.monitor import Monitor
from xflax.training.step import TrainState, TrainStep

if TYPE_CHECKING:  # Orbax takes a second or two to import.
    from xflax.training.checkpoints import Checkpoints

# A checkpoint that is written in the background frees its buffers at no set time.
_SECONDS_BETWEEN_RELEASES = 60


@dataclass
class Selection:
    """The weights that training chose, from which step, and their dev score if they had one."""

    weights: Params
    step: int = 0
    score: float | None = None
    # Evaluations in a row with no gain, and how often Train.patience has run out.
    waited: int = 0
    trials: int = 0
    last_step: int = 0
    evaluated_step: int = 0


def fit(
    trainer: TrainStep,
    weights: Params,
    frozen: Params,
    batches_from: Callable[[int], Iterable[NumpyBatch]],
    *,
    train: Train,
    steps: int,
    layout: Layout,
    monitor: Monitor,
    evaluate: Callable[[Params, int], float] | None = None,
    checkpoints: "Checkpoints | None" = None,
) -> Selection:
    """Gives the best weights by `evaluate(weights, step)`, or without it the last. Consumes `weights`.

    `evaluate` is handed the trainer's stacks; the result has an array for each layer.
    `batches_from(step)` yields this host's share of every batch from that step on.
    Under `preemption.handling_sigterm`, a signal saves a checkpoint and raises Preempted.
    The result is saved too, as the last step's checkpoint, so that a failure to write the model costs no training.
    """
    stacks = trainer.pace.stacks
    state, frozen = trainer.initial_state(weights), arrange(frozen, stacks)
    kept = {name: layout.of_optimizer_state(weight.shape, name) for name, weight in state.weights.items()}
    copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree), out_shardings=kept)
    best = Selection(copy(state.weights) if evaluate else {})
    if checkpoints and checkpoints.is_final:
        return _finished(checkpoints, state, best, layout)
    if checkpoints and checkpoints.newest is not None:
        state, best = _resume(checkpoints, state, best, layout, stacks)
    step, votes = int(state.step), preemption.Votes(layout)
    saves = checkpoints if train.checkpoint_every else None
    last_save, last_release, has_run = time.monotonic(), time.monotonic(), set()

    def save(saves: "Checkpoints", *, wait: bool = False) -> None:
        nonlocal state, last_save
        monitor.catch_up()
        release_freed_memory()
        tree = _as_tree(state, best, layout)
        if not wait and all(hosts.gather(has_room_for_copy(tree))):
            saves.save(step, _arranged(_copied(tree), consume=True), is_copy=True)
        else:
            saves.save(step, tree := _arranged(tree, consume=True))
            tree = _arranged(tree, stacks, consume=True)
            state, best.weights = TrainState(**tree["state"]), tree["best_weights"]
        last_save = time.monotonic()

    def evaluate_if_due() -> None:
        nonlocal state
        if not evaluate or step == best.evaluated_step or (step % train.eval_every and step != steps):
            return
        monitor.catch_up()
        release_freed_memory()
        score = evaluate(state.evaluated, step)
        release_freed_memory()
        monitor.scalar("dev/score", score, step)
        best.evaluated_step = step
        if best.score is None or score > best.score:
            best.weights, best.step, best.score, best.waited = copy(state.evaluated), step, score, 0
        elif train.patience and step > train.grace * train.eval_every:
            best.waited += 1
        log.info(f"step {step}: dev {score:.2f} (best {best.score:.2f}, at step {best.step})")
        if train.patience and best.waited == train.patience:
            best.waited, best.trials = 0, best.trials + 1
            state = trainer.retreat(state, best.weights)
            outcome = "training ends" if best.trials == train.trials else "going on from there at half the rate"
            log.info(f"No gain since step {best.step}: {outcome}.")

    monitor.start(step)
    periods = [train.eval_every] * bool(evaluate) + [train.checkpoint_every] * bool(saves)
    # The first step goes alone, so that a fault shows at once.
    stops = {step + 1, *monitor.stops}
    dispatches = feed(
        batches_from(step),
        step,
        trainer.pace.steps_per_dispatch,
        lambda end: end in stops or any(end % period == 0 for period in periods),
        layout,
    )
    with preemption.deferred(), contextlib.closing(monitor), contextlib.closing(dispatches):
        try:
            evaluate_if_due()  # A signal may have cut this step's evaluation short.
            while best.trials < train.trials and (dispatch := next(dispatches, None)):
                if is_new := (shape := tuple(dispatch.shapes.values())) not in has_run:
                    has_run.add(shape)
                    with monitor.compiling():
                        trainer.compile_ahead(frozen, dispatch.shapes)
                        trainer.compiled.wait()
                    release_freed_memory()
                with monitor.running(is_timed=not is_new), jax.profiler.StepTraceAnnotation("train", step_num=step + 1):
                    state, report = trainer.compiled[dispatch.shapes](state, frozen, *dispatch.inputs)
                step += dispatch.steps
                monitor.record(step, dispatch.steps, report)
                if is_new:
                    monitor.catch_up()
                if layout.platform == "cpu" and time.monotonic() - last_release > _SECONDS_BETWEEN_RELEASES:
                    release_freed_memory()
                    last_release = time.monotonic()
                is_time_to_save = votes.decide(0 < 60 * train.checkpoint_minutes <= time.monotonic() - last_save)
                evaluate_if_due()
                if saves:
                    saves.check()
                    if step < steps and (is_time_to_save or step % train.checkpoint_every == 0):
                        save(saves)
            monitor.catch_up()
        except Preempted:
            if not saves:
                raise Preempted("Train.checkpoint_every is 0, so nothing was saved.") from None
            save(saves, wait=True)
            hosts.gather(None)  # A host that left now would take the others with it, before they commit.
            raise Preempted(f"Step {step} is saved; the same command resumes from it.") from None
        chosen = jax.device_put(best.weights, trainer.shardings.weights) if evaluate else state.evaluated
        del state  # Adam's moments make room for the layers' own arrays.
        release_freed_memory()
        best = replace(
            best, weights=arrange(chosen, consume=True), step=best.step if evaluate else step, last_step=step
        )
        if saves:
            saves.save(step, {"best_weights": best.weights, "best": _packed(best, layout)}, is_final=True)
    return best


@jax.jit
def _copied(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _arranged(tree: Any, stacks: Sequence[str] = (), *, consume: bool = False) -> Any:
    """`arrange` for each dictionary of weights or moments in a checkpoint's tree."""

    def is_weights(node: Any) -> bool:
        return isinstance(node, dict) and any("/" in str(name) for name in node)

    return jax.tree.map(
        lambda node: arrange(node, stacks, consume=consume) if is_weights(node) else node, tree, is_leaf=is_weights
    )


def _as_tree(state: TrainState, best: Selection, layout: Layout) -> dict[str, Any]:
    return {"state": state._asdict(), "best_weights": best.weights, "best": _packed(best, layout)}


def _packed(best: Selection, layout: Layout) -> jax.Array:
    # The score goes as its float64 bits: rounded, it could settle a tie differently after resuming.
    score_bits = np.array([np.nan if best.score is None else best.score]).view(np.int32)
    counts = best.step, best.evaluated_step, best.waited, best.trials
    return layout.place(np.array([*counts, *score_bits], np.int32), layout.replicated)


def _selection_in(tree: dict[str, Any]) -> Selection:
    packed = np.asarray(tree["best"])
    step, evaluated_step, waited, trials = packed[:-2].tolist()
    score = float(packed[-2:].view(np.float64)[0])
    return Selection(
        tree["best_weights"], step, None if np.isnan(score) else score, waited, trials, evaluated_step=evaluated_step
    )


def _resume(
    checkpoints: "Checkpoints", state: TrainState, best: Selection, layout: Layout, stacks: Sequence[str]
) -> tuple[TrainState, Selection]:
    tree = _arranged(_restore(checkpoints, _as_tree(state, best, layout), state, best), stacks, consume=True)
    return TrainState(**tree["state"]), _selection_in(tree)


def _finished(checkpoints: "Checkpoints", state: TrainState, best: Selection, layout: Layout) -> Selection:
    tree = _restore(checkpoints, {"best_weights": state.weights, "best": _packed(best, layout)}, state, best)
    return replace(_selection_in(tree), last_step=checkpoints.newest or 0)


def _restore(checkpoints: "Checkpoints", like: dict[str, Any], state: TrainState, best: Selection) -> dict[str, Any]:
    """The newest checkpoint, with an array for each layer. It takes the place of `state` and `best`."""
    abstract = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding), like)
    for array in jax.tree.leaves((state, best.weights)):
        array.delete()  # Otherwise resuming would need twice the state's memory.
    release_freed_memory()
    tree = checkpoints.restore(_arranged(abstract))
    log.info(f"Resuming from step {checkpoints.newest}.")
    return tree
