"""GPT-2 over packed rows, for scoring and embedding text."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.errors import UserError
from xflax.models.attention import same_segment
from xflax.models.checkpoint import Place, fill
from xflax.models.hub import ModelFiles
from xflax.models.layers import ACTIVATIONS, Batch, Embedding, tied_logits
from xflax.models.seq2seq.blocks import Stack, StackConfig
from xflax.models.torch_pickle import TensorLoader

_ONLY_SUPPORTED = {
    "model_type": "gpt2",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
_OUTER = {"words": "wte", "positions": "wpe", "output_words": "lm_head", "stack/final_norm": "ln_f"}
_IN_LAYER = {"attention/norm": "ln_1", "attention/output": "attn.c_proj", "norm": "ln_2"}
_IN_LAYER |= {"expand": "mlp.c_fc", "contract": "mlp.c_proj"}
# One tensor holds these three, side by side.
_FUSED = ("attention/query", "attention/key", "attention/value")
# The causal mask, which older Transformers saved among the weights.
_BUFFERS = (".attn.bias", ".attn.masked_bias")


@dataclass(frozen=True, kw_only=True)
class Gpt2Config:
    vocab_size: int
    max_length: int
    stack: StackConfig
    # Whether the word embeddings also give the logits.
    tied: bool


class Gpt2(nnx.Module):
    def __init__(self, config: Gpt2Config, *, rngs: nnx.Rngs) -> None:
        self.config, width = config, config.stack.width
        self.words = Embedding(config.vocab_size, width, rngs=rngs)
        self.positions = Embedding(config.max_length, width, rngs=rngs)
        self.stack = Stack(config.stack, rngs=rngs)
        if not config.tied:
            self.output_words = Embedding(config.vocab_size, width, rngs=rngs)

    def __call__(self, batch: Batch) -> jax.Array:
        """Final states, (rows, length, width). A token sees those before it in its own segment."""
        embedded = self.words(batch["input_ids"]) + self.positions(batch["positions"])
        return self.stack(embedded, jnp.tril(same_segment(batch["segment_ids"])), None)

    def logits(self, states: jax.Array) -> jax.Array:
        return tied_logits(states, (self.words if self.config.tied else self.output_words).embedding[...])


def read_config(files: ModelFiles) -> Gpt2Config:
    settings = files.settings()
    for key, value in _ONLY_SUPPORTED.items():
        if settings.get(key, value) != value:
            raise UserError(f"{files.name}: config.json has {key} = {settings[key]!r}; only {value!r} is supported.")
    activation = settings.get("activation_function", "gelu_new")
    if activation not in ACTIVATIONS:
        raise UserError(f"{files.name}: config.json: the activation {activation!r} is not supported.")
    try:
        stack = StackConfig(
            width=settings["n_embd"],
            layers=settings["n_layer"],
            heads=settings["n_head"],
            mlp_width=settings.get("n_inner") or 4 * settings["n_embd"],
            pre_norm=True,
            final_norm=True,
            activation=activation,
            norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
        )
        tied = settings.get("tie_word_embeddings", True)
        return Gpt2Config(vocab_size=settings["vocab_size"], max_length=settings["n_positions"], stack=stack, tied=tied)
    except KeyError as error:
        raise UserError(f"{files.name}: config.json lacks {error}.") from None


def load_gpt2(files: ModelFiles, place: Place = jnp.asarray) -> Gpt2:
    config = read_config(files)
    unused = (*_BUFFERS, "lm_head.weight") if config.tied else _BUFFERS
    tensors = {
        name.removeprefix("transformer."): load for name, load in files.tensors().items() if not name.endswith(unused)
    }
    for name in [name for name in tensors if "attn.c_attn" in name]:
        load = tensors.pop(name)
        tensors |= {name.replace("attn.c_attn", part): partial(_third, load, at) for at, part in enumerate(_FUSED)}
    # GPT-2 keeps its kernels as we do, unlike PyTorch's other models.
    model = nnx.eval_shape(lambda: Gpt2(config, rngs=nnx.Rngs(0)))
    return fill(model, files.name, tensors, _tensor_name, place, transposed=False)


def _third(load: TensorLoader, index: int) -> np.ndarray:
    return np.array_split(load(), 3, axis=-1)[index]


def _tensor_name(parameter: str) -> str:
    module, _, leaf = parameter.rpartition("/")
    number, _, within = module.removeprefix("stack/layers/").partition("/")
    name = _OUTER.get(module) or f"h.{number}.{_IN_LAYER.get(within, within)}"
    return f"{name}.{'bias' if leaf == 'bias' else 'weight'}"
