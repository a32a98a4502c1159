"""What the model-based metrics share: a model on the mesh, run over packed rows."""

import functools
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from xflax.config import Mesh
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.inference.predictor import Predictor
from xflax.metrics.schema import warn
from xflax.models import params
from xflax.models.checkpoint import Place
from xflax.models.layers import Batch
from xflax.runtime.layout import Layout

_SHORTEST_ROW = 64
# Small batches waste less on padding the last one, and a core is at full speed with few tokens.
_TOKENS_ON_CPU = min(128 * max(os.cpu_count() or 1, 2), 2048)
# Bounded by GPT-2's logits, at 200 kB a token.
_TOKENS_PER_ACCELERATOR = 8192


class Runner:
    """`text` is whatever the loader gave beside the model, such as its tokenizer."""

    def __init__(self, model: Any, text: Any, layout: Layout) -> None:
        self.model, self.text, self.layout = model, text, layout
        self.graph, self.weights = params.split(model)
        self._predictors: dict[Hashable, Predictor] = {}

    def __call__(
        self, reduce: Callable[..., jax.Array], sequences: Sequences, *settings: Hashable, pooled: bool = False
    ) -> np.ndarray:
        """reduce(model, batch, *settings), per token or if `pooled` per sequence."""
        row_length = max(_SHORTEST_ROW, 1 << (int(sequences.lengths.max()) - 1).bit_length())
        key = (reduce, settings, row_length)
        if key not in self._predictors:
            layout = self.layout
            self._predictors[key] = Predictor(
                self.graph,
                functools.partial(_in_float32, reduce, settings),
                layout,
                max_length=row_length,
                pooled=pooled,
                batch_tokens=_TOKENS_ON_CPU
                if layout.platform == "cpu"
                else _TOKENS_PER_ACCELERATOR * layout.row_shards,
            )
        return self._predictors[key](self.weights, sequences, "scoring")["values"]


def _in_float32(reduce: Callable[..., jax.Array], settings: tuple, model: Any, batch: Batch) -> dict[str, jax.Array]:
    # Accelerators otherwise round the inputs of matrix products, which would move the scores.
    with jax.default_matmul_precision("highest"):
        return {"values": reduce(model, batch, *settings)}


class ModelMetric:
    """Keeps the model that it last used, so that a metric called in a loop loads and compiles once."""

    def __init__(self, checkpoint: str | None) -> None:
        self.checkpoint = checkpoint or ""
        self._kept: dict[Hashable, Runner] = {}

    def load(self, name: str, place: Place) -> tuple[Any, Any]:
        raise NotImplementedError

    def runner(self, name: str, mesh: Mesh | None) -> Runner:
        if (name, mesh) not in self._kept:
            self._kept.clear()
            layout = Layout(mesh)
            self._kept[name, mesh] = Runner(*self.load(name, layout.place_weight), layout)
        return self._kept[name, mesh]


def check_cuts(
    lengths: Sequence[int], budget: int, max_length: int, what: str = "texts", *, truncate: bool = True
) -> None:
    if not (cut := sum(length > budget for length in lengths)):
        return
    if not truncate:
        raise UserError(
            f"{cut} of {len(lengths)} {what} are longer than {max_length} pieces, and their ends would not be scored. "
            "Split them, or set truncate=True to score their beginnings, as evaluate does."
        )
    warn(f"{cut} of {len(lengths)} {what} were cut to {max_length} pieces.")


def with_special_tokens(tokenizer: Any, texts: Sequence[str], max_length: int, truncate: bool) -> list[list[int]]:
    pieces, room = tokenizer.pieces(texts, "en"), max_length - len(tokenizer.single.tokens)
    check_cuts(list(map(len, pieces)), room, max_length, "distinct texts", truncate=truncate)
    return [tokenizer.single.around(ids[:room]) for ids in pieces]


def _first_output(model: Any, batch: Batch) -> jax.Array:
    return model(batch)[..., 0]


def regress(runner: Runner, sequences: Sequences) -> dict[str, list[float]]:
    """The one output of a sequence head, for each sequence."""
    return {"scores": runner(_first_output, sequences)[sequences.starts].tolist()}
