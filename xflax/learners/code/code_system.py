"""What a system that writes code supplies to the shared loop."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from xflax.config import Experiment
from xflax.data.pairs import Pairs
from xflax.formats.examples import TextExample
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.runtime.layout import Layout
from xflax.training.flops import FlopCount


class CodeSystem(ABC):
    """An example's `text` is its intent, and its `label` its code.

    Model.name is the model to start from, which may be a folder that `save` wrote. `corpus` is all that the run will
    train on, for a system that builds its own vocabulary. Whatever is cut or left out is counted in `changes`.
    """

    # Whether a row may hold several pairs.
    packs: ClassVar[bool] = True
    # What `params.split` gives for the model, with shapes in place of weights.
    graph: Any
    shapes: Params
    flops: FlopCount
    # Whether some of the weights to start from are drawn at random.
    is_untrained: bool

    def __init__(self, experiment: Experiment, layout: Layout, precision: str, corpus: Sequence[TextExample]) -> None:
        self.experiment, self.layout, self.precision = experiment, layout, precision

    @abstractmethod
    def load_weights(self, trained: Path | None = None) -> Params:
        """On the mesh: the weights to start from, or those that `save` wrote to `trained`."""

    @abstractmethod
    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        """Writes config.json, model.safetensors and the vocabulary into an existing folder."""

    @abstractmethod
    def encode(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs:
        """Training pairs."""

    def encode_unpaired(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs | None:
        """What the system makes of code with no intent, if it trains on that."""
        return None

    def split_batch(self, size: int) -> tuple[int, int]:
        """How many pairs a step holds, and how many of `encode_unpaired`'s."""
        return size, 0

    @abstractmethod
    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """(sum, weight) of a batch that `Pairs.assemble` made. Rows may be all padding."""

    @abstractmethod
    def predict(self, weights: Params, intents: Sequence[str], changes: Counter[str], description: str) -> list[str]:
        """Code for every intent, in order, on every host."""
