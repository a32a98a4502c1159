"""Each family on the devices' mesh with packed rows, against one CPU device in float32.

The reference has one example in each row and no padding. It needs no mask between examples, so a wrong one shows even
when the devices are that same CPU. Its layers are plain. The devices' are stacked, as in a run: scanned in float32 and
unrolled in bfloat16.
"""

import functools
import itertools
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from xflax import config
from xflax.check import invented
from xflax.check.invented import draw_weights
from xflax.check.parts import GENERATORS, PRECISIONS
from xflax.check.rows import Row, at_most, failed
from xflax.data.packing import assemble
from xflax.data.plan import round_up
from xflax.learners.base import learner_class
from xflax.learners.encoder.objective import objective_class
from xflax.models import params
from xflax.models.stacking import arrange, find_stacks
from xflax.runtime.layout import Layout
from xflax.tasks.families import FAMILIES
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits
from xflax.training.pace import PLAIN, Pace
from xflax.training.step import TrainStep

# Rounding stays several times below these, and a wrong mask is several times above.
LIMITS = {"float32": 1e-3, "bfloat16": 0.1}
# How many examples each packed row holds, in turn.
_ROW_SIZES = (3, 1, 2, 3, 0, 2, 3, 3)
_ROW_LENGTH = 64
# With ReLU, rounding would switch whole units' gradients on and off.
_ADAPTER = config.Adapter(train="pfeiffer", reduction=4, activation="swish")

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Program:
    """`function(*inputs)` is jitted, and `read` makes what it gives comparable between layouts."""

    function: Callable[..., Any]
    inputs: tuple[Any, ...]
    read: Callable[[Any], Arrays]

    def start(self, compiler: Executor, layout: Layout, **options: Any) -> Callable[[], Arrays]:
        """Only compiling is done in threads: programs that run side by side on one mesh can deadlock."""
        compiled = compiler.submit(layout.jit(self.function).lower(*self.inputs).compile, options or None)
        return functools.cache(lambda: self.read(jax.device_get(compiled.result()(*self.inputs))))


def start(name: str, folder: Path, layout: Layout, compiler: Executor) -> Callable[[], list[Row]]:
    sizes = itertools.islice(itertools.cycle(_ROW_SIZES), round_up(len(_ROW_SIZES), layout.row_shards))
    numbers = itertools.count()
    rows = [list(itertools.islice(numbers, size)) for size in sizes]
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        alone = [[number] for row in rows for number in row]
        on_cpu = Layout(devices=[cpu])
        plain = _program(name, folder, on_cpu, "float32", alone, None)
        # It runs once, so optimising it would only take time.
        reference = plain.start(compiler, on_cpu, xla_backend_optimization_level=0)
    found = {
        kind: _program(name, folder, layout, kind, rows, _ROW_LENGTH).start(compiler, layout) for kind in PRECISIONS
    }
    what = "loss and gradients" if name in GENERATORS or FAMILIES[name].trains else "outputs"

    def compare(kind: str) -> Row:
        label = f"{name}: {what}, {kind}"
        try:
            return at_most(label, relative_error(found[kind](), reference()), LIMITS[kind])
        except Exception as error:  # A device may refuse one precision alone.
            traceback.print_exc()
            return failed(label, error)

    return lambda: list(map(compare, found))


def relative_error(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """The worst array's, in the Euclidean norm. NaN if any is."""
    norms = {name: np.linalg.norm(array) for name, array in expected.items()}
    # Some gradients, such as a key bias's, are 0 but for rounding.
    floor = 0.1 * np.mean([norm for name, norm in norms.items() if name != "loss"])
    return float(np.max([np.linalg.norm(found[name] - expected[name]) / max(norms[name], floor) for name in norms]))


def open_learner(name: str, folder: Path, layout: Layout, precision: Any, count: int) -> tuple[Any, list[Any]]:
    """Of a family or a system that writes code, with that many examples."""
    family = FAMILIES.get(name, FAMILIES["generate"])
    task = replace(next(task for task in TASKS.values() if task.family is family), labels=invented.LABELS)
    source = config.NO_MODEL if name == "tranx" else str(folder / ("bart" if name == "bart" else "bert"))
    system: Any = name if name in ("tae", "tranx") else "mbart"
    experiment = config.Experiment(
        task=task.name,
        # Dropout is drawn by a token's place in the batch, which packing changes.
        model=config.Model(name=source, precision=precision, dropout=0.0, attention="xla"),
        train=config.Train(max_length=_ROW_LENGTH),
        span=config.Span(max_question_length=8),
        adapter=_ADAPTER if family.objective and objective_class(family).vocabulary_share else config.Adapter(),
        generate=config.Generate(system=system, max_length=_ROW_LENGTH),
        tae=config.Tae(decoder_layers=1),
        tranx=config.Tranx(embedding_width=16, hidden_width=32, field_width=8, min_count=1),
    )
    examples = invented.examples(family, count)
    return learner_class(task, experiment)(task, experiment, layout, Splits(train={"en": examples})), examples


def placed_weights(shapes: params.Params, layout: Layout) -> params.Params:
    return {name: layout.place_weight(weight) for name, weight in draw_weights(shapes).items()}


def _program(
    name: str, folder: Path, layout: Layout, precision: str, rows: list[list[int]], length: int | None
) -> Program:
    """With no `length`, a row is as long as an example."""
    learner, examples = open_learner(name, folder, layout, precision, sum(map(len, rows)))
    if name in GENERATORS:
        pairs = learner.encode(examples, Counter())
        rows = rows if learner.packs else [[number] for number in range(len(pairs))]
        widths = (length or pairs.source.lengths.max(), length or pairs.target.lengths.max())
        batch = pairs.assemble(rows, round_up(len(rows) + bool(length), layout.row_shards), widths)
    else:
        sequences = learner.encode(examples, training=True).sequences
        batch = assemble(sequences, rows, (len(rows), length or int(sequences.lengths.max())))
    pace = Pace(find_stacks(learner.shapes), scans=precision == "float32") if length else PLAIN
    weights, frozen = (arrange(part, pace.stacks) for part in learner.partition(placed_weights(learner.shapes, layout)))
    if learner.task.family.trains:
        step = TrainStep(
            learner.graph, learner.loss, learner.partition(learner.shapes)[0], config.Train(), 1, layout, pace
        )
        return Program(
            functools.partial(step.gradients, key=jax.random.key(0, impl="threefry2x32")),
            (weights, frozen, layout.place_batch(batch)),
            lambda outcome: {"loss": outcome[0], **arrange(outcome[1])},
        )
    return Program(
        lambda weights, batch: learner.objective.reduce(params.merge(learner.graph, weights), batch),
        (weights, layout.place_batch(batch)),
        lambda outputs: {
            what: np.concatenate([slots[: len(row)] for slots, row in zip(values, rows, strict=True)])
            for what, values in outputs.items()
        },
    )
