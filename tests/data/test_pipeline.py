import hashlib
import itertools
import math
import sys

import numpy as np
import pytest

from xflax.data import chunks, pairs, pipeline, plan
from xflax.data.packing import Sequences, assemble, max_segments, pack
from xflax.data.pairs import PairPlan, Pairs
from xflax.data.plan import BatchPlan
from xflax.data.share import WHOLE, Share

# Any platform but "cpu" is fed by tf.data.
both_libraries = pytest.mark.parametrize("platform", ["cpu", "tpu"], ids=["numpy", "tf.data"])


def sequences_of(lengths):
    lengths = np.asarray(lengths)
    tokens = np.arange(lengths.sum(), dtype=np.int32)
    return Sequences({"input_ids": tokens + 1, "targets": tokens % 7}, lengths)


def drawn(seed, count, shortest, longest):
    return sequences_of(np.random.default_rng(seed).integers(shortest, longest + 1, count))


def shuffled(size, *seed):
    return np.random.default_rng(seed).permutation(size).tolist()


def plain_members(size, batch_size, seed, step, *stream):
    epoch, index = divmod(step, math.ceil(size / batch_size))
    return shuffled(size, seed, epoch, *stream)[index * batch_size :][:batch_size]


def plain_pair_rows(lengths, members, count):
    rows, filled = [[] for _ in range(count)], np.zeros((count, 2))
    shares = lengths[members] / lengths[members].sum(0)
    for index in np.argsort(-shares.max(1), kind="stable"):
        row = (filled + shares[index]).max(1).argmin()
        filled[row] += shares[index]
        rows[row].append(members[index])
    return rows


def share_of(batch, share):
    return {name: column[share.rows(len(column))] for name, column in batch.items()}


def shapes_of(batch):
    assert {column.dtype for column in batch.values()} == {np.dtype(np.int32)}
    return {name: column.shape for name, column in batch.items()}


@pytest.fixture
def small_parts(monkeypatch):
    """A short run then spans several chunks and datasets, and most of it lies beyond the sample."""
    monkeypatch.setattr(chunks, "_MOST_STEPS_PER_CHUNK", 16)
    monkeypatch.setattr(pipeline, "_STEPS_PER_DATASET", 50)
    monkeypatch.setattr(plan, "_SAMPLED_STEPS", 1)
    monkeypatch.setattr(pairs, "_SAMPLED_STEPS", 1)


@both_libraries
@pytest.mark.parametrize(
    ("shortest", "longest", "batch_size", "share"),
    [(1, 24, 32, WHOLE), (0, 3, 40, Share((1,), 2)), (5, 24, 30, Share((0, 3), 4)), (24, 24, 1, WHOLE)],
    ids=["whole", "segment limit", "scattered", "one full row"],
)
@pytest.mark.usefixtures("small_parts")
def test_a_resumed_run_gets_its_share_of_each_step_packed_alone(platform, shortest, longest, batch_size, share):
    sequences = drawn(1, 103, shortest, longest)
    made = BatchPlan(sequences, batch_size=batch_size, row_length=24, seed=3, steps=90, row_multiple=share.shards)
    for step, batch in zip(range(9, 90), pipeline.batches(made, 9, share, platform=platform), strict=True):
        assert made.members(step).tolist() == plain_members(103, batch_size, 3, step)
        shape = (len(batch["input_ids"]) // len(share.held) * share.shards, 24)
        rows = pack(sequences.lengths, made.members(step), 24, max_segments(24))
        np.testing.assert_equal(batch, share_of(assemble(sequences, rows, shape), share))
        np.testing.assert_equal(batch, made.batch(step, share))


@both_libraries
@pytest.mark.parametrize(
    ("packed", "extra", "share"), [(True, 0, WHOLE), (True, 5, Share((0, 3), 4)), (False, 5, Share((1,), 2))]
)
@pytest.mark.usefixtures("small_parts")
def test_a_resumed_run_gets_its_share_of_each_step_of_pairs(platform, packed, extra, share):
    data = Pairs(drawn(1, 53, 1, 150), drawn(2, 53, 1, 9))
    lengths, main = np.stack([data.source.lengths, data.target.lengths], 1), 53 - extra
    options = {"packed": packed, "extra": extra, "extra_per_step": 7, "row_multiple": share.shards}
    made = PairPlan(data, batch_size=10, seed=3, steps=90, **options)
    pool = [main + member for turn in range(130) for member in shuffled(extra, 3, turn, 1)]
    for step, batch in zip(range(9, 90), pipeline.batches(made, 9, share, platform=platform), strict=True):
        members = plain_members(main, 10, 3, step, 0) + pool[step * 7 :][:7]
        rows = plain_pair_rows(lengths, members, made.row_count) if packed else [[member] for member in members]
        assert made.members(step).tolist() == members
        widths = batch["input_ids"].shape[1], batch["target_input_ids"].shape[1]
        np.testing.assert_equal(batch, share_of(data.assemble(rows, made.row_count, widths), share))
        np.testing.assert_equal(batch, made.batch(step, share))


def fixed_plans():
    numbers = np.arange(301)
    source, target = sequences_of(numbers**2 % 61 + 1), sequences_of(numbers**3 % 47 + 1)
    pool = {"extra": 40, "extra_per_step": 6, "shape_cost": 15_000}
    return {
        "sequences": BatchPlan(source, batch_size=32, row_length=64, seed=1, steps=300, shape_cost=40 * 64),
        "packed pairs": PairPlan(Pairs(source, target), batch_size=24, seed=2, steps=300, row_multiple=2, **pool),
        "single pairs": PairPlan(Pairs(source, target), batch_size=10, seed=3, steps=300, packed=False, **pool),
    }


def digest(batches):
    hashed = hashlib.sha256()
    for batch in batches:
        for name, column in sorted(batch.items()):
            hashed.update(f"{name}{column.shape}".encode() + column.astype("<i4").tobytes())
    return hashed.hexdigest()[:16]


@both_libraries
def test_batches_are_those_of_version_1_so_that_its_runs_resume(platform):
    found = {name: digest(pipeline.batches(made, platform=platform)) for name, made in fixed_plans().items()}
    assert found == {
        "sequences": "38ed569360a786bd",
        "packed pairs": "8c41076cd8347996",
        "single pairs": "656fbd16ce236e9d",
    }


def test_a_plan_knows_its_shapes_in_order_of_use_and_its_mean_size():
    for made in fixed_plans().values():
        batches = list(pipeline.batches(made, platform="cpu"))
        shapes = list(map(shapes_of, batches))
        assert made.shapes() == [shape for at, shape in enumerate(shapes) if shape not in shapes[:at]]
        segments = [column for batch in batches for name, column in batch.items() if name.endswith("segment_ids")]
        places = np.concatenate(segments, axis=None)
        assert made.mean_tokens == pytest.approx(len(places) / made.steps)
        assert made.padding_share == pytest.approx((places == 0).mean())


@pytest.mark.usefixtures("small_parts")
def test_a_step_larger_than_any_sampled_takes_one_of_a_few_coarse_shapes():
    lengths = np.random.default_rng(0).integers(1, 101, 400)
    lengths[shuffled(400, 0, 0)[:16]] = 30
    made = BatchPlan(sequences_of(lengths), batch_size=16, row_length=100, seed=0, steps=200, row_multiple=2)
    assert {len(batch["input_ids"]) for batch in pipeline.batches(made, platform="cpu")} == {6, 8, 10, 12, 14}


@both_libraries
def test_a_late_start_shuffles_no_earlier_epoch(platform, monkeypatch):
    made = BatchPlan(drawn(0, 64, 1, 20), batch_size=32, row_length=24, seed=0, steps=10**9)
    seeds, default_rng = [], np.random.default_rng
    monkeypatch.setattr(np.random, "default_rng", lambda seed: seeds.append(seed) or default_rng(seed))
    assert len(list(pipeline.batches(made, 10**9 - 3, platform=platform))) == 3
    assert seeds == [[0, 499_999_998], [0, 499_999_999]]


def test_tf_data_calls_no_python_and_keeps_the_tokens_out_of_its_graph(monkeypatch):
    tf, functions = pipeline.import_tensorflow(), []
    function = tf.function
    monkeypatch.setattr(tf, "function", lambda *a, **k: functions.append(function(*a, **k)) or functions[-1])
    sequences = drawn(0, 20_000, 10, 24)
    next(pipeline.batches(BatchPlan(sequences, batch_size=8, row_length=24, seed=0, steps=5), platform="tpu"))
    graph = functions[0].get_concrete_function(tf.TensorSpec([None, 8], tf.int64)).graph.as_graph_def()
    kinds = {node.op for node in itertools.chain(graph.node, *(part.node_def for part in graph.library.function))}
    assert {"GatherV2", "ArgMin"} <= kinds
    assert not [kind for kind in kinds if "PyFunc" in kind]
    assert graph.ByteSize() < sequences.columns["input_ids"].nbytes / 4


@pytest.mark.parametrize(("platform", "installed"), [("cpu", True), ("gpu", False)])
def test_numpy_feeds_a_cpu_and_a_machine_without_tensorflow(monkeypatch, platform, installed):
    monkeypatch.setattr(pipeline, "import_tensorflow", lambda: pytest.fail("TensorFlow was imported."))
    if not installed:
        monkeypatch.setitem(sys.modules, "tensorflow", None)
    made = BatchPlan(drawn(0, 64, 1, 20), batch_size=32, row_length=24, seed=0, steps=5)
    np.testing.assert_equal(list(pipeline.batches(made, 2, platform=platform)), [made.batch(n) for n in (2, 3, 4)])
    assert not list(pipeline.batches(made, 5, platform=platform))
