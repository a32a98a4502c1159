"""AdamW and its rate schedules, as PyTorch and Transformers define them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from xflax.config import Train
from xflax.models.params import Params
from xflax.models.stacking import is_stack

_ENCODER = "encoder/"


def learning_rate(train: Train, total_steps: int, step: Any, numerics: Any = jnp, *, encoder: bool = False) -> Any:
    """The rate of the update that follows `step` finished ones."""
    own = train.encoder_learning_rate if encoder else None
    end = train.decay_steps or total_steps
    rising = step / max(train.warmup_steps, 1)
    falling = numerics.maximum(end - step, 0) / max(end - train.warmup_steps, 1)
    share = numerics.where(step < train.warmup_steps, rising, falling if train.schedule == "linear" else 1.0)
    return (train.learning_rate if own is None else own) * share


def has_closed_form_decay(train: Train) -> bool:
    """Whether `decay_factor` tells where a weight with no gradient ends up."""
    return not (train.weight_decay and (train.polyak or train.patience))


def decay_factor(train: Train, total_steps: int, step: int) -> float:
    """What weight decay alone has multiplied a weight of the encoder by after `step` updates."""
    rates = learning_rate(train, total_steps, np.arange(step), np, encoder=True)
    return float(np.prod(1 - train.weight_decay * rates))


def adamw(train: Train) -> optax.GradientTransformation:
    """Gives the direction of an update; `descend` applies the rate."""
    return optax.chain(
        _clip(train.clip_norm) if train.clip_norm else optax.identity(),
        optax.scale_by_adam(b2=train.adam_beta2, eps=train.adam_epsilon),
        # Biases and LayerNorm's weights, which are the vectors, do not decay.
        optax.add_decayed_weights(train.weight_decay, mask=_are_matrices),
    )


def _are_matrices(weights: Params) -> dict[str, bool]:
    return {name: weight.ndim - is_stack(name) > 1 for name, weight in weights.items()}


def _clip(limit: float) -> optax.GradientTransformation:
    """As one factor, which XLA folds into Adam's passes. optax's own clipping makes a further pass of its own."""

    def clipped(gradients: Any, _: Any) -> Any:
        factor = limit / jnp.maximum(optax.tree.norm(gradients), limit)
        return jax.tree.map(lambda gradient: gradient * factor, gradients)

    return optax.stateless(clipped)


def descend(weights: Params, directions: Any, train: Train, total_steps: int, step: jax.Array, scale: Any) -> Params:
    rates = [scale * learning_rate(train, total_steps, step, encoder=encoder) for encoder in (False, True)]
    return {name: weight - rates[name.startswith(_ENCODER)] * directions[name] for name, weight in weights.items()}
