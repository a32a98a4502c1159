"""Tries an objective of the user's on a few examples and the model's shapes, to find mistakes before training."""

from typing import Any

import jax
import numpy as np

from xflax.data.packing import assemble, max_segments, with_floats
from xflax.errors import UserError
from xflax.learners.encoder.objective import Objective
from xflax.models import params
from xflax.tasks.splits import Splits
from xflax.user_code import reporting

_EXAMPLES = 4


def try_objective(objective: Objective, graph: Any, shapes: params.Params, splits: Splits) -> None:
    name, length = type(objective).__name__, objective.max_length

    def traced(method: str, examples: Any, *key: jax.Array) -> tuple[Any, Any]:
        with reporting(f"{name}.encode"):
            encoded = objective.encoded(examples, training=bool(key))
            batch = with_floats(assemble(encoded.sequences, [[0]], (2, length)))
        with reporting(f"{name}.{method}"):
            function = getattr(objective, method)
            return encoded, jax.eval_shape(
                lambda held, *given: function(params.merge(graph, held), *given), shapes, batch, *key
            )

    for part in list(splits.train.values())[:1]:
        loss = traced("loss", part[:_EXAMPLES], jax.random.key(0))[1]
        if not isinstance(loss, tuple) or [getattr(one, "shape", None) for one in loss] != [(), ()]:
            raise UserError(f"{name}.loss must give two numbers: the sum of the losses, and how many they are.")
    for part in [part[:_EXAMPLES] for part in splits.test.values() if isinstance(part, list)][:1]:
        encoded, kept = traced("reduce", part)
        wanted = (2, max_segments(length) if objective.pooled else length)
        if not isinstance(kept, dict) or any(one.shape[:2] != wanted for one in jax.tree.leaves(kept)):
            raise UserError(
                f"With pooled = {objective.pooled}, {name}.reduce must give a dictionary of arrays with a value for "
                f"each {'sequence' if objective.pooled else 'token'} of each row, here {wanted}."
            )
        count = len(encoded.sequences) if objective.pooled else encoded.sequences.lengths.sum()
        with reporting(f"{name}.decode"):
            objective.decoded(
                part, encoded, {what: np.zeros((count, *one.shape[2:]), one.dtype) for what, one in kept.items()}
            )
