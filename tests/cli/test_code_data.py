import json
import shutil
from dataclasses import replace

import pytest

from tests.data_helpers import serve, write_archive
from tests.helpers import files_in, write
from tests.invented_code import write_code_data
from xflax.benchmarks.mconala import prepare, sources
from xflax.benchmarks.mconala.parts import PARTS, STAND_INS
from xflax.cli import main
from xflax.config import Data, Experiment, Generate
from xflax.data.sources import Fetcher
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits


def xflax(*arguments):
    return main([str(argument) for argument in arguments])


def splits(task, **data):
    settings = Experiment(task=task, data=Data(**data), generate=Generate(data=("curated", "mined", "api")))
    return read_splits(TASKS[task], settings)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    return write_code_data(tmp_path / "original")


@pytest.fixture
def published(data, tmp_path, monkeypatch):
    """The invented data as a mirror holds the real data."""
    root, own = tmp_path / "published", files_in(data)
    shutil.copytree(data / "dataset/test", root / "mconala/dataset/test")
    shutil.copy(data / "dataset/train/api.jsonl", root / "mconala" / STAND_INS["api"])
    members = {"test.json": "conala/conala-test.json", "train.json": "dataset/train/train.json"}
    members["mined.jsonl"] = "dataset/train/mined.jsonl"
    archive = {f"conala-corpus/conala-{name}": own[path] for name, path in members.items()}
    write_archive(root / "mconala/conala-corpus-v1.1.zip", archive)
    monkeypatch.setattr(sources, "SHA256", dict.fromkeys(sources.SHA256))
    monkeypatch.setattr(sources, "_API", replace(sources._API, sha256=None))
    return root


def test_downloads_give_the_same_examples_and_are_not_repeated(data, published, tmp_path, capsys):
    with serve(published) as mirror:
        for _ in range(2):
            assert xflax("data", "get", "mconala", "conala", "--data", tmp_path / "got", "--mirror", mirror.url) == 0
    assert len(mirror.requests) == len(set(mirror.requests)) == 15
    assert "stands in for api.jsonl" in capsys.readouterr().out
    for task in ("conala", "mconala"):
        got, original = splits(task, folder=str(tmp_path / "got")), splits(task, folder=str(data))
        assert (got.train, got.test) == (original.train, original.test)
    assert len(files_in(tmp_path / "got/labels")) == 4


def test_a_dead_link_does_not_keep_another_hosts_files_away(published, tmp_path, capsys):
    (published / "mconala/dataset/test/es_test.json").unlink()
    assert xflax("data", "get", "mconala", "--data", tmp_path / "got", "--mirror", published) == 2
    assert "Get es_test.json another way" in capsys.readouterr().err
    assert (tmp_path / "got/mconala/dataset/train/train.json").exists()


def test_a_run_fetches_what_it_lacks_and_leaves_the_folder_alone(data, published):
    whole = splits("mconala", folder=str(data))
    assert splits("mconala", mirror=str(published)).train == whole.train
    (data / "dataset/train/mined.jsonl").unlink()
    before, mended = files_in(data), splits("mconala", folder=str(data), mirror=str(published))
    assert mended.train == whole.train and files_in(data) == before
    assert "dataset/train/mined.jsonl is not in the data folder, so a downloaded one is used" in mended.notes


def test_an_archive_is_converted_and_other_data_is_not_overwritten(data, tmp_path, capsys):
    archive = write_archive(tmp_path / "multilingual-conala-master.zip", files_in(data))
    assert xflax("data", "get", "mconala", "conala", "--from", archive, "--data", tmp_path / "got") == 0
    assert files_in(tmp_path / "got/mconala") == files_in(data)
    mine = write(tmp_path / "got/mconala/dataset/train/api.jsonl", '{"intent": "my", "snippet": "own"}\n')
    assert xflax("data", "get", "conala", "--from", data, "--data", tmp_path / "got") == 2
    assert "api.jsonl: holds other data" in capsys.readouterr().err and "own" in mine.read_text()


def test_list_says_what_is_amiss(data, capsys):
    write(data / "dataset/test/m2m/ja_test_to_en.json", '[{"intent": "a"}]')
    assert xflax("data", "list", "mconala", "--data", data, "--json") == 0
    found = json.loads(capsys.readouterr().out)["tasks"]["mconala"]
    assert found["mined"] == {"examples": {"en": 48, "es": 48, "ja": 48, "ru": 48}, "problems": []}
    assert "es_test.json has 12 items, and the benchmark's has 341" in found["test"]["problems"]
    assert "entry 1: has no 'snippet'" in found["m2m"]["problems"][1] and found["m2m"]["problems"][-1] == "missing ja"


def test_the_checksums_are_those_of_the_real_files(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path))
    tests = [part for part in PARTS if (part.kind, part.language) in sources.SHA256]
    folder = prepare.CodeFolder(tmp_path / "got")
    folder.download(tests, Fetcher(str(shared / "data")))
    assert not folder.faults and len(files_in(tmp_path / "got/mconala/dataset")) == 13
