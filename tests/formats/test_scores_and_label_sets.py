"""Numbers and sets of labels as people write them give the clean file's examples, or a message with the cause."""

import csv
import io
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.helpers import write
from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats.own.label_sets import read_label_sets
from xflax.formats.own.scores import read_scored


def table(tmp_path, rows, name="train.csv"):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return write(tmp_path / name, text.getvalue())


def column(tmp_path, title, cells):
    return table(tmp_path, [("text", title), *((f"Text {number}.", cell) for number, cell in enumerate(cells))])


def scores(path, **columns):
    return [example.label for example in read_scored(path, "en", Columns(**columns))]


def label_sets(path, labels="needed", **columns):
    return [example.label for example in read_label_sets(path, "en", Columns(**columns), labels=labels)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0", "-1.5", " +2e-3 ", ".5", "−4"], [0, -1.5, 0.002, 0.5, -4]),
        (["3,5", "4", "2,667", "0,125"], [3.5, 4, 2.667, 0.125]),
        (["3.800", "2.667", "5"], [3.8, 2.667, 5]),
        (["3,5", "2.5"], [3.5, 2.5]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,250,000", "12,500", "950"], [1250000, 12500, 950]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["٣٫٥", "３．５"], [3.5, 3.5]),
        (["", " "], [None, None]),
    ],
)
def test_numbers_as_people_write_them(tmp_path, cells, expected):
    assert scores(column(tmp_path, "score", cells)) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["3", "1,234"], "line 3: the comma in '1,234' may mark decimals or thousands.*1.2340 or as 1234"),
        (["3.5", "1,234"], "line 3: the comma"),
        (["950", "1.200"], "line 3: the point"),
        (["3,5", "1.200"], "line 3: the point"),
        (["0", ""], "line 3: 'score' is empty, in 1 of 2"),
        *(
            (["1", odd], "line 3: .* is not a number")
            for odd in ["nan", "inf", "1e999", "45%", "3/5", "1_0", "10³", "1.2.3", "good"]
        ),
    ],
)
def test_what_is_no_clear_number_is_refused(tmp_path, cells, cause):
    with pytest.raises(UserError, match=cause):
        scores(column(tmp_path, "score", cells))


@pytest.mark.parametrize("marks", [".,", ",.", ", ", ".'"])
def test_any_column_of_formatted_numbers_is_read_rightly_or_refused(tmp_path, marks):
    rng, read = random.Random(0), 0
    for _ in range(60):
        decimals = rng.randrange(5)
        numbers = [round(rng.uniform(-1, 1) * 10 ** rng.randrange(8), decimals) for _ in range(6)] + [950]
        cells = [f"{number:,.{decimals}f}".translate(str.maketrans(".,", marks)) for number in numbers]
        try:
            found = scores(column(tmp_path, "score", cells))
        except UserError as error:
            assert "decimals or thousands" in str(error)
        else:
            read += 1
            assert found == numbers, cells
    assert read > 45


def test_json_and_parquet_hold_numbers_and_lists_as_they_are(tmp_path):
    records = [{"text": "a", "score": 950, "tags": ["x, y", "z"]}, {"text": "b", "score": 1.234, "tags": []}]
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "train.parquet")
    for path in (write(tmp_path / "train.json", json.dumps(records)), tmp_path / "train.parquet"):
        assert scores(path) == [950, 1.234]
        assert label_sets(path) == [("x, y", "z"), ()]


def test_a_file_with_no_header_has_its_one_column_of_numbers_for_the_score(tmp_path):
    path = write(tmp_path / "a.csv", 'A cat.,"A cat, too.",4.5\r\nA dog.,Rain.,0.0\r\n')
    found = [(one.text, one.second, one.label) for one in read_scored(path, "en", Columns())]
    assert found == [("A cat.", "A cat, too.", 4.5), ("A dog.", "Rain.", 0)]
    assert scores(write(tmp_path / "b.tsv", "3,5\tGut.\n1\tSchlecht.\n")) == [3.5, 1]
    assert scores(write(tmp_path / "c.csv", "7,Good.,5\n9,Bad.,1\n"), text=2, label=3) == [5, 1]
    assert scores(write(tmp_path / "d.csv", "Gut;3,5\nSchlecht;1,0\n"), separator=";") == [3.5, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Gut;3,5\nSchlecht;1,0\n", "whether the comma marks decimals.*Columns.separator=';'"),
        ("text,score\nGut,3,5\n", "line 2: has 3 columns"),
        ("1,Good.\n2,Bad.\n3,Fine.\n", "Set Columns.text"),
        ("a1,Good.,5\na2,Bad.,1\n", "Set Columns.text"),
        ("Satz,Note\nGut.,1\nSchlecht.,5\n", "Set Columns.text"),
        ("Good.,5\nBad.,?\nFine.,3\n", "line 2: '\\?' is not a number"),
        ("text,label,relatedness_score\nGood.,1,4.5\n", "could each be the label"),
    ],
)
def test_a_score_column_is_never_guessed_wrongly(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        scores(write(tmp_path / "train.csv", text))


def test_the_real_sts_files_are_read_as_csv_reads_them(shared):
    paths = sorted((shared / "data/further/stsb/data").glob("*-test.csv"))
    assert len(paths) == 3
    for path in paths:
        with path.open(newline="", encoding="utf-8") as file:
            expected = [(first.strip(), second.strip(), float(score)) for first, second, score in csv.reader(file)]
        assert [(one.text, one.second, one.label) for one in read_scored(path, "en", Columns())] == expected


SPELLINGS = {
    "json": json.dumps,
    "python": str,
    "numpy": lambda labels: str(np.array(labels)),
    "numpy's strings": lambda labels: str(list(np.array(labels))),
    "tuple": lambda labels: str(tuple(labels)),
    "set": lambda labels: str(set(labels)),
    "bare list": lambda labels: f"[{', '.join(labels)}]",
    "postgres": lambda labels: f"{{{','.join(labels)}}}",
    "quoted": lambda labels: ", ".join(f'"{label}"' for label in labels),
    "curly quotes": lambda labels: f"[{', '.join(f'“{label}”' for label in labels)}]",
    "closing comma": lambda labels: "".join(f"{label}, " for label in labels),
    **{repr(mark): mark.join for mark in (",", " ; ", "|", "\n", "、")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_list_gives_the_same_labels(tmp_path, spelling):
    rng, names = random.Random(0), ["food", "customer service", "Sci/Tech", "价格", "children's (2+)", "7up"]
    rows = [rng.sample(names, rng.randrange(4)) for _ in range(40)]
    assert label_sets(column(tmp_path, "labels", map(SPELLINGS[spelling], rows))) == [tuple(sorted(r)) for r in rows]


@pytest.mark.parametrize(
    ("cells", "between", "expected"),
    [
        (["b, a", "a; c", "b", "a,a"], None, [("a", "b"), ("a", "c"), ("b",), ("a",)]),
        (["[0, 3]", "[1]", "[0, 1]", "2,10"], None, [("0", "3"), ("1",), ("0", "1"), ("10", "2")]),
        (["[0, 1, 1]", "[0. 0. 0.]", "[True, False, False]"], None, [("1", "2"), (), ("0",)]),
        (["[1, 0]", "[0, 1]"], None, [("0",), ("1",)]),
        (['["0", "1"]', '["0", "1"]'], None, [("0", "1"), ("0", "1")]),
        (["b a", "a"], " ", [("a", "b"), ("a",)]),
        (["Arts, Culture; none", "none"], ";", [("Arts, Culture", "none"), ("none",)]),
        (["", ""], None, [None, None]),
    ],
)
def test_lists_of_other_kinds(tmp_path, cells, between, expected):
    assert label_sets(column(tmp_path, "tags", cells), between_labels=between) == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["food speed", "food"], "line 2: 'food speed' may be one label.*between_labels"),
        (["food, speed", "speed and food"], "line 3: 'speed and food' may be one label"),
        (["Sport", "Arts, Culture; Sport"], "line 3: 'Arts, Culture' may be one label"),
        (["a", "b (c, d)"], "line 3: .* or part of one"),
        (["a, b", "None"], "line 3: 'None' may be a label, or mean that there is none"),
        (["[0, 1, 1]", "[0, 0, 1]", "[1, 1]"], "line 4: most rows have a 0 or 1 for each of 3"),
        (["[0, 1]"], "two labels, or a mark for each"),
        *((["a", odd], "line 3: .* cannot be read") for odd in ("['a', 'b'", "[a, b", "{'a': 1}", '"a", b')),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, cells, cause):
    with pytest.raises(UserError, match=cause):
        label_sets(column(tmp_path, "labels", cells))


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "False"), ("x", ""), ("1", "")])
def test_a_column_for_each_label(tmp_path, yes, no):
    rows = [("", "id", "text", "source", "joy", "category"), (0, 1, "A.", "web", yes, yes), (1, 0, "B.", "web", no, no)]
    found = read_label_sets(table(tmp_path, rows), "en", Columns())
    assert [(one.id, one.label) for one in found] == [("1", ("category", "joy")), ("0", ())]
    assert found[0].marked == ("category", "joy")


def test_columns_of_marks_are_chosen_or_refused(tmp_path):
    def read(text, **options):
        return label_sets(write(tmp_path / "train.csv", text), **options)

    assert read("text,joy,fear,unclear\nA.,1,0,1\nB.,1,1,0\n", label="joy, fear") == [("joy",), ("fear", "joy")]
    assert read("text,labels,a,b\nA.,x|y,1,0\nB.,,1,1\n") == [("x", "y"), ()]
    assert read("A.,\"['x', 'y']\"\nB.,[]\n") == [("x", "y"), ()]
    assert read("id,text,joy,fear\n1,A.,,\n", labels="optional") == [None]
    assert read("text,joy,fear\nA.,7,0\nB.,1,1\n", labels="ignored") == [None, None]
    for text, options, cause in (
        ("text,joy,fear\nA.,1,0\nB.,2,1\n", {}, "line 3: 'joy' is '2', not 0 or 1"),
        ("text,joy,fear\nA.,1,0\nB.,,1\n", {}, "line 3: 'joy' is empty"),
        ("text,joy,fear\nA.,-1,-1\nB.,-1,-1\n", {}, "line 2: 'joy' is '-1'"),
        ("text,joy,joy\nA.,1,0\n", {}, "two columns are called 'joy'"),
        ("text,category,joy,fear\nA.,news,1,0\n", {}, "Columns.label='category'.*Columns.label='joy, fear'"),
        ("text,joy,fear\nA.,1,0\n", {"label": "joy, faer"}, "no column 'faer'"),
        ("text,mood\nA.,joy\n", {}, "no column called labels.*a column of 0 and 1"),
    ):
        with pytest.raises(UserError, match=cause):
            read(text, **options)


@pytest.mark.parametrize(("count", "last"), [(3, "Total,6"), (3, "Mean:,2"), (20, "Summe,210")])
def test_a_spreadsheets_total_is_no_example(tmp_path, count, last):
    rows = "text,score\n" + "".join(f"text {number},{number}\n" for number in range(1, count + 1))
    with pytest.raises(UserError, match=f"line {count + 2}: .* of the scores above it"):
        read_scored(write(tmp_path / "a.csv", f"{rows}{last}\n"), "en", Columns())
    assert len(read_scored(write(tmp_path / "a.csv", f"{rows}Total,1\n"), "en", Columns())) == count + 1


@pytest.mark.parametrize("form", ["{:.0E}", "{:.18e}", "{},00"])
def test_marks_may_be_written_as_floats(tmp_path, form):
    path = write(tmp_path / "a.tsv", f"text\tjoy\tfear\na b\t{form.format(1)}\t0\nc d\t{form.format(0)}\t1\n")
    assert [one.label for one in read_label_sets(path, "en", Columns())] == [("joy",), ("fear",)]
