"""PEFT's LoRA folders: the adapter, and the head that was trained with it."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xflax import files
from xflax.config import Adapter
from xflax.errors import UserError
from xflax.formats.text import read_json
from xflax.models.checkpoint import read_weights, write_weights
from xflax.models.heads import HeadConfig
from xflax.models.hub import LORA_LABELS, LORA_WEIGHTS, ModelFiles, read_tensors
from xflax.models.lora import Base, LoraConfig, matrices
from xflax.models.pretrained import Pretrained, label_rows

_CONFIG, _WRAPPER = "adapter_config.json", "base_model.model."
_MATRIX = re.compile(r"(.+)\.lora_([AB])\.weight")
# What is honoured, says only which tensors there are, or matters only in training. Any other option must be off.
_UNDERSTOOD = {
    "alpha_pattern", "auto_mapping", "base_model_name_or_path", "eva_config", "exclude_modules", "inference_mode",
    "layers_pattern", "layers_to_transform", "lora_alpha", "lora_dropout", "megatron_core", "modules_to_save",
    "peft_version", "qalora_group_size", "r", "rank_pattern", "revision", "runtime_config", "target_modules",
    "task_type", "use_rslora",
}  # fmt: skip
# Other ways to start an adapter also change the model beneath it.
_ALLOWED = {"peft_type": ("LORA",), "bias": ("none",), "init_lora_weights": (True, "gaussian", "eva", "orthogonal")}
# By the end of Transformers' name for the model's class.
_TASK_TYPES = {
    "SequenceClassification": "SEQ_CLS",
    "TokenClassification": "TOKEN_CLS",
    "QuestionAnswering": "QUESTION_ANS",
    "ConditionalGeneration": "SEQ_2_SEQ_LM",
}


def is_peft(source: ModelFiles) -> bool:
    path = source.get(_CONFIG)
    return path is not None and isinstance(described := read_json(path), dict) and "peft_type" in described


class SavedLora:
    """By folder or hub name, checked against the model that it is to go into."""

    def __init__(self, name: str, base: Base) -> None:
        self.files, self._base = ModelFiles(name), base
        config, path = self.files.get(_CONFIG), self.files.get(*LORA_WEIGHTS)
        if config is None or not is_peft(self.files):
            raise UserError(f"{self.files.name}: has no {_CONFIG} of PEFT's. Give a LoRA folder.")
        self._described = described = read_json(config)
        for key, value in described.items():
            if value and key not in _UNDERSTOOD and value not in _ALLOWED.get(key, ()):
                raise UserError(f"{config}: {key} = {value!r} is not supported.")
        if path is None:
            raise UserError(f"{self.files.name}: has no {' or '.join(LORA_WEIGHTS)}.")
        self.trained_on: str | None = described.get("base_model_name_or_path")
        self._path, named = path, {key.removeprefix(_WRAPPER): load for key, load in read_tensors(path).items()}
        self._tensors = {self._bare(key): load for key, load in named.items()}
        paths, unused = {self._bare(key): own for own, key in base.linears.items()}, tuple(map(self._bare, base.unused))
        # As the file names each module, which is what the config's patterns go by.
        self._modules = {
            paths[module]: found[1]
            for key in named
            if (found := _MATRIX.fullmatch(key)) and (module := self._bare(found[1])) in paths
        }
        self.config = LoraConfig(tuple((path, self._option("r", "rank", one)) for path, one in self._modules.items()))
        heads = tuple(self._bare(base.name_of(name)) for name in base.shapes if name.startswith("head/"))
        for key in sorted(self._tensors.keys() - self._names("").values()):
            if not key.startswith((*unused, *heads)):
                what = (
                    "adapts an embedding, or no linear layer"
                    if ".lora_" in key
                    else "replaces an embedding, or no head"
                )
                raise UserError(f"{path}: {key} {what} of {base.name}, which is not supported.")
        if not self._modules:
            raise UserError(f"{path}: changes none of the layers of {base.name} that this task uses.")

    def weights(self, shapes: Mapping[str, Any], slot: str, *, scaled: bool = True) -> dict[str, np.ndarray]:
        """The parameters of `slot`. If `scaled`, each B is multiplied by its scale."""
        names = self._names(slot)
        weights = dict(
            read_weights(self._path, self._tensors, {p: shapes[p] for p in names}, names.__getitem__, unused=("",))
        )
        for path, rank in self.config.ranks if scaled else ():
            alpha = self._option("lora_alpha", "alpha", self._modules[path])
            up = matrices(path, slot)[1]
            weights[up] = weights[up] * np.float32(
                alpha / (math.sqrt(rank) if self._described.get("use_rslora") else rank)
            )
        return weights

    def has_head(self) -> bool:
        return any(".lora_" not in name for name in self._tensors)

    def head_weights(
        self, shapes: Mapping[str, Any], head: HeadConfig, pretrained: Pretrained, labels: Sequence[str] = ()
    ) -> dict[str, np.ndarray]:
        """What PEFT did not save of the head must be in the model itself. `labels` are Adapter.labels."""
        names = {p: self._bare(self._base.name_of(p)) for p in self._base.shapes if p.startswith("head/")}
        if not any(name in self._tensors for p, name in names.items() if "/output/" in p or head.kind == "masked"):
            raise UserError(f"{self._path}: holds no {head.kind} head. Set Adapter.load_head = False.")
        own = pretrained.tensors(self._base.name_of(next(iter(self._base.shapes))))
        tensors = {self._bare(name): load for name, load in own.items()} | self._tensors
        if lost := [name for name in names.values() if name not in tensors]:
            raise UserError(
                f"{self._path}: its head was trained over {lost[0]}, which was drawn at random and not saved. "
                "Train it again with that module in modules_to_save."
            )
        weights = dict(
            read_weights(self._path, tensors, {p: shapes[p] for p in names}, names.__getitem__, unused=("",))
        )
        if head.kind in ("span", "masked") or len(head.labels) == 1:
            return weights
        noted = read_json(path)["labels"] if (path := self.files.get(LORA_LABELS)) else ()
        if not (saved := labels or noted or (pretrained.labels if pretrained.head_kind == head.kind else ())):
            raise UserError(
                f"{self.files.name}: PEFT keeps no labels. List them in Adapter.labels, in the order of the head's "
                f"outputs. The task's are {', '.join(head.labels)}."
            )
        if (rows := label_rows(saved, head.labels)) is None:
            raise UserError(
                f"{self.files.name}: the head's labels are {', '.join(saved)}, not {', '.join(head.labels)}."
            )
        return weights | {p: weight[..., rows] for p, weight in weights.items() if p.startswith("head/output/")}

    def _bare(self, name: str) -> str:
        return name.removeprefix(f"{self._base.prefix}.")

    def _names(self, slot: str) -> dict[str, str]:
        return {p: self._bare(name) for p, name in _matrix_names(self._modules, slot).items()}

    def _option(self, key: str, pattern: str, module: str) -> Any:
        special = self._described.get(f"{pattern}_pattern") or {}
        found = (value for ending, value in special.items() if re.fullmatch(rf"(.*\.)?({ending})", module))
        value = next(found, self._described.get(key, 8))
        if type(value) not in ((int,) if key == "r" else (int, float)) or value < (key == "r"):
            raise UserError(f"{self.files.name}: {_CONFIG}: {key} is {value!r} for {module}.")
        return value


def save_lora(
    folder: Path,
    base: Base,
    settings: Adapter,
    weights: Mapping[str, Any],
    slot: str,
    model_class: str,
    head: HeadConfig | None = None,
) -> None:
    """`weights` are the adapter's that `settings` describe, and with `head` that head's too."""
    modules = {path: base.linears[path] for path, _ in base.new_config(settings).ranks}
    heads = {parameter: base.name_of(parameter) for parameter in weights if parameter.startswith("head/")}
    names = _matrix_names(modules, slot) | heads
    write_weights(folder / LORA_WEIGHTS[0], weights, lambda parameter: _WRAPPER + names[parameter])
    # PEFT always wraps `classifier` whole, and cannot wrap its parts again.
    whole = {"classifier" if name.startswith("classifier.") else name.rpartition(".")[0] for name in heads.values()}
    described = {
        "peft_type": "LORA",
        "task_type": next((kind for ending, kind in _TASK_TYPES.items() if ending in model_class), None),
        "base_model_name_or_path": base.name,
        "r": settings.rank,
        "lora_alpha": settings.alpha,
        "target_modules": list(modules.values()),
        "modules_to_save": sorted(whole) or None,
        "inference_mode": True,
    }
    files.write_json(folder / _CONFIG, described)
    if head:
        files.write_json(folder / LORA_LABELS, {"labels": head.labels, "problem_type": head.problem_type})


def _matrix_names(modules: Mapping[str, str], slot: str) -> dict[str, str]:
    return {
        parameter: f"{module}.lora_{letter}.weight"
        for path, module in modules.items()
        for parameter, letter in zip(matrices(path, slot), "AB", strict=True)
    }
