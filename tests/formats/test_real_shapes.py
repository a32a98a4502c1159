"""Files in the shapes in which people publish or export them. cases/ holds small invented ones."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import write
from tests.tasks.test_own_splits import splits
from xflax.config import Columns, Data
from xflax.errors import UserError
from xflax.formats.examples import Answer
from xflax.formats.own.columns import Reading
from xflax.formats.own.questions import read_questions
from xflax.formats.own.tags import read_sentences_with_tags
from xflax.formats.own.texts import read_classified, read_intents, read_translations
from xflax.formats.table import Sheet
from xflax.formats.text import read_lines
from xflax.tasks.registry import TASKS

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def labelled(tmp_path):
    def read(train, test, *settings, **others):
        for name, labels in {"train": train, "test": test, **others}.items():
            with (tmp_path / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *((f"{name} {n}", x) for n, x in enumerate(labels))])
        return splits("custom/classify", tmp_path, *settings)

    return read


def labels_of(examples):
    return [example.label for example in examples]


def test_rows_with_no_gold_label_are_left_out_and_counted():
    found = splits("custom/classify", CASES / "no-gold-label-marker")
    assert found.labels == ("contradiction", "entailment", "neutral")
    assert (len(found.train["en"]), len(found.test["en"])) == (4, 2)
    assert [note.partition(" for no label")[0] for note in found.notes] == [
        "train en: 1 of 5 examples have '-'",
        "test en: 1 of 3 examples have '-'",
    ]
    assert len(splits("custom/classify", CASES / "no-gold-label-marker", "Data.no_label=[]").labels) == 4


@pytest.mark.parametrize(
    ("train", "test", "classes", "tested"),
    [
        ([0, 1, 2, -1], [0, 1, -1], "0 1 2", "0 1"),
        ([0, 1, 2], [1, -1], "0 1 2", "1"),
        (["yes", "no", -1.0], ["no", -1], "no yes", "no"),
        ([-1, 1], [-1], "-1 1", "-1"),
        ([-1, 0, 1], [-1, 1], "-1 0 1", "-1 1"),
        ([-2, -1, 0, 1, 2], [-1, 0, 1, 2], "-1 -2 0 1 2", "-1 0 1 2"),
        (["-", "0", "+"], ["-", "0"], "+ - 0", "- 0"),
        (["nan", "de", "en"], ["nan"], "de en nan", "nan"),
        ([0, 1, 2, "−1"], [0, "−1"], "0 1 2", "0"),
        (["-", "hate"], ["-"], "- hate", "-"),
    ],
)
def test_the_training_labels_decide_for_every_file_what_is_a_class(labelled, train, test, classes, tested):
    found = labelled(train, test)
    assert (list(found.labels), labels_of(found.test["en"])) == (classes.split(), tested.split())


@pytest.mark.parametrize(
    ("train", "mark"),
    [
        ([0, 1], "-1"),
        ([0, 1] * 30 + [-1], "-1"),
        ([1, 2, 3, -1], "-1"),
        (["a", "b", "-"] * 20, "-"),
        ([0, 1, "NaN"], "NaN"),
    ],
)
def test_what_may_be_a_mark_or_a_class_is_asked_about(labelled, train, mark):
    test = [train[0], mark]
    with pytest.raises(UserError, match=rf"Data.no_label=\['{mark}'\].*Data.no_label=\[\]"):
        labelled(train, test)
    assert len(labelled(train, test, f"Data.no_label=[{mark!r}]").test["en"]) == 1
    assert len(labelled(train, test, "Data.no_label=[]").test["en"]) == 2


def test_a_test_set_of_nothing_but_marks_gets_predictions_and_no_mark_is_a_shot(labelled):
    assert labels_of(labelled("ab", "??", "Data.no_label=['?']").test["en"]) == [None, None]
    found = labelled("ab", "a", "Transfer.shots=2", **{"test-de": "a", "dev-de": "----a----b"})
    assert sorted(labels_of(found.train["de"])) == ["a", "b"]


@pytest.mark.parametrize(
    ("case", "config", "classes"), [("scores-as-classes", "regress", 26), ("multi-label-csv", "multilabel", 4)]
)
def test_scores_and_lists_are_no_classes_unless_that_is_said(case, config, classes):
    with pytest.raises(UserError, match=rf"{config}\.gin.*Data\.labels_are_classes=True"):
        splits("custom/classify", CASES / case)
    assert len(splits("custom/classify", CASES / case, "Data.labels_are_classes=True").labels) == classes


@pytest.mark.parametrize(
    ("train", "config"),
    [
        (["a", "b", "a,b"], "multilabel"),
        (["a|b", "b|a", "c"], "multilabel"),
        (["[a]", "[b]", "[a, b]"], "multilabel"),
        (["0", "3", "0 3"], "multilabel"),
        (["[0 1]", "[1 0]"], "multilabel"),
        (["0,2", "1,4", "3", "2,5", "4,1", "5", "5"], "regress"),
        ([*(n / 2 for n in range(9)), "about 3"], "regress"),
        ([0.25, 0.5, 1e-5], "regress"),
    ],
)
def test_other_spellings_of_scores_and_lists_are_refused(labelled, train, config):
    with pytest.raises(UserError, match=rf"{config}\.gin"):
        labelled(train, train)


@pytest.mark.parametrize("train", [["Food, Drink", "Food", "Art"], [0, 0.5, 1, 1], ["[1]", "x"], range(30)])
def test_classes_that_only_resemble_them_are_kept(labelled, train):
    assert set(labelled(train, train).labels) == set(map(str, train))


def test_a_list_of_one_label_is_that_label(labelled):
    found = splits("custom/classify", CASES / "doccano-label-list")
    assert (found.labels, labels_of(found.test["en"])) == (("bad", "good"), ["good", "bad"])
    assert labelled(["['a b']", '["c"]'], ["['c']"]).labels == ("a b", "c")


def test_germevals_source_lines_are_no_words():
    folder, columns = CASES / "germeval-source-lines", ("Columns.text=2", "Columns.label=3")
    found = splits("custom/tag", folder, *columns)
    assert [len(sentence.words) for sentence in found.test["de"]] == [4, 5] and len(found.labels) == 5
    with pytest.raises(UserError, match=r"nested names.*Columns\.label=3 or 4"):
        splits("custom/tag", folder)
    as_before = read_sentences_with_tags(folder / "test-de.tsv", "de", Columns(text=2, label=3, comments=False))
    assert [len(sentence.words) for sentence in as_before] == [5, 6]


def test_klues_comments_are_no_words():
    found = splits("custom/tag", CASES / "klue-double-hash-comments")
    assert ["".join(sentence.words) for sentence in found.test["ko"]] == ["서준은광주에산다", "비가온다"]
    assert len(found.labels) == 5


@pytest.mark.parametrize("between", ["\t", " "])
@pytest.mark.parametrize("comment", ["", "## a note", "## s{}", "# s{}", "#\thttp://x/{}", "## s{}\tas it was said"])
def test_a_word_may_begin_with_a_hash_below_any_comment(between, comment, tmp_path):
    expected = [[("#", "O"), ("a", "B-X")], [("#sunday", "B-X"), ("##", "O")], [("b", "O"), ("#", "SYM")]] * 2
    blocks = (
        "".join(f"{line}\n" for line in filter(None, [comment.format(number), *map(between.join, sentence)]))
        for number, sentence in enumerate(expected)
    )
    if comment.endswith("note"):
        blocks = (block.replace("note", "longer note") for block in blocks)
    found = read_sentences_with_tags(write(tmp_path / "f.txt", "\n".join(blocks)), "", Columns())
    assert [list(zip(sentence.words, sentence.label, strict=True)) for sentence in found] == expected


def test_a_hash_with_a_tag_of_its_own_is_a_word(tmp_path):
    found = read_sentences_with_tags(write(tmp_path / "f.txt", "# #\n5 CD\n\n# #\n7 CD\n"), "", Columns())
    assert [sentence.words for sentence in found] == [("#", "5"), ("#", "7")]


def test_a_test_answer_is_scored_by_its_text():
    found = splits("custom/span", CASES / "test-answer-without-offset")
    scorer = TASKS["custom_span"].scorer
    gold = scorer.gold(found.test["en"])
    assert gold == {"q0": ["green", "green paint"], "q1": ["on Fridays"]}
    assert "1 answers, first in question q0, do not occur in their context" in found.notes[0]
    totals = scorer.tally({"q0": "green paint", "q1": "on Fridays"}, gold, "en").sum(0)
    assert scorer.from_totals(totals)["exact_match"] == 100


def test_training_takes_an_answer_at_its_nearest_place_and_counts_what_has_none(tmp_path):
    answers = [[{"text": "a", "answer_start": "7.0"}], [{"text": "z", "answer_start": 0}], ["z", 1.5], [{"text": "b"}]]
    qas = [{"id": number, "question": "?", "answers": listed} for number, listed in enumerate(answers)]
    path = write(tmp_path / "f.json", json.dumps({"data": [{"paragraphs": [{"context": "a 1.5 b a", "qas": qas}]}]}))
    notes = []
    found = read_questions(path, "de", Reading(note=notes.append), labels="needed")
    assert [question.label[0] for question in found] == [Answer("a", 8), Answer("1.5", 2), Answer("b", 6)]
    assert notes[0].startswith("f.json (de): 1 answers, first in question 0, are not at their answer_start")
    assert notes[1].endswith("1 of 4 questions have no other, and are left out")
    tested = read_questions(path, "de", Columns())
    assert list(map(TASKS["custom_span"].family.teaches, tested)) == [True, False, True, True]


def test_an_answer_is_found_however_its_accents_are_encoded(tmp_path):
    path = write(tmp_path / "f.csv", "question,context,answer\n?,a cafe\u0301,caf\u00e9\n")
    assert labels_of(read_questions(path, "", Columns(), labels="needed")) == [(Answer("cafe\u0301", 2),)]


def test_answers_as_a_data_frame_prints_them_are_read():
    found = splits("custom/span", CASES / "csv-answers-dict")
    assert len(found.train["en"]) == 3 and not found.notes
    assert labels_of(found.test["en"]) == [(Answer("green", 20),), (Answer("on Fridays", 16),)]


@pytest.mark.parametrize(
    "printed",
    [
        lambda texts, starts: {"text": np.array(texts, object), "answer_start": np.array(starts, np.int32)},
        lambda texts, starts: {"answer_start": list(np.array(starts)), "text": list(np.array(texts))},
        lambda texts, starts: json.dumps({"text": texts, "answer_start": starts}),
        lambda *both: np.array([{"text": text, "answer_start": start} for text, start in zip(*both, strict=True)]),
        lambda texts, _: np.array(texts),
    ],
)
def test_whatever_python_prints_for_answers_is_read_back(printed, tmp_path):
    rng, rows, expected = random.Random(0), [("question", "context", "answers")], []
    for _ in range(40):
        texts = [f"<{n}{''.join(rng.choices(['a', ' ', ',', chr(34), chr(39), '}', 'é'], k=9))}>" for n in range(8)]
        context, texts = " ".join(texts), texts[: rng.randint(1, 8)]
        starts = list(map(context.index, texts))
        rows.append(("?", context, str(printed(texts, starts))))
        expected.append(tuple(map(Answer, texts, starts)))
    with (tmp_path / "f.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    assert labels_of(read_questions(tmp_path / "f.csv", "", Columns())) == expected


def test_an_answer_may_look_like_a_list_and_nothing_in_a_cell_is_run(tmp_path):
    path = write(tmp_path / "f.tsv", "question\tcontext\tanswer\n?\tsee [1]\t[1]\n")
    assert labels_of(read_questions(path, "", Columns())) == [(Answer("[1]", 4),)]
    with pytest.raises(UserError, match=r"line 2: .* cannot be read as one"):
        read_questions(write(path, "question\tcontext\tanswer\n?\ta\t{'text': str('a')}\n"), "", Columns())


def test_a_quoted_cell_may_hold_a_line_that_looks_like_a_row(tmp_path):
    expected = ["Hello,\nthe food was cold", "Nice", "Awful"]
    for path in (
        CASES / "ordinary-tables/multiline.csv",
        write(tmp_path / "f.csv", 'text\n"{}"\n{}\n{}'.format(*expected)),
    ):
        assert [example.text for example in read_classified(path, "", Columns())] == expected


@pytest.mark.parametrize(
    ("name", "encoding", "texts"),
    [("cp1252", "cp1252", ["Schön", "Übel"]), ("sjis", "shift_jis", ["良い映画", "悪い"])],
)
def test_another_encoding_is_read_once_it_is_named(name, encoding, texts):
    path = CASES / f"ordinary-tables/{name}.csv"
    with pytest.raises(UserError, match=r"line 2: this is not UTF-8 text.*Data\.encoding"):
        read_classified(path, "", Columns())
    assert [example.text for example in read_classified(path, "", Reading(data=Data(encoding=encoding)))] == texts
    with pytest.raises(UserError, match=r"Save the file as UTF-8\.$"):
        read_lines(path)


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        (read_classified, "f.txt", "text,label\nö,x\n"),
        (read_intents, "f.jsonl", '{"intent": "ö", "snippet": "x"}'),
        (read_translations, "f.tsv", "de\ten\nö\tx\n"),
        (read_sentences_with_tags, "f.conll", "ö O\n"),
        (read_sentences_with_tags, "f.conllu", "1\tö\t_\tX\t_\t_\t0\t_\t_\t_\n"),
        (
            read_questions,
            "f.json",
            '{"data": [{"paragraphs": [{"context": "ö", "qas": [{"id": 1, "question": "?"}]}]}]}',
        ),
    ],
)
def test_every_reader_takes_the_encoding_unless_the_file_has_a_mark(read, name, text, saved_as, tmp_path):
    (tmp_path / name).write_bytes(text.encode(saved_as))
    assert "'ö'" in repr(read(tmp_path / name, "de", Reading(data=Data(encoding="cp1252"))))


@pytest.mark.parametrize("name", ["klingon", "hex", ""])
def test_what_is_no_encoding_is_refused(name):
    with pytest.raises(UserError, match=r"Data\.encoding must be"):
        Data(encoding=name)


@pytest.mark.parametrize("name", ["f.csv", "f.txt", "f.conllu", "f.json", "f.parquet"])
@pytest.mark.parametrize(
    ("read", "row"),
    [
        (read_classified, {"text": "ö", "label": "x"}),
        (read_intents, {"intent": "ö", "snippet": "x"}),
        (read_translations, {"source": "ö", "target": "x"}),
        (read_sentences_with_tags, {"tokens": ["ö"], "tags": ["O"]}),
        (read_questions, {"question": "ö", "context": "a", "answer": "a"}),
    ],
)
def test_a_sheet_is_read_in_place_of_the_file(read, row, name, tmp_path):
    sheet = Sheet(tmp_path / name, ["language", "split", *row], [("row 7", ["de", "test", *row.values()])])
    assert "'ö'" in repr(read(tmp_path / name, "de", Reading(sheet=sheet)))


@pytest.mark.parametrize(
    ("read", "name", "count"),
    [
        (read_classified, "massive/**/sw-KE*", 2974),
        (read_classified, "sib200/data/annotated/eng_Latn/train.tsv", 701),
        (read_classified, "nusax/sentiment/javanese/test.csv", 400),
        (read_sentences_with_tags, "masakhaner2/data/swa/dev.txt", 942),
        (read_sentences_with_tags, "masakhapos/data/yor/dev.txt", 178),
    ],
)
def test_published_files_are_read_by_the_usual_names(read, name, count, shared):
    (path,) = (shared / "data/further").glob(name)
    examples = read(path, "", Columns(), labels="needed")
    assert len(examples) == count and all(labels_of(examples))
