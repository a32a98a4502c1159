"""The one way in which weights are read from a checkpoint's tensors, and written back."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xflax.errors import UserError
from xflax.models import params
from xflax.models.torch_pickle import TensorLoader

# Puts an array on its devices.
Place = Callable[[np.ndarray], jax.Array]
# From a parameter's name to its tensor's.
Naming = Callable[[str], str]

# 128 MB of a large table go to the host at a time.
_BLOCK_NUMBERS = 32 << 20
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


def write_weights(path: Path, weights: Mapping[str, Any], name_of: Naming, *, transposed: bool = True) -> None:
    """As safetensors, from numpy's arrays or JAX's. That library's own writer needs them all on the host at once."""
    parameters = dict(sorted((name_of(parameter), parameter) for parameter in weights))
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, parameter in parameters.items():
        shape, start, end = weights[parameter].shape, end, end + 4 * weights[parameter].size
        shape = shape[::-1] if transposed and _is_kernel(parameter) else shape
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for parameter in parameters.values():
            for block in _blocks(weights[parameter], flip=transposed and _is_kernel(parameter)):
                file.write(np.ascontiguousarray(block, "<f4").data)


def _blocks(weight: Any, *, flip: bool) -> Iterator[np.ndarray]:
    """On the host, in the file's order."""
    if flip or weight.size <= _BLOCK_NUMBERS:
        # JAX would keep the host's copy of the array itself for as long as that lives.
        whole = np.asarray(weight.copy())
        yield whole.T if flip else whole
        return
    rows = max(_BLOCK_NUMBERS * len(weight) // weight.size, 1)
    for start in range(0, len(weight), rows):
        yield np.asarray(weight[start : start + rows])


def _is_kernel(parameter: str) -> bool:
    return parameter.endswith("/kernel")


def _flipped(parameter: str, value: np.ndarray) -> np.ndarray:
    """PyTorch keeps a kernel as (outputs, inputs); we keep (inputs, outputs)."""
    return value.T if _is_kernel(parameter) else value
