import json
import shutil

import pytest

from tests.data_helpers import read, serve, write_archive, write_rows
from tests.helpers import files_in, write
from xflax import files
from xflax.benchmarks.xtreme import sources
from xflax.benchmarks.xtreme.tasks import TASKS
from xflax.cli import main
from xflax.data import download
from xflax.formats.examples import is_labelled, without_labels
from xflax.tasks.registry import open_folder


def xflax(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))


@pytest.fixture(scope="module")
def published(invented_data, tmp_path_factory):
    """The invented data under the names, and in the archives, that the real data is published in."""
    root = tmp_path_factory.mktemp("published")

    def pack(path, folder, part=""):
        members = files_in(invented_data / folder).items()
        return write_archive(root / path, {name: content for name, content in members if part in name})

    for path, part in (("xnli/XNLI-1.0.zip", "XNLI-1"), ("xnli/XNLI-MT-1.0.zip", "MT"), ("mlqa/MLQA_V1.zip", "")):
        pack(path, path.split("/")[0], part)
    pack("pawsx/x-final.tar.gz", "pawsx")
    pack("udpos/ud-treebanks-v2.5.tgz", "udpos")
    pack("tydiqa/tydiqa-goldp-v1.1-dev.tgz", "tydiqa", "dev")
    for folder in (invented_data / "panx").iterdir():
        pack(f"inner/{folder.name}.tar.gz", f"panx/{folder.name}")
    write_archive(root / "panx/panx_dataset.tar", files_in(root / "inner"))
    for pair in (invented_data / "bucc2018").iterdir():
        for part in ("sample", "training"):
            pack(f"bucc2018/bucc2018-{pair.name}.{part}-gold.tar.bz2", "bucc2018", f"{pair.name}.{part}")
    for folder in ("squad", "xquad", "tatoeba"):
        shutil.copytree(invented_data / folder, root / folder)
    shutil.copy(invented_data / "tydiqa/tydiqa-goldp-v1.1-train.json", root / "tydiqa")
    return root


@pytest.fixture(scope="module")
def fetched(published, tmp_path_factory):
    root = tmp_path_factory.mktemp("fetched")
    with pytest.MonkeyPatch.context() as patch, serve(published) as mirror:
        patch.setenv("XFLAX_CACHE", str(root / "cache"))
        patch.setattr(sources, "SHA256", {})
        assert xflax("data", "get", "--data", root / "data", "--mirror", mirror.url) == 0
        assert len(mirror.requests) == len(set(mirror.requests))
    return root / "data"


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_a_prepared_folder_reads_as_the_originals_do_and_keeps_gold_apart(task, fetched, invented_data, tmp_path):
    shutil.copytree(fetched / task.name, tmp_path / task.name)
    original, prepared, no_gold = (open_folder(task, root) for root in (invented_data, fetched, tmp_path))
    for code in task.languages:
        for split in ("train", "dev"):
            assert task.read(prepared, split, code) == task.read(original, split, code)
    assert not [name for name in prepared.hashes() if "labels" in name or "test" in name]
    for code in task.languages:
        examples = task.read(original, "test", code)
        assert is_labelled(examples) and task.read(prepared, "test", code) == examples
        assert task.read(no_gold, "test", code) == without_labels(examples)


def test_the_labels_serve_xflax_score_and_wrong_counts_make_it_partial(fetched, invented_data, tmp_path, capsys):
    for task in TASKS:
        examples = read(task.name, invented_data, "test", task.languages[0])
        gold = task.scorer.gold(examples)
        right = {key: answers[0] for key, answers in gold.items()} if task.family.keyed_by_id else gold
        write(tmp_path / task.name / f"test-{task.languages[0]}.{task.scorer.suffix}", task.scorer.format(right))
    capsys.readouterr()
    assert xflax("score", "--predictions", tmp_path, "--labels", fetched / "labels", "--json") == 0
    scores = json.loads(capsys.readouterr().out)
    assert [scores[task.name]["avg_metric"] for task in TASKS] == [100] * 9
    assert "test ar has 12 examples, not 5,010" in scores["xnli"]["partial_reasons"]


def test_hashes_are_recorded_and_nothing_is_fetched_twice(fetched, published):
    manifest = json.loads((fetched / "xnli/manifest.json").read_text())
    part = manifest["parts"]["test/de"]
    assert (manifest["format"], part["examples"]) == (1, 12)
    assert part["downloads"] == {"xnli/XNLI-1.0.zip": files.sha256(published / "xnli/XNLI-1.0.zip")}
    with serve(published) as mirror:
        assert xflax("data", "get", "xnli", "udpos", "--data", fetched, "--mirror", mirror.url) == 0
    assert not mirror.requests


def test_list_counts_any_layout_and_says_what_is_amiss(invented_data, tmp_path, capsys):
    assert xflax("data", "list", "panx", "--data", invented_data, "--json") == 0
    assert json.loads(capsys.readouterr().out)["tasks"]["panx"]["train"]["examples"] == {"de": 48, "en": 48}
    write_rows(tmp_path / "pawsx/test-de.tsv", ("a", "b"))
    write_rows(tmp_path / "pawsx/dev-de.tsv", ("a", "b", "maybe"))
    assert xflax("data", "list", "--data", tmp_path) == 0
    listing = capsys.readouterr().out
    for fact in ("xnli      nothing", "no gold labels for de", "missing en es", "not 2,000", "the label 'maybe'"):
        assert fact in listing


def test_a_local_archive_is_converted(published, invented_data, tmp_path):
    assert xflax("data", "get", "pawsx", "--from", published / "pawsx/x-final.tar.gz", "--languages", "ko") == 0
    assert read("pawsx", tmp_path / "cache/data", "test", "ko") == read("pawsx", invented_data, "test", "ko")
    names = set(files_in(tmp_path / "cache/data/pawsx"))
    assert names == {"train-en.tsv", "dev-en.tsv", "dev-ko.tsv", "test-ko.tsv", "manifest.json"}


def test_xtremes_own_files_get_their_labels_and_other_files_are_not_overwritten(invented_data, tmp_path, capsys):
    examples = read("pawsx", invented_data, "test", "de")
    write(tmp_path / "pawsx/test-de.tsv", "".join(f"{e.text}\t{e.second}\t0\r\n" for e in examples))
    write_rows(tmp_path / "pawsx/train-en.tsv", ("my", "own", 1))
    before = files_in(tmp_path / "pawsx")
    assert xflax("data", "get", "pawsx", "--from", invented_data, "--data", tmp_path) == 2
    assert "train-en.tsv: holds other data, and is not overwritten" in capsys.readouterr().err
    assert before.items() <= files_in(tmp_path / "pawsx").items()
    assert read("pawsx", tmp_path, "test", "de") == examples


def test_placeholders_do_not_become_gold(tmp_path):
    write_rows(tmp_path / "in/test-de.tsv", *[("a", "b", 0)] * 60)
    assert xflax("data", "get", "pawsx", "--from", tmp_path / "in", "--data", tmp_path / "out") == 0
    assert not (tmp_path / "out/labels/pawsx/test-de.tsv").exists()


def test_translated_test_sets_are_kept_with_the_labels(tmp_path):
    write_rows(tmp_path / "in/test-de.tsv", ("a", "b", 0), ("c", "d", 1))
    write_rows(tmp_path / "in/test-de-en-translated.tsv", ("c", "d", "C", "D", 1), ("a", "b", "A", "B", 0))
    write_rows(tmp_path / "in/en-de-translated.tsv", ("e", "f", "E", "F", 1))
    assert xflax("data", "get", "pawsx", "--from", tmp_path / "in", "--data", tmp_path / "out") == 0
    assert (tmp_path / "out/labels/pawsx/translate-test/test-de-en-translated.tsv").exists()
    for split, texts in (("translate-test", ["A", "C"]), ("translate-train", ["E"])):
        assert [example.text for example in read("pawsx", tmp_path / "out", split, "de")] == texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["get", "xnl"], "Did you mean xnli?"),
        (["get", "xnli", "--languages", "ja"], "'ja' is not a language"),
        (["get", "xnli", "--from", "absent"], "no such folder or archive"),
        (["get", "xnli", "--from", "."], "holds no data of xnli"),
        (["list", "--data", "absent"], "no such folder"),
    ],
)
def test_mistakes_exit_2(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert xflax("data", *arguments) == 2
    assert message in capsys.readouterr().err


def test_real_files_survive_a_bad_connection_and_a_dead_link_loses_nothing_else(shared, tmp_path, capsys):
    raw = shared / "data/xtreme/raw"
    with serve(raw) as mirror:
        mirror.faults = [404, "cut", "cut", 503, "flip"]
        assert xflax("data", "get", "xnli", "tatoeba", "--languages", "th,zh", "--mirror", mirror.url) == 2
    assert f"save it as {tmp_path}/cache/downloads/xnli/XNLI-MT-1.0.zip" in capsys.readouterr().err
    for code in ("th", "zh"):
        assert read("tatoeba", tmp_path / "cache/data", "test", code) == read("tatoeba", raw, "test", code)
    assert not (tmp_path / "cache/data/labels/tatoeba/partial.txt").exists()
