"""Writes a model with random weights as a folder that xflax and Transformers both read.

python benchmarks/speed/random_model.py SOURCE OUT base large

SOURCE is a folder or hub name that gives the tokenizer, and for XLM-R the config. Each size goes to OUT/<size>.
"""

import argparse
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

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
# What sets ModernBERT-base and mDeBERTa-v3 base apart from Transformers' defaults.
_MODERNBERT = {"model_type": "modernbert", **{f"{kind}_token_id": 1 for kind in ("pad", "bos", "eos", "cls", "sep")}}
_DEBERTA = {
    "model_type": "deberta-v2", "relative_attention": True, "position_buckets": 256, "pos_att_type": "p2c|c2p",
    "share_att_key": True, "norm_rel_ebd": "layer_norm", "position_biased_input": False, "type_vocab_size": 0,
}  # fmt: skip
Shapes = Iterator[tuple[str, tuple[int, ...]]]


def write_model(source: str, folder: Path, size: str, architecture: str = "xlm-roberta") -> Path:
    files, (layers, width, heads) = ModelFiles(source), SIZES[size]
    settings, inner = files.settings(), 4 * width
    if architecture == "modernbert":
        layers, inner = layers * 11 // 6, width * 3 // 2
    if own := {"modernbert": _MODERNBERT, "deberta": _DEBERTA}.get(architecture):
        settings = own | {"vocab_size": settings["vocab_size"]}
    settings |= {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": width}
    settings |= {"intermediate_size": inner, "max_position_embeddings": 512 if own else 514}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    for name in _TOKENIZER_FILES:
        if path := files.get(name):
            shutil.copyfile(path, folder / name)
    if own:  # Or Transformers would take the class that goes with the model's type.
        described = json.loads((path := folder / "tokenizer_config.json").read_text())
        path.write_text(json.dumps({"tokenizer_class": "XLMRobertaTokenizer"} | described))
    shapes = dict({"modernbert": _modernbert, "deberta": _deberta}.get(architecture, _xlm_roberta)(settings))
    with ThreadPoolExecutor() as pool:
        tensors = dict(zip(shapes, pool.map(_draw, shapes, shapes.values(), range(len(shapes))), strict=True))
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _xlm_roberta(settings: dict[str, Any]) -> Shapes:
    width = settings["hidden_size"]
    tables = {"word": "vocab_size", "position": "max_position_embeddings", "token_type": "type_vocab_size"}
    for name, rows in tables.items():
        yield f"roberta.embeddings.{name}_embeddings.weight", (settings[rows], width)
    head = {"lm_head.dense": (width, width), "lm_head.layer_norm": (width,)}
    yield from _with_biases(_like_bert(settings, "roberta", "") | head)
    yield "lm_head.bias", (settings["vocab_size"],)


def _deberta(settings: dict[str, Any]) -> Shapes:
    width = settings["hidden_size"]
    yield "deberta.embeddings.word_embeddings.weight", (settings["vocab_size"], width)
    yield "deberta.encoder.rel_embeddings.weight", (2 * settings["position_buckets"], width)
    yield from _with_biases(_like_bert(settings, "deberta", "_proj") | {"deberta.encoder.LayerNorm": (width,)})


def _modernbert(settings: dict[str, Any]) -> Shapes:
    width, inner = settings["hidden_size"], settings["intermediate_size"]
    modules = {"model.embeddings.tok_embeddings": (settings["vocab_size"], width), "head.dense": (width, width)}
    modules |= dict.fromkeys(("model.embeddings.norm", "model.final_norm", "head.norm"), (width,))
    layer = {"attn.Wqkv": (3 * width, width), "attn.Wo": (width, width), "attn_norm": (width,), "mlp_norm": (width,)}
    layer |= {"mlp.Wi": (2 * inner, width), "mlp.Wo": (width, inner)}
    for number in range(settings["num_hidden_layers"]):
        modules |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    del modules["model.layers.0.attn_norm"]
    return ((f"{name}.weight", shape) for name, shape in modules.items())


def _like_bert(settings: dict[str, Any], prefix: str, ending: str) -> dict[str, tuple[int, ...]]:
    width, inner = settings["hidden_size"], settings["intermediate_size"]
    layer = {f"attention.self.{name}{ending}": (width, width) for name in ("query", "key", "value")}
    layer |= {"attention.output.dense": (width, width), "intermediate.dense": (inner, width)}
    layer |= {"output.dense": (width, inner), "attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
    modules = {f"{prefix}.embeddings.LayerNorm": (width,)}
    for number in range(settings["num_hidden_layers"]):
        modules |= {f"{prefix}.encoder.layer.{number}.{name}": shape for name, shape in layer.items()}
    return modules


def _with_biases(modules: dict[str, tuple[int, ...]]) -> Shapes:
    for name, shape in modules.items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[:1]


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
