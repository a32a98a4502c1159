"""What the systems that write code piece by piece share: pairs, the loss and the search."""

import functools
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xflax.data.packing import Sequences
from xflax.data.pairs import Pairs
from xflax.errors import UserError
from xflax.inference.beam import BeamSearch
from xflax.inference.generation import Generator
from xflax.learners.base import Program
from xflax.learners.code.learner import CodeLearner
from xflax.models.layers import Batch
from xflax.models.params import Params

# The pieces that go before and after a text's own.
Frame = tuple[list[int], list[int]]


class Seq2SeqLearner(CodeLearner):
    # The checkpoint's Transformers tokenizer.
    tokenizer: Any
    search: BeamSearch
    source_frame: Frame
    # The decoder writes these, after reading `search.start_id`.
    target_frame: Frame

    @abstractmethod
    def source_text(self, intent: str) -> str:
        """What the encoder reads."""

    @abstractmethod
    def code_of(self, pieces: list[int], intent: str) -> str:
        """From what the decoder wrote."""

    def source_frame_in(self, language: str, changes: Counter[str]) -> Frame:
        return self.source_frame

    @functools.cached_property
    def generator(self) -> Generator:
        train = self.experiment.train
        return Generator(
            self.graph,
            self.search,
            self.layout,
            max_source=train.max_length,
            dtype=self.precision,
            batch_tokens=train.eval_batch_tokens,
        )

    def write(
        self, weights: Params, intents: Sequence[str], changes: Counter[str], description: str, language: str = "en"
    ) -> list[str]:
        sources = self._sources([self.source_text(intent) for intent in intents], changes, [language] * len(intents))
        outputs = self.generator(weights, Sequences.from_lists(input_ids=sources), description)
        limit = self.search.max_length
        changes[f"outputs ended at {limit} pieces"] += sum(len(pieces) == limit for pieces in outputs)
        return [self.code_of(pieces, intent) for pieces, intent in zip(outputs, intents, strict=True)]

    def count_pieces(self, texts: Sequence[str], language: str) -> tuple[int, int]:
        pieces = self._pieces(texts)
        return sum(map(len, pieces)), sum(ids.count(self.tokenizer.unk_token_id) for ids in pieces)

    def prediction_program(self) -> Program:
        generator, layout, weights = self.generator, self.layout, self.layout.abstract_weights(self.shapes)
        shape = generator.shapes[-1]
        count = jax.ShapeDtypeStruct((), jnp.int32, sharding=layout.replicated)
        inputs = weights, generator.empty.eval_shape(weights, shape), count
        return Program("search", generator.advance, inputs, (shape.slots * self.search.beams, shape.room), {})

    def check_positions(self, positions: int) -> None:
        lengths = {"Train": self.experiment.train.max_length, "Generate": self.experiment.generate.max_length}
        for section, length in lengths.items():
            if length > positions:
                name = self.experiment.model.name
                raise UserError(f"{section}.max_length is {length}, but {name} has positions for only {positions}.")

    def pairs(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        changes: Counter[str],
        kind: str,
        languages: Sequence[str] = (),
    ) -> Pairs:
        """Code that is too long is left out, since cutting it would teach the model to stop short."""
        (before, after), limit = self.target_frame, self.search.max_length
        framed = [[*before, *pieces, *after] for pieces in self._pieces(targets)]
        kept = [number for number, pieces in enumerate(framed) if len(pieces) <= limit]
        written, what = [framed[number] for number in kept], "code" if self.task.family.predicts_code else "output"
        changes[f"{kind} left out for {what} over {limit} pieces"] += len(framed) - len(kept)
        changes[f"{kind} whose {what} has unknown pieces"] += sum(self.tokenizer.unk_token_id in ids for ids in written)
        languages = [languages[number] if languages else "en" for number in kept]
        return Pairs(
            Sequences.from_lists(input_ids=self._sources([sources[number] for number in kept], changes, languages)),
            Sequences.from_lists(input_ids=[[self.search.start_id, *ids[:-1]] for ids in written], next_ids=written),
        )

    def summed_loss(self, model: Any, batch: Batch, key: jax.Array | None) -> jax.Array:
        """Cross-entropy with label smoothing, as PyTorch defines it, summed over the targets' pieces."""
        logits, smoothing = model(batch, key), self.experiment.generate.label_smoothing
        is_next = jnp.arange(logits.shape[-1]) == batch["target_next_ids"][..., None]
        expected = (logits * ((1 - smoothing) * is_next + smoothing / logits.shape[-1])).sum(-1)
        return jnp.where(batch["target_segment_ids"] > 0, jax.nn.logsumexp(logits, -1) - expected, 0).sum()

    def _sources(self, texts: Sequence[str], changes: Counter[str], languages: Sequence[str]) -> list[list[int]]:
        (before, after), limit = self.source_frame, self.experiment.train.max_length
        room, pieces = limit - len(before) - len(after), self._pieces(texts)
        changes[f"sources cut to {limit} pieces"] += sum(len(ids) > room for ids in pieces)
        frames = (self.source_frame_in(language, changes) for language in languages)
        return [[*before, *ids[:room], *after] for ids, (before, after) in zip(pieces, frames, strict=True)]

    def _pieces(self, texts: Sequence[str]) -> list[list[int]]:
        if not texts:
            return []
        # In code, <s> and [SEP] are text. SentencePiece finds them even so, and they are spelt out.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        tokenizer = self.tokenizer
        spelt = {
            number: tokenizer.convert_tokens_to_ids(list(tokenizer.convert_ids_to_tokens(number)))
            for number in {*tokenizer.all_special_ids, self.search.end_id, *self.source_frame[1], *self.target_frame[0]}
            if number != tokenizer.unk_token_id
        }
        encoded = tokenizer(list(texts), return_attention_mask=False, **options)["input_ids"]
        return [[piece for number in ids for piece in spelt.get(number, (number,))] for ids in encoded]
