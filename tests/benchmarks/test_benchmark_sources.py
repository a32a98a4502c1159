"""Each benchmark's sources: a copy gives the authors' data, or is refused."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests import fake_web
from tests.data_helpers import read, write_archive, write_rows
from tests.fake_web import parquet
from tests.helpers import files_in, launch_arguments, results_of, write
from tests.invented_code import write_code_data
from xflax import files
from xflax.benchmarks.mconala import copies as code_copies
from xflax.benchmarks.mconala import sources as code_sources
from xflax.benchmarks.mconala.parts import PARTS, Part
from xflax.benchmarks.xtreme import sources
from xflax.benchmarks.xtreme.prepare import PreparedFolder
from xflax.cli import main
from xflax.config import Data, Experiment, Run, Train
from xflax.data.download import DownloadError
from xflax.data.sources import Fetcher
from xflax.errors import Outage
from xflax.formats.examples import count
from xflax.tasks.language_codes import THREE_LETTER_CODES
from xflax.tasks.registry import BENCHMARKS, TASKS
from xflax.tasks.splits import read_splits

# In the hub's order, which is not xflax's.
CLASSES = {
    "xnli": ["entailment", "neutral", "contradiction"],
    "pawsx": ["0", "1"],
    "panx": ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"],
}
ARCHIVES = {"xnli": "XNLI-1.0.zip", "pawsx": "x-final.tar.gz", "panx": "panx_dataset.zip"}
PAWSX_PARTS = [("train", "en"), ("dev", "en"), ("dev", "de"), ("test", "de")]


def xflax(*arguments):
    return main([str(argument) for argument in arguments])


def urls(task, split, language):
    return [source.remotes[0].url for source in sources.sources_of(task, split, language)]


def code_urls(kind, language):
    return [source.remotes[0].url for source in code_sources.sources_of(Part(kind, language))]


def columns_of(task, root, split, language):
    """What the hub's scripts make of the authors' files."""
    if task == "tatoeba":
        code = THREE_LETTER_CODES[language]
        sides = {"source_sentence": code, "target_sentence": "eng"}
        paths = {column: root / f"tatoeba/tatoeba.{code}-eng.{side}" for column, side in sides.items()}
        return {
            column: [line.decode() for line in path.read_bytes().splitlines(True)] for column, path in paths.items()
        }
    examples = read(task, root, split, language)
    if task == "panx":
        return {"tokens": [one.words for one in examples], "ner_tags": [one.label for one in examples]}
    first, second = ("premise", "hypothesis") if task == "xnli" else ("sentence1", "sentence2")
    texts = {first: [f"{one.text} " for one in examples], second: [one.second for one in examples]}
    return {"id": list(range(len(examples))), **texts, "label": [one.label for one in examples]}


def copy_of(task, columns):
    return parquet(columns, **{name: CLASSES[task] for name in ("label", "ner_tags") if name in columns})


def prepared_files(root):
    return {name: content for name, content in files_in(root).items() if not name.endswith("manifest.json")}


def splits(task, languages=None, folder=None):
    settings = {"data": Data(folder=folder and str(folder)), "run": Run(languages=languages), "train": Train(epochs=0)}
    return read_splits(TASKS[task], Experiment(task=task, **settings))


@pytest.fixture
def web(tmp_path, monkeypatch):
    with fake_web.serving(monkeypatch, tmp_path / "cache") as web:
        yield web


@pytest.fixture
def publish(web, invented_data, tmp_path, monkeypatch):
    """publish(task, parts) puts invented data at the authors' address and on the hub, and makes it the official."""
    monkeypatch.setattr(sources, "SHA256", {})

    def publish(task, parts):
        members = files_in(invented_data / task)
        if task == "panx":
            members = {
                f"{code}.tar.gz": write_archive(
                    tmp_path / "inner.tar.gz", files_in(invented_data / task / code)
                ).read_bytes()
                for code in ("de", "en")
            }
        archive = task in ARCHIVES and write_archive(tmp_path / ARCHIVES[task], members).read_bytes()
        for split, code in parts:
            for remote in sources.sources_of(task, split, code)[0].remotes:
                web.files[remote.url] = archive or (invented_data / remote.path).read_bytes()
                sources.SHA256[Path(remote.path).name] = hashlib.sha256(web.files[remote.url]).hexdigest()
            web.files[urls(task, split, code)[-1]] = copy_of(task, columns_of(task, invented_data, split, code))
            monkeypatch.setitem(sources.COUNTS[task, split], code, count(read(task, invented_data, split, code)))

    return publish


def test_the_addresses_that_are_reported_dead_have_successors():
    assert urls("udpos", "test", "de") == [
        "https://lindat.mff.cuni.cz/repository/server/api/core/bitstreams/handle/11234/1-3105/ud-treebanks-v2.5.tgz"
    ]
    assert urls("pawsx", "dev", "de")[1] == (
        "hf://datasets/google-research-datasets/paws-x@4cd8187c404bda33cb1f62b49b001115862acf37/"
        "de/validation-00000-of-00001.parquet"
    )
    assert urls("panx", "test", "de")[0].endswith("/datasets.huggingface.co/wikiann/1.1.0/panx_dataset.zip")
    assert code_urls("curated", "en")[0].endswith("/multilingual-conala/HEAD/dataset/train/train.json")
    assert code_sources.sources_of(Part("curated", "en"))[0].remotes[0].sha256.startswith("790c9d4447")


def test_every_first_source_has_a_checksum_and_every_copy_a_count_and_a_commit():
    copied = set()
    for task in BENCHMARKS["XTREME"].tasks:
        for split in ("train", "dev", "test"):
            for code in task.languages:
                found = sources.sources_of(task.name, split, code)
                assert all(remote.sha256 for source in found[:1] for remote in source.remotes), (task.name, split)
                for url in (source.remotes[0].url for source in found if source.rebuild):
                    assert BENCHMARKS["XTREME"].count_fault(task.name, split, code, 0)
                    repository, _, rest = url.removeprefix("hf://datasets/").partition("@")
                    commit, config, _ = rest.split("/")
                    assert len(commit) == 40
                    copied.add(config.partition(".")[0] if repository == "google/xtreme" else repository)
    # The other configs of google/xtreme are not XTREME's data, and PAWS-X's translations are not XTREME's.
    assert copied == {"PAN-X", "tatoeba", "facebook/xnli", "google-research-datasets/paws-x", "unimelb-nlp/wikiann"}
    assert not urls("pawsx", "train", "de") and not urls("xnli", "train", "de")


@pytest.mark.parametrize(
    ("task", "parts", "fault"),
    [
        ("xnli", [("train", "en"), ("dev", "de"), ("test", "de")], "wrong"),
        ("pawsx", PAWSX_PARTS, 403),
        ("panx", [("train", "de"), ("dev", "en"), ("test", "de")], "page"),
        ("tatoeba", [("test", "zh")], "trickling"),
    ],
)
def test_a_copy_gives_the_authors_prepared_files(web, publish, tmp_path, monkeypatch, task, parts, fault):
    publish(task, parts)
    for name in ("first", "second"):
        monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / f"{name}-cache"))
        folder = PreparedFolder(TASKS[task], tmp_path / name)
        folder.download(parts, Fetcher())
        served = {url for part in parts for url in folder.origin(*part)["sources"]}
        assert not folder.faults and {url.partition(":")[0] for url in served} == {"hf" if web.faults else "http"}
        web.faults = {url: fault for url in web.files if url.startswith("https")}
    assert prepared_files(tmp_path / "first") == prepared_files(tmp_path / "second") != {}


@pytest.mark.parametrize(
    ("layout", "task", "language"),
    [("prepared", "xnli", "en"), ("prepared", "pawsx", "ko"), ("raw", "panx", "my"), ("raw", "tatoeba", "th")],
)
def test_copies_of_real_files_pass_the_real_checks(web, shared, tmp_path, layout, task, language):
    real, part = shared / "data/xtreme" / layout, ("dev" if layout == "prepared" else "test", language)
    web.files[urls(task, *part)[-1]] = copy_of(task, columns_of(task, real, *part))
    PreparedFolder(TASKS[task], tmp_path / "copy").download([part], Fetcher())
    PreparedFolder(TASKS[task], tmp_path / "real").convert(real, [part])
    assert prepared_files(tmp_path / "copy") == prepared_files(tmp_path / "real") != {}


@pytest.mark.parametrize(
    ("task", "change", "cause"),
    [
        ("pawsx", lambda columns: {name: cells[1:] for name, cells in columns.items()}, "has 11 examples, not 12"),
        ("pawsx", lambda columns: columns | {"label": [None, *columns["label"][1:]]}, "1 rows have no label"),
        ("xnli", lambda columns: {"text": columns["premise"]}, "has no column 'premise'"),
        ("xnli", lambda columns: parquet(columns | {"label": [0, 1, 2] * 4}), "does not name the classes"),
        ("xnli", lambda columns: parquet(columns | {"label": ["A"] * 12}, label=["A"]), "the label 'A' is not one"),
        ("xnli", lambda columns: copy_of("xnli", columns)[:-9], "may be cut or damaged"),
        ("panx", lambda columns: columns | {"tokens": [["a"]] * 12}, "row 1: its words and tags do not pair up"),
        ("tatoeba", lambda columns: columns | {"target_sentence": columns["target_sentence"][::-1]}, "not those of"),
    ],
)
def test_a_copy_that_is_not_the_benchmarks_data_is_refused(web, publish, invented_data, tmp_path, task, change, cause):
    publish(task, [("test", "de")])
    changed = change(columns_of(task, invented_data, "test", "de"))
    web.files = {urls(task, "test", "de")[-1]: changed if isinstance(changed, bytes) else copy_of(task, changed)}
    with pytest.raises(DownloadError, match=cause):
        PreparedFolder(TASKS[task], tmp_path / "data").download([("test", "de")], Fetcher())
    assert not (tmp_path / "data").exists()


def test_a_run_names_its_sources_then_and_later(web, publish, tmp_path):
    publish("pawsx", PAWSX_PARTS)
    web.faults[urls("pawsx", "test", "de")[0]] = 403
    assert xflax("data", "get", "pawsx", "--languages", "de", "--data", tmp_path / "data") == 0
    web.asked.clear()
    for folder in (None, tmp_path / "data"):
        found = splits("pawsx", ("de",), folder)
        assert found.sources == {"test/de": urls("pawsx", "test", "de")[1:]} and "rebuilt from a copy" in found.notes[0]
    assert not web.asked


def test_data_that_the_release_prepared_is_used_as_it_is(web, publish, tmp_path):
    publish("pawsx", PAWSX_PARTS)
    assert xflax("data", "get", "pawsx", "--languages", "de") == 0
    shutil.rmtree(tmp_path / "cache/downloads")
    manifest = json.loads((path := tmp_path / "cache/data/pawsx/manifest.json").read_text())
    for name, part in manifest["parts"].items():
        manifest["parts"][name] = {key: part[key] for key in ("examples", "files", "downloads")}
    files.write_json(path, manifest)
    before, web.asked = files_in(tmp_path / "cache/data"), []
    assert xflax("data", "get", "pawsx", "--languages", "de") == 0 and splits("pawsx", ("de",)).sources == {}
    assert files_in(tmp_path / "cache/data") == before and not web.asked


def test_translations_are_matched_with_a_test_set_from_a_copy(web, publish, invented_data, tmp_path, caplog):
    publish("pawsx", [("test", "de")])
    web.faults[urls("pawsx", "test", "de")[0]] = 404
    tests = read("pawsx", invented_data, "test", "de")[:5]
    rows = [(one.text, one.second, "A", "B", one.label) for one in tests]
    web.files[urls("pawsx", "translate-test", "de")[0]] = write_rows(tmp_path / "rows", *rows).read_bytes()
    PreparedFolder(TASKS["pawsx"], tmp_path / "data").download([("test", "de"), ("translate-test", "de")], Fetcher())
    assert "7 of 12 test examples have no translation" in caplog.text and "no original test set" not in caplog.text


def test_get_goes_on_after_an_outage_and_then_says_try_again(web, publish, tmp_path, capsys):
    publish("pawsx", PAWSX_PARTS)
    publish("tatoeba", [("test", code) for code in ("de", "fr")])
    web.faults = dict.fromkeys([*urls("tatoeba", "test", "de")], 503)
    assert xflax("data", "get", "tatoeba", "pawsx", "--languages", "de,fr", "--data", tmp_path / "data") == 75
    assert "Try again later" in capsys.readouterr().err
    assert {"tatoeba/fr-en.fr", "pawsx/test-de.tsv"} <= set(files_in(tmp_path / "data"))


def test_many_failures_make_a_short_error_that_names_every_file(web, capsys):
    assert xflax("data", "get", "xquad") == 2
    error = capsys.readouterr().err.partition("error: ")[2]
    assert len(error.splitlines()) == 4 and all(f"xquad.{code}.json" in error for code in TASKS["xquad"].languages)


def test_check_prints_which_sources_answer_and_downloads_nothing(web, publish, tmp_path, capsys, monkeypatch):
    publish("pawsx", PAWSX_PARTS)
    web.files |= {urls("pawsx", split, "de")[0]: b"rows" for split in ("translate-train", "translate-test")}
    web.faults[urls("pawsx", "test", "de")[0]] = "page"
    check = ("data", "check", "pawsx", "--languages", "de")
    assert xflax(*check) == 0 and not (tmp_path / "cache").exists()
    authors, hub, *_ = capsys.readouterr().out.splitlines()
    assert authors.split()[1] == "fails" and authors.endswith("x-final.tar.gz: it is a web page, not the data")
    assert hub.split()[1:] == ["answers", urls("pawsx", "train", "en")[1], "and", "3", "more"]
    for fault, status in ((404, 2), (503, 75)):
        web.faults[urls("pawsx", "test", "de")[1]] = fault
        assert xflax(*check, "--json") == status
        assert json.loads(capsys.readouterr().out)["tasks"]["pawsx"]["lacking"] == ["pawsx/x-final.tar.gz"]
    web.asked.clear()
    monkeypatch.setenv("XFLAX_OFFLINE", "1")
    assert xflax("data", "check") == xflax("data", "check", "--mirror", tmp_path) == 2 and not web.asked
    assert "conala: no source answers" in capsys.readouterr().err


def test_pawsx_rows_without_a_sentence_are_kept_and_counted(tmp_path):
    rows = ("NS", "NS", 0), ("el faro brilla", "brilla el faro", 1), ("llueve", "hace sol", 0)
    write_rows(tmp_path / "test-es.tsv", *rows)
    write_rows(tmp_path / "test-de.tsv", ("a", "NS", 0), ("NS", "b", 1), ("NS 2", "c", 1))
    found = splits("pawsx", folder=tmp_path)
    assert len(found.test["es"]) == 3
    assert [note.partition(" the placeholder NS")[0] for note in found.notes] == [
        "2 of the 3 de test rows have",
        "1 of the 3 es test rows has",
    ]


def as_json_lines(path):
    """With the hub's order of keys."""
    records = (dict(reversed(record.items())) for record in json.loads(path.read_bytes()))
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def test_the_hubs_code_files_give_the_authors_files(web, shared, tmp_path):
    real, parts = shared / "data/mconala", [part for part in PARTS if part.kind == "test"] + [Part("curated", "en")]
    for part in parts:
        content = as_json_lines(real / part.path) if part.language == "en" else (real / part.path).read_bytes()
        web.files[code_urls(part.kind, part.language)[-1]] = content
    folder, _ = BENCHMARKS["MCoNaLa"].prepared(TASKS["mconala"], tmp_path / "data", (), False)
    folder.download(parts, Fetcher())
    assert prepared_files(tmp_path / "data/mconala") == {part.path: (real / part.path).read_bytes() for part in parts}
    assert splits("conala", folder=tmp_path / "data").sources == {"test/en": code_urls("test", "en")[-1:]}


@pytest.mark.parametrize(("records", "cause"), [(341, "not the benchmark's, by their SHA"), (340, "has 340 records")])
def test_other_code_records_are_refused(web, records, cause):
    web.files[code_urls("test", "es")[-1]] = json.dumps([{"intent": "a", "snippet": "b"}] * records).encode()
    with pytest.raises(ValueError, match=cause):
        splits("mconala", ("es",))


def test_mined_pairs_come_from_the_hub_if_all_are_there(web, tmp_path, monkeypatch):
    monkeypatch.setattr(code_copies, "MINED_COUNT", 2)
    web.files[code_urls("mined", "en")[-1]] = content = b'{"intent": "a", "snippet": "b", "prob": 0.5}\n' * 2
    folder, _ = BENCHMARKS["MCoNaLa"].prepared(TASKS["conala"], tmp_path / "data", (), False)
    folder.download([Part("mined", "en")], Fetcher())
    assert prepared_files(tmp_path / "data") == {"mconala/dataset/train/mined.jsonl": content}


def test_conalas_names_on_the_hub_are_read_in_a_folder(tmp_path):
    original = write_code_data(tmp_path / "original")
    for part, name in ((Part("curated", "en"), "train"), (Part("test", "en"), "test")):
        write(tmp_path / f"clone/data/conala-paired-{name}.json", as_json_lines(original / part.path).decode())
        assert read("conala", tmp_path / "clone", name, "en") == read("conala", original, name, "en")


def test_a_code_run_goes_on_after_an_outage_unless_it_needs_that_file(web, tmp_path, monkeypatch):
    monkeypatch.setattr(code_sources, "SHA256", dict.fromkeys(code_sources.SHA256))
    original = write_code_data(tmp_path / "original")
    web.files = {code_urls("test", code)[0]: (original / Part("test", code).path).read_bytes() for code in ("ja", "ru")}
    web.faults = dict.fromkeys(code_urls("test", "es"), 503)
    assert list(splits("mconala").test) == ["ja", "ru"]
    with pytest.raises(Outage, match="answers 503"):
        splits("mconala", ("es", "ja"))
    assert xflax("data", "get", "mconala", "--data", tmp_path / "data") == 75
    assert (tmp_path / "data/mconala/dataset/test/ru_test.json").exists()


def test_a_cache_that_holds_conalas_archive_needs_no_other_source(web, tmp_path):
    own = files_in(write_code_data(tmp_path / "original"))
    members = {"conala-corpus/conala-train.json": own["dataset/train/train.json"]}
    write_archive(tmp_path / "cache/downloads/mconala/conala-corpus-v1.1.zip", members)
    folder, _ = BENCHMARKS["MCoNaLa"].prepared(TASKS["conala"], tmp_path / "data", (), False)
    folder.download([Part("curated", "en")], Fetcher())
    assert list(prepared_files(tmp_path / "data").values()) == list(members.values()) and not web.asked


def test_a_whole_run_takes_the_second_source_and_its_results_say_so(web, publish, tiny_model, tmp_path):
    publish("tatoeba", [("test", "de")])
    authors, copy = urls("tatoeba", "test", "de")
    web.faults[authors] = "page"
    (tmp_path / "data").mkdir()
    arguments = launch_arguments("tatoeba", tiny_model(), tmp_path / "data", tmp_path / "out", "Retrieval.layer=1")
    assert xflax("run", *arguments, "--languages", "de") == 0
    results = results_of(tmp_path / "out")
    assert results["data_sources"] == {"tatoeba": {"test/de": [copy]}}
    assert any("rebuilt from a copy" in warning for warning in results["warnings"])
