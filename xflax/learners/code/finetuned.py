"""Code or text from a pretrained encoder-decoder, which is trained whole or through LoRA."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np

from xflax.config import Experiment
from xflax.data.pairs import Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.inference.beam import BeamSearch
from xflax.learners.code.seq2seq import Seq2SeqLearner
from xflax.learners.code.spelling import mark_lines, restore_lines
from xflax.models import lora, params
from xflax.models.adapters import TASK, slot_of
from xflax.models.hub import adapter_folder
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.peft_files import SavedLora, save_lora
from xflax.models.tokenizer_files import load_backend
from xflax.runtime.layout import Layout


class Finetuned(Seq2SeqLearner):
    # Built from a name, as BartCheckpoint is.
    checkpoint_class: ClassVar[Any]
    # SentencePiece reads a line break as a space; BART's bytes keep it.
    marks_lines = True

    @abstractmethod
    def frame(self) -> int:
        """Sets the frames, and gives the piece that the decoder starts from. It may add to the vocabulary."""

    def open(self, experiment: Experiment, layout: Layout) -> None:
        settings, generate, adapter = experiment.model, experiment.generate, experiment.adapter
        self.checkpoint = checkpoint = self.checkpoint_class(settings.name)
        self.check_positions(checkpoint.max_length)
        self.tokenizer = tokenizer = load_backend(checkpoint.files.name, settings.tokenizer)
        if len(tokenizer) > (rows := checkpoint.vocab_size):
            raise UserError(f"{settings.name}: the tokenizer has {len(tokenizer)} pieces, but the model only {rows}.")
        # For the config.json of a saved model.
        self.noted: dict[str, Any] = {}
        start_id, (first, last) = self.frame(), self.target_frame
        self.marks_lines &= self.task.family.predicts_code
        self.is_untrained = len(tokenizer) > rows
        self.search = BeamSearch(
            beams=generate.beam_size,
            start_id=start_id,
            end_id=last[-1],
            forced_first_id=first[0] if first else None,
            max_length=generate.max_length,
            length_penalty=generate.length_penalty,
        )
        rates = {"dropout": settings.dropout, "attention_dropout": settings.attention_dropout}
        model = checkpoint.abstract(len(tokenizer), self.precision, remat=settings.remat, pin=layout.pin_rows, **rates)
        graph, shapes = params.split(model)
        self._base = base = lora.Base(
            checkpoint.files.short_name, shapes, checkpoint.tensor_name, checkpoint.tensor_prefix
        )
        self._given = SavedLora(adapter_folder(adapter.task), base) if adapter.task else None
        self._lora = base.new_config(adapter) if adapter.train else self._given.config if self._given else None
        self.graph, self.shapes = lora.attached(graph, shapes, [(TASK, self._lora)] if self._lora else [])
        self.flops = checkpoint.flops(model)

    def load(self, trained: Path | None = None) -> Params:
        place, seed = self.layout.place_weight, self.experiment.train.seed
        checkpoint = self.checkpoint_class(str(trained)) if trained and not self._lora else self.checkpoint
        if self._given:
            added = self._given.weights(self.shapes, TASK)
        elif self._lora and trained:
            added = SavedLora(str(trained), self._base).weights(self.shapes, TASK, scaled=False)
        else:
            added = lora.draw_weights(self.shapes, TASK, seed)
        return checkpoint.load(self._base.shapes, place, seed) | {name: place(one) for name, one in added.items()}

    def partition(self, weights: Params) -> tuple[Params, Params]:
        trained = {name: weight for name, weight in weights.items() if slot_of(name) or not self._lora}
        return trained, {name: weight for name, weight in weights.items() if name not in trained}

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        if self._lora:
            save_lora(folder, self._base, self.experiment.adapter, weights, TASK, self.checkpoint.class_name)
        else:
            self.save_merged(folder, weights)

    def save_merged(self, folder: Path, weights: Mapping[str, Any]) -> None:
        whole = lora.folded(weights, {TASK: self._lora.scale}) if self._lora else weights
        self.tokenizer.save_pretrained(folder)
        self.checkpoint.save(folder, whole, self.generation_settings(), **self.noted)

    def generation_settings(self) -> dict[str, Any]:
        """This search, for Transformers' `generate`."""
        search = self.search
        beam = {"num_beams": search.beams, "length_penalty": search.length_penalty, "early_stopping": True}
        return (beam if search.beams > 1 else {}) | {
            "max_new_tokens": search.max_length,
            "decoder_start_token_id": search.start_id,
            "eos_token_id": search.end_id,
            "forced_eos_token_id": search.end_id,
            "forced_bos_token_id": search.forced_first_id,
            "pad_token_id": self.tokenizer.pad_token_id,
        }

    def encode(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs:
        sources, targets = [self.source_text(one.text) for one in examples], [one.label or "" for one in examples]
        targets = list(map(mark_lines, targets)) if self.marks_lines else targets
        return self.pairs(sources, targets, changes, "pairs", [one.language for one in examples])

    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return self.summed_loss(model, batch, key), (batch["target_segment_ids"] > 0).sum(dtype="float32")

    def source_text(self, intent: str) -> str:
        return self.experiment.generate.prompt + intent

    def code_of(self, pieces: list[int], intent: str) -> str:
        # A model may have more rows than its tokenizer has pieces.
        known = [piece for piece in pieces if piece < len(self.tokenizer)]
        text = self.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return restore_lines(text) if self.marks_lines else text
