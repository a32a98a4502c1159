import numpy as np
import pytest

from xflax.data.packing import Placement, Sequences, assemble, max_segments, pack, with_floats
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


def test_no_row_of_a_step_holds_more_sequences_than_a_classifier_reads():
    plan = BatchPlan(numbered_sequences(0, longest=2), batch_size=32, row_length=40, seed=0, steps=5)
    assert plan.batch(0)["segment_ids"].max() == max_segments(40)


def plain_best_fit(lengths, members, row_length, limit):
    rows, by_last_change = [], []
    for member in sorted(members, key=lambda member: -lengths[member]):
        room = row_length - max(lengths[member], 1)
        fitting = [row for row in by_last_change if len(row) != limit and lengths[row].sum() <= room]
        if fitting:
            row = max(reversed(fitting), key=lambda row: lengths[row].sum())
            by_last_change.remove(row)
        else:
            rows.append(row := [])
        row.append(member)
        by_last_change.append(row)
    return rows


@pytest.mark.parametrize("limit", [None, 1, 3])
@pytest.mark.parametrize("longest", [2, 9, 20])
def test_packing_by_groups_equals_best_fit_one_sequence_at_a_time(longest, limit):
    for seed in range(5):
        random = np.random.default_rng(seed)
        lengths, members = random.integers(0, longest + 1, 120), random.permutation(120)[:100]
        assert pack(lengths, members, 20, limit) == plain_best_fit(lengths, members.tolist(), 20, limit)
    assert pack(lengths, [], 20, limit) == []


def test_a_plan_refuses_a_sequence_longer_than_its_rows():
    with pytest.raises(ValueError, match="does not fit"):
        plan_of(row_length=39)


def test_a_placement_finds_what_was_assembled():
    sequences = numbered_sequences(0)
    rows = [[], *pack(sequences.lengths, range(200), 64)]
    batch, placement = assemble(sequences, rows, (len(rows), 64)), Placement.of(sequences, rows, 64)
    found = {name: column.ravel()[placement.targets] for name, column in batch.items()}
    np.testing.assert_array_equal(found["input_ids"], sequences.columns["input_ids"][placement.sources])
    np.testing.assert_array_equal(found["positions"], sequences.positions()[placement.sources])
    places = zip(placement.member_rows, placement.member_slots, strict=True)
    assert [rows[row][slot] for row, slot in places] == placement.members.tolist()


@pytest.mark.parametrize("vocabulary", [2, 250_000])
def test_an_original_is_the_first_sequence_equal_in_every_column(vocabulary):
    random = np.random.default_rng(0)
    items = [(random.integers(0, vocabulary, n).tolist(), [random.integers(2)] * n) for n in random.integers(0, 5, 300)]
    items += [(ids[::-1], types) for ids, types in items[:50]] + items[20:70]
    sequences = Sequences.from_lists(input_ids=[ids for ids, _ in items], type_ids=[types for _, types in items])
    assert sequences.originals.tolist() == [items.index(item) for item in items]


def test_floats_come_out_of_a_batch_as_they_went_in():
    sequences = Sequences.from_lists(input_ids=[[1, 2], [3]], listed=[[0, 0.25], [-1e-9]])
    batch = with_floats(assemble(sequences.with_columns(added=np.array([0.5, -2.0, 1e30])), [[1, 0]], (1, 4)))
    np.testing.assert_array_equal(batch["listed"], np.float32([[-1e-9, 0, 0.25, 0]]))
    np.testing.assert_array_equal(batch["added"], np.float32([[1e30, 0.5, -2, 0]]))
