"""TFDS both ways. The stock builders run as installed, with invented files in place of their downloads."""

import importlib
import os
from dataclasses import replace

import pytest

from tests.data_helpers import read, write_rows, write_squad
from tests.helpers import write
from xflax.benchmarks.xtreme import languages
from xflax.benchmarks.xtreme.supply import XtremeSupply
from xflax.config import Data, Experiment, Run
from xflax.errors import UserError
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits


@pytest.fixture(scope="module")
def tfds():
    tfds = pytest.importorskip("tensorflow_datasets")
    assert tfds.core.utils.gcs_utils._is_gcs_disabled
    importlib.import_module("xflax.tfds")
    return tfds


def prepare(tfds, builder):
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def own(tfds, task, language, source, root):
    return prepare(tfds, tfds.builder(f"xflax_{task}/{language}", data_dir=root, source=source, try_gcs=False))


def supply(task, root, name):
    return XtremeSupply(TASKS[task], Data(folder=str(root / "none"), tfds=str(root / name), download=False))


@pytest.fixture
def stock(tfds, tmp_path, monkeypatch):
    """stock(module, config, split=arguments of its _generate_examples) prepares a stock data set."""

    def make(module, config, rows=None, **splits):
        members = vars(importlib.import_module(f"tensorflow_datasets.{module}")).values()
        (kind,) = (m for m in members if isinstance(m, type) and issubclass(m, tfds.core.DatasetBuilder))

        def generators(self, manager):
            return {
                name: enumerate(rows) if rows else self._generate_examples(*paths) for name, paths in splits.items()
            }

        monkeypatch.setattr(kind, "_split_generators", generators)
        prepare(tfds, kind(data_dir=tmp_path, config=config))

    return make


@pytest.mark.parametrize("task", ["pawsx", "udpos", "xquad", "tatoeba", "bucc2018"])
def test_our_builders_read_back_in_order(tfds, invented_data, tmp_path, task):
    builder = own(tfds, task, "de", invented_data, tmp_path)
    stored = [row["index"] for row in builder.as_dataset(split="test").as_numpy_iterator()]
    assert stored != sorted(stored)
    source = supply(task, tmp_path, f"xflax_{task}")
    for split in ("train", "dev", "test"):
        assert repr(source.read(split, "de")) == repr(read(task, invented_data, split, "de"))
    assert not source.notes()


def test_importing_the_builders_does_not_hide_a_vms_credentials(tfds, monkeypatch):
    with monkeypatch.context() as patch, tfds.core.registered.skip_registration():
        patch.delenv("NO_GCE_CHECK")
        importlib.reload(importlib.import_module("xflax.tfds"))
        assert "NO_GCE_CHECK" not in os.environ


def test_a_run_takes_from_the_folder_only_the_splits_that_tfds_lacks(tfds, invented_data, tmp_path, monkeypatch):
    write_rows(tmp_path / "mine/test-de.tsv", ("a", "b"))
    own(tfds, "xnli", "de", tmp_path / "mine", tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    data = Data(folder=str(invented_data), tfds="xflax_xnli")
    found = read_splits(TASKS["xnli"], Experiment(task="xnli", data=data))
    assert (found.test, len(found.train["en"])) == ({"de": read("xnli", tmp_path / "mine", "test", "de")}, 48)
    assert "tfds/xflax_xnli/de/test" in found.hashes
    with pytest.raises(UserError, match=r"no test data for fr.*Data\.tfds"):
        read_splits(TASKS["xnli"], Experiment(task="xnli", data=data, run=Run(languages=("fr",))))


def test_stock_xnli(stock, tmp_path):
    rows = [
        (code, label, n, f"{code} {n}", label)
        for code in languages.XNLI
        for n, label in enumerate(TASKS["xnli"].labels)
    ]
    path = write_rows(tmp_path / "f", ("language", "gold_label", "pairID", "sentence1", "sentence2"), *rows)
    stock("text.xnli", None, test=[path])
    source = supply("xnli", tmp_path, "xnli")
    assert sorted((e.text, e.second, e.label) for e in source.read("test", "sw")) == [
        (f"sw {n}", label, label) for n, label in enumerate(TASKS["xnli"].labels)
    ]
    assert source.notes() == {"TFDS's xnli has no ids, so the predictions are not in the leaderboard's order": True}


def test_stock_translations(stock, tmp_path):
    paths = {code: write_rows(tmp_path / code, ("a", "b", code, "d", "contradictory")) for code in languages.XNLI}
    stock("text.xtreme_xnli.xtreme_xnli", None, train=[paths])
    source = supply("xnli", tmp_path, "xtreme_xnli")
    assert [source.read(*part)[0].text for part in (("train", "en"), ("translate-train", "sw"))] == ["a", "sw"]
    assert source.read("train", "sw") is None
    stock("text.xtreme_pawsx.xtreme_pawsx", "de", train=[write_rows(tmp_path / "f", ("a", "b", "c", "d", 1))])
    (example,) = supply("pawsx", tmp_path, "xtreme_pawsx").read("translate-train", "de")
    assert (example.text, example.label) == ("c", "1")


@pytest.mark.parametrize(
    ("task", "module", "path"),
    [
        ("pawsx", "datasets.paws_x_wiki.paws_x_wiki_dataset_builder", "pawsx/x-final/de/test_2k.tsv"),
        ("panx", "text.wikiann.wikiann", "panx/de/test"),
        ("xquad", "question_answering.xquad", "xquad/xquad.de.json"),
        ("mlqa", "datasets.mlqa.mlqa_dataset_builder", "mlqa/MLQA_V1/test/test-context-de-question-de.json"),
    ],
)
def test_stock_test_sets_hold_our_examples(stock, invented_data, tmp_path, task, module, path):
    stock(module, "de", test=[invented_data / path])
    found = supply(task, tmp_path, module.split(".")[1]).read("test", "de")
    expected = read(task, invented_data, "test", "de")
    assert sorted(repr(replace(e, id="")) for e in found) == sorted(repr(replace(e, id="")) for e in expected)


def test_stock_squad_and_tydi_qa(stock, tmp_path):
    path = write_squad(tmp_path / "f", ("english-1", "中 a", "a", 2), ("swahili-1", "b", "b", 0))
    stock("datasets.squad.squad_dataset_builder", "v1.1", train=[path])
    assert len(supply("mlqa", tmp_path, "squad").read("train", "en")) == 2
    stock("question_answering.tydi_qa", "goldp", **{"train": [path], "validation-sw": [path]})
    source = supply("tydiqa", tmp_path, "tydi_qa")
    assert [question.id for question in source.read("train", "en")] == ["english-1"]
    assert (len(source.read("test", "sw")), source.read("dev", "sw"), source.notes()) == (2, None, {})


def test_stock_tatoeba_keeps_its_pairs(stock, invented_data, tmp_path):
    sides = [invented_data / f"tatoeba/tatoeba.deu-eng.{side}" for side in ("deu", "eng")]
    stock("datasets.tatoeba.tatoeba_dataset_builder", "tatoeba_de", train=sides)
    bitext = supply("tatoeba", tmp_path, "tatoeba").read("test", "de")
    assert [bitext.foreign[line] for line, _ in bitext.label] == [f"{text} ." for text in bitext.english.values()]


def test_stock_xtreme_pos_is_not_taken_for_xtremes(stock, tmp_path):
    rows = [{"tokens": ["Er", "geht"], "upos": ["PRON", "VERB"]}]
    stock("datasets.xtreme_pos.xtreme_pos_dataset_builder", "xtreme_pos_de", rows, dev=[])
    source = supply("udpos", tmp_path, "xtreme_pos")
    assert source.read("dev", "de")[0].label == ("PRON", "VERB")
    assert list(source.notes().values()) == [True]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "does not exist"),
        ("bucc", "reads xflax_bucc2018, not bucc"),
        ("xflax_bucc2018", "no prepared version"),
    ],
)
def test_a_wrong_data_set_is_refused(tmp_path, name, message):
    write(tmp_path / "bucc/x", "")
    write(tmp_path / "xflax_bucc2018/de/x", "")
    with pytest.raises(UserError, match=message):
        supply("bucc2018", tmp_path, name)
