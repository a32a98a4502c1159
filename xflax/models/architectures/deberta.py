"""DeBERTa-v2 and v3, mDeBERTa included: BERT's layers, with scores that also weigh content against distance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.errors import UserError
from xflax.models.architectures.base import UNLIMITED, MaskedHeadNames, Settings, activation_named, require
from xflax.models.architectures.bert import Bert
from xflax.models.attention import along_diagonals, attend, diagonals
from xflax.models.encoder import Encoder, EncoderConfig, Layer
from xflax.models.flops import FlopCount
from xflax.models.heads import HeadKind
from xflax.models.layer_loop import Apply
from xflax.models.layers import ACTIVATIONS, Batch, Dense, Embedding, LayerNorm, dropout, precision_of, split_key
from xflax.models.lookup import take_rows
from xflax.models.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class DebertaConfig(EncoderConfig):
    # The table of distances has twice this many rows. If that is below `farthest`, far distances share them.
    span: int
    farthest: int
    buckets: bool
    # "c2p" meets a query with a distance, and "p2c" a key.
    terms: tuple[str, ...]
    shares_projections: bool
    normalises_distances: bool
    convolution_size: int
    convolution_activation: str
    fusable: bool = False


class _Convolution(nnx.Module):
    def __init__(self, config: DebertaConfig, *, rngs: nnx.Rngs) -> None:
        shape = (config.convolution_size, config.width, config.width)
        self.kernel = nnx.Param(config.init_std * jax.random.normal(rngs.params(), shape))
        self.bias = nnx.Param(jnp.zeros(config.width))

    def __call__(self, x: jax.Array, segment_ids: jax.Array) -> jax.Array:
        """Each example meets zeros beyond its ends, as if it were alone."""
        taps, length = self.kernel[...].astype(x.dtype), segment_ids.shape[1]
        margins = ((0, 0), (len(taps) // 2,) * 2)
        wide, ids = jnp.pad(x.reshape(*segment_ids.shape, -1), (*margins, (0, 0))), jnp.pad(segment_ids, margins)
        total = self.bias[...].astype(x.dtype)
        for shift, tap in enumerate(taps):
            is_own = ids[:, shift : shift + length] == segment_ids
            near = (wide[:, shift : shift + length] * is_own[..., None]).reshape(x.shape)
            total += jnp.matmul(near, tap, precision=precision_of(x))
        return total


class _Layer(Layer):
    config: DebertaConfig

    def __init__(self, config: DebertaConfig, number: int, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, number, rngs=rngs)
        own = () if config.shares_projections else config.terms
        self.distance_key = Dense(config.width, config.width, rngs=rngs) if "c2p" in own else None
        self.distance_query = Dense(config.width, config.width, rngs=rngs) if "p2c" in own else None
        has_convolution = config.convolution_size and not number
        self.convolution = _Convolution(config, rngs=rngs) if has_convolution else None
        self.convolution_norm = LayerNorm(config.width, config.norm_epsilon) if has_convolution else None

    def with_distances(
        self, x: jax.Array, key: jax.Array | None, segment_ids: jax.Array, table: jax.Array, rows: np.ndarray
    ) -> jax.Array:
        """`rows` has the row of `table` for each of the `diagonals` of the batch's length."""
        config, (layer_key, table_key, convolution_key) = self.config, split_key(key, 3)
        table, scale = dropout(table, config.dropout, table_key), self._scale()
        as_keys = (self.distance_key or self.key)(table) if "c2p" in config.terms else None
        as_queries = (self.distance_query or self.query)(table) * scale if "p2c" in config.terms else None

        def term(content: jax.Array, projected: jax.Array, ahead: Any) -> jax.Array:
            chosen = take_rows(projected, jnp.take(rows, ahead + len(rows) // 2 - 1, mode="clip"))
            by_head = chosen.reshape(len(chosen), config.heads, -1)
            return along_diagonals(jnp.einsum("rhtd,phd->rhtp", content, by_head, precision=precision_of(content)))

        def bias(query: jax.Array, keys: jax.Array, offset: Any) -> jax.Array:
            ahead, total = diagonals(query.shape[2]), jnp.zeros((), jnp.float32)
            if as_keys is not None:
                total += term(query, as_keys, offset + ahead)
            if as_queries is not None:
                total += term(keys, as_queries, offset - ahead).swapaxes(2, 3)
            return total

        def mix(*inputs: jax.Array, **options: Any) -> jax.Array:
            return attend(*inputs, **options, bias=bias, scale=scale)

        output = self(x, segment_ids, layer_key, mix=mix)
        if self.convolution is None or self.convolution_norm is None:
            return output
        near = dropout(self.convolution(x, segment_ids), config.dropout, convolution_key)
        return config.pin(self.convolution_norm(output + ACTIVATIONS[config.convolution_activation](near)))

    def _scale(self) -> float:
        return (self.config.width // self.config.heads * (1 + len(self.config.terms))) ** -0.5


class DebertaEncoder(Encoder):
    config: DebertaConfig
    layer_class = _Layer

    def __init__(self, config: DebertaConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs=rngs)
        self.distances = Embedding(2 * config.span, config.width, rngs=rngs)
        self.distance_norm = LayerNorm(config.width, config.norm_epsilon) if config.normalises_distances else None

    def applies(self, batch: Batch) -> list[Apply]:
        config, segment_ids = self.config, batch["segment_ids"]
        rows = _table_rows(config, -diagonals(segment_ids.shape[1]))
        # Every layer projects the table, so it is cut to the distances that rows of this length have.
        table = self.distances.embedding[...][rows.min() : rows.max() + 1]
        table = (self.distance_norm(table) if self.distance_norm else table).astype(config.dtype)

        def apply(layer: _Layer, x: jax.Array, key: jax.Array | None) -> jax.Array:
            return layer.with_distances(x, key, segment_ids, table, rows - rows.min())

        return [apply] * config.layers


def _table_rows(config: DebertaConfig, behind: np.ndarray) -> np.ndarray:
    """For keys that lie so far behind their query. In float32, as Transformers rounds the buckets' edges."""
    if config.buckets:
        exact = config.span // 2
        ratios = np.maximum(abs(behind), exact).astype(np.float32) / np.float32(exact)
        far = np.ceil(np.log(ratios) / np.log(np.float32((config.farthest - 1) / exact)) * (exact - 1)) + exact
        behind = np.where(abs(behind) <= exact, behind, far * np.sign(behind))
    return np.clip(behind + config.span, 0, 2 * config.span - 1).astype(np.int32)


class Deberta(Bert):
    class_prefix, tensor_prefix = "DebertaV2", "deberta"
    tokenizer = Tokenizer
    encoder = DebertaEncoder
    modules = {
        **Bert.modules,
        **{part: f"encoder.layer.{{}}.attention.self.{part}_proj" for part in ("query", "key", "value")},
        **{f"distance_{part}": f"encoder.layer.{{}}.attention.self.pos_{part}_proj" for part in ("query", "key")},
        "distances": "encoder.rel_embeddings",
        "distance_norm": "encoder.LayerNorm",
        "convolution": "encoder.conv.conv",
        "convolution_norm": "encoder.conv.LayerNorm",
    }
    sequence_head, pooler = ("pooler.dense", "classifier"), None
    pretraining = (
        *("cls.predictions.", "lm_predictions.", "mask_predictions."),
        # Published checkpoints keep the absolute positions of pre-training, and v3's a second copy of each table.
        *("deberta.embeddings.position_embeddings.", "deberta.embeddings.word_embeddings._weight"),
    )

    def encoder_config(self, settings: Settings) -> DebertaConfig:
        width, heads, named = settings["hidden_size"], settings["num_attention_heads"], settings.get("pos_att_type")
        require(settings, embedding_size=width, pooler_hidden_size=width, attention_head_size=width // heads)
        require(settings, conv_groups=1)
        terms = tuple(term for term in ("c2p", "p2c") if term in str(named).lower())
        if not (terms and settings.get("relative_attention")):
            raise UserError("only relative_attention = True, with c2p or p2c in pos_att_type, is supported.")
        positions, buckets = settings.get("max_position_embeddings", 512), settings.get("position_buckets", -1)
        farthest = given if (given := settings.get("max_relative_positions", -1)) > 0 else positions
        is_absolute, rate = settings.get("position_biased_input", True), settings.get("hidden_dropout_prob", 0.1)
        return DebertaConfig(
            vocab_size=settings["vocab_size"],
            width=width,
            layers=settings["num_hidden_layers"],
            heads=heads,
            mlp_width=settings["intermediate_size"],
            max_positions=positions if is_absolute else UNLIMITED,
            absolute_positions=is_absolute,
            token_types=settings.get("type_vocab_size", 0),
            activation=activation_named(settings.get("hidden_act", "gelu")),
            norm_epsilon=settings.get("layer_norm_eps", 1e-7),
            init_std=settings.get("initializer_range", 0.02),
            dropout=rate,
            attention_dropout=settings.get("attention_probs_dropout_prob", 0.1),
            attention_output_dropout=rate,
            span=buckets if buckets > 0 else farthest,
            farthest=farthest,
            buckets=buckets > 0,
            terms=terms,
            shares_projections=settings.get("share_att_key", False),
            normalises_distances="layer_norm" in settings.get("norm_rel_ebd", "").lower(),
            convolution_size=settings.get("conv_kernel_size", 0),
            convolution_activation=activation_named(settings.get("conv_act", "tanh")),
        )

    def head_options(self, settings: Settings, kind: HeadKind) -> dict[str, Any]:
        rate = settings.get("hidden_dropout_prob", 0.1)
        if kind != "sequence":
            return {"output_dropout": rate} if kind == "token" else super().head_options(settings, kind)
        return {
            "activation": activation_named(settings.get("pooler_hidden_act", "gelu")),
            "hidden_dropout": settings.get("pooler_dropout", 0.0),
            "output_dropout": rate if settings.get("cls_dropout") is None else settings["cls_dropout"],
        }

    def aliases(self, settings: Settings) -> Mapping[str, str]:
        """As in Transformers, pre-training's own masked-LM head counts only if the config says so."""
        if settings.get("legacy", True) or not self.masked_head:
            return {}
        own = MaskedHeadNames(*(f"lm_predictions.lm_head{part}" for part in (".dense", ".LayerNorm", "", ".decoder")))
        return {f"{theirs}.": f"{ours}." for theirs, ours in zip(own, self.masked_head, strict=True)}

    def flops(self, config: Any) -> FlopCount:
        """Each term is one more product beside the scores and the mixing."""
        plain = FlopCount.of_encoder(config)
        return FlopCount(plain.per_token, plain.per_token_pair * (1 + len(config.terms) / 2))
