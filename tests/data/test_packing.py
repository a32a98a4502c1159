import sys

import numpy as np
import pytest

from xflax.data import pipeline
from xflax.data.packing import Sequences, assemble, max_segments, pack
from xflax.data.plan import BatchPlan
from xflax.data.share import Share


def numbered_sequences(seed, count=200, longest=40):
    """Every token of sequence n has the id n + 1."""
    lengths = np.random.default_rng(seed).integers(1, longest + 1, count)
    return Sequences.from_lists(input_ids=[[number + 1] * length for number, length in enumerate(lengths)])


def plan_of(seed=0, **options):
    return BatchPlan(
        numbered_sequences(0), **{"batch_size": 32, "row_length": 40, "seed": seed, "steps": 21, **options}
    )


@pytest.mark.parametrize("seed", range(10))
def test_every_token_lands_once_with_its_segment_and_position(seed):
    sequences = numbered_sequences(seed)
    rows = pack(sequences.lengths, range(len(sequences)), 64, max_segments=5)
    assert max(map(len, rows)) <= 5
    batch = assemble(sequences, rows, (len(rows) + 1, 64))
    for number, length in enumerate(sequences.lengths):
        row, columns = np.nonzero(batch["input_ids"] == number + 1)
        assert batch["positions"][row, columns].tolist() == list(range(length))
        segments = batch["segment_ids"][row[0]]
        assert np.flatnonzero(segments == segments[columns[0]]).tolist() == columns.tolist()
    assert ((batch["segment_ids"] > 0) == (batch["input_ids"] > 0)).all()


def test_packing_is_tight_and_never_cuts():
    lengths = numbered_sequences(0).lengths
    assert len(pack(lengths, range(200), 64)) <= lengths.sum() / 64 * 1.03 + 1
    with pytest.raises(ValueError, match="does not fit"):
        pack(lengths, range(200), 39)


def test_each_epoch_sees_every_example_once_and_keeps_its_last_batch():
    plan = plan_of()
    epochs = [
        [np.unique(plan.batch(step)["input_ids"]).tolist() for step in range(start, start + 7)] for start in (0, 7)
    ]
    for epoch in epochs:
        assert [len(set(ids) - {0}) for ids in epoch] == [32] * 6 + [8]
        assert set().union(*epoch) - {0} == set(range(1, 201))
    assert epochs[0] != epochs[1]


def test_a_step_depends_on_the_seed_but_not_on_the_mesh_or_on_earlier_calls():
    assert plan_of().members(17).tolist() == plan_of(row_multiple=8).members(17).tolist()
    assert plan_of().members(17).tolist() != plan_of(seed=1).members(17).tolist()


def test_a_run_has_few_shapes_and_host_shares_make_up_the_batch():
    plan = plan_of(steps=3000, row_multiple=2)
    assert len({plan.batch(step)["input_ids"].shape for step in range(0, 3000, 13)}) <= 4
    halves = [plan.batch(5, share)["input_ids"] for share in (Share((0,), 2), Share((1,), 2))]
    np.testing.assert_array_equal(np.concatenate(halves), plan.batch(5)["input_ids"])


@pytest.mark.parametrize("has_tensorflow", [True, False])
def test_the_pipeline_yields_the_plan_from_any_step(monkeypatch, has_tensorflow):
    if not has_tensorflow:
        monkeypatch.setitem(sys.modules, "tensorflow", None)
    plan = plan_of(steps=90)
    np.testing.assert_equal(list(pipeline.batches(plan, 15)), [plan.batch(step) for step in range(15, 90)])


def test_a_cpu_is_fed_without_loading_tensorflow(monkeypatch):
    monkeypatch.setattr(pipeline, "import_tensorflow", lambda: pytest.fail("TensorFlow was imported."))
    plan = plan_of(steps=5)
    np.testing.assert_equal(list(pipeline.batches(plan, 2, platform="cpu")), [plan.batch(step) for step in (2, 3, 4)])


def test_no_row_of_a_step_holds_more_sequences_than_a_classifier_reads():
    plan = BatchPlan(numbered_sequences(0, longest=2), batch_size=32, row_length=40, seed=0, steps=5)
    assert plan.batch(0)["segment_ids"].max() == max_segments(40)
