"""COMET's reference-based regression model, read from its Lightning checkpoint."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import yaml
from flax import nnx

from xflax.config import Mesh
from xflax.data.packing import Sequences, max_segments
from xflax.errors import UserError
from xflax.formats.text import read_text
from xflax.metrics.neural.runner import ModelMetric, with_special_tokens
from xflax.models import params
from xflax.models.checkpoint import Place, fill
from xflax.models.encoder import Encoder, EncoderConfig
from xflax.models.hub import ModelFiles
from xflax.models.layers import ACTIVATIONS, Batch, Dense
from xflax.models.pretrained import Pretrained
from xflax.models.tokenizer import Tokenizer
from xflax.models.torch_pickle import read_torch_tensors

_EXAMPLES_AT_ONCE = 256
_ACTIVATIONS = {"Tanh": ACTIVATIONS["tanh"], "Sigmoid": jax.nn.sigmoid}
# Each setting's default, and then its other supported values.
_SUPPORTED = {
    "class_identifier": ("regression_metric",),
    "encoder_model": ("XLM-RoBERTa",),
    "pool": ("avg",),
    "layer_transformation": ("softmax", "sparsemax", "sparsemax_patch"),
    "layer_norm": (True, False),
    "activations": tuple(_ACTIVATIONS),
    "final_activation": (None, *_ACTIVATIONS),
}
_UNUSED = ("encoder.model.pooler.", "layerwise_attention.dropout_")
_MIX_WEIGHTS = "layerwise_attention.scalar_parameters"


@dataclass(frozen=True, kw_only=True)
class CometConfig:
    # None mixes all layers.
    layer: int | None
    sparsemax: bool
    layer_norm: bool
    hidden_sizes: tuple[int, ...]
    activation: str
    final_activation: str | None


def sparsemax(scores: jax.Array) -> jax.Array:
    """The nearest point whose entries are at least 0 and sum to 1."""
    thresholds = (jnp.cumsum(jnp.sort(scores, descending=True)) - 1) / jnp.arange(1, len(scores) + 1)
    return jnp.maximum(scores - thresholds.max(), 0)


class CometModel(nnx.Module):
    def __init__(self, encoder: EncoderConfig, config: CometConfig, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.encoder = Encoder(encoder, rngs=rngs)
        if config.layer is None:
            self.mix = nnx.Param(jnp.zeros(encoder.layers + 1))
            self.gain = nnx.Param(jnp.ones(1))
        widths = (6 * encoder.width, *config.hidden_sizes, 1)
        self.estimator = nnx.List([Dense(inputs, outputs, rngs=rngs) for inputs, outputs in pairwise(widths)])

    def embed(self, batch: Batch) -> jax.Array:
        """A vector per segment: (rows, segments, width)."""
        segment_ids, config = batch["segment_ids"], self.config
        membership = jax.nn.one_hot(segment_ids - 1, max_segments(segment_ids.shape[1]))
        shares = membership / jnp.maximum(membership.sum(axis=1, keepdims=True), 1)

        def pool(states: jax.Array) -> jax.Array:
            return jnp.einsum("rts,rtd->rsd", shares, states)

        def standardise_and_pool(states: jax.Array) -> jax.Array:
            # One mean and variance over all of a sentence's tokens and features.
            centred = states - membership @ pool(states).mean(axis=-1, keepdims=True)
            return pool(centred) * jax.lax.rsqrt(pool(jnp.square(centred)).mean(axis=-1, keepdims=True) + 1e-12)

        layers = self.encoder.hidden_states(batch, depth=config.layer)
        if config.layer is not None:
            return pool(layers[-1])
        weights = (sparsemax if config.sparsemax else jax.nn.softmax)(self.mix[...])
        pooled = jnp.stack([(standardise_and_pool if config.layer_norm else pool)(states) for states in layers])
        return self.gain[...] * jnp.tensordot(weights, pooled, 1)

    def estimate(self, source: jax.Array, predicted: jax.Array, gold: jax.Array) -> jax.Array:
        comparisons = [part for other in (gold, source) for part in (predicted * other, jnp.abs(predicted - other))]
        x = jnp.concatenate([predicted, gold, *comparisons], axis=-1)
        *hidden, output = self.estimator
        for layer in hidden:
            x = _ACTIVATIONS[self.config.activation](layer(x))
        scores = output(x)[..., 0]
        return _ACTIVATIONS[self.config.final_activation](scores) if self.config.final_activation else scores


def load_comet(files: ModelFiles, place: Place) -> tuple[CometModel, Pretrained]:
    """The model, and the encoder's original, which has its tokenizer. That one's weights are not fetched."""
    settings = _read_settings(files)
    base = Pretrained(settings.get("pretrained_model", "xlm-roberta-large"))
    layer = settings.get("layer", "mix")
    if layer not in ("mix", *range(base.config.layers + 1)):
        raise UserError(f"{files.name}: hparams.yaml has layer = {layer!r}, which the encoder lacks.")
    config = CometConfig(
        layer=None if layer == "mix" else layer,
        # sparsemax_patch marks models that were in fact trained with softmax.
        sparsemax=settings["layer_transformation"] == "sparsemax",
        layer_norm=settings["layer_norm"],
        hidden_sizes=tuple(settings.get("hidden_sizes", (3072, 1024))),
        activation=settings["activations"],
        final_activation=settings["final_activation"],
    )
    if not (path := files.get("checkpoints/model.ckpt")):
        raise UserError(f"{files.name}: has no checkpoints/model.ckpt.")
    tensors = read_torch_tensors(path, "state_dict")
    scalars = [f"{_MIX_WEIGHTS}.{number}" for number in range(base.config.layers + 1)]
    if tensors.keys() >= set(scalars):
        loaders = [tensors.pop(name) for name in scalars]
        tensors[_MIX_WEIGHTS] = lambda: np.concatenate([load() for load in loaders])

    def tensor_name(parameter: str) -> str:
        top, *rest = parameter.split("/")
        if top == "encoder":
            return "encoder.model." + base.architecture.tensor_name(parameter, None).partition(".")[2]
        if top == "estimator":
            # An activation and a dropout lie between two linear layers.
            return f"estimator.ff.{3 * int(rest[0])}.{'bias' if rest[1] == 'bias' else 'weight'}"
        return _MIX_WEIGHTS if top == "mix" else "layerwise_attention.gamma"

    model = nnx.eval_shape(lambda: CometModel(base.config, config, rngs=nnx.Rngs(0)))
    return fill(model, path, tensors, tensor_name, place, unused=_UNUSED), base


def _read_settings(files: ModelFiles) -> dict[str, Any]:
    if not (path := files.get("hparams.yaml")):
        raise UserError(f"{files.name}: has no hparams.yaml. Give a COMET model's hub name or folder.")
    try:
        settings = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise UserError(f"{path}: is not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, Mapping):
        raise UserError(f"{path}: expected a mapping of settings.")
    settings = {key: values[0] for key, values in _SUPPORTED.items()} | dict(settings)
    for key, values in _SUPPORTED.items():
        if settings[key] not in values:
            raise UserError(
                f"{path}: {key} = {settings[key]!r} is not supported, only {' or '.join(map(str, values))}."
            )
    return settings


@functools.partial(jax.jit, static_argnums=0)
def _estimate(graph: Any, weights: params.Params, vectors: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return params.merge(graph, weights).estimate(*vectors)


class Comet(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[CometModel, Tokenizer]:
        model, base = load_comet(ModelFiles(name), place)
        return model, base.tokenizer()

    def __call__(
        self,
        sources: Sequence[str],
        predictions: Sequence[str],
        references: Sequence[str],
        *,
        truncate: bool,
        mesh: Mesh | None,
    ) -> dict[str, Any]:
        runner = self.runner(self.checkpoint, mesh)
        numbers = {text: number for number, text in enumerate(dict.fromkeys([*sources, *predictions, *references]))}
        # COMET stops two short of what the encoder could take.
        rows = with_special_tokens(runner.text, list(numbers), runner.model.encoder.config.max_length - 2, truncate)
        vectors = runner(CometModel.embed, Sequences.from_lists(input_ids=rows), pooled=True)
        places = np.array([[numbers[text] for text in side] for side in (sources, predictions, references)])
        # Padded, so that one shape is compiled.
        places = np.pad(places, ((0, 0), (0, -len(sources) % _EXAMPLES_AT_ONCE)))
        layout, parts = runner.layout, []
        for part in np.split(places, places.shape[1] // _EXAMPLES_AT_ONCE, axis=1):
            parts.append(
                layout.fetch(_estimate(runner.graph, runner.weights, layout.place(vectors[part], layout.replicated)))
            )
        scores = np.concatenate(parts)[: len(sources)].tolist()
        return {"mean_score": sum(scores) / len(scores), "scores": scores}
