import jax
import numpy as np
import pytest
from flax import nnx

from xflax.data.packing import Sequences
from xflax.inference.predictor import Predictor
from xflax.learners.encoder.objective import membership
from xflax.models import params
from xflax.runtime.layout import Layout


def per_token(model, batch):
    return {"value": batch["input_ids"] + 10 * batch["type_ids"] + 100 * batch["positions"]}


def per_sequence(model, batch):
    return {"value": (membership(batch) * per_token(model, batch)["value"][..., None]).sum(1)}


@pytest.mark.parametrize("pooled", [False, True])
def test_every_sequence_gets_its_own_output_and_equal_ones_run_once(pooled):
    graph, _ = params.split(nnx.Dict())
    reduce, layout = per_sequence if pooled else per_token, Layout(devices=jax.devices()[:1])
    predictor = Predictor(graph, reduce, layout, max_length=256, batch_tokens=1024 * layout.row_shards, pooled=pooled)
    for seed in range(5):
        random = np.random.default_rng(seed)
        # Among so many short sequences some are equal, and some differ in one column alone.
        lengths = random.permutation([*random.integers(1, 4, 150), *random.integers(4, 257, 8 * seed)])
        ids, types = ([random.integers(0, 2, length) for length in lengths] for _ in range(2))
        sequences = Sequences.from_lists(input_ids=ids, type_ids=types)
        expected = per_token(None, {**sequences.columns, "positions": sequences.positions()})["value"]
        expected = np.add.reduceat(expected, sequences.starts) if pooled else expected
        np.testing.assert_array_equal(predictor({}, sequences)["value"], expected)
        run = [member for rows, _ in predictor.batches(sequences) for row in rows for member in row]
        assert len(run) == len({(*first, *second) for first, second in zip(ids, types, strict=True)}) < len(lengths)
    assert predictor.apply._cache_size() == 2


def test_short_sequences_fill_the_gaps_beside_long_ones():
    sequences = Sequences.from_lists(input_ids=[[1] * length for length in (50, 200, 100, 200)])
    predictor = Predictor(None, per_token, Layout(devices=jax.devices()[:1]), max_length=256, batch_tokens=256)
    assert list(predictor.batches(sequences)) == [([[1, 0]], (1, 256)), ([[2]], (2, 128))]
    assert predictor.padding_share(sequences) == 1 - 350 / 512
