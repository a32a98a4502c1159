"""Code from a fine-tuned mBART or BART."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xflax.config import Experiment
from xflax.data.pairs import Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.inference.beam import BeamSearch
from xflax.learners.code.seq2seq import Seq2SeqLearner
from xflax.learners.code.spelling import mark_lines, restore_lines
from xflax.models import params
from xflax.models.flops import FlopCount
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.seq2seq.bart import BartCheckpoint
from xflax.models.tokenizer import load_backend
from xflax.runtime.layout import Layout

# MCoNaLa's mBART has two languages of its own.
_INTENT, _SNIPPET = "[intent]", "[snippet]"


class Bart(Seq2SeqLearner):
    def open(self, experiment: Experiment, layout: Layout) -> None:
        settings, generate = experiment.model, experiment.generate
        self._checkpoint = checkpoint = BartCheckpoint(settings.name)
        self.check_positions(checkpoint.config.max_length)
        self.tokenizer = tokenizer = load_backend(checkpoint.files.name)
        if len(tokenizer) > (rows := checkpoint.config.vocab_size):
            raise UserError(f"{settings.name}: the tokenizer has {len(tokenizer)} pieces, but the model only {rows}.")
        self._is_mbart = checkpoint.model_type == "mbart"
        if self._is_mbart:
            tokenizer.add_tokens([_INTENT, _SNIPPET], special_tokens=True)
            intent, snippet = tokenizer.convert_tokens_to_ids([_INTENT, _SNIPPET])
            end, own = tokenizer.eos_token_id, tokenizer("").input_ids
            if own[0] == end:
                self._languages = {"src_lang": _INTENT, "tgt_lang": _SNIPPET}
                self.source_frame, self.target_frame = ([], [end, intent]), ([], [end, snippet])
            else:
                # mBART-50 names the language first. Its tokenizer cannot be loaded with a new one for the source.
                self._languages = {"src_lang": tokenizer.src_lang, "tgt_lang": _SNIPPET}
                self.source_frame, self.target_frame = (own[:1], [end]), ([snippet], [end])
            tokenizer.src_lang, tokenizer.tgt_lang = self._languages.values()
        else:
            self.source_frame = self.target_frame = [tokenizer.bos_token_id], [tokenizer.eos_token_id]
        self.is_untrained = len(tokenizer) > rows
        first, last = self.target_frame
        self.search = BeamSearch(
            beams=generate.beam_size,
            start_id=last[-1],
            end_id=last[-1],
            forced_first_id=first[0] if first else None,
            max_length=generate.max_length,
            length_penalty=generate.length_penalty,
        )
        model = checkpoint.abstract(
            len(tokenizer), self.precision, remat=settings.remat, pin=layout.pin_rows, **self._rates()
        )
        self.graph, self.shapes = params.split(model)
        config = model.config
        encoder = FlopCount(6 * config.encoder.weights_per_token, 12 * config.encoder.layers * config.encoder.width)
        self.flops = encoder.with_decoder(config.decoder, config.vocab_size * config.decoder.width)

    def load(self, trained: Path | None = None) -> Params:
        checkpoint = BartCheckpoint(str(trained)) if trained else self._checkpoint
        return checkpoint.load(self.shapes, self.layout.place_weight, self.experiment.train.seed)

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        self.tokenizer.init_kwargs |= self._languages if self._is_mbart else {}
        self.tokenizer.save_pretrained(folder)
        self._checkpoint.save(folder, weights, self.generation_settings())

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
        # SentencePiece reads a line break as a space; BART's bytes keep it.
        code = [mark_lines(example.label or "") if self._is_mbart else example.label or "" for example in examples]
        return self.pairs([example.text for example in examples], code, changes, "pairs")

    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return self.summed_loss(model, batch, key), (batch["target_segment_ids"] > 0).sum(dtype="float32")

    def source_text(self, intent: str) -> str:
        return intent

    def code_of(self, pieces: list[int], intent: str) -> str:
        text = self.tokenizer.decode(pieces, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return restore_lines(text) if self._is_mbart else text

    def _rates(self) -> dict[str, float]:
        """As for encoders, Model.dropout leaves alone the sites that the checkpoint has none at."""
        settings, saved, rates = self.experiment.model, self._checkpoint.config.encoder, {}
        if settings.dropout is not None:
            sites = (site for site in ("attention_dropout", "activation_dropout") if getattr(saved, site))
            rates = dict.fromkeys(("dropout", *sites), settings.dropout)
        if settings.attention_dropout is not None:
            rates["attention_dropout"] = settings.attention_dropout
        return rates
