"""xflax's side, through the classes that a run uses. It has a process to itself."""

import itertools
import sys
from collections import Counter
from typing import Any

import jax
import numpy as np
from work import Example, Options, Setup, Work, best_rate, midpoints, peak_host_bytes, read

from xflax.config import Experiment, Model, Train
from xflax.data import pipeline
from xflax.data.packing import Sequences
from xflax.errors import UserError
from xflax.experiment import environment
from xflax.experiment.engine import Engine
from xflax.experiment.finetune import Finetuning
from xflax.experiment.splits import Splits
from xflax.families.bart import Bart
from xflax.models.layers import precision_of
from xflax.models.params import Params
from xflax.models.pretrained import WORDS
from xflax.training.host_memory import keep_freed_memory, set_aside
from xflax.training.layout import Layout

_EPOCHS = 10
_SURVEYED_STEPS = 600
# Sentences that Transformers' LengthGroupedSampler sorts together, in batches.
_GROUPED_BATCHES = 50
# By whether the device is a GPU. A short round of inference would mostly time the padding of our last batch.
_ROUND_TOKENS = {False: 16_384, True: 200_000}
_PEER_BATCH_TOKENS = {False: 1024, True: 16_384}
# The size and number of the peer's batches of intents.
_SEARCH_BATCHES = {False: (24, 2), True: (128, 4)}


def start(options: Options) -> Layout:
    """Sets the process up as the commands do."""
    sys.modules["torch"] = None  # xflax does not install it, but Transformers imports it wherever it is found.
    environment.use_compile_cache()
    environment.pass_over_idle_libtpu()
    keep_freed_memory()
    layout = Layout(devices=jax.devices()[:1])
    if options.is_gpu and layout.platform != "gpu":
        raise UserError("PyTorch has a GPU, but JAX has none. Install jax[cuda12], or give --cpu.")
    return layout


class Side:
    def __init__(self, work: Work, options: Options) -> None:
        self.work, self.options = work, options
        layout = start(options)
        task, self.examples = read(work, options.data)
        name = options.cloze_model if task.family == "cloze" else options.model
        train = Train(
            epochs=_EPOCHS, max_length=work.max_length, batch_size=32 if options.is_gpu else work.cpu_batch_size
        )
        model = Model(name=name, precision=options.precision)
        self.engine = Engine(task, Experiment(task=task.name, model=model, train=train), layout)

    def peak_bytes(self) -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"] if self.options.is_gpu else peak_host_bytes()

    def _setup(self, rounds: list[list[list[Example]]], flops: list[float], weights: Params, **details: Any) -> Setup:
        pretrained, family = self.engine.pretrained, self.engine.family
        head = {
            pretrained.architecture.tensor_name(name, family.head): np.array(weight).T
            for name, weight in weights.items()
            if name.startswith("head/") and family.head != "masked"
        }
        return Setup(pretrained.files.name, self.engine.task.family, len(family.labels), rounds, flops, head, details)


class Training(Side):
    def __init__(self, work: Work, options: Options) -> None:
        """Goes as far as the end of a run's first step."""
        super().__init__(work, options)
        engine = self.engine
        finetuning = Finetuning(engine, Splits(train={work.language: self.examples}))
        assert finetuning.seen
        self.plan, self._word_of = finetuning.plan, finetuning.seen.rows
        weights = engine.load_weights()
        self._pretrained_table = set_aside(weights[WORDS])  # As a run does.
        weights = finetuning.seen.narrow(weights)
        self._trainer = finetuning.train_step(weights)
        self._state = self._trainer.initial_state(weights)
        self._steps, self._compiled = self._typical_steps(), set[tuple[int, ...]]()
        middle = self._steps[len(self._steps) // 2]
        self._step(next(pipeline.batches(self.plan, middle, platform=engine.layout.platform)))
        jax.block_until_ready(self._state)

    def setup(self) -> Setup:
        plan, count = self.plan, self.engine.flop_count()
        for step in {plan.batch(step)["input_ids"].shape: step for step in self._steps}.values():
            self._step(plan.batch(step))  # Compiles.
        jax.block_until_ready(self._state)
        members = [plan.members(step) for step in self._steps]
        lengths = [plan.sequences.lengths[part] for part in members]
        surveyed = [plan.sequences.lengths[plan.members(step)] for step in range(min(plan.steps, _SURVEYED_STEPS))]
        return self._setup(
            [[self._batch(part)] for part in members],
            [count.total(part.sum(), np.square(part).sum()) for part in lengths],
            self._state.weights,
            grouped=[[self._batch(part)] for part in self._grouped_steps()],
            padding=plan.padding_share,
            peer_padding=1 - sum(map(sum, surveyed)) / sum(len(part) * part.max() for part in surveyed),
        )

    def run(self, number: int, repeats: int) -> tuple[float, None]:
        started = self.options.now()
        for _ in range(repeats):
            self._step(self.plan.batch(self._steps[number]))
        jax.block_until_ready(self._state)
        return (self.options.now() - started) / repeats, None

    def _step(self, batch: dict[str, np.ndarray]) -> None:
        placed = self.engine.layout.place_batch(batch)
        if (shape := batch["input_ids"].shape) not in self._compiled:
            self._compiled.add(shape)
            self._trainer.make_room(self._state, {}, placed)
        self._state, _ = self._trainer.step(self._state, {}, placed)

    def _typical_steps(self) -> list[int]:
        """The steps that lie nearest to evenly spaced quantiles of both real tokens and the longest sequence.

        The first decides our cost and the second the peer's, so a few such steps stand for a run on both sides.
        """
        plan = self.plan
        steps = [step for step in range(min(plan.steps, _SURVEYED_STEPS)) if len(plan.members(step)) == plan.batch_size]
        lengths = np.array([plan.sequences.lengths[plan.members(step)] for step in steps])
        ranks = np.stack([lengths.sum(1), lengths.max(1)]).argsort(1).argsort(1) / len(steps)
        return [steps[np.abs(ranks - quantile).sum(0).argmin()] for quantile in midpoints(self.options.rounds)]

    def _grouped_steps(self) -> list[np.ndarray]:
        plan = self.plan
        members = np.concatenate([plan.members(step) for step in range(min(plan.steps, _GROUPED_BATCHES))])
        members = members[np.argsort(plan.sequences.lengths[members])]
        starts = (midpoints(self.options.rounds) * len(members)).astype(int) // plan.batch_size * plan.batch_size
        return [members[start : start + plan.batch_size] for start in starts]

    def _batch(self, members: np.ndarray) -> list[Example]:
        examples = _examples(self.plan.sequences, members)
        return [example | {"input_ids": self._word_of[example["input_ids"]]} for example in examples]


class Inference(Side):
    """Timed from token ids to outputs on the host. No two sequences are equal, so each side runs them all."""

    def setup(self) -> Setup:
        engine, family, options = self.engine, self.engine.family, self.options
        whole = family.encode(self.examples, self.work.language, training=False).sequences
        batches = [_examples(whole, members) for members in self._sorted_batches(whole)]
        chosen = [example for batch in batches for example in batch]
        self._sequences = Sequences.from_lists(**{name: [part[name] for part in chosen] for name in whole.columns})
        self._weights = engine.load_weights()
        self.run(0, 1)  # Compiles.

        details: dict[str, Any] = {
            "padding": [engine.predictor.padding_share(part) for part in (self._sequences, whole)]
        }
        depth = engine.pretrained.config.layers
        if engine.task.family == "retrieve":
            details["layer"] = family.layers(depth)[0]
        elif engine.task.family == "cloze":
            details["candidates"] = engine.tokenizer.entry_ids(family.labels)
        lengths = self._sequences.lengths
        forward = engine.flop_count().total(lengths.sum(), np.square(lengths).sum()) / 3
        flops = forward * details.get("layer", depth) / depth
        return self._setup([batches] * options.rounds, [flops] * options.rounds, self._weights, **details)

    def run(self, number: int, repeats: int) -> tuple[float, dict[str, np.ndarray]]:
        started = self.options.now()
        outputs = self.engine.predictor(self._weights, self._sequences)
        return self.options.now() - started, outputs

    def _sorted_batches(self, sequences: Sequences) -> list[np.ndarray]:
        """Evenly spaced batches of the whole sorted set, so that the peer pads as little as it would on all of it."""
        members = np.unique(sequences.originals)
        batch_tokens, batches = _PEER_BATCH_TOKENS[self.options.is_gpu], []
        members = members[np.argsort(-sequences.lengths[members], kind="stable")]
        while len(members):
            batch, members = np.split(members, [batch_tokens // sequences.lengths[members[0]]])
            batches.append(batch)
        return _spaced(batches, _ROUND_TOKENS[self.options.is_gpu] // batch_tokens)


class Search:
    """Timed from intents to text, with MCoNaLa's beam search."""

    def __init__(self, work: Work, options: Options) -> None:
        experiment = Experiment(task=work.task, model=Model(name=options.bart))
        self._system = Bart(experiment, start(options), options.precision, ())
        self.options = options
        intents = sorted(set(read(work, options.data)[1]))
        pieces = dict(zip(intents, self._system.tokenizer(intents)["input_ids"], strict=True))
        intents.sort(key=lambda intent: len(pieces[intent]))
        size, count = _SEARCH_BATCHES[options.is_gpu]
        self._batches = _spaced([intents[at : at + size] for at in range(0, len(intents), size)], count)
        self._weights = self._system.load_weights()

    def setup(self) -> Setup:
        self.run(0, 1)  # Compiles.
        details = {"batches": self._batches, "settings": self._system.generation_settings()}
        return Setup(self.options.bart, "generate", 0, [], [], {}, details)

    def run(self, number: int, repeats: int) -> tuple[float, list[str]]:
        started = self.options.now()
        outputs = self._system.predict(self._weights, list(itertools.chain(*self._batches)), Counter(), "")
        return self.options.now() - started, outputs


def _spaced(batches: list[Any], count: int) -> list[Any]:
    return [batches[int(quantile * len(batches))] for quantile in midpoints(min(count, len(batches)))]


def _examples(sequences: Sequences, members: np.ndarray) -> list[Example]:
    spans = zip(sequences.starts[members], sequences.lengths[members], strict=True)
    return [{name: column[at : at + size] for name, column in sequences.columns.items()} for at, size in spans]


class Machine:
    def __init__(self, options: Options) -> None:
        self.options = options
        start(options)

    def matrix_rate(self) -> float:
        dtype, rows = self.options.precision, 16_384 if self.options.is_gpu else 2048
        x, weight = (jax.numpy.ones(shape, dtype) for shape in ((rows, 768), (768, 3072)))
        product = jax.jit(lambda x, weight: jax.numpy.matmul(x, weight, precision=precision_of(x)))
        return best_rate(lambda: product(x, weight), jax.block_until_ready, 2 * x.size * 3072, self.options)

    def describe(self) -> str:
        return f"jax {jax.__version__}"
