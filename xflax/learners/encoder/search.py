"""A dual encoder: one model embeds queries and candidates, and a step's other candidates are the negatives."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xflax.config import Experiment
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.formats.own.queries import Candidate, Query
from xflax.inference.neighbours import KEYS_AT_ONCE, nearest_in_parts
from xflax.learners.base import Predicted
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.long_texts import first_pieces
from xflax.learners.encoder.objective import (
    Encoded,
    Objective,
    chosen_among,
    first_tokens,
    group_members,
    per_sequence,
)
from xflax.models.architectures.base import HEAD
from xflax.models.heads import TaskModel
from xflax.models.hub import ModelFiles
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.pretrained import Pretrained
from xflax.models.sentence_modules import SentenceModules, has_modules, normalised, write_modules
from xflax.models.tokenizer import Tokenizer
from xflax.tasks.families.search import relevant_to
from xflax.tasks.ranking_scorer import RANKED

_DEV_QUERIES_AT_ONCE = 256

Rankings = dict[str, list[str]]


class Search(Objective):
    head = "vector"
    pooled = ignores_word_ids = spans_rows = True
    needs_trained_head = False

    def __init__(self, tokenizer: Tokenizer, labels: Sequence[str], experiment: Experiment) -> None:
        super().__init__(tokenizer, [_pooling(experiment)], experiment)
        self._query_length = min(experiment.search.max_query_length or self.max_length, self.max_length)
        # Of the weights that last predicted: each tested query's best candidates, and how many of the pool were cut.
        self._weights: Params | None = None
        self._found: dict[Query, list[str]] = {}
        self._pool_changes: Counter[str] = Counter()

    def encode(self, examples: Sequence[Query], language: str, *, training: bool) -> Encoded:
        """In training each query is followed by a candidate. Otherwise all the relevant ones follow all queries."""
        changes: Counter[str] = Counter()
        if not training:
            return Encoded(self._framed([*examples, *relevant_to(examples).values()], language, changes), None, changes)
        pairs = [(query, candidate) for query in examples for candidate in query.label or ()]
        sequences = self._framed([text for pair in pairs for text in pair], language, changes)
        is_query = np.repeat(np.tile([1, 0], len(pairs)), sequences.lengths)
        return Encoded(sequences.with_columns(is_query=is_query), None, changes, np.full(len(pairs), 2))

    def loss(self, model: TaskModel, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        vectors = self.in_parts(lambda part, key: model(part, key, first_tokens(part)), batch, key)
        members, is_query = group_members(batch, self.experiment.train.batch_size), per_sequence(batch, "is_query") > 0
        queries, candidates = (
            jnp.matmul(1.0 * (members & side.ravel()), vectors.reshape(-1, vectors.shape[-1]), precision="highest")
            for side in (is_query, ~is_query)
        )
        logits = model.head.scale[...] * jnp.matmul(queries, candidates.T, precision="highest")
        return chosen_among(logits, members.any(1), jnp.diag(members.any(1)))

    def reduce(self, model: TaskModel, batch: Batch) -> dict[str, jax.Array]:
        return {"vectors": model(batch, picks=first_tokens(batch))}

    def decode(self, examples: Sequence[Query], encoded: Encoded, outputs: dict[str, np.ndarray]) -> Rankings:
        """For choosing a checkpoint: among the candidates that are relevant to any of these queries."""
        ids, (queries, candidates) = list(relevant_to(examples)), np.split(outputs["vectors"], [len(examples)])
        parts = np.split(queries, range(_DEV_QUERIES_AT_ONCE, len(queries), _DEV_QUERIES_AT_ONCE))
        best = (row for part in parts for row in np.argsort(-part @ candidates.T, kind="stable")[:, :RANKED].tolist())
        return {query.id: [ids[number] for number in row] for query, row in zip(examples, best, strict=True)}

    def predict(self, learner: EncoderLearner, weights: Params, examples: Any, description: str) -> Predicted:
        """The first language's turn searches for all, so that the pool is embedded once."""
        pool = learner.splits.pool
        if weights is not self._weights or not all(query in self._found for query in examples):
            queries = list(dict.fromkeys(itertools.chain(examples, *learner.splits.test.values())))
            self._weights, self._pool_changes = weights, Counter()
            vectors = np.concatenate(list(self._embedded(learner, weights, queries, Counter(), description)))
            ordered = sorted(pool, key=lambda candidate: candidate.language)
            parts = self._embedded(learner, weights, ordered, self._pool_changes, f"{learner.task.name}: candidates")
            best = nearest_in_parts(vectors, parts, RANKED, learner.layout).tolist()
            self._found = {one: [ordered[n].id for n in row] for one, row in zip(queries, best, strict=True)}
        self._framed(examples, examples[0].language, changes := self._pool_changes.copy())
        return Predicted({query.id: self._found[query] for query in examples}, changes, {"candidates": len(pool)})

    def new_weights(self) -> dict[str, np.ndarray]:
        return {"head/scale": np.full(1, self.experiment.search.scale, np.float32)}

    def save_beside(self, folder: Path, learner: EncoderLearner, weights: Mapping[str, Any]) -> None:
        if not self.experiment.model.module:
            dense = {name: weights[key] for name in ("kernel", "bias") if (key := f"head/hidden/{name}") in weights}
            mode = "mean" if self.labels == ("mean",) else "cls"
            write_modules(folder, mode, learner.pretrained.config.width, self.max_length, dense)

    def _embedded(
        self, learner: EncoderLearner, weights: Params, texts: Sequence[Any], changes: Counter[str], description: str
    ) -> Iterator[np.ndarray]:
        for language, alike in itertools.groupby(texts, lambda text: text.language):
            while part := list(itertools.islice(alike, KEYS_AT_ONCE)):
                sequences = self.in_language(self._framed(part, language, changes), language)
                yield learner.predictor(weights, sequences, description)["vectors"]

    def _framed(self, texts: Sequence[Query | Candidate], language: str, changes: Counter[str]) -> Sequences:
        frame, parts = self.tokenizer.single, []
        for start in range(0, len(texts), KEYS_AT_ONCE):
            some, rows = texts[start : start + KEYS_AT_ONCE], []
            pieces = first_pieces(self.tokenizer, [one.text for one in some], language, self.max_length)
            for one, ids in zip(some, pieces, strict=True):
                what, length = (
                    ("queries", self._query_length) if isinstance(one, Query) else ("candidates", self.max_length)
                )
                changes[f"{what} cut to {length} pieces"] += len(ids) > length - len(frame.tokens)
                rows.append(frame.around(ids[: length - len(frame.tokens)]))
            parts.append(Sequences.from_lists(input_ids=rows))
        return Sequences.concatenate(parts)


def _pooling(experiment: Experiment) -> str:
    name, files = experiment.model.name, ModelFiles(experiment.model.name)
    if experiment.search.pooling != "auto":
        return experiment.search.pooling
    if files.get("config.json") and (settings := files.settings()).get(HEAD) == "vector":
        return settings["id2label"]["0"]
    if experiment.model.module or not has_modules(files):
        return "mean"
    modules = SentenceModules.read(files, Pretrained(name).config.width)
    if modules.modes not in (("mean",), ("cls",)) or any(step is not normalised for step in modules.steps):
        raise UserError(
            f"{name} has modules that a dual encoder does not train. To do without them, set Search.pooling to "
            "'pooler', 'first' or 'mean'."
        )
    return "mean" if modules.modes == ("mean",) else "first"
