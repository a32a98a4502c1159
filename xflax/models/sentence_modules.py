"""What a sentence-transformers folder adds to its encoder: a pooling, dense and normalising modules, and prompts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from xflax import files
from xflax.errors import UserError, suggest
from xflax.formats.text import read_json
from xflax.models.checkpoint import write_weights
from xflax.models.hub import SENTENCE_MODULES, ModelFiles, read_tensors

Step = Callable[[np.ndarray], np.ndarray]

# Older configs have a flag for each mode. Several modes' vectors are joined in this order.
_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Step] = {"Identity": lambda x: x, "Tanh": np.tanh, "ReLU": lambda x: np.maximum(x, 0)}
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_PLAIN_ENCODER = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}


def normalised(vectors: np.ndarray) -> np.ndarray:
    """In place, since a corpus's vectors may take much of the memory."""
    vectors /= np.maximum(np.sqrt(np.einsum("...d,...d", vectors, vectors)), 1e-12)[..., None]
    return vectors


@dataclass(frozen=True)
class SentenceModules:
    modes: tuple[str, ...]
    # On the host, in float32.
    steps: tuple[Step, ...] = (normalised,)
    pools_prompt: bool = True
    max_length: int | None = None
    lowercase: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str | None = None

    @classmethod
    def read(cls, model: ModelFiles, width: int) -> "SentenceModules":
        """`width` is the encoder's."""
        try:
            return cls._read(model, width)
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(
                f"{model.name}: its modules are not as sentence-transformers writes them ({cause})."
            ) from None

    @classmethod
    def _read(cls, model: ModelFiles, width: int) -> "SentenceModules":
        listed = [(_kind(entry), entry["path"]) for entry in _settings(model, SENTENCE_MODULES)]
        kinds = [kind for kind, _ in listed]
        if (
            kinds[:2] != ["Transformer", "Pooling"]
            or listed[0][1]
            or set(kinds[2:]) - {"Dense", "Normalize", "Dropout"}
        ):
            raise UserError(
                f"{model.name}: its modules are {', '.join(kinds)}. Only a Transformer in the folder itself, a "
                "Pooling, and then Dense, Normalize and Dropout are supported. Retrieval.pooling = 'mean' needs none."
            )
        pooling = _settings(model, f"{listed[1][1]}/config.json")
        flagged = [mode for flag, mode in _MODES.items() if pooling.get(f"pooling_mode_{flag}")]
        named = pooling.get("pooling_mode") or flagged or "mean"
        modes = (named,) if isinstance(named, str) else tuple(named)
        if unknown := set(modes) - set(_MODES.values()):
            raise UserError(f"{model.name}: pooling_mode = {min(unknown)!r} is not supported.")
        steps, width = list[Step](), width * len(modes)
        for kind, path in listed[2:]:
            _require(model, _settings(model, f"{path}/config.json", needed=kind == "Dense"), _ON_THE_VECTOR)
            if kind == "Dense":
                step, width = _dense(model, path, width)
                steps.append(step)
            steps += [normalised] * (kind == "Normalize")
        encoder = _settings(model, "sentence_bert_config.json", needed=False)
        whole = _settings(model, "config_sentence_transformers.json", needed=False)
        _require(model, encoder | whole, _PLAIN_ENCODER | {"truncate_dim": None})
        return cls(
            modes,
            tuple(steps),
            pools_prompt=pooling.get("include_prompt", True),
            max_length=encoder.get("max_seq_length"),
            lowercase=encoder.get("do_lower_case", False),
            prompts={name: text or "" for name, text in (whole.get("prompts") or {}).items()},
            default_prompt=whole.get("default_prompt_name"),
        )

    def prompt(self, name: str | None) -> str:
        if (name := name or self.default_prompt) is not None and name not in self.prompts:
            known = suggest(name, self.prompts) if self.prompts else "Give its text as Retrieval.prompt."
            raise UserError(f"The model's modules have no prompt {name!r}. {known}")
        return self.prompts[name] if name else ""

    def __call__(self, pooled: np.ndarray) -> np.ndarray:
        for step in self.steps:
            pooled = step(pooled)
        return pooled


def write_modules(folder: Path, mode: str, width: int, max_length: int, dense: Mapping[str, Any]) -> None:
    """Makes a model's folder one for sentence-transformers. `dense` has a tanh layer's kernel and bias, or nothing."""
    pooling = {f"pooling_mode_{flag}": mode == name for flag, name in _MODES.items()}
    tanh = {"in_features": width, "out_features": width, "activation_function": "torch.nn.modules.activation.Tanh"}
    modules = {"Pooling": pooling | {"word_embedding_dimension": width}} | ({"Dense": tanh} if dense else {})
    listed = []
    for number, kind in enumerate(["Transformer", *modules, "Normalize"]):
        path = f"{number}_{kind}" if number else ""
        listed.append(
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        if kind in modules:
            files.write_json(folder / path / "config.json", modules[kind])
        if kind == "Dense":
            names = {"dense/kernel": "linear.weight", "dense/bias": "linear.bias"}
            weights = {f"dense/{name}": weight for name, weight in dense.items()}
            write_weights(folder / path / "model.safetensors", weights, names.__getitem__)
    files.write_json(folder / "sentence_bert_config.json", {"max_seq_length": max_length, "do_lower_case": False})
    files.write_json(folder / SENTENCE_MODULES, listed)


def has_modules(model: ModelFiles) -> bool:
    return model.get(SENTENCE_MODULES) is not None


def _kind(entry: Mapping[str, Any]) -> str:
    """A class of another package keeps its whole name, and so is none of those supported."""
    return re.sub(r"^sentence_transformers\..*\.", "", entry["type"])


def _file(model: ModelFiles, *names: str) -> Path | None:
    if any(".." in Path(name).parts or Path(name).is_absolute() for name in names):
        raise UserError(f"{model.name}: {SENTENCE_MODULES} names {names[0]}, which is outside the model's folder.")
    return model.get(*names)


def _settings(model: ModelFiles, name: str, *, needed: bool = True) -> Any:
    if not (path := _file(model, name)) and needed:
        raise UserError(f"{model.name}: has no {name}, which a sentence-transformers model needs.")
    return read_json(path) if path else {}


def _require(model: ModelFiles, settings: Mapping[str, Any], supported: Mapping[str, Any]) -> None:
    for key, value in supported.items():
        if settings.get(key) not in (value, None):
            raise UserError(f"{model.name}: a module with {key} = {settings[key]!r} is not supported.")


def _dense(model: ModelFiles, folder: str, width: int) -> tuple[Step, int]:
    """With the width that it gives."""
    settings = _settings(model, f"{folder}/config.json")
    _require(model, settings, {"use_residual": False})
    named = settings.get("activation_function", "torch.nn.Tanh")
    if not (activation := _ACTIVATIONS.get(re.sub(r"^torch\.nn\.(.*\.)?", "", named))):
        raise UserError(f"{model.name}: a module with activation_function = {named!r} is not supported.")
    if not (path := _file(model, f"{folder}/model.safetensors", f"{folder}/pytorch_model.bin")):
        raise UserError(f"{model.name}: has no {folder}/model.safetensors or pytorch_model.bin.")
    tensors = {name: np.asarray(load(), np.float32) for name, load in read_tensors(path).items()}
    kernel, bias = tensors["linear.weight"].T, tensors["linear.bias"] if settings.get("bias", True) else np.float32(0)
    if len(kernel) != width:
        raise UserError(f"{path}: takes vectors of {len(kernel)} values, but the modules before it give {width}.")
    return lambda vectors: activation(np.tensordot(vectors, kernel, 1) + bias), kernel.shape[1]
