"""The NNX encoder that Model.module names, in the place of a pretrained checkpoint."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError
from xflax.models import params
from xflax.models.architectures.base import UNLIMITED, Architecture, Settings
from xflax.models.checkpoint import write_weights
from xflax.models.encoder import EncoderConfig
from xflax.models.flops import FlopCount
from xflax.models.heads import HeadKind, TaskModel
from xflax.models.hub import ModelFiles
from xflax.models.pretrained import OWN_MODULE, Pretrained, tokenizer_class
from xflax.models.tokenizer import LOWERCASE, SPECIAL_TOKENS, Tokenizer
from xflax.models.tokenizer_files import load_backend
from xflax.models.torch_pickle import TensorLoader
from xflax.progress import log
from xflax.references import Reference
from xflax.user_code import call, effective, resolve, source_hashes

_FORMAT = 1


def saved_module(model: ModelFiles) -> dict[str, Any] | None:
    """What a folder says of the module that it holds the weights of. None if it gives only a tokenizer."""
    saved = model.settings().get(OWN_MODULE) if model.get("config.json") else None
    if saved and saved.get("format") not in range(1, _FORMAT + 1):
        raise UserError(f"{model.name}: was written by a newer xflax. Upgrade to load it.")
    return saved


class _AsItIs(Architecture):
    """Tensors have their parameters' own names, and every head is one linear layer."""

    class_prefix, tensor_prefix, transposed = "Module", "", False

    def __init__(self, net: Any, vocab_size: int) -> None:
        self._net, self._vocab_size = net, vocab_size

    def encoder_config(self, settings: Settings) -> EncoderConfig:
        sizes = {"width": self._net.width, "layers": 0, "heads": 1, "mlp_width": 0}
        return EncoderConfig(vocab_size=self._vocab_size, max_positions=UNLIMITED, **sizes)

    def flops(self, config: EncoderConfig) -> FlopCount:
        """As if each weight but the word table met each token once."""
        weights = params.split(self._net)[1].values()
        return FlopCount(6 * sum(weight.size for weight in weights if config.vocab_size not in weight.shape), 0)

    def modules_of_head(self, kind: HeadKind) -> dict[str, str]:
        return {"head": "head"}

    def tensor_name(self, parameter: str, kind: HeadKind | None) -> str:
        return parameter.replace("/", ".")


class OwnModule(Pretrained):
    """`name` gives the tokenizer, and the weights too if a run saved this module there."""

    def __init__(self, name: str, experiment: Experiment) -> None:
        self.files, self._reference = ModelFiles(name), Reference(experiment.model.module)
        self._saved, self._backend = saved_module(self.files), load_backend(self.files.name, experiment.model.tokenizer)
        given = self.files.settings() if self.files.get("config.json") else {}
        self.settings = given if self._saved else {}
        self._tokenizer_settings = self._saved["tokenizer_settings"] if self._saved else given
        self._build, size = resolve(self._reference, experiment.bindings), len(self._backend)
        # Arrays that are no nnx.Param are not saved, but made again from the seed that first made them.
        seed = self._saved["seed"] if self._saved else experiment.train.seed
        self._net = self._built(size, seed)
        constants = _digest(self._net, nnx.Not(nnx.Param))
        if (constants or jax.process_count() > 1) and _digest(self._net, ...) != _digest(self._built(size, seed), ...):
            raise UserError(f"{self._reference} is made of other numbers each time. Draw them from its `rngs`.")
        without_optimizer = replace(experiment, train=replace(experiment.train, optimizer=None))
        self._about: dict[str, Any] = {
            "format": _FORMAT,
            "module": self._reference,
            "bindings": effective(without_optimizer),
        }
        self._about |= {"seed": seed, "constants": constants, "code": source_hashes([self._reference.name])}
        self._check_saved(trains=experiment.train.total_steps(1) > 0)
        self.architecture = _AsItIs(self._net, size)
        self.config = self.architecture.encoder_config({})

    @property
    def is_native(self) -> bool:
        return False

    def abstract(self, kind: HeadKind | None, labels: Sequence[str] = (), **options: Any) -> TaskModel:
        head = self.architecture.head_config({}, kind, tuple(labels)) if kind else None
        graph, weights = params.split(TaskModel(self.config, head, lambda *_, **__: self._net, rngs=nnx.Rngs(0)))
        return params.merge(graph, jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, np.float32), weights))

    def tokenizer(self, *, source: str = "file", **options: Any) -> Tokenizer:
        noted = {key: self.settings[key] for key in (LOWERCASE, SPECIAL_TOKENS) if key in self.settings}
        # A decoder's tokenizer may add nothing, and the head needs a first token and a pair a separator.
        noted |= {} if self._backend.num_special_tokens_to_add() else {SPECIAL_TOKENS: "xtreme"}
        return tokenizer_class(self._tokenizer_settings)(self._backend, self._tokenizer_settings | noted, **options)

    def tensors(self, known: str) -> dict[str, TensorLoader]:
        if self._saved:
            return self.files.tensors()
        weights = {f"encoder/{name}": weight for name, weight in params.split(self._net)[1].items()}
        return {
            self.architecture.tensor_name(name, None): functools.partial(np.array, one) for name, one in weights.items()
        }

    def save(
        self,
        folder: Path,
        weights: Mapping[str, np.ndarray],
        kind: HeadKind | None,
        labels: Sequence[str],
        **extra: Any,
    ) -> None:
        write_weights(
            folder / "model.safetensors",
            weights,
            lambda name: self.architecture.tensor_name(name, kind),
            transposed=False,
        )
        settings = {**self.architecture.head_settings(kind), "id2label": dict(enumerate(labels)), **extra}
        files.write_json(
            folder / "config.json",
            settings | {OWN_MODULE: self._about | {"tokenizer_settings": self._tokenizer_settings}},
        )

    def _built(self, vocab_size: int, seed: int) -> Any:
        return _checked(self._reference, call(self._reference, self._build, vocab_size=vocab_size, rngs=nnx.Rngs(seed)))

    def _check_saved(self, *, trains: bool) -> None:
        """Further training may take other bindings. Without it, they would score another model than was saved."""
        if not (saved := self._saved):
            return
        name, now = self.files.name, json.loads(json.dumps(self._about))
        if saved["module"] != now["module"] or (saved["bindings"] != now["bindings"] and not trains):
            bindings = ", ".join(f"{key} = {value!r}" for key, value in saved["bindings"].items()) or "no bindings"
            raise UserError(f"{name} was trained with Model.module = {saved['module']} and {bindings}. Set just that.")
        if saved["constants"] != now["constants"]:
            raise UserError(f"{name} was trained when {self._reference} held other arrays beside its nnx.Params.")
        for what in (what for what in ("bindings", "code") if saved[what] != now[what]):
            log.warning(f"{name} was trained with other {what} of {self._reference}.")


def _digest(net: Any, kind: Any) -> str:
    """Of its arrays of that kind, but for its streams' keys. Empty if it has none."""
    arrays = jax.tree.leaves(nnx.state(net, nnx.All(kind, nnx.Not(nnx.RngState))))
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest() if arrays else ""


def _checked(name: Reference, net: Any) -> Any:
    if not isinstance(net, nnx.Module):
        raise UserError(f"Model.module = {name} gives a {type(net).__name__}, not an nnx.Module.")
    if not isinstance(getattr(net, "width", None), int):
        raise UserError(f"{name} must have a `width`: the size of the last axis of the states that it gives.")
    if not params.split(net)[1]:
        raise UserError(f"{name} has no nnx.Param, and so nothing to train.")
    if jax.tree.leaves(nnx.state(net, nnx.BatchStat)):
        raise UserError(f"{name} keeps batch statistics, which would mix examples and padding. Use a LayerNorm.")
    return net
