import shutil

import pytest

from tests.data_helpers import read, serve, write_archive, write_rows
from tests.helpers import files_in, write
from xflax.benchmarks.xtreme import sources
from xflax.errors import UserError
from xflax.gin_files import load_experiments
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits


def splits(task, folder, *settings, fragment="zero_shot"):
    configs = [f"configs/xtreme/{task}.gin", f"gin/settings/{fragment}.gin"]
    (experiment,) = load_experiments(configs, [f"Data.folder={folder and str(folder)!r}", *settings])
    return read_splits(TASKS[task], experiment)


@pytest.fixture
def official_sizes(monkeypatch):
    """Invented data is small, which alone would make every score partial."""
    monkeypatch.setattr("xflax.tasks.benchmark.Benchmark.count_fault", lambda *_: None)


@pytest.fixture
def mirror(tmp_path, invented_data, monkeypatch):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sources, "SHA256", {})
    write_archive(tmp_path / "mirror/pawsx/x-final.tar.gz", files_in(invented_data / "pawsx"))
    for folder in ("xquad", "squad"):
        shutil.copytree(invented_data / folder, tmp_path / "mirror" / folder)
    with serve(tmp_path / "mirror") as server:
        server.setting = f"Data.mirror={server.url!r}"
        yield server


@pytest.fixture
def pawsx(tmp_path, invented_data):
    """With translations into German and French for training, and from German for testing."""
    home = shutil.copytree(invented_data / "pawsx", tmp_path / "data/pawsx")
    write_rows(home / "translate-train/en-de-translated.tsv", *[("a", "b", "ä", "ö", 1)] * 2, ("broken",))
    write_rows(home / "translate-train/train-fr.tsv", ("é", "è", 0))
    tests = read("pawsx", home, "test", "de")
    write_rows(home / "test-de-en-translated.tsv", *((e.text, e.second, e.id, "x", e.label) for e in tests[:0:-1]))
    return home.parent


@pytest.mark.parametrize(("task", "source"), [("panx", "de"), ("udpos", "de"), ("tydiqa", "sw")])
def test_a_task_with_training_data_in_another_language_transfers_from_it(invented_data, task, source):
    found = splits(task, invented_data, f"Transfer.source={source!r}")
    assert list(found.train) == [source] == [found.facts["source_language"]] and set(found.dev) <= {source}


def test_prepared_tags_are_not_compared_with_the_words(tmp_path, caplog):
    write(tmp_path / "panx/test-pt.tsv", "o\ngato\nde\nAna\n\n" * 20)
    write(tmp_path / "labels/panx/test-pt.tsv", "O\nO\nO\nB-PER\n\n" * 20)
    found = splits("panx", tmp_path, "Train.epochs=0", "Run.languages=['pt']")
    assert found.test["pt"][0].label == ("O", "O", "O", "B-PER") and "predictions" not in caplog.text


def test_zero_shot_trains_and_selects_on_english_alone(pawsx):
    found = splits("pawsx", pawsx)
    assert (list(found.train), list(found.dev), len(found.test)) == (["en"], ["en"], 7)
    assert "not XTREME's whole files: test de has 12 examples, not 2,000" in found.partial_reasons[0]
    assert found.notes == ["these are not XTREME's whole files: train en has 48 examples, not 49,401"]


def test_translate_train_on_all_languages_says_what_it_lacks(official_sizes, pawsx):
    found = splits("pawsx", pawsx, fragment="translate_train")
    assert {code: len(examples) for code, examples in found.train.items()} == {"de": 2, "en": 48, "fr": 1}
    assert list(found.dev) == ["de", "en", "fr"]
    assert found.partial_reasons == ["translate-train has no data for es ja ko zh"]
    assert "left out 1 malformed rows of 3" in found.notes[0]


def test_translate_train_on_one_language(pawsx):
    found = splits("pawsx", pawsx, "language='de'", fragment="translate_train_one")
    assert list(found.train) == list(found.dev) == list(found.test) == ["de"]


def test_translate_test_is_english_in_order_and_partial_if_rows_are_lost(pawsx):
    found = splits("pawsx", pawsx, fragment="translate_test")
    assert (list(found.train), list(found.test)) == (["en"], ["de", "en"])
    assert [(e.language, e.text) for e in found.test["de"]] == [("en", str(index)) for index in range(1, 12)]
    assert found.partial_reasons == ["de: 1 of 12 test examples have no translation"]


def test_in_language_trains_on_each_languages_own_data(official_sizes, invented_data):
    found = splits("tydiqa", invented_data, "Run.languages=['sw']", fragment="in_language")
    assert (list(found.train), found.dev, found.partial_reasons) == (["en", "sw"], {}, [])
    assert (
        "in-language has no data for ar" in splits("tydiqa", invented_data, fragment="in_language").partial_reasons[0]
    )


@pytest.mark.parametrize(
    ("task", "fragment", "setting", "message"),
    [
        ("xnli", "translate_train", "", "translate-train/train-<language>.tsv or en-<language>-translated.tsv"),
        ("xnli", "translate_test", "", "no translate-test data for any language"),
        ("xnli", "translate_test", "Data.split='dev'", "Leave Data.split"),
        ("xnli", "in_language", "", "any language but English"),
        ("panx", "translate_test", "", "has no translate-test setting"),
        ("panx", "in_language", "Transfer.languages=['sw']", "no train data for sw"),
        ("tydiqa", "zero_shot", "Train.eval_every=5", "nothing can be selected"),
    ],
)
def test_a_setting_never_falls_back_on_other_data(invented_data, task, fragment, setting, message):
    with pytest.raises(UserError, match=message):
        splits(task, invented_data, "Data.download=False", setting, fragment=fragment)


def test_placeholder_labels_are_not_scored(tmp_path):
    write_rows(tmp_path / "test-de.tsv", *[("a", "b", 0)] * 60)
    assert {example.label for example in splits("pawsx", tmp_path, "Train.epochs=0").test["de"]} == {None}


@pytest.mark.parametrize("task", ["tatoeba", "bucc2018"])
def test_a_limit_keeps_translation_pairs_whole(official_sizes, invented_data, task):
    found = splits(task, invented_data, "Run.limit=4", "Run.languages=['de']")
    bitext = found.test["de"]
    assert len(bitext.foreign) == len(bitext.english) == 4 and bitext.label
    assert all(foreign in bitext.foreign and english in bitext.english for foreign, english in bitext.label)
    assert found.partial_reasons == ["only the first 4 examples of each split"]


def test_with_no_folder_a_run_fetches_just_what_it_lacks(mirror, invented_data):
    splits("xquad", None, mirror.setting, "Run.languages=['de']")
    assert [path for path, _ in mirror.requests] == ["/xquad/xquad.de.json", "/squad/train-v1.1.json"]
    first, again = (splits("xquad", None, mirror.setting) for _ in range(2))
    assert len(mirror.requests) == 12
    assert first.test == splits("xquad", invented_data).test
    assert (first.hashes, first.train) == (again.hashes, again.train)
    assert "test de has 12 examples, not 1,190" in first.partial_reasons


def test_a_folder_that_is_enough_to_run_on_causes_no_download(mirror, tmp_path):
    for name in ("train-en.tsv", "dev-en.tsv", "test-de.tsv", "translate-train/train-de.tsv"):
        write_rows(tmp_path / "data" / name, ("a", "b", 0), ("c", "d", 1))
    before = files_in(tmp_path / "data")
    for fragment in ("zero_shot", "translate_train"):
        assert list(splits("pawsx", tmp_path / "data", mirror.setting, fragment=fragment).test) == ["de"]
    assert (mirror.requests, files_in(tmp_path / "data")) == ([], before)


def test_what_a_folder_lacks_comes_from_the_cache_and_is_said(mirror, tmp_path):
    write_rows(tmp_path / "data/test-de.tsv", ("a", "b", 0), ("c", "d", 1))
    first, again = (splits("pawsx", tmp_path / "data", mirror.setting) for _ in range(2))
    assert (len(first.train["en"]), list(first.test), list(files_in(tmp_path / "data"))) == (
        48,
        ["de"],
        ["test-de.tsv"],
    )
    assert "train data for en is not in the data folder, so XTREME's own is used" in first.notes
    assert first.hashes == again.hashes and len(mirror.requests) == 1


def test_translations_are_fetched_too(mirror):
    write_rows(mirror.root / "pawsx/translate-train/en-de-translated.tsv", ("a", "b", "ä", "ö", 1))
    assert (
        splits("pawsx", None, mirror.setting, "language='de'", fragment="translate_train_one").train["de"][0].text
        == "ä"
    )


def test_a_run_says_why_it_did_not_fetch(mirror, tmp_path):
    with pytest.raises(UserError, match=r"Data\.download is False"):
        splits("pawsx", None, mirror.setting, "Data.download=False")
    with pytest.raises(UserError, match="no such folder"):
        splits("pawsx", tmp_path / "misspelt", mirror.setting)
    assert not mirror.requests
    with pytest.raises(UserError, match=r"answers 404.*save it as .*XNLI-1\.0\.zip"):
        splits("xnli", None, mirror.setting)


def test_offline_a_run_says_where_to_put_the_file(mirror, monkeypatch):
    monkeypatch.setattr(sources, "_GOOGLE", mirror.url)
    with pytest.raises(UserError, match=r"XFLAX_OFFLINE is set.*save it as"):
        splits("pawsx", None)
    assert not mirror.requests


def test_an_empty_file_is_not_a_missing_one(tmp_path):
    write(tmp_path / "test-de.tsv", "")
    with pytest.raises(UserError, match="is empty"):
        splits("pawsx", tmp_path)
