"""Predictions with some adapters switched off. All variants share one compiled program."""

from typing import Any

from xflax.experiment.engine import Engine
from xflax.learners.encoder.objective import Encoded
from xflax.models.adapters import switched_off
from xflax.models.params import Params


def without_adapters(engine: Engine, weights: Params) -> Params:
    return switched_off(weights, {None, *range(engine.pretrained.config.layers)})


def drop_study(engine: Engine, weights: Params, items: Any, encoded: Encoded, undropped: Any) -> dict[str, Any]:
    """Accuracy when the adapters from each layer upwards are dropped. The invertible adapter stays."""
    scorer, depth, language = engine.task.scorer, engine.pretrained.config.layers, items[0].language

    def accuracy(predictions: Any) -> float:
        return scorer.score(predictions, scorer.gold(items), language)["accuracy"]

    def accuracy_of(variant: Params, name: str) -> float:
        return accuracy(engine.predict(variant, items, encoded, f"{engine.task.name} {language}, {name}"))

    curve = [accuracy_of(switched_off(weights, range(first, depth)), f"from layer {first}") for first in range(depth)]
    return {
        # The last entry, one past the top layer, drops nothing.
        "accuracy_by_first_dropped_layer": [*curve, accuracy(undropped)],
        "accuracy_without_adapter": accuracy_of(without_adapters(engine, weights), "no adapter"),
    }
