"""Real processes whose CPU devices lie in the order of a TPU slice's chips, so that a host's rows are scattered."""

import functools
import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.experiment.forked import Forked, several_hosts, two_hosts
from tests.fake_devices import tpu_slice
from tests.helpers import files_in, launch_arguments, results_of
from tests.invented_code import write_code_data

TRAINING = ("Model.dropout=0", "Train.steps=8", "Train.batch_size=7", "Train.adam_epsilon=1e-5")


def order_as(kind, grid):
    """Gives JAX's table of orderings by device kind an entry for CPUs. Each host has four."""
    from jax._src import mesh_utils

    def arrange(shape, devices, **_):
        chips = mesh_utils.create_device_mesh(shape, tpu_slice(kind, grid), allow_split_physical_axes=True)
        devices = sorted(devices, key=lambda device: (device.process_index, device.id))
        return np.array([devices[chip.id] for chip in chips.flat]).reshape(shape)

    mesh_utils.device_kind_handler_dict["cpu"] = arrange


def on_a_v4_cube(command):
    order_as("TPU v4", (2, 2, 2))
    return command()


def assert_same_as_one_device(arguments, task, folder):
    alone = Forked(arguments(folder / "alone"), folder / "log")
    pod = two_hosts(arguments(folder / "pod"), folder / "host", devices=4, around=on_a_v4_cube)
    for process in (alone, *pod):
        process.ends(0)
    assert results_of(folder / "pod")["devices"]["count"] == 8
    found, expected = (
        load_file(folder / side / f"checkpoints/{task}/model/model.safetensors") for side in ("pod", "alone")
    )
    for name, weight in expected.items():
        np.testing.assert_allclose(found[name], weight, atol=5e-5, err_msg=name)
    predictions = files_in(folder / "alone/predictions")
    assert files_in(folder / "pod/predictions") == predictions
    return predictions


def test_training_and_prediction_equal_one_devices(tiny_model, invented_data, tmp_path):
    settings = (*TRAINING, "Train.eval_every=6", "Run.tasks=['udpos', 'tatoeba']", "--languages=en,de")

    def arguments(out):
        return ["run", *launch_arguments("udpos", tiny_model(), invented_data, out, *settings)]

    predictions = assert_same_as_one_device(arguments, "udpos", tmp_path)
    assert len(set(predictions["udpos/test-de.tsv"].split())) > 1 and "tatoeba/test-de.tsv" in predictions


@pytest.mark.slow
def test_generation_equals_one_devices(tiny_code_model, tmp_path):
    data = write_code_data(tmp_path / "data")
    settings = [*TRAINING, "Model.attention_dropout=0", "Train.warmup_steps=0", "Train.max_length=48"]
    settings += ["Generate.data=['curated']", "Generate.beam_size=2", "Generate.max_length=24", "Run.languages=['en']"]

    def arguments(model, more, out):
        given = ["--config=configs/mconala/mbart.gin", f"--model={model}", f"--data={data}", f"--out={out}"]
        return ["run", *given, *(f"--set={setting}" for setting in (*settings, *more))]

    # Collectives over loopback are slow, so one process first teaches the model to write something.
    lessons = ["Train.steps=200", "Train.learning_rate=5e-3", "Train.checkpoint_every=0"]
    Forked(arguments(tiny_code_model("mbart"), lessons, tmp_path / "taught"), tmp_path / "log").ends(0)
    model, more = tmp_path / "taught/checkpoints/conala/model", ["Train.steps=2", "Train.learning_rate=1e-3"]
    predictions = assert_same_as_one_device(functools.partial(arguments, model, more), "conala", tmp_path)
    assert len(set(predictions["conala/test-en.txt"].splitlines())) > 3


def place_numbered_rows(kind, grid, command):
    """In place of the command. Prints the rows that this host feeds to each mesh."""
    from xflax.config import Mesh
    from xflax.runtime import cluster
    from xflax.runtime.layout import Layout

    order_as(kind, grid)
    whole, fed = np.arange(32 * 3, dtype=np.int32).reshape(32, 3), []
    with cluster.joined():
        for mesh in (Mesh(), Mesh(fsdp=-1), Mesh(tensor=2), Mesh(fsdp=2, tensor=4), Mesh(tensor=8)):
            layout = Layout(mesh)
            rows = layout.share.rows(len(whole))
            placed = layout.place_batch({"rows": whole[rows]})["rows"]
            assert placed.shape == whole.shape
            for shard in placed.addressable_shards:
                np.testing.assert_array_equal(shard.data, whole[shard.index])
            fed.append(rows.tolist())
    print(json.dumps(fed), flush=True)
    return 0


@pytest.mark.parametrize(
    ("kind", "grid", "first_rows"),
    [("TPU v6 lite", (4, 4), [0, 1, 2, 3, 12, 13, 30, 31]), ("TPU v4", (2, 2, 4), [0, 1, 8, 9, 16, 17, 24, 25])],
)
def test_four_hosts_give_each_device_its_own_rows(tmp_path, kind, grid, first_rows):
    around = functools.partial(place_numbered_rows, kind, grid)
    job = several_hosts([[]] * 4, tmp_path / "host", devices=4, around=around)
    fed = [json.loads(next(line for line in host.ends(0).splitlines() if line.startswith("[["))) for host in job]
    assert fed[0][0] == first_rows
    assert sorted(row for host in fed for row in host[0]) == list(range(32))
