"""The one way in which weights are read from a checkpoint's tensors, and written back."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from xflax.errors import UserError
from xflax.models import params
from xflax.models.torch_pickle import TensorLoader

# Puts an array on its devices.
Place = Callable[[np.ndarray], jax.Array]
# From a parameter's name to its tensor's.
Naming = Callable[[str], str]
# Constants that older Transformers saved among the weights.
_BUFFERS = (".position_ids", ".token_type_ids")


def read_weights(
    source: object,
    tensors: Mapping[str, TensorLoader],
    shapes: Mapping[str, Any],
    name_of: Naming,
    *,
    unused: tuple[str, ...] = (),
    transposed: bool = True,
) -> Iterator[tuple[str, np.ndarray]]:
    """Each parameter of `shapes` in turn, so that one at a time is in memory.

    None may be missing, and no tensor left over unless its name starts as one of `unused`. `transposed` kernels are
    stored as PyTorch's are.
    """
    names = {parameter: name_of(parameter) for parameter in shapes}
    spare = {name for name in tensors.keys() - names.values() if not name.startswith(unused)}
    odd = {"missing": {*names.values()} - tensors.keys(), "unexpected": {n for n in spare if not n.endswith(_BUFFERS)}}
    if faults := [
        f"{len(found)} {what} tensors ({', '.join(sorted(found)[:3])}{', ...' if len(found) > 3 else ''})"
        for what, found in odd.items()
        if found
    ]:
        raise UserError(f"{source}: the weights do not match their config: {' and '.join(faults)}.")
    for parameter, name in names.items():
        value = _flipped(parameter, tensors[name]()) if transposed else tensors[name]()
        if value.shape != (expected := shapes[parameter].shape):
            raise UserError(f"{source}: {name} has shape {value.shape}, but its config implies {expected}.")
        yield parameter, np.asarray(value, np.float32, order="C")


def fill(
    model: Any, source: object, tensors: Mapping[str, TensorLoader], name_of: Naming, place: Place, **options: Any
) -> Any:
    """A model of shapes, with what `read_weights` gives in their place."""
    graph, shapes = params.split(model)
    weights = read_weights(source, tensors, shapes, name_of, **options)
    return params.merge(graph, {parameter: place(value) for parameter, value in weights})


def write_weights(path: Path, weights: Mapping[str, np.ndarray], name_of: Naming, *, transposed: bool = True) -> None:
    stored = {name_of(name): _flipped(name, weight) if transposed else weight for name, weight in weights.items()}
    # safetensors would silently scramble a transposed view.
    tensors = {name: np.asarray(weight, order="C") for name, weight in stored.items()}
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:  # Its own type, even for a full disk.
        raise OSError(f"cannot write {path}: {error}") from None


def _flipped(parameter: str, value: np.ndarray) -> np.ndarray:
    """PyTorch keeps a kernel as (outputs, inputs); we keep (inputs, outputs)."""
    return value.T if parameter.endswith("/kernel") else value
