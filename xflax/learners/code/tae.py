"""Code from TAE, which also learns by copying out code that has no intent."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from xflax import files
from xflax.config import Experiment
from xflax.data.pairs import Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.python_code import parse_code, print_code
from xflax.inference.beam import BeamSearch
from xflax.learners.code import spelling
from xflax.learners.code.seq2seq import Seq2SeqLearner
from xflax.learners.code.slots import fill_slots, find_slots, hide_slots
from xflax.models import params
from xflax.models.checkpoint import read_weights, write_weights
from xflax.models.flops import FlopCount
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.pretrained import Pretrained
from xflax.models.seq2seq.tae import TaeDecoder, TaeModel
from xflax.runtime.layout import Layout

# A saved TAE is a BERT folder, with this entry in its config.json and the decoder's tensors beside BERT's.
_SETTINGS, _FORMAT, _DECODER = "xflax_tae", 1, "decoder/"
_LENGTH_OFFSET = 3


class Tae(Seq2SeqLearner):
    def open(self, experiment: Experiment, layout: Layout) -> None:
        settings, generate = experiment.model, experiment.generate
        self._pretrained = pretrained = _open(settings.name)
        self.check_positions(pretrained.config.max_length)
        self.tokenizer = tokenizer = pretrained.tokenizer(source=settings.tokenizer).backend
        self.source_frame = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
        self.target_frame = [], [tokenizer.sep_token_id]
        self.search = BeamSearch(
            beams=generate.beam_size,
            start_id=tokenizer.cls_token_id,
            end_id=tokenizer.sep_token_id,
            max_length=generate.max_length,
            length_penalty=generate.length_penalty,
            length_offset=_LENGTH_OFFSET,
        )
        self._design: dict[str, Any] = {
            "decoder_layers": experiment.tae.decoder_layers,
            "copy_attention": experiment.tae.copy_attention,
        }
        saved = pretrained.settings.get(_SETTINGS, {})
        self.is_untrained = not saved
        for name, value in self._design.items():
            if saved.get(name, value) != value:
                raise UserError(f"{settings.name} was trained with Tae.{name} = {saved[name]}. Set that.")
        loses_case = tokenizer.tokenize("A") == tokenizer.tokenize("a")
        learnt = spelling.usual_spellings(example.label or "" for example in self.corpus) if loses_case else {}
        self._spellings = saved.get("spellings", {}) | learnt
        self._encoder = pretrained.abstract(
            None,
            dtype=self.precision,
            remat=settings.remat,
            dropout=settings.dropout,
            attention_dropout=settings.attention_dropout,
            pin=layout.pin_rows,
        ).encoder.config
        model = nnx.eval_shape(lambda: TaeModel(self._encoder, **self._design, rngs=nnx.Rngs(0)))
        self.graph, self.shapes = params.split(model)
        width = self._encoder.width
        output = width * (self._encoder.vocab_size + width * (4 if experiment.tae.copy_attention else 2))
        self.flops = FlopCount.of_encoder(self._encoder).with_decoder(model.decoder.config, output)

    def load(self, trained: Path | None = None) -> Params:
        source, place = _open(str(trained)) if trained else self._pretrained, self.layout.place_weight
        if _SETTINGS in source.settings:
            weights = read_weights(source.files.name, source.files.tensors(), self.shapes, self._tensor_name)
            return {name: place(weight) for name, weight in weights}
        _, drawn = params.split(TaeDecoder(self._encoder, **self._design, rngs=nnx.Rngs(self.experiment.train.seed)))
        decoder = {_DECODER + name: place(np.asarray(value)) for name, value in drawn.items()}
        return params.split(source.load(None, place=place))[1] | decoder

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        architecture = self._pretrained.architecture
        write_weights(folder / "model.safetensors", weights, self._tensor_name)
        self.tokenizer.save_pretrained(folder)
        own = {"format": _FORMAT, **self._design, "spellings": self._spellings}
        settings = self._pretrained.settings | {"architectures": [architecture.class_name(None)], _SETTINGS: own}
        files.write_json(folder / "config.json", settings)

    def encode(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs:
        sources, targets = [], []
        for example in examples:
            slotted, code = find_slots(example.text, ""), example.label or ""
            try:
                source, code = slotted.intent, hide_slots(code, slotted)
            except SyntaxError:
                source = example.text
                changes["pairs kept without slots, as their code does not parse"] += 1
            sources.append(source)
            targets.append(spelling.mark_lines(code))
        return _with_detached(self.pairs(sources, targets, changes, "pairs"), False)

    def encode_unpaired(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs | None:
        code = [spelling.mark_lines(_reprinted(example.label or "")) for example in examples]
        pairs = self.pairs(code, code, changes, "auto-encoded snippets")
        return _with_detached(pairs, self.experiment.tae.no_encoder_update)

    def split_batch(self, size: int) -> tuple[int, int]:
        ratio = self.experiment.tae.monolingual_ratio
        pairs = math.floor(round(size / (1 + ratio), 6))
        if not (snippets := math.floor(round(ratio * pairs, 6))):
            raise UserError(
                f"Train.batch_size = {size} with Tae.monolingual_ratio = {ratio} gives {pairs} pairs and no snippets "
                "a step. Raise the batch size, or set the ratio to 0."
            )
        return pairs, snippets

    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """A mean over sequences, not pieces."""
        return self.summed_loss(model, batch, key), batch["segment_ids"].max(1).sum(dtype="float32")

    def source_text(self, intent: str) -> str:
        return find_slots(intent, "").intent

    def code_of(self, pieces: list[int], intent: str) -> str:
        slotted = find_slots(intent, "")
        words = " ".join(self.tokenizer.convert_ids_to_tokens(pieces, skip_special_tokens=True)).replace(" ##", "")
        code = spelling.restore_lines(spelling.join_words(words.split(), slotted.intent))
        return fill_slots(spelling.restore_case(code, self._spellings), slotted)

    def _tensor_name(self, parameter: str) -> str:
        return (
            parameter if parameter.startswith(_DECODER) else self._pretrained.architecture.tensor_name(parameter, None)
        )


def _open(name: str) -> Pretrained:
    pretrained = Pretrained(name)
    if (kind := pretrained.settings["model_type"]) not in ("bert", "distilbert"):
        raise UserError(f"{name} is a {kind} model, but TAE needs one with BERT's word pieces.")
    if pretrained.settings.get(_SETTINGS, {}).get("format", _FORMAT) not in range(1, _FORMAT + 1):
        raise UserError(f"{name}: was written by a newer xflax. Upgrade to load it.")
    return pretrained


def _with_detached(pairs: Pairs, detached: bool) -> Pairs:
    source = pairs.source
    return Pairs(source.with_columns(detached=np.full(source.lengths.sum(), detached)), pairs.target)


def _reprinted(code: str) -> str:
    with contextlib.suppress(SyntaxError):
        return print_code(parse_code(code))
    return code
