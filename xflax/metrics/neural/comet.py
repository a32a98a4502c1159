"""COMET scores. Each distinct sentence is embedded once."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from xflax.config import Mesh
from xflax.data.packing import Sequences
from xflax.metrics.neural.comet_model import CometModel, load_comet
from xflax.metrics.neural.runner import ModelMetric, with_special_tokens
from xflax.models import params
from xflax.models.hub import ModelFiles
from xflax.models.tokenizer import Tokenizer, load_tokenizer
from xflax.models.weights import Place

_EXAMPLES_AT_ONCE = 256


@functools.partial(jax.jit, static_argnums=0)
def _estimate(graph: Any, weights: params.Params, vectors: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return params.merge(graph, weights).estimate(*vectors)


class Comet(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[CometModel, Tokenizer]:
        model, base = load_comet(ModelFiles(name), place)
        return model, load_tokenizer(base)

    def __call__(
        self, sources: Sequence[str], predictions: Sequence[str], references: Sequence[str], *, mesh: Mesh | None
    ) -> dict[str, Any]:
        runner = self.runner(self.checkpoint, mesh)
        numbers = {text: number for number, text in enumerate(dict.fromkeys([*sources, *predictions, *references]))}
        # COMET stops two short of what the encoder could take.
        rows = with_special_tokens(runner.text, list(numbers), runner.model.encoder.config.max_length - 2)
        vectors = runner(CometModel.embed, Sequences.from_lists(input_ids=rows), pooled=True)
        places = np.array([[numbers[text] for text in side] for side in (sources, predictions, references)])
        # Padded, so that one shape is compiled.
        places = np.pad(places, ((0, 0), (0, -len(sources) % _EXAMPLES_AT_ONCE)))
        layout, parts = runner.layout, []
        for part in np.split(places, places.shape[1] // _EXAMPLES_AT_ONCE, axis=1):
            parts.append(
                layout.fetch(_estimate(runner.graph, runner.weights, layout.place(vectors[part], layout.replicated)))
            )
        scores = np.concatenate(parts)[: len(sources)].tolist()
        return {"mean_score": sum(scores) / len(scores), "scores": scores}
