"""Parquet as a table. The two files in cases/ were written by those versions of Hugging Face's `datasets`."""

import gzip
import json
import random
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.tasks.test_own_splits import splits
from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats import parquet
from xflax.formats.examples import Answer
from xflax.formats.own.columns import Reading
from xflax.formats.own.questions import read_questions
from xflax.formats.own.tags import read_sentences_with_tags
from xflax.formats.own.texts import read_classified, read_translations
from xflax.formats.table import read_table


def classes(*names):
    return {"names": names, "_type": "ClassLabel"}


def save(path, columns, features=None, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.parquet"


@pytest.mark.parametrize("version", ["3.6", "5.2"])
def test_classes_have_their_names_however_they_are_nested(version):
    sheet = read_table(Path(__file__).with_name("cases") / f"datasets-{version}.parquet", [])
    ((place, cells),) = sheet.rows
    assert place == "row 1" and dict(zip(sheet.names, cells, strict=True)) == {
        "tokens": ["a", "b"],
        "ner_tags": ["B-PER", "I-PER"],
        "plain": ["O"],
        "large": ["B-PER"],
        "label": None,
        "answers": {"text": ["x"], "kind": ["B-PER"]},
        "ld": [{"kind": "I-PER"}],
        "translation": {"de": "eins", "en": "one"},
        "tv": {"language": ["de", "en"], "translation": ["a", "b"]},
        "image": b"",
    }


def test_tags_that_are_numbers_need_no_setting_and_hidden_ones_give_no_score(tmp_path):
    features = {"ner_tags": {"feature": classes("O", "B-PER", "I-PER"), "_type": "List"}}
    save(tmp_path / "train.parquet", {"tokens": [["a", "b"], ["c"]], "ner_tags": [[1, 2], [0]]}, features)
    save(tmp_path / "test.parquet", {"tokens": [["d", "e"]], "ner_tags": [[-1, -1]]}, features)
    found = splits("custom/tag", tmp_path)
    assert [sentence.label for sentence in found.train["en"] + found.test["en"]] == [("B-PER", "I-PER"), ("O",), None]


def test_rows_with_no_class_are_counted_and_a_class_with_no_name_is_refused(path):
    def read(numbers, **options):
        save(path, {"text": list("abc"), "label": numbers}, {"label": classes("neg", "pos")})
        return [(one.id, one.label) for one in read_classified(path, "de", Reading(note=notes.append), **options)]

    notes = []
    assert read([-1, -1, -1]) == read([1, -1, 0], labels="ignored") == [("0", None), ("1", None), ("2", None)]
    assert read([1, -1, 0]) == [("0", "pos"), ("2", "neg")]
    assert notes == ["f.parquet (de): 1 of 3 examples have no label, and are left out"]
    with pytest.raises(UserError, match="row 2: 'label' holds class 2, but the file names only the classes 0 to 1"):
        read([1, 2, 0])


def test_nested_answers_and_translations_are_read(path):
    save(path, {"question": ["?"], "context": ["a b a"], "answers": [{"text": ["a", "b"], "answer_start": [4, 2]}]})
    assert read_questions(path, "", Columns())[0].label == (Answer("a", 4), Answer("b", 2))
    for kind in (None, pa.map_(pa.string(), pa.string())):
        save(path, {"translation": pa.array([{"de": "eins", "en": "one"}], kind)})
        bitext = read_translations(path, "de", Columns())
        assert (bitext.foreign, bitext.english) == ({"0": "eins"}, {"0": "one"})


def test_a_word_in_each_row_goes_by_its_sentences_id(path):
    save(path, {"sentence_id": [0, 0, 1], "word": list("abc"), "tag": pa.array(["O"] * 3).dictionary_encode()})
    assert [sentence.words for sentence in read_sentences_with_tags(path, "", Columns())] == [("a", "b"), ("c",)]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
def test_any_row_groups_give_what_pyarrow_reads(compression, path):
    rng = random.Random(0)
    words = [[rng.choice(["a", "é", None]) for _ in range(rng.randrange(4))] for _ in range(300)]
    columns = {"a": [{"b": n} for n in range(300)], "a.b": words, "c": [rng.random() for _ in words]}
    sheet = read_table(save(path, columns, compression=compression, row_group_size=rng.randint(1, 99)), [])
    assert [dict(zip(sheet.names, cells, strict=True)) for _, cells in sheet.rows] == pq.read_table(path).to_pylist()
    assert [place for place, _ in sheet.rows[-2:]] == ["row 299", "row 300"]


def test_columns_that_are_not_read_cost_nothing_and_cannot_fail(path, monkeypatch):
    unread = {
        "audio": [{"bytes": bytes(4 << 20), "path": "a.wav"}] * 2,
        "page": ["x" * (4 << 20)] * 2,
        "time": pa.array([2**62] * 2, pa.timestamp("s")).cast(pa.int64()).cast(pa.timestamp("us")),
    }
    save(path, {**unread, "text": ["a", "b"], "label": [0, 1]})
    monkeypatch.setattr(parquet, "MAX_FILE_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        assert [example.text for example in read_classified(path, "", Columns())] == ["a", "b"]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(UserError, match="'audio' holds bytes, not text"):
        read_classified(path, "", Columns(text="audio"))


def test_a_file_past_a_limit_is_refused_by_its_footer_alone(path, monkeypatch):
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", None)
    assert len(read_table(save(path, {"text": pa.nulls(parquet.MAX_ROWS)}), ["text"]).rows) == 10_000_000
    with pytest.raises(UserError, match="has 10,000,001 rows, and the limit for one file is 10,000,000"):
        read_table(save(path, {"text": pa.nulls(parquet.MAX_ROWS + 1)}), ["text"])
    monkeypatch.setattr(parquet, "MAX_FILE_BYTES", 1 << 20)
    for text in (["x" * (2 << 20)], [[0] * 200_000]):
        with pytest.raises(UserError, match="the columns that are read unpack to over"):
            read_table(save(path, {"text": text}), ["text"])


@pytest.mark.parametrize(
    "shape",
    [pa.array, pa.Array.dictionary_encode, lambda texts: pa.StructArray.from_arrays([texts.dictionary_encode()], "a")],
)
def test_a_text_counts_each_time_that_it_is_repeated(shape, path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_FILE_BYTES", 1 << 20)
    with pytest.raises(UserError, match="the columns that are read unpack to over"):
        read_classified(save(path, {"text": shape(pa.array(["x" * 10_000] * 200))}), "", Columns())


def test_a_broken_file_is_refused_with_its_cause(path):
    whole = save(path, {"text": ["a", "b"]}).read_bytes()
    for content, cause in (
        (b"", "is empty"),
        (whole[:-20], "may be cut or damaged"),
        (b"text\na\n", "is not a Parquet file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(whole), "is packed with gzip"),
        (save(path, {"text": pa.array([], pa.string())}).read_bytes(), "holds no examples"),
        (save(path, {"text": ["a"]}, features=7).read_bytes(), "metadata, which names its classes, is damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(UserError, match=cause):
            read_classified(path, "", Columns())
    with pytest.raises(UserError, match="No such file"):
        read_table(path.with_name("gone.parquet"), [])
    path.with_suffix(".csv").write_bytes(whole)
    with pytest.raises(UserError, match=r"under the name \.parquet"):
        read_table(path.with_suffix(".csv"), [])


def test_no_damage_gives_a_traceback(path):
    columns = {"text": ["é", "b", "c"], "label": [0, 1, 0]}
    rng, whole = random.Random(0), save(path, columns, {"label": classes("x", "y")}, compression="none").read_bytes()
    refused = 0
    for _ in range(300):
        content = bytearray(whole)
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        try:
            read_classified(path, "", Columns())
        except UserError:
            refused += 1
    assert refused > 100
