"""TranX as a system that writes code: pairs to actions, the loss, and search results to code."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xflax.config import NO_MODEL, Experiment
from xflax.data.packing import Sequences, assemble
from xflax.data.pairs import Pairs
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.python_code import parse_code, print_code
from xflax.learners.code.learner import CodeLearner
from xflax.learners.code.slots import Slotted, fill_slots, find_slots, hide_slots
from xflax.models import params
from xflax.models.checkpoint import fill
from xflax.models.flops import FlopCount
from xflax.models.hub import ModelFiles
from xflax.models.layers import Batch
from xflax.models.params import Params
from xflax.models.tranx import saved
from xflax.models.tranx.grammar import Grammar
from xflax.models.tranx.network import Network, Widths, initial_weights
from xflax.models.tranx.primitives import BASIC_TOKENS
from xflax.models.tranx.python import PYTHON
from xflax.models.tranx.search import GrammarSearch, Hypothesis, Trace
from xflax.models.tranx.transitions import OutsideGrammar, Step, build, derive
from xflax.models.tranx.vocabulary import Vocabulary, most_common, split_words
from xflax.progress import progress_bar
from xflax.runtime.layout import Layout
from xflax.runtime.preemption import Votes

_DROPOUT = 0.3
# A batch is searched until its last hypothesis ends, so a CPU does best with few.
_HYPOTHESES_PER_DEVICE = {"cpu": 64}
_HYPOTHESES_PER_ACCELERATOR = 512
# Intents are padded to this many words, or if any is longer to Train.max_length.
_SHORT_INTENT = 48


class Tranx(CodeLearner):
    packs = False

    def open(self, experiment: Experiment, layout: Layout) -> None:
        generate, model = experiment.generate, experiment.model
        if generate.label_smoothing or model.attention_dropout:
            raise UserError("TranX has neither Generate.label_smoothing nor Model.attention_dropout. Set both to 0.")
        self._files = None if model.name == NO_MODEL else ModelFiles(model.name)
        self.is_untrained = self._files is None
        self.widths, self.vocabulary = saved.read(self._files) if self._files else self._new_model()
        rate = _DROPOUT if model.dropout is None else model.dropout
        self._abstract = nnx.eval_shape(lambda: Network(self.widths, self.vocabulary, rate, self.precision))
        self.graph, self.shapes = params.split(self._abstract)
        per_word, per_action = self._abstract.products_per_word_and_action()
        self.flops = FlopCount(6 * per_word, 0, 6 * per_action)
        self._search = GrammarSearch(self.vocabulary, generate.beam_size, generate.max_length)
        self.search = layout.jit(self._by_device(self._search), out_shardings=layout.replicated)

    def load(self, trained: Path | None = None) -> Params:
        source, place = ModelFiles(str(trained)) if trained else self._files, self.layout.place_weight
        if source is None:
            drawn = initial_weights(self.shapes, self.experiment.train.seed)
            return {name: place(weight) for name, weight in drawn.items()}
        if saved.read(source)[1] != self.vocabulary:
            raise UserError(f"{source.name} has another vocabulary or grammar than this run. Give it as Model.name.")
        return params.split(fill(self._abstract, source.name, source.tensors(), str, place))[1]

    def save(self, folder: Path, weights: Mapping[str, np.ndarray]) -> None:
        saved.write(folder, self.widths, self.vocabulary, weights)

    def encode(self, examples: Sequence[TextExample], changes: Counter[str]) -> Pairs:
        usable = list(self._derivations(self.vocabulary.grammar, examples, changes))
        if not usable:
            reasons = "; ".join(f"{what}: {count}" for what, count in changes.items())
            raise UserError(f"TranX can learn from none of the {len(examples)} training pairs ({reasons}).")
        return Pairs(
            _sequences([self.vocabulary.source_columns(words) for words, _ in usable]),
            _sequences([self.vocabulary.target_columns(steps, words) for words, steps in usable]),
        )

    def loss(self, model: Network, batch: Batch, key: jax.Array | None) -> tuple[jax.Array, jax.Array]:
        """Summed over actions, and weighed by pairs."""
        weights, dropout_factors = params.split(model)[1], model.dropout_factors(batch, key)
        log_likelihoods = self._by_device(Network.log_likelihoods)(weights, batch, dropout_factors)
        return -log_likelihoods.sum(), (batch["segment_ids"][:, 0] > 0).sum(dtype=jnp.float32)

    def write(
        self, weights: Params, intents: Sequence[str], changes: Counter[str], description: str, language: str = "en"
    ) -> list[str]:
        slotted = [find_slots(intent) for intent in intents]
        found = self.hypotheses(weights, [self._words(intent, changes) for intent in slotted], description)
        return [self._code(hypotheses, intent, changes) for hypotheses, intent in zip(found, slotted, strict=True)]

    def hypotheses(
        self, weights: Params, intents: Sequence[Sequence[str]], description: str = ""
    ) -> Iterator[Iterator[Hypothesis]]:
        """For the words of each intent, its finished hypotheses, best first."""
        if not intents:
            return
        layout, generate, longest = self.layout, self.experiment.generate, self.experiment.train.max_length
        sequences = _sequences([self._search.columns(words) for words in intents])
        per_device = _HYPOTHESES_PER_DEVICE.get(layout.platform, _HYPOTHESES_PER_ACCELERATOR)
        size = max(per_device // generate.beam_size, 1) * layout.row_shards
        own_rows, votes = layout.share.rows(size), Votes(layout)
        with progress_bar(description, len(intents), "intent", leave=False) as bar:
            for start in range(0, len(intents), size):
                votes.stop_if_asked()
                members = range(start, min(start + size, len(intents)))
                width = min(_SHORT_INTENT, longest) if sequences.lengths[members].max() <= _SHORT_INTENT else longest
                batch = assemble(sequences, [[member] for member in members], (size, width))
                held = {name: column[own_rows] for name, column in batch.items()}
                trace = jax.device_get(self.search(weights, layout.place_batch(held)))
                for row, member in enumerate(members):
                    own = Trace(*(part[row] for part in trace))
                    if not np.isfinite(own.final_scores).any():
                        raise UserError("The model's output is NaN, so its weights are damaged or training diverged.")
                    yield self._search.hypotheses(own, intents[member], generate.length_penalty)
                bar.update(len(members))

    def _by_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function(network, *rows)` as one of (weights, *rows), which each device runs on its own rows.

        The weights are small, so they are gathered once and the loops need no communication. Left to split the
        decoder's loop itself, XLA gives wrong values on a mesh with all three axes (seen with jax 0.10.2).
        """
        mapped = jax.shard_map(
            lambda weights, rows: function(params.merge(self.graph, weights), *rows),
            mesh=self.layout.mesh,
            in_specs=(self.layout.replicated.spec, self.layout.rows.spec),
            out_specs=self.layout.rows.spec,
            check_vma=False,
        )
        return lambda weights, *rows: mapped(weights, rows)

    def _new_model(self) -> tuple[Widths, Vocabulary]:
        settings, grammar = self.experiment.tranx, Grammar(PYTHON)
        word_counts: Counter[str] = Counter()
        token_counts: Counter[str] = Counter()
        for words, steps in self._derivations(grammar, self.corpus, Counter()):
            word_counts.update(words)
            token_counts.update(step.action for step in steps if isinstance(step.action, str))
        words, tokens = (
            most_common(c, settings.min_count, settings.max_vocabulary) for c in (word_counts, token_counts)
        )
        widths = Widths(**{entry.name: getattr(settings, entry.name) for entry in dataclasses.fields(Widths)})
        return widths, Vocabulary(grammar, words, list(dict.fromkeys([*tokens, *BASIC_TOKENS])))

    def _derivations(
        self, grammar: Grammar, examples: Sequence[TextExample], changes: Counter[str]
    ) -> Iterator[tuple[list[str], list[Step]]]:
        limit = self.experiment.generate.max_length
        for example in examples:
            slotted = find_slots(example.text)
            try:
                steps = derive(grammar, parse_code(hide_slots(example.label or "", slotted)))
            except SyntaxError:
                changes["pairs left out because their code does not parse"] += 1
            except (OutsideGrammar, RecursionError):
                changes["pairs left out because their code is outside the grammar"] += 1
            else:
                if len(steps) > limit:
                    changes[f"pairs left out because their code takes over {limit} actions"] += 1
                else:
                    yield self._words(slotted, changes), steps

    def _words(self, slotted: Slotted, changes: Counter[str]) -> list[str]:
        words, limit = split_words(slotted.intent), self.experiment.train.max_length
        if len(words) > limit:
            changes[f"intents cut to {limit} words"] += 1
        return words[:limit]

    def _code(self, hypotheses: Iterator[Hypothesis], slotted: Slotted, changes: Counter[str]) -> str:
        for hypothesis in hypotheses:
            try:
                code = print_code(build(self.vocabulary.grammar, hypothesis.actions))
            except (SyntaxError, RecursionError):  # No grammar of trees can say which f-strings can be written.
                continue
            if hypothesis.was_cut:
                changes[f"outputs closed early to fit {self.experiment.generate.max_length} actions"] += 1
            return fill_slots(code, slotted)
        changes["outputs that are `pass` because Python can print no hypothesis"] += 1
        return "pass"


def _sequences(examples: Sequence[Mapping[str, Sequence[int]]]) -> Sequences:
    return Sequences.from_lists(**{name: [columns[name] for columns in examples] for name in examples[0]})
