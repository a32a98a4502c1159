"""Writes an XLM-R with random weights as a model folder that xflax and Transformers both read.

python benchmarks/speed/random_model.py SOURCE OUT base large

SOURCE is a folder or hub name with XLM-R's config and tokenizer. Each size goes to OUT/<size>.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from xflax.models.hub import ModelFiles

# Layers, width and attention heads.
SIZES = {
    "base": (12, 768, 12),
    "large": (24, 1024, 16),
    "narrow": (24, 64, 4),
    "minute": (12, 8, 1),
    "tiny": (2, 32, 4),
}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")


def write_model(source: str, folder: Path, size: str) -> Path:
    files, (layers, width, heads) = ModelFiles(source), SIZES[size]
    settings = files.settings() | {"num_hidden_layers": layers, "num_attention_heads": heads}
    settings |= {"hidden_size": width, "intermediate_size": 4 * width, "max_position_embeddings": 514}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    for name in _TOKENIZER_FILES:
        if path := files.get(name):
            shutil.copyfile(path, folder / name)
    shapes = dict(_shapes(settings))
    with ThreadPoolExecutor() as pool:
        tensors = dict(zip(shapes, pool.map(_draw, shapes, shapes.values(), range(len(shapes))), strict=True))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _shapes(settings: dict[str, int]) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner = settings["hidden_size"], settings["intermediate_size"]
    tables = {"word": "vocab_size", "position": "max_position_embeddings", "token_type": "type_vocab_size"}
    for name, rows in tables.items():
        yield f"roberta.embeddings.{name}_embeddings.weight", (settings[rows], width)
    layer = {f"attention.{name}": (width, width) for name in ("self.query", "self.key", "self.value", "output.dense")}
    layer |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    layer |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    modules = {
        "roberta.embeddings.LayerNorm": (width,),
        "lm_head.dense": (width, width),
        "lm_head.layer_norm": (width,),
    }
    for number in range(settings["num_hidden_layers"]):
        modules |= {f"roberta.encoder.layer.{number}.{name}": shape for name, shape in layer.items()}
    for name, shape in modules.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]
    yield "lm_head.bias", (settings["vocab_size"],)


def _draw(name: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """With Transformers' standard deviation of 0.02, but uniform, which is several times quicker to draw."""
    if len(shape) == 1:
        return np.full(shape, name.endswith(".weight"), np.float32)
    values = np.random.default_rng(seed).random(shape, np.float32)
    values -= 0.5
    values *= 0.02 * 12**0.5
    return values


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("out", type=Path)
    parser.add_argument("sizes", nargs="+", choices=SIZES)
    given = parser.parse_args()
    for size in given.sizes:
        print(write_model(given.source, given.out / size, size))
