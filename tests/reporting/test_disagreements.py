"""The items on which two runs disagree."""

import csv
import io
import json

import pytest

from tests.helpers import write_records
from xflax.errors import UserError
from xflax.reporting.items import Disagreements, items_path
from xflax.reporting.runs import Run


def run_with(root, rows):
    """A row is (id, gold, prediction)."""
    items = [
        {"id": key, "text": f"={key}", "gold": gold, "prediction": found, "probability": 0.5, "right": gold == found}
        for key, gold, found in rows
    ]
    write_records(items_path(root, "task", "sw"), items)
    return Run(root.name, root, {}, {})


def disagreements(first, second):
    return Disagreements.of(first, second, [("task", "sw")])


def test_items_are_matched_by_id_and_counted_by_who_is_right(tmp_path):
    first = run_with(tmp_path / "a", ["1xx", "2xx", "3xy", "4xy", "5xy", "6xx"])
    second = run_with(tmp_path / "b", ["6xz", "5xy", "4xz", "3xx", "2xy", "1xx"])
    found = disagreements(first, second)
    assert found.table().rows == [["task", "sw", "6", "4", "2", "1", "1", "0"]]
    lines = [json.loads(line) for line in found.as_file(".jsonl").splitlines()]
    assert [one["id"] + one["prediction_a"] + one["prediction_b"] for one in lines] == ["2xy", "3yx", "4yz", "6xz"]
    assert [row["text"] for row in csv.DictReader(io.StringIO(found.as_file(".csv")))] == ["'=2", "'=3", "'=4", "'=6"]


def test_other_ids_go_by_place_and_other_items_are_refused(tmp_path):
    first = run_with(tmp_path / "a", ["1xx", "2yx"])
    assert disagreements(first, run_with(tmp_path / "b", ["pxx", "qyy"])).table().rows[0][3:6] == ["1", "0", "1"]
    for rows in (["1xx"], ["1yx", "2xx"]):
        with pytest.raises(UserError, match="other test items"):
            disagreements(first, run_with(tmp_path / "c", rows))


def test_a_pair_that_only_one_run_mined_wrongly_counts_against_it(tmp_path):
    first = run_with(tmp_path / "a", ["1xx", ("2", None, "y")])
    second = run_with(tmp_path / "b", ["1xx"])
    assert disagreements(first, second).table().rows[0][2:6] == ["2", "1", "0", "1"]
