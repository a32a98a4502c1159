import csv
import io
import shutil
import subprocess

import pytest

from xflax.reporting.export import csv_lines, export
from xflax.reporting.tables import Number, Table

TABLE = Table(
    "gap_50%",
    ["run", "score"],
    [["[a]|b_c", Number(-1 / 3, [-2, 1.5], mark="†")], ["<i>\\&\nx", Number(70, spread=0.5, mark="*")]],
    ["* Two of three."],
)


def test_markdown():
    assert export([TABLE], "markdown").splitlines()[2:] == [
        "| run | score |",
        "| :-- | --: |",
        r"| \[a\]\|b_c | -0.33† [-2.00, 1.50] |",
        r"| \<i\>\\\& x | 70.00\* ± 0.50 |",
        "",
        r"\* Two of three.",
    ]


def test_latex():
    lines = export([TABLE], "latex").splitlines()
    assert lines[2] == r"\caption{gap\_50\%. {*} Two of three.}"
    assert lines[8:10] == [
        r"{[}a{]}\textbar{}b\_c & $-$0.33\dag{} {\scriptsize [$-$2.00, 1.50]} \\",
        r"\textless{}i\textgreater{}\textbackslash{}\& x & 70.00* {\scriptsize $\pm$ 0.50} \\",
    ]


def test_a_wide_and_long_latex_table_stays_on_its_pages(tmp_path):
    rows = [[f"row{index}.", *[Number(-10, [-20, 10])] * 6] for index in range(100)]
    text = export([TABLE, Table("large", ["name", *"abcdef"], rows, ["A long note."] * 100)], "latex")
    assert [text.count(row[0]) for row in rows] == [1] * 100 and text.count("large, continued") == 2
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{text}\n\\end{{document}}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "t"], cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"too large" not in log


def test_csv_keeps_numbers_whole_and_marks_and_notes():
    assert list(csv.reader(io.StringIO(export([TABLE], "csv")), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["run", "score", "score low", "score high", "score sd", "score mark", "notes"],
        ["[a]|b_c", -1 / 3, -2, 1.5, "", "†", "* Two of three."],
        ["<i>\\&\nx", 70, "", "", 0.5, "*", ""],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-A1", "@SUM(A1)", " =1", "\t1", "＝1"])
def test_no_text_in_a_csv_is_a_formula(text):
    table = Table(text, [text], [[text]], [text])
    cells = [cell for row in csv.reader(io.StringIO(export([table, table], "csv"))) for cell in row]
    assert set(cells) == {f"'{text}", "notes"}


@pytest.mark.parametrize("separator", ",;\t|")
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_at(separator):
    texts = [f"x{mark}{formula}{mark}" for mark in ",;\t|\n\r" for formula in ("=1+1", ' "@A1"', "-1+A1")]
    text = export([Table("t", ["name", "text"], [["a", text] for text in texts])], "csv")
    cells = [cell.strip(' "') for row in csv.reader(io.StringIO(text, ""), delimiter=separator) for cell in row]
    assert len(cells) >= len(texts) and not [cell for cell in cells if cell.startswith(("=", "@", "-"))]


def test_numbers_written_as_text_and_harmless_text_stay_intact():
    row = ["+1", "-1", "-0.5", "-.5e-3", "a-b; c", "1+1=2", "a;-1"]
    assert list(csv.reader([csv_lines([row])])) == [row]
