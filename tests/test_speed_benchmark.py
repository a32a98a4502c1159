"""Runs benchmarks/speed in this process, on tiny models."""

import contextlib
import importlib
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest
import torch

from xflax.errors import UserError
from xflax.training.layout import Layout

FOLDER = Path(__file__).parents[1] / "benchmarks" / "speed"


def in_this_process(kind, *arguments):
    module, name = kind.split(".")
    held = getattr(importlib.import_module(module), name)(*arguments)
    return contextlib.nullcontext(SimpleNamespace(call=lambda method, *given: getattr(held, method)(*given)))


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr("process.Process", in_this_process)
    monkeypatch.setattr("ours.start", lambda options: Layout(devices=jax.devices()[:1]))
    monkeypatch.setattr("peer.transformers.logging.set_verbosity_error", lambda: None)
    monkeypatch.setattr(torch.nn.Linear, "forward", torch.nn.Linear.forward)
    return SimpleNamespace(**runpy.run_path(str(FOLDER / "__main__.py")))


def test_both_sides_do_the_same_work(speed, tiny_model, invented_data):
    options = speed.Options(invented_data, str(tiny_model("xlm-roberta")), "", "", False, "float32", 1, False)
    report = speed.Report(options, 1e11, "oneDNN" if torch.backends.mkldnn.is_available() else "stock", "stock")
    report.compare(speed.WORK["panx"])
    report.compare(speed.Work(title="Tagging", task="panx", file="panx/en/train", target=1, language="de"))
    peers = ["dynamic padding", "padded to 128", "grouped by length", "length-sorted batches"]
    assert [row[1] for row in report.rows] == peers
    assert not report.disagreements
    assert len({line.count("|") for line in next(report.tables()).splitlines()}) == 1


def test_a_target_must_hold_against_stock_pytorch_too(speed, tiny_model, invented_data, monkeypatch):
    monkeypatch.setattr(speed.Report, "_other_ratio", lambda *_: [0.0])
    options = speed.Options(invented_data, str(tiny_model("xlm-roberta")), "", "", False, "float32", 1, False)
    report = speed.Report(options, 1e11, "stock", "stock")
    report.compare(speed.Work(title="Tagging", task="panx", file="panx/en/train", target=1e-9, language="de"))
    assert report.rows[0][5:7] == ["1e-09x missed", "0.00x"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
def test_the_peers_faster_products_have_pytorchs_gradients(speed):
    layer, x = torch.nn.Linear(5, 3), torch.randn(2, 4, 5, requires_grad=True)
    ours, stock = (
        torch.autograd.grad(output.square().sum(), [x, layer.weight, layer.bias])
        for output in (importlib.import_module("peer")._onednn_linear(layer, x), layer(x))
    )
    torch.testing.assert_close(ours, stock)


def test_a_missing_file_is_named(speed, tmp_path):
    with pytest.raises(UserError, match=r"holds no xquad\.en\.json"):
        speed.locate(speed.WORK["answer"], tmp_path)
