"""GPT-2 over packed rows, for scoring and embedding text."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx

from xflax.errors import UserError
from xflax.models.attention import same_segment
from xflax.models.hub import ModelFiles
from xflax.models.layers import ACTIVATIONS, Batch, Dense, Embedding, LayerNorm
from xflax.models.weights import Place, fill

_ONLY_SUPPORTED = {
    "model_type": "gpt2",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
_MODULES = {
    "words": "wte",
    "positions": "wpe",
    "norm": "ln_f",
    "output_words": "lm_head",
    "attention_norm": "ln_1",
    "query_key_value": "attn.c_attn",
    "attention_output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "expand": "mlp.c_fc",
    "contract": "mlp.c_proj",
}
# The causal mask, which older Transformers saved among the weights.
_BUFFERS = (".attn.bias", ".attn.masked_bias")


@dataclass(frozen=True, kw_only=True)
class Gpt2Config:
    vocab_size: int
    width: int
    layers: int
    heads: int
    mlp_width: int
    max_length: int
    activation: str
    norm_epsilon: float
    # Whether the word embeddings also give the logits.
    tied: bool


class Block(nnx.Module):
    def __init__(self, config: Gpt2Config, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.attention_norm = LayerNorm(config.width, config.norm_epsilon)
        self.query_key_value = Dense(config.width, 3 * config.width, rngs=rngs)
        self.attention_output = Dense(config.width, config.width, rngs=rngs)
        self.mlp_norm = LayerNorm(config.width, config.norm_epsilon)
        self.expand = Dense(config.width, config.mlp_width, rngs=rngs)
        self.contract = Dense(config.mlp_width, config.width, rngs=rngs)

    def __call__(self, x: jax.Array, visible: jax.Array) -> jax.Array:
        """`x` is (rows * length, width), and `visible` (rows, length, length)."""
        projected = self.query_key_value(self.attention_norm(x))
        query, keys, values = jnp.unstack(projected.reshape(*visible.shape[:2], 3, self.config.heads, -1), axis=2)
        mixed = jax.nn.dot_product_attention(query, keys, values, mask=visible[:, None])
        x += self.attention_output(mixed.reshape(x.shape))
        return x + self.contract(ACTIVATIONS[self.config.activation](self.expand(self.mlp_norm(x))))


class Gpt2(nnx.Module):
    def __init__(self, config: Gpt2Config, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.words = Embedding(config.vocab_size, config.width, rngs=rngs)
        self.positions = Embedding(config.max_length, config.width, rngs=rngs)
        self.blocks = nnx.List([Block(config, rngs=rngs) for _ in range(config.layers)])
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        if not config.tied:
            self.output_words = Embedding(config.vocab_size, config.width, rngs=rngs)

    def __call__(self, batch: Batch) -> jax.Array:
        """Final states, (rows, length, width). A token sees those before it in its own segment."""
        embedded = self.words(batch["input_ids"]) + self.positions(batch["positions"])
        visible = jnp.tril(same_segment(batch["segment_ids"]))
        x = embedded.reshape(-1, self.config.width)
        for block in self.blocks:
            x = block(x, visible)
        return self.norm(x).reshape(embedded.shape)

    def logits(self, states: jax.Array) -> jax.Array:
        return states @ (self.words if self.config.tied else self.output_words).embedding[...].T


def read_config(files: ModelFiles) -> Gpt2Config:
    settings = files.settings()
    for key, value in _ONLY_SUPPORTED.items():
        if settings.get(key, value) != value:
            raise UserError(f"{files.name}: config.json has {key} = {settings[key]!r}; only {value!r} is supported.")
    activation = settings.get("activation_function", "gelu_new")
    if activation not in ACTIVATIONS:
        raise UserError(f"{files.name}: config.json: the activation {activation!r} is not supported.")
    try:
        return Gpt2Config(
            vocab_size=settings["vocab_size"],
            width=settings["n_embd"],
            layers=settings["n_layer"],
            heads=settings["n_head"],
            mlp_width=settings.get("n_inner") or 4 * settings["n_embd"],
            max_length=settings["n_positions"],
            activation=activation,
            norm_epsilon=settings.get("layer_norm_epsilon", 1e-5),
            tied=settings.get("tie_word_embeddings", True),
        )
    except KeyError as error:
        raise UserError(f"{files.name}: config.json lacks {error}.") from None


def load_gpt2(files: ModelFiles, place: Place = jnp.asarray) -> Gpt2:
    config = read_config(files)
    unused = (*_BUFFERS, "lm_head.weight") if config.tied else _BUFFERS
    tensors = {
        name.removeprefix("transformer."): load for name, load in files.tensors().items() if not name.endswith(unused)
    }
    # GPT-2 keeps its kernels as we do, unlike PyTorch's other models.
    return fill(nnx.eval_shape(lambda: Gpt2(config, rngs=nnx.Rngs(0))), tensors, _tensor_name, place, source=files.name)


def _tensor_name(parameter: str) -> str:
    *block, module, leaf = parameter.split("/")
    return f"{f'h.{block[1]}.' if block else ''}{_MODULES[module]}.{'bias' if leaf == 'bias' else 'weight'}"
