"""Hugging Face folders and weights drawn at random, for the invented language."""

import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xflax import files
from xflax.check.invented import WORDS
from xflax.models import params
from xflax.models.pretrained import Pretrained

_POSITIONS = 128


def write_bert(folder: Path, *, width: int, layers: int, heads: int, mlp_width: int) -> None:
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "(", ")", *WORDS]
    files.write_text(folder / "vocab.txt", "\n".join(pieces) + "\n")
    settings = {"model_type": "bert", "vocab_size": len(pieces), "max_position_embeddings": _POSITIONS}
    settings |= {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    files.write_json(folder / "config.json", settings | {"intermediate_size": mlp_width})
    pretrained = Pretrained(str(folder))
    pretrained.save(folder, draw_weights(params.split(pretrained.abstract(None))[1]), None, ())


def write_bart(folder: Path) -> None:
    """With no weights: its shapes are all that is read."""
    # Ġ is a space in byte-level BPE.
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"Ġ()", *string.ascii_lowercase]
    files.write_json(folder / "vocab.json", {piece: number for number, piece in enumerate(pieces)})
    files.write_text(folder / "merges.txt", "#version: 0.2\n")
    settings = {"model_type": "bart", "vocab_size": len(pieces), "max_position_embeddings": _POSITIONS, "d_model": 32}
    for side in ("encoder", "decoder"):
        settings |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    files.write_json(folder / "config.json", settings)


def draw_weights(shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each product keeps its input's size. With BERT's usual 0.02, what a token attends to would hardly matter."""
    random, weights = np.random.default_rng(0), {}
    for name in sorted(shapes):
        shape, kind = shapes[name].shape, name.rpartition("/")[2]
        is_matrix = len(shape) > 1 and kind not in ("bias", "scale")
        spread = shape[-1 if kind == "embedding" else -2] ** -0.5 if is_matrix else 0.1
        weights[name] = spread * random.standard_normal(shape, np.float32) + np.float32(kind == "scale")
    return weights
