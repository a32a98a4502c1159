"""The layout never changes the experiment."""

import math
import random

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import ROOT
from xflax.config import Experiment, Mesh, Model, Train
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.inference.neighbours import nearest
from xflax.learners.encoder.learner import EncoderLearner
from xflax.learners.encoder.stage import Finetuning
from xflax.models import params
from xflax.models.flops import FlopCount
from xflax.models.layers import dropout
from xflax.models.pretrained import WORDS, Pretrained
from xflax.models.stacking import arrange, is_stack
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS, open_folder
from xflax.tasks.splits import Splits
from xflax.training.step import TrainStep
from xflax.training.vocabulary import WholeTable

pytestmark = pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")

# Seven examples a step divide over no mesh.
TRAIN = Train(steps=4, batch_size=7, max_length=48, learning_rate=1e-3, weight_decay=0.1, adam_epsilon=1e-5)
MIXED = Mesh(data=2, fsdp=2, tensor=2)


def bundled(name):
    return load_experiments(["configs/xtreme/udpos.gin", str(ROOT / f"gin/meshes/{name}.gin")])[0]


def layout_of(name):
    if name == "one":
        return Layout(devices=jax.devices()[:1])
    return Layout(MIXED if name == "mixed" else bundled(name).mesh)


@pytest.fixture(scope="module")
def trained(tiny_model, invented_data):
    """trained(layout's name, **model settings) gives the losses, the last state, its weights and its predictions."""
    task, done = TASKS["udpos"], {}
    examples = task.read(open_folder(task, invented_data), "train", "en")

    def train(name, **model):
        key = (name, *model.items())
        if key not in done:
            settings = Model(name=str(tiny_model()), **{"dropout": 0, **model})
            learner = EncoderLearner(
                task,
                Experiment(task="udpos", model=settings, train=TRAIN),
                layout_of(name),
                Splits(train={"en": examples}),
            )
            finetuning, loaded = Finetuning(learner), learner.load()
            table, weights = loaded[WORDS], finetuning.seen.narrow(loaded)
            trainer, losses = finetuning.trainer, []
            state = trainer.initial_state(weights)
            for step in range(TRAIN.steps):
                state, report = trainer.step(state, {}, learner.layout.place_batch(finetuning.plan.batch(step)))
                losses.append(float(report.loss))
            whole = WholeTable(table, finetuning.seen, np.zeros(1), learner.layout).final(arrange(state.weights), 1.0)
            predictions = learner.decode(whole, examples, learner.encode(examples), "")
            done[key] = {"losses": losses, "state": state, "weights": whole, "predictions": predictions}
        return done[key]

    return train


def assert_alike(found, expected):
    np.testing.assert_allclose(found["losses"], expected["losses"], rtol=1e-5)
    for name, weight in expected["weights"].items():
        np.testing.assert_allclose(found["weights"][name], weight, atol=2e-5, err_msg=name)
    assert found["predictions"] == expected["predictions"]


@pytest.mark.parametrize("name", ["data_parallel", "fsdp", "tensor", "mixed"])
def test_eight_devices_train_and_predict_as_one_does(trained, name):
    assert_alike(trained(name), trained("one"))


def test_remat_equals_none_even_with_dropout_on_another_mesh(trained):
    assert bundled("remat").model.remat
    assert_alike(trained("fsdp", dropout=0.2, remat=True), trained("one", dropout=0.2))
    assert trained("one", dropout=0.2)["losses"] != pytest.approx(trained("one")["losses"], rel=1e-3)


def test_scanned_layers_equal_unrolled_ones_even_with_dropout(trained):
    scanned, unrolled = trained("one", dropout=0.2), trained("one", dropout=0.2, layers="unroll")
    assert any(map(is_stack, scanned["state"].weights)) and not any(map(is_stack, unrolled["state"].weights))
    assert_alike(scanned, unrolled)


@pytest.mark.parametrize(("name", "weight_parts"), [("data_parallel", 1), ("fsdp", 8), ("tensor", 2), ("mixed", 4)])
def test_each_device_holds_an_eighth_of_the_optimiser_state(trained, name, weight_parts):
    def parts(tree):
        named = ((getattr(path[-1], "key", ""), leaf) for path, leaf in jax.tree.leaves_with_path(tree))
        matrices = [leaf for name, leaf in named if leaf.ndim - is_stack(name) > 1]
        assert matrices
        return {leaf.size // shard.data.size for leaf in matrices for shard in leaf.addressable_shards}

    result = trained(name)
    assert len(result["weights"][WORDS]) % 8
    assert parts(result["state"].optimizer) == {8}
    assert parts(result["state"].weights) == parts(result["weights"]) == {weight_parts}


def test_retrieval_is_the_same_on_every_layout(tiny_model, invented_data):
    task = TASKS["tatoeba"]
    bitext = task.read(open_folder(task, invented_data), "test", "de")
    experiment = Experiment(task="tatoeba", model=Model(name=str(tiny_model())), train=TRAIN)

    def retrieve(name):
        learner = EncoderLearner(task, experiment, layout_of(name))
        vectors = learner.decode(learner.load(), bitext.foreign, learner.encode(bitext))[:, 0]
        return vectors, nearest(vectors, vectors, 3, learner.layout, block=4)[1]

    expected = retrieve("one")
    for name in ("data_parallel", "fsdp", "tensor"):
        vectors, neighbours = retrieve(name)
        np.testing.assert_allclose(vectors, expected[0], atol=1e-5)
        np.testing.assert_array_equal(neighbours, expected[1])


def test_dropout_masks_differ_between_shards_and_steps():
    layout = layout_of("data_parallel")

    def loss(model, batch, key):
        # The gradient with respect to the weight is then the mask, row by row.
        return dropout(model.mask[...] * batch["ones"], 0.5, key).sum(), batch["ones"].sum()

    class Mask(nnx.Module):
        def __init__(self):
            self.mask = nnx.Param(jax.numpy.zeros((8, 256)))

    graph, weights = params.split(Mask())
    trainer = TrainStep(graph, loss, weights, Train(), 10, layout)
    ones = np.ones((8, 256), np.int32)
    batch = layout.place_batch({"ones": ones, "segment_ids": ones, "positions": ones})
    masks = []
    for step in range(3):
        state = trainer.initial_state({name: layout.place_weight(np.zeros((8, 256), np.float32)) for name in weights})
        state, _ = trainer.step(state._replace(step=state.step + step), {}, batch)
        masks += [row.tobytes() for row in np.asarray(state.weights["mask"]) != 0]
        assert 0.4 < np.mean(np.asarray(state.weights["mask"]) != 0) < 0.6
    assert len(set(masks)) == 3 * 8


@pytest.mark.parametrize("devices", range(1, 9))
def test_any_shape_has_a_place_on_the_default_mesh_of_any_size(devices):
    layout, rng = Layout(devices=jax.devices()[:devices]), random.Random(devices)
    assert layout.mesh.shape["data"] == devices
    for shape in [(119_547, 768), *([rng.randint(1, 40) for _ in range(rng.randint(0, 3))] for _ in range(50))]:
        held = layout.of_optimizer_state(shape).shard_shape(tuple(shape))
        can_split = len(shape) > 1 and any(length % devices == 0 for length in shape)
        assert math.prod(shape) // math.prod(held) == (devices if can_split else 1)


def test_a_mesh_that_does_not_fit_is_refused():
    with pytest.raises(UserError, match="do not fit 8 device"):
        Layout(Mesh(tensor=3))


def test_the_flop_count_is_pytorchs(tiny_model):
    model = transformers.BertModel.from_pretrained(tiny_model(), add_pooling_layer=False, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.ones((3, 20), dtype=torch.long)).last_hidden_state.sum().backward()
    count = FlopCount.of_encoder(Pretrained(str(tiny_model())).config)
    assert count.total(tokens=3 * 20, token_pairs=3 * 20**2) == counter.get_total_flops()
