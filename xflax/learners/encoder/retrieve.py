"""Sentence vectors from an encoder that is not fine-tuned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Experiment
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.examples import Bitext, TextExample
from xflax.learners.base import Predicted
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import Encoded, Objective, membership
from xflax.learners.pair_finder import PairFinder
from xflax.models.heads import TaskModel
from xflax.models.hub import ModelFiles
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.pretrained import Pretrained
from xflax.models.sentence_modules import SentenceModules, has_modules, normalised
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.registry import TASKS

_UNUSED = "the model's own sentence-transformers modules are not used. Retrieval.pooling = 'model' runs them."


class Retrieve(Objective):
    """By a folder's own modules, or at unit length: the first state, or the mean of all, special tokens included."""

    head = None
    pooled = True

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], experiment: Experiment) -> None:
        super().__init__(tokenizer, labels, experiment)
        options, name = experiment.retrieval, experiment.model.name
        is_sentence_model, names_layer = has_modules(ModelFiles(name)), options.layer is not None or options.all_layers
        is_xtreme = experiment.task in TASKS and TASKS[experiment.task].is_xtreme
        self.pooling = options.pooling or ("model" if is_sentence_model and not (is_xtreme or names_layer) else "mean")
        if options.prompt is not None and options.prompt_name is not None:
            raise UserError("Give Retrieval.prompt or Retrieval.prompt_name, not both.")
        self.note = None
        if self.pooling == "model":
            if names_layer:
                raise UserError("A model's own modules read its last layer. Remove Retrieval.layer and all_layers.")
            self.modules = SentenceModules.read(ModelFiles(name), Pretrained(name).config.width)
            self.max_length = min(self.max_length, self.modules.max_length or tokenizer.backend.model_max_length)
            tokenizer.lowercase |= self.modules.lowercase
        else:
            if options.prompt_name is not None:
                raise UserError("Retrieval.prompt_name needs Retrieval.pooling = 'model'. Or give Retrieval.prompt.")
            self.modules = SentenceModules(("cls" if self.pooling == "first" else "mean",))
            if is_sentence_model:
                self.note = _UNUSED
        self.prompt = self.modules.prompt(options.prompt_name) if options.prompt is None else options.prompt
        if options.prompt is None and not (self.prompt or options.prompt_name) and any(self.modules.prompts.values()):
            names = " or ".join(map(repr, self.modules.prompts))
            self.note = f"none of the model's prompts is used. Retrieval.prompt_name may be {names}."

    def layers(self, depth: int) -> list[int]:
        """The layers to embed with, in an encoder of `depth`. The first is the one that is submitted."""
        options, usual = self.experiment.retrieval, round(2 * depth / 3) if self.pooling == "mean" else depth
        chosen = usual if options.layer is None else options.layer
        if chosen > depth:
            raise UserError(f"Retrieval.layer is {chosen}, but the model has only {depth} layers.")
        return [chosen, *(layer for layer in range(depth + 1) if options.all_layers and layer != chosen)]

    def encode(self, examples: Sequence[TextExample] | Bitext, language: str, *, training: bool) -> Encoded:
        """Each distinct sentence is embedded once. A bitext stands for its foreign side."""
        texts = list(examples.foreign.values()) if isinstance(examples, Bitext) else [one.text for one in examples]
        tokenizer, frame = self.tokenizer, self.tokenizer.single
        budget, prompt = self.max_length - len(frame.tokens), len(tokenizer.pieces([self.prompt], language)[0])
        if prompt >= budget:
            raise UserError(
                f"The prompt takes {prompt} of a row's {self.max_length} pieces, and leaves a text no room."
            )
        numbers = {sentence: number for number, sentence in enumerate(dict.fromkeys(texts))}
        pieces = first_pieces(tokenizer, [self.prompt + sentence for sentence in numbers], language, budget)
        order = np.asarray([numbers[sentence] for sentence in texts])
        cut = sum(len(pieces[number]) > budget for number in order)
        changes = +Counter({f"sentences cut to {self.max_length} pieces": cut})
        sequences = Sequences.from_lists(input_ids=[frame.around(ids[:budget]) for ids in pieces])
        skipped = len(frame.opening) + prompt if self.prompt and not self.modules.pools_prompt else 0
        return Encoded(sequences.with_columns(is_pooled=sequences.positions() >= skipped), order, changes)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        if not model.config.layers or not hasattr(model.encoder, "hidden_states"):
            raise UserError("Retrieval reads a chosen layer, so it needs an architecture with `hidden_states`.")
        layers = self.layers(model.config.layers)
        states = model.hidden_states(batch, max(layers))
        chosen = jnp.stack([states[layer] for layer in layers], 2).astype(jnp.float32)
        return {"vectors": jnp.concatenate([_pooled(mode, chosen, batch) for mode in self.modules.modes], -1)}

    def decode(self, examples: Sequence[str], encoded: Encoded, outputs: dict[str, np.ndarray]) -> np.ndarray:
        """(sentences, layers, width)."""
        vectors = self.modules(outputs["vectors"])
        return vectors if len(vectors) == len(examples) else vectors[encoded.alignment]

    def predict(self, learner: EncoderLearner, weights: Params, examples: Any, description: str) -> Predicted:
        def embed(sentences: Sequence[str], language: str) -> np.ndarray:
            encoded = learner.encode([TextExample("", language, sentence) for sentence in sentences])
            finder.changes += encoded.changes
            return normalised(learner.decode(weights, sentences, encoded, f"{learner.task.name}: {language}"))

        layers, neighbours = self.layers(learner.pretrained.config.layers), self.experiment.retrieval.neighbours
        finder = PairFinder(learner.task.scorer, neighbours, learner.layout, embed, layers)
        pairs, details = finder.predict(examples, learner.splits.dev.get(examples.language))
        details |= {"pooling": self.pooling} | ({"note": self.note} if self.note else {})
        return Predicted(pairs, finder.changes, details)


def _pooled(mode: str, states: jax.Array, batch: Batch) -> jax.Array:
    """From (rows, length, layers, width) to (rows, segments, layers, width), by sentence-transformers' modes."""
    members = membership(batch) * batch["is_pooled"][..., None]
    if mode == "max":
        slots = batch["segment_ids"] * batch["is_pooled"] - 1
        return jax.vmap(lambda row, own: jax.ops.segment_max(row, own, members.shape[-1]))(states, slots)
    counts, so_far = members.sum(1, keepdims=True), members.cumsum(1)
    weights = {
        "cls": members * (so_far == 1),
        "lasttoken": members * (so_far == counts),
        "weightedmean": members * (batch["positions"][..., None] + 1),
    }.get(mode, members)
    totals = jnp.maximum(weights.sum(1), 1)[..., None, None]
    sums = jnp.einsum("rts,rtld->rsld", weights, states, precision="highest")
    return sums / (jnp.sqrt(totals) if mode == "mean_sqrt_len_tokens" else totals)
