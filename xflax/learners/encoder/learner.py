"""An encoder with a head, on the mesh. The task's family names the objective that it learns."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xflax import files
from xflax.config import Adapter, Experiment
from xflax.errors import UserError
from xflax.formats.examples import language_of
from xflax.inference.predictor import BATCHES_IN_FLIGHT, Predictor
from xflax.learners.base import Learner, Predicted, Program, Stage
from xflax.learners.encoder.adapting import Adapters, Adapting
from xflax.learners.encoder.objective import Encoded, objective_class
from xflax.learners.encoder.stage import Finetuning, joined
from xflax.learners.encoder.trial import try_objective
from xflax.models import foreign, lora, params
from xflax.models.adapters import LANGUAGE, AdapterConfig, slot_of
from xflax.models.attention import attend
from xflax.models.hub import TRAINED_WITH
from xflax.models.layers import Batch
from xflax.models.own_module import OwnModule
from xflax.models.params import Params
from xflax.models.pretrained import WORDS, Pretrained
from xflax.models.stacking import arrange
from xflax.models.tokenizer import LOWERCASE, SPECIAL_TOKENS
from xflax.progress import log
from xflax.runtime.fused_attention import choose_attention
from xflax.runtime.layout import Layout
from xflax.training.optimizer import has_closed_form_decay


class EncoderLearner(Learner):
    def open(self, experiment: Experiment, layout: Layout) -> None:
        task, model = self.task, experiment.model
        self.pretrained = self._source(model.name)
        if experiment.train.max_length > self.pretrained.config.max_length:
            raise UserError(
                f"Train.max_length is {experiment.train.max_length}, but {model.name} has positions "
                f"for only {self.pretrained.config.max_length} pieces."
            )
        self.adapting = Adapting(task, experiment, self.pretrained)
        self.tokenizer = self.pretrained.tokenizer(
            source=model.tokenizer,
            lowercase=model.lowercase,
            special_tokens=self.adapting.special_tokens() if model.special_tokens == "auto" else model.special_tokens,
            for_xtreme=task.is_xtreme,
        )
        self.objective = objective_class(task.family)(self.tokenizer, task.labels, experiment)
        self.encode, self.loss_spans_rows = self.objective.encoded, self.objective.spans_rows
        self._options: dict[str, Any] = {
            "dtype": self.precision,
            "remat": model.remat,
            "dropout": model.dropout,
            "attention_dropout": model.attention_dropout,
            "pin": layout.pin_rows,
            "attend": attend
            if model.module
            else choose_attention(model, self.pretrained.config, self.precision, layout),
        }
        # It chooses the language adapter, where there is one for each language.
        self._language = next(iter(self.splits.languages_read()), "en")
        self._frozen = self._frozen_names()
        # A stack is trained whole or not at all.
        self.stacks_layers = self.pretrained.is_native and not any("/layers/" in start for start in self._frozen)
        if not self.pretrained.is_native:
            self._try_encoder()
        self._by_stack: dict[Adapters, EncoderLearner] = {}
        self._build(self.adapting.stack(self._language))

    def check(self) -> None:
        head, labels = self.objective.head, self.objective.labels
        self.adapting.check(self.splits.languages_read())
        for language in self.splits.languages_read():
            self.tokenizer.pieces(["a"], language)
        self.objective.check(self.splits)
        if not type(self.objective).__module__.startswith("xflax."):
            try_objective(self.objective, self.graph, self.shapes, self.splits)
        has_head = self.splits.train or self.experiment.adapter.load_head or head in (None, "masked")
        if not has_head and self.objective.needs_trained_head and self.pretrained.head_rows(head, labels) is None:
            raise UserError(
                f"{self.experiment.model.name} has no fine-tuned {head} head with the labels {', '.join(labels)}, so "
                f"it cannot predict {self.task.name} untrained. Set Train.epochs above 0, or give another --model. "
                "A head beside an adapter loads with Adapter.load_head = True."
            )

    def load(self, trained: Path | None = None) -> Params:
        head, labels, place = self.objective.head, self.objective.labels, self.layout.place_weight
        source = self._source(str(trained)) if trained and not self.adapting.trained_slot else self.pretrained
        model = source.load(head, labels, seed=self.experiment.train.seed, place=place, **self._options)
        added = self.adapting.weights(self._language, self.shapes, self.head, trained)
        weights = params.split(model)[1]
        is_saved = trained or self.experiment.adapter.load_head or source.head_rows(head, labels) is not None
        if head == "sequence" and not is_saved:
            names = ("head/output/kernel", "head/output/bias")
            kernel, bias = (np.asarray(self.layout.within_reach(weights[name])) for name in names)
            added |= zip(names, self.objective.new_output_layer(kernel, bias, self.splits), strict=True)
        added |= {} if is_saved else self.objective.new_weights()
        return weights | {name: place(weight) for name, weight in added.items()}

    def stages(self) -> list[Stage]:
        return [Finetuning(self)]

    def loss(self, model: Any, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        return self.objective.loss(model, batch, key)

    def predict(self, weights: Params, examples: Any, description: str = "") -> Predicted:
        return self.objective.predict(*self.in_language(language_of(examples), weights), examples, description)

    def predict_dev(self, weights: Params, examples: Any, description: str) -> Predicted:
        reader, weights = self.in_language(language_of(examples), weights)
        encoded = reader.encode(examples)
        return Predicted(reader.decode(weights, examples, encoded, description), encoded.changes)

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        if not self.adapting.trained_slot:
            self.save_merged(folder, weights)
            return
        self.adapting.save(folder, weights, self.head)
        if framing := self._framing():
            files.write_json(folder / TRAINED_WITH, framing)

    def save_merged(self, folder: Path, weights: Mapping[str, Any]) -> None:
        weights = self.adapting.merged(self._language, weights)
        extra = self._framing() | ({LOWERCASE: True} if self.tokenizer.lowercase else {})
        extra |= {"problem_type": self.objective.problem_type} if self.objective.problem_type else {}
        self.pretrained.save(folder, weights, self.objective.head, self.objective.labels, **extra)
        self.tokenizer.save(folder)
        self.objective.save_beside(folder, self, weights)

    def count_pieces(self, texts: Sequence[str], language: str) -> tuple[int, int]:
        pieces = self.tokenizer.pieces(texts, language)
        return sum(map(len, pieces)), self.tokenizer.count_unknown(pieces)

    def partition(self, weights: Params) -> tuple[Params, Params]:
        trained, frozen = self.adapting.partition(weights)
        frozen |= {name: weight for name, weight in trained.items() if name.startswith(self._frozen)}
        return {name: weight for name, weight in trained.items() if name not in frozen}, frozen

    def to_save(self, weights: Params) -> Params:
        return self.adapting.partition(weights)[0]

    def sequences_per_example(self) -> int:
        sizes = self.encode(next(iter(self.splits.train.values())), training=True).group_sizes
        return 1 if sizes is None else int(sizes.max())

    def set_aside(self) -> Params:
        """The whole word table, if training only the rows that are read gives the same model."""
        is_exact = self.pretrained.is_native and self.objective.ignores_word_ids
        is_exact &= has_closed_form_decay(self.experiment.train)
        return {WORDS: self.shapes[WORDS]} if is_exact and not (self.adapting.trained_slot or self._frozen) else {}

    def full_batch(self, rows: int) -> dict[str, tuple[int, int]]:
        sequences, _ = joined([self.encode(next(iter(self.splits.train.values())), training=True)])
        return dict.fromkeys(sequences.batch_columns(), (rows, self.experiment.train.max_length))

    def prediction_program(self) -> Program:
        """Its padding is that of the first language to be tested."""
        layout, predictor = self.layout, self.predictor
        sequences = self.encode(next(iter(self.splits.test.values()))).sequences
        shape = predictor.shape(self.objective.max_length)
        weights = arrange(layout.abstract_weights(self.shapes), predictor.stacks)
        inputs = weights, layout.abstract_batch(dict.fromkeys(sequences.batch_columns(), shape))
        beside = {
            "unstacked layers": [weights[name] for name in predictor.stacks],
            "results in flight": BATCHES_IN_FLIGHT * [predictor.apply.eval_shape(*inputs)],
        }
        name = "predict" if self.objective.head else "embed"
        return Program(name, predictor.apply, inputs, shape, beside, predictor.padding_share(sequences))

    def decode(self, weights: Params, examples: Any, encoded: Encoded, description: str = "") -> Any:
        """What the model makes of encoded examples."""
        return self.objective.decoded(examples, encoded, self.predictor(weights, encoded.sequences, description))

    def in_language(self, language: str, weights: Params) -> tuple["EncoderLearner", Params]:
        """With that language's adapter swapped in. Adapters of one shape share one compiled program."""
        if not self.adapting.swaps_by_language:
            return self, weights
        stack = self.adapting.stack(language)
        if stack not in self._by_stack:
            copy.copy(self)._build(stack)
        learner = self._by_stack[stack]
        kept = {name: weight for name, weight in weights.items() if slot_of(name) != LANGUAGE}
        swapped = self.adapting.language_weights(language, learner.shapes)
        return learner, kept | {name: self.layout.place_weight(weight) for name, weight in swapped.items()}

    def _frozen_names(self) -> tuple[str, ...]:
        """How the names of the weights that Train.freeze holds begin."""
        freeze, layers = self.experiment.train.freeze, self.pretrained.config.layers
        if freeze is None:
            return ()
        if not self.pretrained.is_native:
            raise UserError("Train.freeze knows only the built-in architectures. In yours, use jax.lax.stop_gradient.")
        if isinstance(freeze, str):
            return (WORDS if freeze == "words" else "encoder/embeddings/",)
        if freeze > layers:
            raise UserError(f"Train.freeze is {freeze}, but the model has only {layers} layers.")
        # The table of distances, where there is one, serves the lowest layers too.
        return "encoder/embeddings/", "encoder/distance", *(f"encoder/layers/{number}/" for number in range(freeze))

    def _framing(self) -> dict[str, Any]:
        """What is saved with the weights, so that they are later given the same special tokens."""
        facts = {"tags_words": self.task.family.tags_words, "has_types": self.pretrained.config.token_types > 1}
        return {SPECIAL_TOKENS: "xtreme"} if self.tokenizer.departs(**facts) else {}

    def _source(self, name: str) -> Pretrained:
        if not (model := self.experiment.model).module:
            return Pretrained(name)
        theirs = replace(model, dropout=None, attention_dropout=None, remat=False)
        if model != theirs or model.attention == "fused" or self.experiment.adapter != Adapter():
            raise UserError(
                "Adapters, Model.dropout, attention_dropout, remat and attention = 'fused' cannot reach into "
                f"{model.module}. Remove them, and bind arguments of its own instead."
            )
        return OwnModule(name, self.experiment)

    def _try_encoder(self) -> None:
        """One that is not ours is packed only if that changes nothing."""
        settings, length = self.experiment.model, self.experiment.train.max_length
        name, model = settings.module or self.pretrained.architecture.encoder.__name__, self.pretrained.abstract(None)
        dtype = str(foreign.states_shape(name, model, length).dtype)
        if settings.module:
            if settings.precision not in ("auto", dtype):
                raise UserError(
                    f"Model.precision is {settings.precision!r}, but {name} sets its own, and gives {dtype}."
                )
            self.precision = dtype
        self.packs = foreign.keeps_examples_apart(name, model, length)
        if not self.packs:
            log.info(f"{name} does not go by segment_ids and positions alone, so each example gets a row of its own.")

    def _build(self, stack: Adapters) -> None:
        objective, config = self.objective, self.pretrained.config
        bottlenecks = tuple((slot, one) for slot, one in stack if isinstance(one, AdapterConfig))
        low_rank = [(slot, one) for slot, one in stack if isinstance(one, lora.LoraConfig)]
        model = self.pretrained.abstract(objective.head, objective.labels, adapters=bottlenecks, **self._options)
        self.head = model.head and replace(model.head.config, problem_type=objective.problem_type)
        self.graph, self.shapes = lora.attached(*params.split(model), low_rank)
        self.flops = self.pretrained.architecture.flops(config)
        if self.adapting.trained_slot:
            adapter_weights = sum(shape.size for name, shape in self.shapes.items() if slot_of(name))
            projected = objective.vocabulary_share * config.width * config.vocab_size
            self.flops = self.flops.when_frozen(trained=adapter_weights, also_frozen=projected)
        tokens = self.costs.prediction_tokens(scores_vocabulary=objective.vocabulary_share > 0)
        self.predictor = Predictor(
            self.graph,
            objective.reduce,
            self.layout,
            max_length=objective.max_length,
            pooled=objective.pooled,
            batch_tokens=self.experiment.train.eval_batch_tokens or tokens,
            stacks=self.costs.prediction_stacks(),
            packed=self.packs,
        )
        self._by_stack[stack] = self
