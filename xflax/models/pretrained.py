"""Loads a Hugging Face checkpoint into a TaskModel, and saves one back."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.errors import UserError
from xflax.models import params
from xflax.models.architectures import ARCHITECTURES
from xflax.models.architectures.base import HEAD
from xflax.models.checkpoint import Naming, Place, read_weights, write_weights
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.heads import HeadConfig, HeadKind, TaskModel, make_head
from xflax.models.hub import ModelFiles
from xflax.models.tokenizer import SPECIAL_TOKENS, Tokenizer
from xflax.models.tokenizer_files import load_backend
from xflax.models.torch_pickle import TensorLoader
from xflax.progress import log
from xflax.user_code import reporting

SPAN_LABELS = ("start", "end")
# Transformers' own name for a lone output, so that its fine-tuned heads load.
LONE_OUTPUT = ("LABEL_0",)
WORDS = "encoder/embeddings/words/embedding"
# In the config.json of a folder that holds a trained Model.module.
OWN_MODULE = "xflax_module"
_OLD_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}


class Pretrained:
    """A checkpoint by hub name or folder. Weights are fetched only by `load`."""

    def __init__(self, name: str) -> None:
        self.files = ModelFiles(name)
        self.settings = self.files.settings()
        model_type = str(self.settings.get("model_type"))
        if saved := self.settings.get(OWN_MODULE):
            raise UserError(f"{name} was trained with Model.module = {saved['module']}. Set that, with its bindings.")
        try:
            if model_type not in ARCHITECTURES:
                raise UserError(
                    f"model_type {model_type!r} is not one of the encoders {', '.join(ARCHITECTURES)}. "
                    "docs/extending.md shows how to add it."
                )
            self.architecture = ARCHITECTURES[model_type].for_checkpoint(self.settings)
            self.config = self.architecture.encoder_config(self.settings)
        except KeyError as error:
            raise UserError(f"{name}: config.json lacks {error}.") from None
        except UserError as error:
            raise UserError(f"{name}: config.json: {error}") from None

    @property
    def is_native(self) -> bool:
        """Whether the encoder is xflax's own, which every shortcut is known to be exact for."""
        return issubclass(self.architecture.encoder, Encoder)

    @property
    def head_kind(self) -> HeadKind | None:
        """The kind of fine-tuned head that the checkpoint holds."""
        return self.architecture.saved_head(self.settings)

    @property
    def labels(self) -> tuple[str, ...]:
        if self.head_kind == "span":
            return SPAN_LABELS
        if self.head_kind == "choice":
            return LONE_OUTPUT
        names = self.settings.get("id2label") or {}
        count = len(names) or self.settings.get("num_labels", 2)
        return tuple(names.get(str(index), f"LABEL_{index}") for index in range(count))

    def head_rows(self, kind: HeadKind | None, labels: Sequence[str]) -> list[int] | None:
        """Where each of `labels` is in the saved head; None if that head is for something else."""
        return label_rows(self.labels, labels) if kind and kind == self.head_kind else None

    def configured(
        self, *, dropout: float | None = None, attention_dropout: float | None = None, **options: Any
    ) -> EncoderConfig:
        """The two rates are Model's, and `options` replace EncoderConfig's other fields."""
        encoder = replace(self.config, **options)
        if dropout is not None:
            encoder = replace(_with_dropout(encoder, dropout), dropout=dropout)
        return encoder if attention_dropout is None else replace(encoder, attention_dropout=attention_dropout)

    def abstract(self, kind: HeadKind | None, labels: Sequence[str] = (), **options: Any) -> TaskModel:
        """The model with shapes in place of weights. `options` are those of `configured`."""
        encoder = self.configured(**options)
        head = self.architecture.head_config(self.settings, kind, tuple(labels)) if kind else None
        if head and options.get("dropout") is not None:
            head = _with_dropout(head, options["dropout"])
        if self.is_native:
            return params.merge(*_graph_and_shapes(encoder, head, self.architecture.encoder))
        with reporting(f"Building {self.architecture.encoder.__name__}"):
            model = nnx.eval_shape(lambda: TaskModel(encoder, head, self.architecture.encoder, rngs=nnx.Rngs(0)))
        if jax.tree.leaves(nnx.state(model, nnx.Not(nnx.Param))):
            raise UserError(f"{self.architecture.encoder.__name__} must hold no arrays but its nnx.Params.")
        return model

    def load(
        self,
        kind: HeadKind | None,
        labels: Sequence[str] = (),
        *,
        seed: int = 0,
        place: Place = jnp.asarray,
        **options: Any,
    ) -> TaskModel:
        """Uses the saved head if it has these labels, in any order, and otherwise draws one from `seed`.

        `place` puts each array on its devices as it is read.
        """
        model = self.abstract(kind, labels, **options)
        graph, shapes = params.split(model)
        name_of, rows = functools.partial(self.architecture.tensor_name, kind=kind), self.head_rows(kind, labels)
        tensors = self.tensors(name_of(next(name for name in shapes if name.startswith("encoder/"))))
        if kind == "masked" and name_of("head/bias") not in tensors:
            raise UserError(f"{self.files.name} has no masked-LM head, which this task needs.")
        fresh = {} if rows is not None or kind == "masked" else self._new_head(model, name_of, tensors, seed)
        unused = self.passed_over(*filter(None, [self.head_kind]))
        saved = {parameter: shape for parameter, shape in shapes.items() if parameter not in fresh}
        loaded = {parameter: place(np.asarray(value)) for parameter, value in fresh.items()}
        for parameter, value in read_weights(
            self.files.name, tensors, saved, name_of, unused=unused, transposed=self.architecture.transposed
        ):
            loaded[parameter] = place(value[..., rows] if parameter.startswith("head/output/") else value)
        return params.merge(graph, loaded)

    def passed_over(self, *heads: HeadKind) -> tuple[str, ...]:
        """The starts of the names of pre-training's tensors, and of these heads'."""
        modules = (module for kind in heads for module in self.architecture.modules_of_head(kind).values())
        return (*self.architecture.pretraining, *(f"{module}." for module in modules))

    def save(
        self,
        folder: Path,
        weights: Mapping[str, Any],
        kind: HeadKind | None,
        labels: Sequence[str],
        **extra: Any,
    ) -> None:
        """Writes config.json and model.safetensors as PyTorch Transformers expects them."""
        write_weights(
            folder / "model.safetensors",
            weights,
            lambda name: self.architecture.tensor_name(name, kind),
            transposed=self.architecture.transposed,
        )
        outdated = ("id2label", "label2id", "num_labels", "_num_labels", "problem_type", "torch_dtype", SPECIAL_TOKENS)
        settings = {key: value for key, value in self.settings.items() if key not in (*outdated, HEAD)}
        settings |= {**self.architecture.head_settings(kind), "dtype": "float32", **extra}
        if kind in ("sequence", "token", "choice", "vector"):
            settings["id2label"] = dict(enumerate(labels))
            settings["label2id"] = {label: index for index, label in enumerate(labels)}
        (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")

    def tokenizer(self, *, source: str = "file", **options: Any) -> Tokenizer:
        """`source` is Model.tokenizer, and `options` are Tokenizer's."""
        name, rows = self.files.name, self.config.vocab_size
        backend = load_backend(name, source)
        # Transformers 5 adds a placeholder to CamemBERT's, which has no embedding and occurs in no text.
        if len(backend) > rows + sum(
            piece.endswith("NOTUSED") and number >= rows for piece, number in backend.get_added_vocab().items()
        ):
            raise UserError(f"{name}: the tokenizer has {len(backend)} pieces, but the model only {rows} embeddings.")
        return self.architecture.tokenizer(backend, self.settings, **options)

    def tensors(self, known: str) -> dict[str, TensorLoader]:
        """By today's names, with the prefix that a bare encoder's checkpoint leaves out of a `known` name."""
        tensors = self.files.tensors()
        for alias, start in self.architecture.aliases(self.settings).items():
            for name in [name for name in tensors if name.startswith(alias)]:
                tensors.setdefault(start + name.removeprefix(alias), tensors.pop(name))
        prefix = f"{self.architecture.tensor_prefix}.".removeprefix(".")
        is_bare = any(name.startswith(known.removeprefix(prefix).rpartition(".")[0] + ".") for name in tensors)
        renamed = {}
        for name, load in tensors.items():
            stem, dot, ending = name.rpartition(".")
            renamed[(prefix if is_bare else "") + stem + _OLD_ENDINGS.get(dot + ending, dot + ending)] = load
        return renamed

    def _new_head(
        self, model: TaskModel, name_of: Naming, tensors: Mapping[str, TensorLoader], seed: int
    ) -> params.Params:
        if model.head is None:
            return {}
        if self.head_kind:
            log.info(f"{self.files.name} has a head for other labels ({self.head_kind}); starting a new one.")
        _, drawn = params.split(make_head(model.head.config, model.config, rngs=nnx.Rngs(seed)))
        fresh = {f"head/{name}": value for name, value in drawn.items()}
        pooler = [parameter for parameter in fresh if self.architecture.is_pretrained_with_encoder(name_of(parameter))]
        if any(name_of(parameter) in tensors for parameter in pooler):
            return {parameter: value for parameter, value in fresh.items() if parameter not in pooler}
        if pooler:
            log.info(f"{self.files.name} has no {name_of(pooler[0]).rpartition('.')[0]}; starting a new one.")
        return fresh


def tokenizer_class(settings: Mapping[str, Any]) -> type[Tokenizer]:
    """For a config.json of any model_type, or of none."""
    known = ARCHITECTURES.get(settings.get("model_type", ""))
    return known.tokenizer if known else Tokenizer


@functools.lru_cache(4)
def _graph_and_shapes(encoder: EncoderConfig, head: HeadConfig | None, kind: Any) -> tuple[Any, params.Params]:
    """Tracing a deep model takes about a second, and a run asks for the same one again when it loads the weights."""
    return params.split(nnx.eval_shape(lambda: TaskModel(encoder, head, kind, rngs=nnx.Rngs(0))))


def label_rows(saved: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted label is among a head's saved ones; None if they are not the same labels."""
    if list(saved) == list(wanted):
        return list(range(len(saved)))
    # Case is passed over only where it tells no two labels apart.
    for spelling in (str, str.lower):
        have, want = ([re.sub("(?i)^label_", "", spelling(label)) for label in labels] for labels in (saved, wanted))
        if sorted(have) == sorted(want) and len(set(have)) == len(have):
            return [have.index(label) for label in want]
    return None


def _with_dropout(config: Any, rate: float) -> Any:
    """Sites that the checkpoint leaves without dropout stay so."""
    return replace(config, **{name: rate for name, value in vars(config).items() if "dropout" in name and value})
