import pytest

from tests.data_helpers import read, write_archive, write_rows, write_squad
from tests.helpers import write
from xflax.errors import UserError
from xflax.tasks.registry import TASKS


def test_raw_pairs_keep_their_quotes_their_first_row_and_their_placeholders(tmp_path):
    rows = [(1, '"a"', '"b ""c"""', 1), (2, "NS", "NS", 0)]
    write_rows(tmp_path / "x-final/de/test_2k.tsv", ("id", "sentence1", "sentence2", "label"), *rows)
    assert [(e.text, e.second, e.label) for e in read("pawsx", tmp_path, "test", "de")] == [
        ('"a"', '"b ""c"""', "1"),
        ("NS", "NS", "0"),
    ]


def test_a_raw_file_without_its_header_does_not_lose_a_row(tmp_path):
    write_rows(tmp_path / "de/test_2k.tsv", (1, "a", "b", 1))
    with pytest.raises(UserError, match="line 1: expected the original header"):
        read("pawsx", tmp_path, "test", "de")


def test_a_raw_row_that_is_no_example_is_neither_dropped_nor_read(tmp_path):
    write_rows(tmp_path / "xnli.test.tsv", ("language", *"1234567"), ("DE", "neutral", *"234567"))
    with pytest.raises(UserError, match="line 2: 'DE' is not one of XNLI's languages"):
        read("xnli", tmp_path, "test", "de")
    write_rows(tmp_path / "de/test_2k.tsv", ("id", *"123"), ("Total", "", "", 1))
    with pytest.raises(UserError, match="line 2: expected a number as the id"):
        read("pawsx", tmp_path, "test", "de")


def test_multinli_has_xnlis_labels_and_its_machine_translations_are_not_in_language_data(tmp_path):
    for code in ("en", "de"):
        write_rows(tmp_path / f"multinli.train.{code}.tsv", ("premise", "hypo", "label"), ("a", "b", "contradictory"))
    assert read("xnli", tmp_path, "train", "en")[0].label == "contradiction"
    assert read("xnli", tmp_path, "train", "de") is None


def test_only_xnli_shares_one_file_of_labels_between_languages(tmp_path):
    for task, label in (("xnli", "neutral"), ("pawsx", "1")):
        write_rows(tmp_path / task / "test-de.tsv", ("a", "b"))
        write(tmp_path / task / "test-labels.txt", f"{label}\n")
    assert [read(task, tmp_path, "test", "de")[0].label for task in ("xnli", "pawsx")] == ["neutral", None]


def test_gold_replaces_placeholders_and_must_line_up(tmp_path):
    write_rows(tmp_path / "pawsx/test-de.tsv", ("a", "b", 0), ("c", "d", 0))
    write(tmp_path / "labels/pawsx/test-de.tsv", "1\n0\n")
    assert [example.label for example in read("pawsx", tmp_path, "test", "de")] == ["1", "0"]
    write(tmp_path / "labels/pawsx/test-de.tsv", "1\n")
    with pytest.raises(UserError, match="has 1 labels"):
        read("pawsx", tmp_path, "test", "de")


def test_a_folder_called_test_does_not_cost_training_its_labels(tmp_path):
    write(tmp_path / "test/panx/en/train", "en:Anna\tB-PER\n")
    assert read("panx", tmp_path / "test", "train", "en")[0].label == ("B-PER",)


def test_wikiann_is_read_from_an_archive_of_archives(tmp_path):
    inner = write_archive(tmp_path / "sw.tar.gz", {"test": b"sw:Ali\tB-PER\n"}).read_bytes()
    write_archive(tmp_path / "data/panx_dataset.tar", {"sw.tar.gz": inner})
    assert read("panx", tmp_path / "data", "test", "sw")[0].words == ("Ali",)


def test_treebanks_join_in_file_name_order(tmp_path):
    for folder, name in (("A", "de_pud"), ("B", "de_gsd"), ("C", "del_x")):
        write_rows(tmp_path / folder / f"{name}-ud-test.conllu", (1, name, "_", "X", "_", "_", 0, "_", "_", "_"))
    assert [s.words for s in read("udpos", tmp_path, "test", "de")] == [("de_gsd",), ("de_pud",)]


def test_no_dev_split_overlaps_the_test_questions(invented_data, tmp_path):
    assert read("tydiqa", invented_data, "dev", "en") is None
    write_squad(tmp_path / "squad/dev-v1.1.json", ("q", "a", "a", 0))
    assert read("xquad", tmp_path, "dev", "en") is None


def test_tydiqa_trains_on_the_language_that_the_id_names(tmp_path):
    write_squad(tmp_path / "tydiqa-goldp-v1.1-train.json", ("english--32-2", "a", "a", 0), ("korean-1", "b", "b", 0))
    assert [question.id for question in read("tydiqa", tmp_path, "train", "en")] == ["english--32-2"]
    assert read("tydiqa", tmp_path, "train", "fi") is None


def test_a_hidden_answer_is_no_label(tmp_path):
    write_squad(tmp_path / "xquad.de.json", ("q", "a", "", 0))
    assert read("xquad", tmp_path, "test", "de")[0].label is None


def test_tatoebas_gold_is_the_permutation_that_sorts_english(tmp_path):
    write(tmp_path / "tatoeba.deu-eng.deu", "b\nZ\na\n")
    write(tmp_path / "tatoeba.deu-eng.eng", " bee\nZed\nay \n")
    bitext = read("tatoeba", tmp_path, "test", "de")
    assert list(bitext.english.values()) == ["Zed", "ay", "bee"]
    assert TASKS["tatoeba"].scorer.format_gold(bitext) == "1\n2\n0\n"
    write(tmp_path / "tatoeba.deu-eng.deu", "b\nZ\n")
    with pytest.raises(UserError, match="has 2 lines"):
        read("tatoeba", tmp_path, "test", "de")


def test_buccs_sample_is_dev_and_its_training_set_is_test(tmp_path):
    for part in ("sample", "training"):
        for ending, line in (("de", f"de-1\t{part}"), ("en", "en-1\tx"), ("gold", "de-1\ten-1")):
            write(tmp_path / f"de-en.{part}.{ending}", line)
    assert [read("bucc2018", tmp_path, split, "de").foreign["de-1"] for split in ("dev", "test")] == [
        "sample",
        "training",
    ]
    write(tmp_path / "de-en.sample.gold", "en-1\tde-1\n")
    with pytest.raises(UserError, match="line 1: no sentence on that side has the id 'en-1'"):
        read("bucc2018", tmp_path, "dev", "de")
