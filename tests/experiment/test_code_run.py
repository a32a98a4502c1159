"""Whole runs of the systems that write code, on invented data."""

import json
import os
import signal
from collections import Counter

import jax
import numpy as np
import pytest
import transformers

from tests.helpers import files_in, results_of
from tests.invented_code import write_code_data
from tests.learners.test_bart import EXAMPLES
from xflax.cli import main
from xflax.config import Experiment, Generate, Mesh, Model, Train
from xflax.learners.code.bart import Bart
from xflax.learners.code.tae import Tae
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.training.monitor import Monitor
from xflax.training.step import TrainStep

# Meshes are checked below, on a single step.
pytestmark = pytest.mark.usefixtures("runs_on_one_device")
SHORT = ["Train.warmup_steps=0", "Train.batch_size=16", "Generate.beam_size=2", "Generate.max_length=48"]
SHORT += ["Train.max_length=48", "Generate.dev_size=8"]


@pytest.fixture(scope="module")
def code_data(tmp_path_factory):
    return write_code_data(tmp_path_factory.mktemp("code"))


def run(system, model, data, out, *settings):
    arguments = [f"--config=configs/mconala/{system}.gin", f"--model={model}", f"--data={data}", f"--out={out}"]
    return main(["run", *arguments, *(f"--set={setting}" for setting in (*SHORT, *settings))])


def test_tae_learns_and_one_model_serves_four_languages(tiny_code_model, code_data, tmp_path, capsys):
    settings = ["Train.steps=300", "Train.learning_rate=5e-3", "Train.encoder_learning_rate=3e-3", "Train.polyak=0.2"]
    settings += ["Tae.decoder_layers=1", "Train.eval_every=150", "Model.dropout=0", "Train.checkpoint_every=0"]
    assert run("tae", tiny_code_model("bert"), code_data, tmp_path, *settings) == 0
    results = results_of(tmp_path)
    assert results["scores"]["conala"]["bleu"]["en"] > 90
    assert min(results["scores"]["mconala"]["bleu"][language] for language in ("es", "ja", "ru")) > 90
    assert results["tasks"]["mconala"]["training"]["task"] == "conala"
    capsys.readouterr()
    assert main(["predict", str(tmp_path), "sort `myRows` with `Größe`"]) == 0
    assert "sorted(myRows, key=Größe)" in capsys.readouterr().out


@pytest.mark.slow
def test_pretraining_then_tuning_resumes_in_either_stage_and_exports(tiny_code_model, code_data, tmp_path, monkeypatch):
    settings = ["Generate.data=['curated']", "Pretrain.data=['mined', 'api']", "Pretrain.epochs=1", "Train.epochs=1"]
    settings += ["Pretrain.batch_size=16", "Train.learning_rate=1e-2", "Run.languages=['en']"]
    arguments = "mbart", tiny_code_model("mbart"), code_data
    assert run(*arguments, tmp_path / "whole", *settings) == 0
    training = results_of(tmp_path / "whole")["tasks"]["conala"]["training"]
    assert (training["pretraining"]["examples"], training["pretraining"]["steps"], training["steps"]) == (72, 5, 6)

    taken, record = [], Monitor.record

    def stop_at_first_step(monitor, step, count, report):
        record(monitor, step, count, report)
        taken.extend(range(step - count + 1, step + 1))
        if step == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Monitor, "record", stop_at_first_step)
    assert [run(*arguments, tmp_path / "cut", *settings) == 0 for _ in range(3)] == [False, False, True]
    assert taken == [*range(1, 6), *range(1, 7)]
    for part in ("predictions", "checkpoints/conala/model"):
        assert files_in(tmp_path / "cut" / part) == files_in(tmp_path / "whole" / part)

    assert main(["export", str(tmp_path / "cut"), f"--out={tmp_path / 'export'}"]) == 0
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "export")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    intent = json.loads(next(code_data.rglob("conala-test.json")).read_text())[0]["rewritten_intent"]
    theirs = tokenizer.decode(model.generate(**tokenizer(intent, return_tensors="pt"))[0], skip_special_tokens=True)
    ours = (tmp_path / "cut/predictions/conala/test-en.jsonl").read_text().splitlines()[0]
    assert json.loads(ours)["snippet"] == theirs


@pytest.mark.parametrize(
    ("system", "architecture", "setting", "message"),
    [
        ("tranx", None, "Train.epochs=0", "not a trained tranx"),
        ("tae", "bert", "Train.epochs=0", "not a trained tae"),
        ("mbart", "mbart", "Train.epochs=0", "not a trained mbart"),
        ("mbart", "bart", "Model.lowercase=True", "code keeps its case"),
        ("mbart", "bart", "Pretrain.epochs=1", "names no corpus"),
    ],
)
def test_meaningless_runs_are_refused(
    tiny_code_model, code_data, tmp_path, capsys, system, architecture, setting, message
):
    model = tiny_code_model(architecture) if architecture else "none"
    assert run(system, model, code_data, tmp_path, setting, "Run.languages=['en']") == 2
    assert message in capsys.readouterr().err


@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
@pytest.mark.parametrize(("kind", "architecture"), [(Bart, "bart"), (Tae, "bert")])
def test_gradients_on_a_mesh_with_remat_equal_one_devices(tiny_code_model, kind, architecture):
    def gradients(layout, remat):
        experiment = Experiment(
            task="conala",
            model=Model(name=str(tiny_code_model(architecture)), remat=remat),
            generate=Generate(label_smoothing=0.1),
        )
        system = kind(TASKS["conala"], experiment, layout)
        batch = system.encode(EXAMPLES, Counter()).assemble([[0, 3], [1], [], [2]], 4, (32, 72))
        trainer = TrainStep(system.graph, system.loss, system.shapes, Train(), 1, layout)
        inputs = system.load(), {}, layout.place_batch(batch), jax.random.key(0)
        return jax.tree.leaves(jax.jit(trainer.gradients)(*inputs))

    mixed = Layout(Mesh(data=2, fsdp=2, tensor=2), jax.devices())
    for sharded, whole in zip(gradients(mixed, True), gradients(Layout(), False), strict=True):
        np.testing.assert_allclose(sharded, whole, atol=1e-4, rtol=1e-4)
