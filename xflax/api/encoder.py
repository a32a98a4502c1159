"""A pretrained encoder as an NNX module."""

import os
from typing import Literal

from flax import nnx

from xflax.config import Model
from xflax.models.pretrained import Pretrained


def load_encoder(name: str | os.PathLike[str], *, precision: Literal["float32", "bfloat16"] = "float32") -> nnx.Module:
    """A checkpoint of any architecture in docs/models.md, by hub name or folder, without any head.

    `encoder(batch, key=None)` gives the last layer's states, (rows, length, encoder.config.width). A key turns
    dropout on. `batch` holds `input_ids`, `segment_ids` and `positions`, each (rows, length); see docs/library.md.
    """
    dtype = Model.checked("precision", precision)
    return Pretrained(os.fspath(name)).load(None, dtype="float32" if dtype == "auto" else dtype).encoder
