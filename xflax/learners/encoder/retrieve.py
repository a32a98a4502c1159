"""Sentence vectors from one layer of an encoder that is not fine-tuned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.examples import Bitext, TextExample
from xflax.learners.base import Predicted
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import Encoded, Objective, membership
from xflax.learners.pair_finder import PairFinder
from xflax.models.heads import TaskModel
from xflax.models.layers import Batch
from xflax.models.params import Params


class Retrieve(Objective):
    """The mean over all of a sentence's positions, special tokens included, at unit length."""

    head = None
    pooled = True

    def layers(self, depth: int) -> list[int]:
        """The layers to embed with, in an encoder of `depth`. The first is the one that is submitted."""
        options = self.experiment.retrieval
        chosen = round(2 * depth / 3) if options.layer is None else options.layer
        if chosen > depth:
            raise UserError(f"Retrieval.layer is {chosen}, but the model has only {depth} layers.")
        return [chosen, *(layer for layer in range(depth + 1) if options.all_layers and layer != chosen)]

    def encode(self, examples: Sequence[TextExample] | Bitext, language: str, *, training: bool) -> Encoded:
        """Each distinct sentence is embedded once. A bitext stands for its foreign side."""
        texts = list(examples.foreign.values()) if isinstance(examples, Bitext) else [one.text for one in examples]
        tokenizer, budget = self.tokenizer, self.max_length - 2
        numbers = {sentence: number for number, sentence in enumerate(dict.fromkeys(texts))}
        pieces = first_pieces(tokenizer, list(numbers), language, budget)
        rows = [[tokenizer.first_id, *ids[:budget], tokenizer.separator_id] for ids in pieces]
        order = np.asarray([numbers[sentence] for sentence in texts])
        cut = sum(len(pieces[number]) > budget for number in order)
        changes = +Counter({f"sentences cut to {self.max_length} pieces": cut})
        return Encoded(Sequences.from_lists(input_ids=rows), order, changes)

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        if not model.config.layers or not hasattr(model.encoder, "hidden_states"):
            raise UserError("Retrieval reads a chosen layer, so it needs an architecture with `hidden_states`.")
        layers = self.layers(model.config.layers)
        states = model.hidden_states(batch, max(layers))
        chosen = jnp.stack([states[layer] for layer in layers]).astype(jnp.float32)
        sums = jnp.einsum("rts,lrtd->rsld", membership(batch), chosen, precision="highest")
        return {"vectors": sums / jnp.maximum(jnp.linalg.norm(sums, axis=-1, keepdims=True), 1e-12)}

    def decode(self, examples: Sequence[str], encoded: Encoded, outputs: dict[str, np.ndarray]) -> np.ndarray:
        """(sentences, layers, width)."""
        vectors = outputs["vectors"]
        return vectors if len(vectors) == len(examples) else vectors[encoded.alignment]

    def predict(self, learner: EncoderLearner, weights: Params, examples: Any, description: str) -> Predicted:
        def embed(sentences: Sequence[str], language: str) -> np.ndarray:
            encoded = learner.encode([TextExample("", language, sentence) for sentence in sentences])
            finder.changes += encoded.changes
            return learner.decode(weights, sentences, encoded, f"{learner.task.name}: {language}")

        layers, neighbours = self.layers(learner.pretrained.config.layers), self.experiment.retrieval.neighbours
        finder = PairFinder(learner.task.scorer, neighbours, learner.layout, embed, layers)
        pairs, details = finder.predict(examples, learner.splits.dev.get(examples.language))
        return Predicted(pairs, finder.changes, details)
