"""What GPT-2 gives: perplexity, and for MAUVE the state at each text's last token."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Mesh
from xflax.data.packing import Sequences, max_segments
from xflax.errors import UserError
from xflax.metrics.neural.runner import ModelMetric, check_cuts
from xflax.models.checkpoint import Place
from xflax.models.gpt2 import Gpt2, load_gpt2
from xflax.models.hub import ModelFiles
from xflax.models.layers import Batch
from xflax.models.tokenizer_files import load_backend


class Gpt2Metric(ModelMetric):
    def load(self, name: str, place: Place) -> tuple[Gpt2, Any]:
        files = ModelFiles(name)
        return load_gpt2(files, place), load_backend(files.name)


def pieces_of(tokenizer: Any, texts: Sequence[str], vocab_size: int) -> list[list[int]]:
    pieces = tokenizer(list(texts), add_special_tokens=False, truncation=False, verbose=False)["input_ids"]
    if max(max(ids, default=0) for ids in pieces) >= vocab_size:
        raise UserError(f"the tokenizer gives pieces beyond the model's {vocab_size} embeddings.")
    return pieces


def _surprisal(model: Gpt2, batch: Batch) -> jax.Array:
    targets = batch["targets"]
    logits = model.logits(model(batch))
    chosen = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return jax.nn.logsumexp(logits, axis=-1) - chosen


class Perplexity(Gpt2Metric):
    def __call__(
        self,
        predictions: Sequence[str],
        *,
        model_id: str,
        add_start_token: bool,
        max_length: int | None,
        mesh: Mesh | None,
    ) -> dict[str, Any]:
        runner = self.runner(model_id, mesh)
        config, start = runner.model.config, [runner.text.bos_token_id] if add_start_token else []
        if None in start:
            raise UserError(f"{model_id} has no start token. Set add_start_token=False.")
        rows = [start + ids for ids in pieces_of(runner.text, predictions, config.vocab_size)]
        if max_length:
            check_cuts(list(map(len, rows)), max_length, max_length)
            rows = [row[:max_length] for row in rows]
        for index, row in enumerate(rows):
            if not 2 <= len(row) <= config.max_length:
                remedy = "Set add_start_token=True" if len(row) < 2 else "Set max_length, or split the text"
                raise UserError(
                    f"predictions[{index}]: expected 2 to {config.max_length} pieces, but got {len(row)}. {remedy}."
                )
        sequences = Sequences.from_lists(input_ids=[row[:-1] for row in rows], targets=[row[1:] for row in rows])
        totals = np.add.reduceat(runner(_surprisal, sequences).astype(np.float64), sequences.starts)
        perplexities = np.exp(totals / sequences.lengths)
        return {"perplexities": perplexities.tolist(), "mean_perplexity": float(perplexities.mean())}


def _last_state(model: Gpt2, batch: Batch) -> jax.Array:
    segment_ids = batch["segment_ids"]
    length = segment_ids.shape[1]
    is_member = segment_ids[:, None, :] == jnp.arange(1, max_segments(length) + 1)[:, None]
    ends = (is_member * jnp.arange(length)).max(axis=-1)
    return jnp.take_along_axis(model(batch), ends[..., None], axis=1)


class LastStates(Gpt2Metric):
    def __call__(
        self, texts: Sequence[str], *, featurize_model_name: str, max_text_length: int, mesh: Mesh | None
    ) -> np.ndarray:
        runner = self.runner(featurize_model_name, mesh)
        limit = min(max_text_length, runner.model.config.max_length)
        pieces = pieces_of(runner.text, texts, runner.model.config.vocab_size)
        check_cuts(list(map(len, pieces)), limit, limit)
        return runner(_last_state, Sequences.from_lists(input_ids=[ids[:limit] for ids in pieces]), pooled=True)
