"""AdamW and the rate's schedules, as PyTorch and Transformers define them; or the user's own optimiser."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from xflax.config import Train
from xflax.errors import UserError
from xflax.models.params import Params
from xflax.models.stacking import is_stack
from xflax.user_code import call

_ENCODER = "encoder/"


def learning_rate(train: Train, total_steps: int, step: Any, numerics: Any = jnp, *, encoder: bool = False) -> Any:
    """The rate of the update that follows `step` finished ones."""
    own = train.encoder_learning_rate if encoder else None
    end, warmup = train.decay_steps or total_steps, train.warmup_steps
    if train.warmup_share is not None:
        warmup = math.ceil(round(train.warmup_share * total_steps, 6))
    left = numerics.maximum(end - step, 0) / max(end - warmup, 1)
    later = {"linear": left, "cosine": (1 - numerics.cos(math.pi * left)) / 2, "constant": 1.0}[train.schedule]
    share = numerics.where(step < warmup, step / max(warmup, 1), later)
    return (train.learning_rate if own is None else own) * share


def has_closed_form_decay(train: Train) -> bool:
    """Whether `decay_factor` tells where a weight with no gradient ends up."""
    return train.optimizer is None and not (train.weight_decay and (train.polyak or train.patience))


def decay_factor(train: Train, total_steps: int, step: int) -> float:
    """What weight decay alone has multiplied a weight of the encoder by after `step` updates."""
    rates = learning_rate(train, total_steps, np.arange(step), np, encoder=True)
    return float(np.prod(1 - train.weight_decay * rates))


def adamw(train: Train) -> optax.GradientTransformation:
    """Gives the direction of an update; `descend` applies the rate."""
    return optax.chain(
        _clip(train.clip_norm) if train.clip_norm else optax.identity(),
        optax.scale_by_adam(b1=train.adam_beta1, b2=train.adam_beta2, eps=train.adam_epsilon),
        # Biases and LayerNorm's weights, which are the vectors, do not decay.
        optax.add_decayed_weights(train.weight_decay, mask=_are_matrices),
    )


def own_optimizer(build: Callable[..., Any], train: Train, total_steps: int) -> optax.GradientTransformation:
    """What Train.optimizer names, after clipping. Its updates have the rate in them."""
    name, options = train.optimizer, dict[str, Any]()
    for setting in ("adam_beta1", "adam_beta2", "adam_epsilon"):
        if getattr(train, setting) != (default := getattr(Train, setting)):
            raise UserError(
                f"Train.{setting} is for xflax's own AdamW. Set it to {default}, and bind {name}'s arguments instead."
            )
    if train.weight_decay:
        takes = inspect.signature(build).parameters if callable(build) else {}
        if "weight_decay" not in takes or "weight_decay" in getattr(build, "keywords", ()):
            raise UserError(f"Set Train.weight_decay = 0, as {name} takes no weight_decay or is bound one of its own.")
        masks = (mask for mask in ("mask", "weight_decay_mask") if mask in takes)
        options = {"weight_decay": train.weight_decay} | dict.fromkeys(masks, _are_matrices)

    def at_rate(*, encoder: bool) -> Any:
        schedule = functools.partial(learning_rate, train, total_steps, encoder=encoder)
        made = call(name, build, learning_rate=schedule, **options)
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise UserError(f"Train.optimizer = {name} gives a {type(made).__name__}, not an optax optimiser.")
        return optax.GradientTransformation(made.init, made.update)

    def parts(weights: Params) -> dict[str, str]:
        return {weight: "encoder" if weight.startswith(_ENCODER) else "rest" for weight in weights}

    optimizer = at_rate(encoder=False)
    if train.encoder_learning_rate is not None:
        optimizer = optax.partition({"encoder": at_rate(encoder=True), "rest": optimizer}, parts)
    return optax.chain(_clip(train.clip_norm) if train.clip_norm else optax.identity(), optimizer)


def _are_matrices(weights: Params) -> dict[str, bool]:
    return {name: weight.ndim - is_stack(name) > 1 for name, weight in weights.items()}


def _clip(limit: float) -> optax.GradientTransformation:
    """As one factor, which XLA folds into Adam's passes. optax's own clipping makes a further pass of its own."""

    def clipped(gradients: Any, _: Any) -> Any:
        factor = limit / jnp.maximum(optax.tree.norm(gradients), limit)
        return jax.tree.map(lambda gradient: gradient * factor, gradients)

    return optax.stateless(clipped)


def descend(weights: Params, directions: Any, train: Train, total_steps: int, step: jax.Array, scale: Any) -> Params:
    if train.optimizer:
        return {name: (weight + scale * directions[name]).astype(weight.dtype) for name, weight in weights.items()}
    rates = [scale * learning_rate(train, total_steps, step, encoder=encoder) for encoder in (False, True)]
    return {name: weight - rates[name.startswith(_ENCODER)] * directions[name] for name, weight in weights.items()}
