"""Calling an encoder that xflax did not write, and finding out whether its rows may be packed."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.errors import UserError
from xflax.models import params
from xflax.models.layers import Batch
from xflax.user_code import reporting

_INPUTS = ("input_ids", "segment_ids", "positions", "type_ids", "language_ids")
_ROWS = 3
# Relative to the states' norm. What a mask hides changes nothing at all; another place in the row changes rounding.
_LEAK, _ROUNDING = 1e-5, {"float32": 1e-3, "bfloat16": 0.03}


def prepared(encoder: Any, batch: Batch, key: jax.Array | None) -> tuple[Any, Batch]:
    """A copy that trains if there is a key, and draws from it; and the columns that an encoder may see."""
    encoder = nnx.clone(encoder)
    (encoder.eval if key is None else encoder.train)()
    # State that a call changes is not kept, so a stream's own key would give the same draw at every step.
    for number, (_, node) in enumerate(list(nnx.iter_graph(encoder))):
        if key is not None and isinstance(node, nnx.RngStream):
            node.key[...] = jax.random.split(jax.random.fold_in(key, number), node.key.shape)
    inputs = {"type_ids": jnp.zeros_like(batch["input_ids"])} | {name: batch[name] for name in _INPUTS if name in batch}
    # A row of nothing but padding could make a mean or a softmax NaN, so it is given one token.
    is_first = jnp.arange(batch["segment_ids"].shape[1]) == 0
    return encoder, inputs | {"segment_ids": jnp.maximum(batch["segment_ids"], is_first)}


def states_shape(name: object, model: Any, length: int) -> Any:
    """Refuses a TaskModel whose encoder cannot be traced, or gives anything but (rows, length, width)."""
    (graph, shapes), batch, wanted = (
        params.split(model),
        _trial_batch(2, length, 0),
        (_ROWS, length, model.config.width),
    )
    for key in (jax.random.key(0), None):
        with reporting(f"Calling {name} with a batch of {_ROWS} rows of {length} tokens"):
            found = jax.eval_shape(
                lambda weights, *given: params.merge(graph, weights).states(*given), shapes, batch, key
            )
        if getattr(found, "shape", None) != wanted or not jnp.issubdtype(found.dtype, jnp.floating):
            what = f"{found.dtype} of shape {found.shape}" if hasattr(found, "shape") else f"a {type(found).__name__}"
            raise UserError(f"{name} must give floats of shape (rows, length, width), here {wanted}, but gives {what}.")
    return found


def keeps_examples_apart(name: object, model: Any, length: int) -> bool:
    """Whether an example's states are the same packed among others as alone, in training and in prediction.

    The weights are random, since a branch that starts at zero would hide what it mixes.
    """
    graph, shapes = params.split(model)

    @jax.jit
    def trial(batches: list[Batch]) -> Any:
        keys = jax.random.split(jax.random.key(0), len(shapes))
        drawn = {path: _drawn(path, shape, key) for (path, shape), key in zip(shapes.items(), keys, strict=True)}
        states = params.merge(graph, drawn).states
        stacked = jax.tree.map(lambda *columns: jnp.stack(columns), *batches)
        return [jax.lax.map(lambda batch, key=key: states(batch, key), stacked) for key in (None, keys[0])]

    size = _trial_size(length)
    with jax.default_matmul_precision("highest"), reporting(f"Running {name}"):
        outputs = trial([_trial_batch(model.config.vocab_size, length, seed) for seed in (1, 2)])
    # By whether it trains, then by batch.
    states = np.asarray(outputs, np.float32)
    packed, alone = states[:, :, 0, size : 2 * size], states[:, :, 1, :size]
    if np.isfinite(alone).all() and not np.isfinite(states).all():
        raise UserError(f"{name} gives NaN at padding, which would spoil its gradients. Mask with -1e30, not -inf.")
    if _distance(alone[:, 0], alone[:, 1]) > _LEAK:
        raise UserError(f"{name} mixes the rows of a batch, so a prediction would depend on the other examples.")
    is_sealed = _distance(packed[:, 0], packed[:, 1]) <= _LEAK
    # A module that counts positions itself may hide in rounding, but then `positions` changes nothing.
    rounding = min(_ROUNDING.get(str(outputs[0].dtype), 0), 0.1 * _distance(alone[0, 0], states[0, 0, 2, :size]))
    return is_sealed and _distance(packed[0, 0], alone[0, 0]) <= max(rounding, _LEAK)


def _trial_size(length: int) -> int:
    return min(length // 4, 7)


def _trial_batch(vocab_size: int, length: int, seed: int) -> dict[str, Any]:
    """One example between two that depend on `seed`, the same example alone, and again with its positions reversed."""
    size, batch = _trial_size(length), {name: np.zeros((_ROWS, length), np.int32) for name in _INPUTS}
    batch["input_ids"][0, : 3 * size] = np.random.default_rng(seed).integers(vocab_size, size=3 * size)
    batch["input_ids"][0, size : 2 * size] = batch["input_ids"][1:, :size] = np.arange(size) * 13 % vocab_size
    batch["segment_ids"][0, : 3 * size], batch["segment_ids"][1:, :size] = np.repeat([1, 2, 3], size), 1
    batch["positions"][0, : 3 * size], batch["positions"][1, :size] = np.tile(np.arange(size), 3), np.arange(size)
    batch["positions"][2, :size] = np.arange(size)[::-1]
    return batch


def _drawn(name: str, shape: Any, key: jax.Array) -> jax.Array:
    """Each product keeps its input's size."""
    spread = 1 if name.endswith("embedding") else shape.shape[0] ** -0.5 if shape.ndim > 1 else 0.3
    return spread * jax.random.normal(key, shape.shape) + name.endswith("scale")


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second) / (np.linalg.norm(first) + 1e-30))
