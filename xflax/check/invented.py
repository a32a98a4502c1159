"""Invented examples and random models, in a language of few words, so that each batch repeats them."""

import itertools
import random
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xflax import files
from xflax.models import params
from xflax.models.pretrained import Pretrained
from xflax.tasks.families.base import Family

WORDS = tuple(map("".join, itertools.product("bdkm", "aou", "lr", "ai")))
LABELS = WORDS[:3]
_POSITIONS = 128


def examples(family: Family, count: int) -> Any:
    """All of one length, in words and in letters, so that a batch with one in each row needs no padding."""
    draw = random.Random(0)
    return [family.stand_in(str(number), draw.sample(WORDS, 9), LABELS) for number in range(count)]


def write_topics(folder: Path, lengths: range) -> None:
    """Files for custom_classify. Most words of a text are its label's own."""
    draw = random.Random(0)
    folder.mkdir()
    for name, count in (("train.csv", 1024), ("test-en.csv", 96)):
        lines = ["text,label"]
        for number in range(count):
            topic = number % len(LABELS)
            words = draw.choices(WORDS + WORDS[topic :: len(LABELS)] * len(LABELS) * 2, k=draw.choice(lengths))
            lines.append(f"{' '.join(words)},{LABELS[topic]}")
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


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
