"""What comparing packed rows with single ones cannot show: the mask within an example, and the fused kernel."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from xflax.check.families import LIMITS, Program, open_learner, placed_weights, relative_error
from xflax.check.rows import Row, at_most
from xflax.data.plan import round_up
from xflax.models import params
from xflax.models.attention import attend
from xflax.runtime import fused_attention
from xflax.runtime.layout import Layout


def start_plain(name: str, folder: Path, layout: Layout, compiler: Executor) -> Callable[[], list[Row]]:
    segment_ids = np.repeat(np.array([1, 2, 3, 0], np.int32), [19, 3, 31, 11])
    inputs = np.random.default_rng(0).standard_normal((3, len(segment_ids), 2, 16), np.float32)
    parts = []
    for segment in (1, 2, 3):
        query, keys, values = inputs[:, segment_ids == segment].astype(np.float64)
        weights = np.exp(np.einsum("qhd,khd->qhk", query, keys) / np.sqrt(query.shape[-1]))
        parts.append(np.einsum("qhk,khd->qhd", weights / weights.sum(-1, keepdims=True), values))
    program = Program(attend, (*inputs[:, None], segment_ids[None]), lambda mixed: {"": mixed[0, segment_ids > 0]})
    found, expected = program.start(compiler, layout), {"": np.concatenate(parts)}
    return lambda: [at_most("attention: plain against NumPy", relative_error(found(), expected), LIMITS["float32"])]


def start_causal(name: str, folder: Path, layout: Layout, compiler: Executor) -> Callable[[], list[Row]]:
    """Two rows hold one pair, but for the target's last piece. The logits before it must agree."""
    system, examples = open_learner("bart", folder, layout, "float32", 1)
    pairs = system.encode(examples, Counter())
    widths = pairs.source.lengths[0], pairs.target.lengths[0]
    batch = pairs.assemble([[0], [0]], round_up(2, layout.row_shards), widths)
    batch["target_input_ids"][1, -1] += 1
    found = Program(
        lambda weights, batch: params.merge(system.graph, weights)(batch),
        (placed_weights(system.shapes, layout), layout.place_batch(batch)),
        lambda logits: {"first": logits[0, :-1], "second": logits[1, :-1]},
    ).start(compiler, layout)

    def finish() -> list[Row]:
        error = relative_error({"": found()["second"]}, {"": found()["first"]})
        return [at_most("causal: a decoder ignores later pieces", error, LIMITS["float32"])]

    return finish


def start_fused(name: str, folder: Path, layout: Layout, compiler: Executor) -> Callable[[], list[Row]]:
    label = "fused: against plain attention" + (", interpreted" if layout.platform == "cpu" else "")
    return lambda: [at_most(label, fused_attention.kernel_error(layout), fused_attention.TOLERANCE)]
