"""Loads a Hugging Face checkpoint into a TaskModel, and saves one back."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from safetensors import SafetensorError
from safetensors.numpy import save_file

from xflax.errors import UserError
from xflax.models import params
from xflax.models.architectures import ARCHITECTURES
from xflax.models.encoder import EncoderConfig
from xflax.models.heads import Head, HeadConfig, HeadKind, TaskModel
from xflax.models.hub import ModelFiles
from xflax.models.torch_pickle import TensorLoader
from xflax.progress import log

SPAN_LABELS = ("start", "end")
WORDS = "encoder/embeddings/words/embedding"
_FINE_TUNED_HEADS: tuple[HeadKind, ...] = ("sequence", "token", "span")
_OLD_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}
# Constants that older Transformers saved among the weights.
_BUFFERS = (".position_ids", ".token_type_ids")


class Pretrained:
    """A checkpoint by hub name or folder. Weights are fetched only by `load`."""

    def __init__(self, name: str) -> None:
        self.files = ModelFiles(name)
        self.settings = self.files.settings()
        model_type = self.settings.get("model_type")
        try:
            if model_type not in ARCHITECTURES:
                raise UserError(f"model_type {model_type!r} is not one of {', '.join(ARCHITECTURES)}.")
            self.architecture = ARCHITECTURES[model_type]
            self.config = self.architecture.encoder_config(self.settings)
        except KeyError as error:
            raise UserError(f"{name}: config.json lacks {error}.") from None
        except UserError as error:
            raise UserError(f"{name}: config.json: {error}") from None

    @property
    def head_kind(self) -> HeadKind | None:
        """The kind of fine-tuned head that the checkpoint holds."""
        classes = self.settings.get("architectures") or ()
        return next((kind for kind in _FINE_TUNED_HEADS if self.architecture.class_name(kind) in classes), None)

    @property
    def labels(self) -> tuple[str, ...]:
        if self.head_kind == "span":
            return SPAN_LABELS
        names = self.settings.get("id2label") or {}
        count = len(names) or self.settings.get("num_labels", 2)
        return tuple(names.get(str(index), f"LABEL_{index}") for index in range(count))

    def head_rows(self, kind: HeadKind | None, labels: Sequence[str]) -> list[int] | None:
        """Where each of `labels` is in the saved head; None if that head is for something else."""
        return label_rows(self.labels, labels) if kind and kind == self.head_kind else None

    def abstract(
        self,
        kind: HeadKind | None,
        labels: Sequence[str] = (),
        *,
        dropout: float | None = None,
        attention_dropout: float | None = None,
        **options: Any,
    ) -> TaskModel:
        """The model with shapes in place of weights. `options` replace EncoderConfig's fields."""
        encoder = replace(self.config, **options)
        head = self.architecture.head_config(self.settings, kind, tuple(labels)) if kind else None
        if dropout is not None:
            encoder, head = _with_dropout(encoder, dropout), head and _with_dropout(head, dropout)
        if attention_dropout is not None:
            encoder = replace(encoder, attention_dropout=attention_dropout)
        return params.merge(*_graph_and_shapes(encoder, head))

    def load(
        self,
        kind: HeadKind | None,
        labels: Sequence[str] = (),
        *,
        seed: int = 0,
        place: Callable[[np.ndarray], jax.Array] = jnp.asarray,
        **options: Any,
    ) -> TaskModel:
        """Uses the saved head if it has these labels, in any order, and otherwise draws one from `seed`.

        `place` puts each array on its devices as it is read.
        """
        model = self.abstract(kind, labels, **options)
        graph, shapes = params.split(model)
        tensors = self._tensors()
        rows = self.head_rows(kind, labels)
        names = {parameter: self.architecture.tensor_name(parameter, kind) for parameter in shapes}
        is_saved = rows is not None or kind == "masked"
        fresh = {} if is_saved else self._new_head(model, names, tensors, seed)
        saved = {parameter: name for parameter, name in names.items() if parameter not in fresh}
        saved_head = self.architecture.head_modules(self.head_kind).values() if self.head_kind else ()
        unused = (*self.architecture.pretraining, *(f"{module}." for module in saved_head))
        check_tensor_names(self.files.name, set(saved.values()), tensors, unused)

        loaded = {parameter: place(np.asarray(value)) for parameter, value in fresh.items()}
        for parameter, name in saved.items():
            value = read_tensor(self.files.name, parameter, name, tensors, shapes[parameter].shape)
            loaded[parameter] = place(value[..., rows] if parameter.startswith("head/output/") else value)
        return params.merge(graph, loaded)

    def save(
        self,
        folder: Path,
        weights: Mapping[str, np.ndarray],
        kind: HeadKind | None,
        labels: Sequence[str],
        **extra: Any,
    ) -> None:
        """Writes config.json and model.safetensors as PyTorch Transformers expects them."""
        names = {parameter: self.architecture.tensor_name(parameter, kind) for parameter in weights}
        write_tensors(folder / "model.safetensors", weights, names)
        outdated = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type", "torch_dtype")
        settings = {key: value for key, value in self.settings.items() if key not in outdated}
        settings |= {"architectures": [self.architecture.class_name(kind)], "dtype": "float32", **extra}
        if kind in ("sequence", "token"):
            settings["id2label"] = dict(enumerate(labels))
            settings["label2id"] = {label: index for index, label in enumerate(labels)}
        (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

    def _tensors(self) -> dict[str, TensorLoader]:
        """By today's names, with the prefix that a bare encoder's checkpoint leaves out."""
        tensors = self.files.tensors()
        prefix = f"{self.architecture.tensor_prefix}."
        words = self.architecture.tensor_name("encoder/embeddings/words/embedding", None)
        is_bare = words.removeprefix(prefix) in tensors
        renamed = {}
        for name, load in tensors.items():
            stem, dot, ending = name.rpartition(".")
            renamed[(prefix if is_bare else "") + stem + _OLD_ENDINGS.get(dot + ending, dot + ending)] = load
        return renamed

    def _new_head(
        self, model: TaskModel, names: Mapping[str, str], tensors: Mapping[str, TensorLoader], seed: int
    ) -> params.Params:
        if model.head is None:
            return {}
        if self.head_kind:
            log.info(f"{self.files.name} has a head for other labels ({self.head_kind}); starting a new one.")
        _, drawn = params.split(Head(model.head.config, model.encoder.config, rngs=nnx.Rngs(seed)))
        fresh = {f"head/{name}": value for name, value in drawn.items()}
        # BERT's classifier reads the pretrained pooler, where the checkpoint has one.
        pooler = [parameter for parameter in fresh if ".pooler." in names[parameter]]
        if any(names[parameter] in tensors for parameter in pooler):
            return {parameter: value for parameter, value in fresh.items() if parameter not in pooler}
        if pooler:
            log.info(f"{self.files.name} has no pooler; starting a new one.")
        return fresh


@functools.lru_cache(4)
def _graph_and_shapes(encoder: EncoderConfig, head: HeadConfig | None) -> tuple[Any, params.Params]:
    """Tracing a deep model takes about a second, and a run asks for the same one again when it loads the weights."""
    return params.split(nnx.eval_shape(lambda: TaskModel(encoder, head, rngs=nnx.Rngs(0))))


def label_rows(saved: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted label is among a head's saved ones; None if they are not the same labels."""
    have, want = ([label.lower().removeprefix("label_") for label in labels] for labels in (saved, wanted))
    if sorted(have) != sorted(want):
        return None
    return list(range(len(have))) if have == want else [have.index(label) for label in want]


def check_tensor_names(source: object, needed: set[str], tensors: Mapping[str, Any], unused: tuple[str, ...]) -> None:
    """`unused` are the starts of names that may be present without being needed."""
    spare = {name for name in tensors.keys() - needed if not name.startswith(unused) and not name.endswith(_BUFFERS)}
    faults = [
        f"{len(names)} {what} tensors ({', '.join(sorted(names)[:3])}{', ...' if len(names) > 3 else ''})"
        for what, names in (("missing", needed - tensors.keys()), ("unexpected", spare))
        if names
    ]
    if faults:
        raise UserError(f"{source}: the weights do not match their config: {' and '.join(faults)}.")


def read_tensor(
    source: object, parameter: str, name: str, tensors: Mapping[str, TensorLoader], shape: tuple[int, ...]
) -> np.ndarray:
    value = _other_layout(parameter, tensors[name]())
    if value.shape != shape:
        raise UserError(f"{source}: {name} has shape {value.shape}, but its config implies {shape}.")
    return np.ascontiguousarray(value, np.float32)


def write_tensors(path: Path, weights: Mapping[str, np.ndarray], names: Mapping[str, str]) -> None:
    """Saves the parameters in `names`, under those names and in PyTorch's layout."""
    # safetensors would silently scramble a transposed view.
    tensors = {name: np.ascontiguousarray(_other_layout(p, weights[p])) for p, name in names.items()}
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:  # Its own type, even for a full disk.
        raise OSError(f"cannot write {path}: {error}") from None


def _other_layout(parameter: str, value: np.ndarray) -> np.ndarray:
    """PyTorch keeps a kernel as (outputs, inputs); we keep (inputs, outputs)."""
    return value.T if parameter.endswith("/kernel") else value


def _with_dropout(config: Any, rate: float) -> Any:
    """Sites that the architecture leaves without dropout stay so."""
    return replace(config, **{name: rate for name, value in vars(config).items() if "dropout" in name and value})
