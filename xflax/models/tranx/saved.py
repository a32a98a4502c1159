"""A TranX model's folder: config.json with the widths and grammar, vocabulary.json and model.safetensors."""

import dataclasses
import json
import operator
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from xflax import files
from xflax.errors import UserError
from xflax.formats.text import read_json
from xflax.models.checkpoint import write_weights
from xflax.models.hub import ModelFiles
from xflax.models.tranx.grammar import Grammar
from xflax.models.tranx.network import Widths
from xflax.models.tranx.vocabulary import Vocabulary

FORMAT = 1


def write(folder: Path, widths: Widths, vocabulary: Vocabulary, weights: Mapping[str, np.ndarray]) -> None:
    write_weights(folder / "model.safetensors", weights, str)
    # As ASCII, because a string in code may hold a lone surrogate.
    entries = json.dumps({"words": vocabulary.words, "tokens": vocabulary.tokens}, indent=0)
    files.write_text(folder / "vocabulary.json", entries + "\n")
    settings = {"model_type": "tranx", "format": FORMAT, "widths": dataclasses.asdict(widths)}
    files.write_json(folder / "config.json", settings | {"grammar": vocabulary.grammar.text.split("\n")})


def read(model: ModelFiles) -> tuple[Widths, Vocabulary]:
    settings = model.settings()
    if settings.get("model_type") != "tranx":
        raise UserError(
            f"{model.name} is not a TranX model. Give a folder that TranX saved, or Model.name = 'none' for a new one."
        )
    if settings.get("format") not in range(1, FORMAT + 1):
        raise UserError(
            f"{model.name}: has format {settings.get('format')}, and this xflax reads {FORMAT}. Upgrade it."
        )
    if not (path := model.get("vocabulary.json")):
        raise UserError(f"{model.name}: has no vocabulary.json. Copy the whole folder.")
    entries = read_json(path)
    try:
        widths = Widths(**{name: operator.index(width) for name, width in settings["widths"].items()})
        words, tokens = entries["words"], entries["tokens"]
        if not all(isinstance(entry, str) for entry in words + tokens):
            raise ValueError("the vocabulary must hold strings")
        return widths, Vocabulary(Grammar("\n".join(settings["grammar"])), words, tokens)
    except (AttributeError, LookupError, RecursionError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"{model.name}: config.json or vocabulary.json is damaged ({error!r}). Copy it again."
        ) from None
