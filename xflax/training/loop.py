"""The training loop: steps, evaluation on dev, checkpoints and resuming."""

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Train
from xflax.data.packing import NumpyBatch
from xflax.errors import Preempted
from xflax.models.params import Params
from xflax.progress import log
from xflax.training import hosts, preemption
from xflax.training.host_memory import release_freed_memory
from xflax.training.layout import Layout
from xflax.training.monitor import Monitor
from xflax.training.step import TrainState, TrainStep

if TYPE_CHECKING:  # Orbax takes a second or two to import.
    from xflax.training.checkpoints import Checkpoints

# A checkpoint that is written in the background frees its buffers at no set time.
_STEPS_BETWEEN_RELEASES = 25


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

    `batches_from(step)` yields this host's share of every batch from that step on.
    Under `preemption.handling_sigterm`, SIGTERM saves a checkpoint and raises Preempted.
    """
    kept = {name: layout.of_optimizer_state(weight.shape) for name, weight in weights.items()}
    copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree), out_shardings=kept)
    best = Selection(copy(weights) if evaluate else {})
    state = trainer.initial_state(weights)
    if checkpoints and checkpoints.newest is not None:
        state, best = _resume(checkpoints, state, best, layout)
    step, votes = int(state.step), preemption.Votes(layout)
    saves = checkpoints if train.checkpoint_every else None
    last_save, compiled = time.monotonic(), set()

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
    with preemption.deferred(), contextlib.closing(monitor):
        try:
            evaluate_if_due()  # SIGTERM may have cut this step's evaluation short.
            for batch in batches_from(step):
                if best.trials == train.trials:
                    break
                placed = layout.place_batch(batch)
                if (shapes := tuple(part.shape for part in batch.values())) not in compiled:
                    compiled.add(shapes)
                    monitor.catch_up()  # Compiling is not training time.
                    trainer.make_room(state, frozen, placed)
                state, report = trainer.step(state, frozen, placed)
                step += 1
                if layout.platform == "cpu" and step % _STEPS_BETWEEN_RELEASES == 0:
                    release_freed_memory()
                monitor.record(step, report)
                decision = votes.decide(0 < 60 * train.checkpoint_minutes <= time.monotonic() - last_save)
                if decision == preemption.STOP:
                    raise Preempted
                evaluate_if_due()
                if saves:
                    saves.check()
                    if step < steps and (decision == preemption.SAVE or step % train.checkpoint_every == 0):
                        monitor.catch_up()
                        release_freed_memory()
                        saves.save(step, _as_tree(state, best, layout))
                        last_save = time.monotonic()
            monitor.catch_up()
        except Preempted:
            if not saves:
                raise Preempted("Train.checkpoint_every is 0, so nothing was saved.") from None
            monitor.catch_up()
            saves.save(step, _as_tree(state, best, layout))
            saves.wait()
            hosts.gather(None)  # A host that left now would take the others with it, before they commit.
            raise Preempted(f"Step {step} is saved; the same command resumes from it.") from None
    release_freed_memory()
    if not evaluate:
        return Selection(state.evaluated, step, last_step=step)
    return replace(best, weights=jax.device_put(best.weights, trainer.shardings.weights), last_step=step)


def _as_tree(state: TrainState, best: Selection, layout: Layout) -> dict[str, Any]:
    # The score goes as its float64 bits: rounded, it could settle a tie differently after resuming.
    score_bits = np.array([np.nan if best.score is None else best.score]).view(np.int32)
    counts = best.step, best.evaluated_step, best.waited, best.trials
    selection = layout.place(np.array([*counts, *score_bits], np.int32), layout.replicated)
    return {"state": state._asdict(), "best_weights": best.weights, "best": selection}


def _resume(
    checkpoints: "Checkpoints", state: TrainState, best: Selection, layout: Layout
) -> tuple[TrainState, Selection]:
    abstract = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=array.sharding),
        _as_tree(state, best, layout),
    )
    for array in jax.tree.leaves((state, best.weights)):
        array.delete()  # Otherwise resuming would need twice the state's memory.
    release_freed_memory()
    tree = checkpoints.restore(abstract)
    selection = np.asarray(tree["best"])
    step, evaluated_step, waited, trials = selection[:-2].tolist()
    score = float(selection[-2:].view(np.float64)[0])
    log.info(f"Resuming from step {int(tree['state']['step'])}.")
    return TrainState(**tree["state"]), Selection(
        tree["best_weights"], step, None if np.isnan(score) else score, waited, trials, evaluated_step=evaluated_step
    )
