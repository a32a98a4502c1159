import os
from pathlib import Path

import pytest

from tests.helpers import files_in, write
from xflax import files


def test_the_working_folder_is_filled_and_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyError), files.atomic_folder(Path(".")) as folder:
        write(folder / "half", "")
        raise KeyError
    assert os.listdir(".") == []
    with files.atomic_folder(Path(".")) as folder:
        write(folder / "config.json", "{}")
        write(folder / "head/weights", "1")
    assert sorted(os.listdir(".")) == ["config.json", "head"]
    assert files_in(tmp_path) == {"config.json": b"{}", "head/weights": b"1"}


def test_a_link_to_an_empty_folder_is_followed(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to("disk")
    with files.atomic_folder(tmp_path / "link") as folder:
        write(folder / "config.json", "{}")
    assert (tmp_path / "link").is_symlink() and files_in(tmp_path / "disk") == {"config.json": b"{}"}
