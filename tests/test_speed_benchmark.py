"""Rehearses benchmarks/speed on tiny models. Runs of xflax are real subprocesses; the other workers are in this one."""

import contextlib
import functools
import importlib
import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import write
from xflax.errors import UserError
from xflax.models.pretrained import Pretrained

FOLDER = Path(__file__).parents[1] / "benchmarks" / "speed"


class InThisProcess(contextlib.nullcontext):
    def __init__(self, kind, environment):
        super().__init__(self)
        module, name = kind.split(".")
        self.held = getattr(importlib.import_module(module), name)()

    def ask(self, method, *arguments):
        self.result = getattr(self.held, method)(*arguments)

    def answer(self, timeout=None):
        return self.result

    def call(self, method, *arguments, timeout=None):
        self.ask(method, *arguments)
        return self.result


@pytest.fixture(scope="module")
def data(invented_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("speed")
    for name in ("panx/en", "panx/de", "squad", "xquad"):
        shutil.copytree(invented_data / name, root / name)
    shutil.copy(next(invented_data.rglob("en_toy-ud-test.conllu")), root / "en_ewt-ud-test.conllu")
    labels = ["entailment", "neutral", "contradiction"]
    write(root / "xnli/train-en.tsv", "".join(f"the{' big' * n} cat\tyes\t{labels[n % 3]}\n" for n in range(18)))
    items = [{"idx": f"maxmin-{n}", "nl_tokens": ["cat"] * n, "pl_tokens": ["x", "<mask>"]} for n in range(1, 30, 4)]
    write(root / "cloze/cloze-maxmin/python/clozeTest.json", json.dumps(items))
    write(root / "cloze/cloze-maxmin/cloze_test_words.txt", "a\nb\n")
    return root


@pytest.fixture
def speed(monkeypatch, data, tiny_model, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("contests.Process", InThisProcess)
    monkeypatch.setattr("ours.Side.start", lambda self: None)
    monkeypatch.setattr("peer.transformers.logging.set_verbosity_error", lambda: None)
    monkeypatch.setattr(torch.nn.Linear, "forward", torch.nn.Linear.forward)
    monkeypatch.setattr(torch.backends.cuda, "enable_cudnn_sdp", lambda enabled: None)
    module, model = SimpleNamespace(**runpy.run_path(str(FOLDER / "__main__.py"))), str(tiny_model("xlm-roberta"))
    common = ["--data", str(data), "--model", model, "--cloze-model", model, "--modernbert-model", model, "--rehearse"]

    def row(name, *arguments):
        has_failed = module.main([*common, "--json", str(tmp_path / "rows.json"), "--only", name, *arguments])
        result = json.loads((tmp_path / "rows.json").read_text())["rows"][name]
        assert has_failed == bool(result["failures"])
        return result

    def job(name, *arguments):
        return module.make_jobs(module.parse([*common, "--only", name, *arguments]), tmp_path)[name]

    return SimpleNamespace(row=row, job=job, main=module.main)


@pytest.fixture
def graphs(monkeypatch):
    """Stands in for CUDA graphs: a replay repeats the captured step, on the tensor that was captured."""
    training = importlib.import_module("peer").Training

    @contextlib.contextmanager
    def capture(graph, pool, stream):
        step = training._step
        with monkeypatch.context() as patch:
            patch.setattr(training, "_step", lambda *given: setattr(graph, "replay", functools.partial(step, *given)))
            yield

    stand_ins = {"graph": capture, "CUDAGraph": SimpleNamespace, "graph_pool_handle": tuple, "current_stream": tuple}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    # Inductor would spend a minute in the C++ compiler.
    monkeypatch.setattr(torch.nn.Module, "compile", lambda self, dynamic: None)


@pytest.mark.parametrize("name", ["cpu-tag", "cpu-answer", "cpu-cloze", "gpu-tag"])
def test_both_sides_infer_the_same(speed, name):
    result = speed.row(name)
    assert result["details"]["agreement"] == 1
    mine = result["seconds"].pop("xflax")
    assert result["ratio"] == min(result["seconds"].values()) / mine


def test_a_peer_that_reads_its_padding_is_caught(speed, monkeypatch):
    monkeypatch.setattr("peer.Side._mask", lambda self, block: None)
    assert list(speed.row("cpu-cloze")["failures"]) == ["agreement"]


def test_a_row_of_steps_is_a_whole_run_beside_the_fastest_peer(speed, graphs, capsys):
    result = speed.row("gpu-qa", "--set", "Train.steps=33")
    assert result["details"]["xflax"]["steps"] == 33
    mine = result["seconds"].pop("xflax")
    assert set(result["seconds"]) == {"dynamic padding", "CUDA graphs", "torch.compile", "torch.compile in CUDA graphs"}
    assert result["ratio"] == min(result["seconds"].values()) / mine
    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [line.count("|") for line in table] == [7] * 4
    assert "MFU" in table[-1]


@pytest.mark.parametrize("name", ["cpu-panx", "cpu-modernbert", "cpu-deberta"])
def test_one_side_runs_alone(speed, name):
    result = speed.row(name, "--side", "peer")
    Pretrained(speed.job(name).experiment.model.name).load("token", ("O", "B-PER"))
    assert (list(result["seconds"]), result["ratio"]) == (["dynamic padding"], None)


def test_a_failing_variant_is_reported_and_the_others_count(speed, graphs, monkeypatch):
    def fail(self):
        raise importlib.import_module("process").Failure("no graphs")

    monkeypatch.setattr("peer.Training._capture", fail)
    result = speed.row("gpu-xnli", "--side", "peer")
    assert list(result["seconds"]) == ["dynamic padding", "torch.compile"]
    assert result["failures"] == dict.fromkeys(["CUDA graphs", "torch.compile in CUDA graphs"], "no graphs")


def trained_peer(job, graphs):
    peer = importlib.import_module("peer").Training()
    torch.manual_seed(0)
    peer.prepare(importlib.import_module("ours").Side().steps(job), False)
    for layer in peer.model.modules():
        if isinstance(layer, torch.nn.Dropout):
            assert layer.training
            assert layer.p == 0.1
            layer.p = 0.0
    if not graphs:
        peer._warm_up()
        for block in sorted(peer._shapes(), key=torch.numel, reverse=True):
            peer._step(block)
    peer.run(graphs)
    return peer


def test_replayed_steps_train_on_each_batch_as_eager_ones_do(speed, graphs):
    job = speed.job("gpu-xnli", "--set", "Train.learning_rate=1e-2")
    eager, replayed = (trained_peer(job, graphs) for graphs in (False, True))
    assert len(replayed._graphs) > 1
    assert eager.model.classifier.out_proj.bias.abs().max() > 1e-3
    torch.testing.assert_close(replayed.model.state_dict(), eager.model.state_dict())


@pytest.mark.parametrize("name", ["gpu-panx", "gpu-xnli", "gpu-qa"])
def test_the_peers_step_never_waits_for_the_device(speed, name):
    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            names.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    peer, names = importlib.import_module("peer").Training(), set()
    peer.prepare(importlib.import_module("ours").Side().steps(speed.job(name)), False)
    block = peer._shapes()[0]
    peer._step(block)
    with Operations():
        peer._step(block)
    assert "_fused_adamw_" in names
    # These read a value on the host or send one from it, which a graph cannot hold.
    assert not names & {"_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh"}


def test_both_sides_run_the_whole_recipe(speed):
    result = speed.row("gpu-recipe")
    assert result["ratio"] == result["seconds"]["eager"] / result["seconds"]["xflax"]
    for side in ("xflax", "eager"):
        assert (result["details"][side]["steps"], result["details"][side]["languages"]) == (30, 2)


def test_the_peers_recipe_has_our_tokens_and_steps(speed, tmp_path):
    job, recipe = (
        speed.job("gpu-recipe", "--set", "Train.max_length=12"),
        importlib.import_module("peer_recipe").Recipe(),
    )
    recipe.scores(job, tmp_path / "out")
    setup = importlib.import_module("ours").Side().steps(job)
    assert len(setup.tokens.lengths) > len(job.read("train", "en")[1])  # Some sentences are split.
    np.testing.assert_equal(vars(recipe._tokens), vars(setup.tokens))
    np.testing.assert_equal(recipe._batches, setup.batches)


@pytest.mark.parametrize("name", ["cpu-cold", "cpu-host"])
def test_a_run_beside_the_baseline(speed, name, tmp_path):
    try:
        baseline = importlib.import_module("timed_run").fetch_baseline(tmp_path / "baseline")
    except importlib.import_module("process").Failure as failure:
        pytest.skip(str(failure))
    result = speed.row(name, "--baseline", str(baseline), "--set", "Train.steps=200")
    assert result["ratio"] == result["seconds"]["f140dd0"] / result["seconds"]["xflax"]
    assert [result["details"][side]["steps"] for side in ("xflax", "f140dd0")] == [200, 30]


def test_a_worker_that_raises_overruns_or_dies_gives_a_failure(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    process = importlib.import_module("process")
    with process.Process("threading.Event", {}) as worker:
        with pytest.raises(process.Failure, match="AttributeError"):
            worker.call("absent")
        assert worker.call("is_set") is False
        with pytest.raises(process.Failure, match="timed out"):
            worker.call("wait", timeout=0.1)
        with pytest.raises(process.Failure, match="has ended"):
            worker.call("is_set")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_the_peers_faster_products_have_pytorchs_gradients(speed):
    layer, x = torch.nn.Linear(5, 3), torch.randn(2, 4, 5, requires_grad=True)
    ours, stock = (
        torch.autograd.grad(output.square().sum(), [x, layer.weight, layer.bias])
        for output in (importlib.import_module("peer")._onednn_linear(layer, x), layer(x))
    )
    torch.testing.assert_close(ours, stock)


def test_a_missing_file_is_named(speed, tmp_path):
    with pytest.raises(UserError, match=r"holds no xquad/xquad\.en\.json"):
        speed.main(["--data", str(tmp_path), "--only", "cpu-answer"])
