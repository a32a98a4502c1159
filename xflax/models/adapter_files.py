"""AdapterHub folders: an adapter, and optionally a head beside it."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.formats.text import read_json
from xflax.models.adapter_config import format_adapter_config, parse_adapter_config
from xflax.models.adapters import AdapterConfig, layer_of, slot_of
from xflax.models.checkpoint import read_weights, write_weights
from xflax.models.heads import HeadConfig
from xflax.models.hub import ADAPTER_WEIGHTS, HEAD_WEIGHTS, ModelFiles, read_tensors
from xflax.models.pretrained import WORDS, Pretrained, label_rows

# The release of the adapters library whose format we write. Any version makes 'gelu' the exact function.
_VERSION = "adapters.1.3.0"
_FIRST_VERSION_NAMES = (
    (re.compile(r"(?:layer|attention)_text_(?:lang|task)_adapters"), "adapters"),
    (re.compile("invertible_lang_adapters"), "invertible_adapters"),
)
_HEAD_TYPES = {
    "sequence": "classification",
    "token": "tagging",
    "span": "question_answering",
    "masked": "masked_lm",
    "choice": "multiple_choice",
}


class SavedAdapter:
    """An adapter by folder or hub name, checked against the model that it is to go into."""

    def __init__(self, name: str, pretrained: Pretrained) -> None:
        self.files, self._pretrained = ModelFiles(name), pretrained
        path = self._first_of("adapter_config.json")
        description = read_json(path)
        try:
            self.name: str = description["name"]
            model = {"model_type": pretrained.settings["model_type"], "hidden_size": pretrained.config.width}
            for key, value in model.items():
                if description.get(key) not in (value, None):
                    raise UserError(f"{key} is {description[key]!r}, but {pretrained.files.name}'s is {value!r}.")
            self.config = parse_adapter_config(description, pretrained.config)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path}: not an AdapterHub config ({type(error).__name__}: {error}).") from None
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        self.trained_on: str | None = description.get("model_name")
        self._weight_file = self._first_of(*ADAPTER_WEIGHTS)

    def weights(self, shapes: Mapping[str, Any], slot: str) -> dict[str, np.ndarray]:
        """The parameters among `shapes` that belong to `slot`."""
        prefix = f"{self._pretrained.architecture.tensor_prefix}."
        tensors = {}
        for name, load in read_tensors(self._weight_file).items():
            for pattern, today in _FIRST_VERSION_NAMES:
                name = pattern.sub(today, name)
            tensors[prefix + name.removeprefix(prefix)] = load
        own = {parameter: shape for parameter, shape in shapes.items() if slot_of(parameter) == slot}
        # Higher in a stack an adapter's invertible part goes unused, as in the adapters library.
        unused = (f"{prefix}invertible_adapters.",) if self.config.invertible_width else ()
        name_of = partial(_tensor_name, self._pretrained, self.name)
        return dict(read_weights(self._weight_file, tensors, own, name_of, unused=unused))

    def has_head(self) -> bool:
        return self.files.get("head_config.json") is not None

    def head_weights(self, shapes: Mapping[str, Any], head: HeadConfig) -> dict[str, np.ndarray]:
        """The saved head's parameters. A masked-LM head's output matrix replaces the tied word embeddings."""
        path = self._first_of(*HEAD_WEIGHTS)
        description, tensors = read_json(self._first_of("head_config.json")), read_tensors(path)
        parameters = [parameter for parameter in shapes if parameter.startswith("head/")]
        unused: tuple[str, ...]
        if options := description.get("config"):
            expected = _head_options(head)
            for key in ("head_type", "layers", "use_pooler", *(["activation_function"] if head.activation else [])):
                if key in expected and options.get(key, expected[key]) != expected[key]:
                    raise UserError(f"{path}: the head's {key} is {options[key]!r}; this task needs {expected[key]!r}.")
            names = {p: _flexible_head_name(p, head, description["name"]) for p in parameters}
            output_matrix, unused = f"heads.{description['name']}.3.weight", ()
        else:
            architecture = self._pretrained.architecture
            if description.get("model_class") != architecture.class_name(head.kind):
                raise UserError(f"{path}: is the head of a {description.get('model_class')}, not a {head.kind} head.")
            # A plain BERT classifier's pooler belongs to the encoder, and is not saved with the head.
            names = {p: name for p in parameters if ".pooler." not in (name := architecture.tensor_name(p, head.kind))}
            decoder = architecture.masked_head and architecture.masked_head.decoder
            output_matrix, unused = f"{decoder}.weight", (f"{decoder}.bias",)
        if head.kind == "masked" and output_matrix in tensors:
            names[WORDS] = output_matrix
        weights = dict(read_weights(path, tensors, {p: shapes[p] for p in names}, names.__getitem__, unused=unused))
        if head.kind in ("sequence", "token"):
            numbers = (options or description).get("label2id") or {}
            rows = label_rows(sorted(numbers, key=numbers.__getitem__), head.labels)
            if rows is None:
                raise UserError(f"{path}: the head's labels are {', '.join(numbers)}, not {', '.join(head.labels)}.")
            weights |= {p: weight[..., rows] for p, weight in weights.items() if p.startswith("head/output/")}
        return weights

    def _first_of(self, *names: str) -> Path:
        if path := self.files.get(*names):
            return path
        raise UserError(f"{self.files.name}: has no {' or '.join(names)}. Give an AdapterHub folder.")


def save_adapter(
    folder: Path,
    pretrained: Pretrained,
    name: str,
    config: AdapterConfig,
    weights: Mapping[str, np.ndarray],
    head: HeadConfig | None = None,
) -> None:
    """`weights` are one adapter's, and with `head` that head's too."""
    about = {
        "name": name,
        "model_type": pretrained.settings["model_type"],
        "model_class": f"{pretrained.architecture.class_prefix}AdapterModel",
        "model_name": pretrained.files.short_name,
        "hidden_size": pretrained.config.width,
        "version": _VERSION,
    }
    own = {parameter: weight for parameter, weight in weights.items() if slot_of(parameter)}
    write_weights(folder / "adapter.safetensors", own, partial(_tensor_name, pretrained, name))
    descriptions = {"adapter_config.json": format_adapter_config(config, pretrained.config)}
    if head:
        own = {parameter: weight for parameter, weight in weights.items() if parameter.startswith("head/")}
        write_weights(folder / "model_head.safetensors", own, partial(_flexible_head_name, head=head, name=name))
        descriptions["head_config.json"] = _head_options(head)
    for filename, options in descriptions.items():
        (folder / filename).write_text(json.dumps(about | {"config": options}, indent=2) + "\n", encoding="utf-8")


def _tensor_name(pretrained: Pretrained, adapter: str, parameter: str) -> str:
    architecture = pretrained.architecture
    *path, projection, leaf = parameter.split("/")
    layer = layer_of(parameter)
    if layer is None:
        module = f"invertible_adapters.{adapter}.{path[-1]}.{0 if projection == 'down' else 2}"
    else:
        site = architecture.adapter_sites[path[3].removesuffix("_adapters")].format(layer)
        module = f"{site}.adapters.{adapter}.{'adapter_down.0' if projection == 'down' else 'adapter_up'}"
    return f"{architecture.tensor_prefix}.{module}.{'bias' if leaf == 'bias' else 'weight'}"


def _flexible_head_name(parameter: str, head: HeadConfig, name: str) -> str:
    """The adapters library numbers a head's modules, dropouts and activations included."""
    if head.kind == "masked":
        numbers = {"head/hidden": 0, "head/norm": 2, "head": 3}
    else:
        numbers = {"head/hidden": 1, "head/output": 4 if head.activation else 1}
    module, _, leaf = parameter.rpartition("/")
    return f"heads.{name}.{numbers[module]}.{'bias' if leaf == 'bias' else 'weight'}"


def _head_options(head: HeadConfig) -> dict[str, Any]:
    is_multilabel = head.problem_type == "multi_label_classification"
    options = {
        "head_type": "multilabel_classification" if is_multilabel else _HEAD_TYPES[head.kind],
        "layers": 2 if head.activation else 1,
        "activation_function": head.activation or "tanh",
        "num_labels": len(head.labels),
        "label2id": {label: number for number, label in enumerate(head.labels)},
    }
    if head.kind == "choice":
        # The library wants a count here, though one head serves any.
        return {key: options[key] for key in ("head_type", "layers", "activation_function")} | {"num_choices": 2}
    return options | ({"use_pooler": False, "bias": True} if head.kind == "sequence" else {})
