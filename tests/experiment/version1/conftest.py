import tarfile
from pathlib import Path

import huggingface_hub.constants
import pytest


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A fresh copy of what make.py stored, as the working folder, with its models in the hub's cache."""
    with tarfile.open(Path(__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path
