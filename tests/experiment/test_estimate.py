"""The parts of planning that need no libtpu."""

import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from safetensors.numpy import load_file

from xflax.config import Data, Experiment, Model, Train
from xflax.errors import UserError
from xflax.experiment.estimate import estimate_task
from xflax.runtime.layout import Layout
from xflax.runtime.topology import Traffic, collectives

TPU_PROGRAM = """\
%all-reduce-scatter (input: f32[514,1024]) -> f32[514,128] {
  %all-reduce.1 = f32[520,1024]{1,0:T(8,128)} all-reduce(%pad), channel_id=9, to_apply=%add
}
%fused_computation.1 (p: s32[1,4]) -> s32[8,4] {
  %all-gather.1 = s32[8,4]{1,0} all-gather(%p), channel_id=3, dimensions={0}
}
%fused_computation.2 (p: s32[1,4]) -> s32[8,4] {
  %all-gather.2 = s32[8,4]{1,0} all-gather(%p), channel_id=3, dimensions={0}
}
ENTRY %main (a: bf16[16,8]) -> f32[] {
  %start = (bf16[16,8]{1,0:T(8,128)(2,1)}, bf16[16,8]{1,0}, u32[], u32[]) collective-permute-start(%a), channel_id=4
  %done = bf16[16,8]{1,0} collective-permute-done(%start)
  %both = (bf16[10]{0}, /*index=1*/f32[], pred[3]{0}) all-reduce(%b, %c, %d), channel_id=5, to_apply=%add
  ROOT %first = f32[] get-tuple-element(%both), index=1, metadata={op_name="all-reduce"}
}
"""


def test_collectives_are_counted_once_however_the_tpu_compiler_writes_them():
    assert collectives(TPU_PROGRAM) == {
        "all-gather": Traffic(1, 8 * 4 * 4),
        "all-reduce": Traffic(1, 20 + 4 + 3),
        "collective-permute": Traffic(1, 16 * 8 * 2),
        "reduce-scatter": Traffic(1, 520 * 1024 * 4),
    }


def test_collectives_that_share_a_channel_in_one_computation_are_each_counted():
    layout = Layout()

    def two_exchanges(x):
        return jax.lax.all_gather(jax.lax.all_gather(x, "data")[0, :1], "data")

    spec = PartitionSpec("data")
    function = jax.jit(jax.shard_map(two_exchanges, mesh=layout.mesh, in_specs=spec, out_specs=spec))
    program = function.lower(np.zeros((16, 5), np.float32)).compile().as_text()
    assert collectives(program) == {"all-gather": Traffic(2, (16 + 8) * 5 * 4)}


def test_faulty_data_is_an_error_and_not_the_worst_case(tiny_model, invented_data, tmp_path):
    shutil.copytree(invented_data / "pawsx", tmp_path / "pawsx")
    with (tmp_path / "pawsx/x-final/en/train.tsv").open("a") as file:
        file.write("13\tno second sentence\n")
    model, data = Model(name=str(tiny_model())), Data(folder=str(tmp_path))
    with pytest.raises(UserError, match=r"train\.tsv, line"):
        estimate_task(Experiment(task="pawsx", model=model, data=data, train=Train(max_length=48)), jax.devices())


def test_a_model_in_a_bucket_is_not_fetched():
    with pytest.raises(UserError, match="would download its weights"):
        estimate_task(Experiment(task="xnli", model=Model(name="gs://bucket/model")), jax.devices())


@pytest.mark.parametrize("optimizer", [None, "optax.sgd"])
def test_what_lies_beside_each_step_is_counted(tiny_model, invented_data, monkeypatch, optimizer):
    """Compiled for one CPU device, as if it were a chip with no memory."""
    monkeypatch.setattr("xflax.experiment.estimate.Layout", lambda *_: Layout(devices=jax.devices()[:1]))
    model, data = Model(name=str(tiny_model())), Data(folder=str(invented_data))
    train = Train(max_length=48, steps=9, eval_every=3, optimizer=optimizer)
    experiment = Experiment(task="udpos", model=model, data=data, train=train)
    training, prediction = estimate_task(experiment, [SimpleNamespace(device_memory_bytes_limit=0)]).steps
    table = load_file(tiny_model() / "model.safetensors")["bert.embeddings.word_embeddings.weight"]
    assert training.beside.get("pretrained word table") == (None if optimizer else table.nbytes)
    assert training.memory == training.cost.memory + sum(training.beside.values())
    # Adam holds two moments of each weight, and plain SGD only its count of steps.
    assert (prediction.beside["train state"] > 2 * training.beside["best weights"]) == (not optimizer)
    assert not training.fits and "Train.accumulation = 2" in training.remedies[0]
