"""Models from the hub: one commit, the right hash, no network where the cache will do, and outages."""

import shutil
import time

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file

from tests.models.fake_hub import NAME, serving
from xflax import files
from xflax.errors import Outage, UserError
from xflax.models.hub import ModelFiles, pinned
from xflax.models.tokenizer_files import load_backend


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model(), tmp_path / "model")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The client's pauses between tries.
    with serving(monkeypatch, tmp_path / "cache") as server:
        yield server


def lowercase(model):
    path = model / "tokenizer_config.json"
    path.write_text(path.read_text().replace('"do_lower_case": false', '"do_lower_case": true'))


@pytest.mark.parametrize("is_offline", [True, False])
def test_a_downloaded_model_with_only_a_bin_file_needs_no_network(hub, model, monkeypatch, is_offline):
    torch.save(load_file(model / "model.safetensors"), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    hub.push(model)
    for path in model.iterdir():  # As `hf download` does: it asks for no file that is absent.
        huggingface_hub.hf_hub_download(NAME, path.name)
    hub.status = 503
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", is_offline)
    assert ModelFiles(NAME).weights_hash() == files.sha256(model / "pytorch_model.bin")
    assert ModelFiles(NAME).get("head_config.json") is None


def test_the_hash_is_the_weights_own_where_the_cache_links_on_to_a_shared_blob(hub, model, tmp_path):
    hub.push(model)
    blob = ModelFiles(NAME).weight_files()[0].resolve()
    blob.symlink_to(blob.rename(tmp_path / ("ab" * 32)))
    assert ModelFiles(NAME).weights_hash() == files.sha256(model / "model.safetensors")


def test_files_never_mix_commits(hub, model):
    first = hub.push(model)
    assert ModelFiles(NAME).commit() == first
    lowercase(model)
    second = hub.push(model)
    assert load_backend(NAME).tokenize("Anna") == ["Anna"]
    assert ModelFiles(NAME).commit() == first
    with pinned([f"{NAME}@{second}"]):
        assert load_backend(NAME).tokenize("Anna") != ["Anna"]
    assert ModelFiles(NAME).commit() == first


@pytest.mark.parametrize(("status", "kind"), [(503, Outage), (429, Outage), (403, UserError), (401, UserError)])
def test_only_a_passing_failure_is_an_outage(hub, model, status, kind):
    hub.push(model)
    hub.status = status
    with pytest.raises(kind, match="cannot be fetched"):
        ModelFiles(NAME).settings()


def test_a_cut_download_is_an_outage(hub, model, monkeypatch):
    hub.push(model)
    ModelFiles(NAME).settings()
    hub.cuts = True
    with pytest.raises(Outage, match="safetensors cannot be fetched"):
        ModelFiles(NAME).weight_files()
    with pytest.raises(Outage, match="tokenizer cannot be fetched"):
        load_backend(NAME)
