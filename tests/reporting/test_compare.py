import io
import json
import shutil

import pytest

from xflax import cli
from xflax.config import Train, Transfer
from xflax.formats.examples import TextExample


def language(right, items=30, text="text", labels="ab"):
    examples = [TextExample(str(n), "en", f"{text} {n}", label=labels[n % 2]) for n in range(items)]
    return examples, [example.label if n < right else "c" for n, example in enumerate(examples)]


@pytest.fixture
def first(make_run):
    return make_run("first", "custom_classify", {"en": language(20), "de": language(20)})


def test_differences_are_b_less_a_and_corrected(first, make_run, xflax):
    second = make_run("second", "custom_classify", {"en": language(30), "de": language(19)}, train=Train(seed=1))
    found = {one["path"][-1]: one for one in json.loads(xflax("compare", first, second, "--json"))["differences"]}
    assert [found[key]["difference"] for key in ("en", "de", "avg_metric")] == pytest.approx([100 / 3, -10 / 3, 15])
    assert found["en"]["p_adjusted"] == 2 * found["en"]["p"] == pytest.approx(4 / 2**10, abs=0.002)
    assert found["de"]["p_adjusted"] == 1
    table = xflax("compare", first, second)
    assert [line.split()[1] for line in table.splitlines() if line.endswith("*")] == ["en", "average"]
    assert "Train.seed is 42 in A and 1 in B" in table


def test_output_is_utf8_in_an_ascii_locale(first, tmp_path, monkeypatch):
    other = shutil.copytree(first, tmp_path / "实验")
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert cli.main(["compare", str(first), str(other)]) == 0
    assert "B = 实验" in stdout.buffer.getvalue().decode()


def test_a_sweeps_cell_is_named_with_its_settings(first, tmp_path, xflax):
    cell = shutil.copytree(first, tmp_path / "epochs/Train.epochs=1/seed=1")
    assert "A = Train.epochs=1/seed=1, B = first" in xflax("compare", cell, first)


@pytest.mark.parametrize(
    ("german", "cause"),
    [
        (language(20, items=29), "de has 30 items in A and 29 in B"),
        (language(20, labels="ba"), "de has other labels"),
        (language(20, text="other"), "de has the same labels in B, but other texts"),
        (None, "B has no score for custom_classify in de. To compare what both have, add --languages en."),
    ],
)
def test_other_test_items_are_refused_and_the_shared_ones_can_be_chosen(first, make_run, xflax, german, cause):
    second = make_run("second", "custom_classify", {"en": language(25)} | ({"de": german} if german else {}))
    assert cause in xflax("compare", first, second, status=2)
    assert "Partial: custom_classify: only en." in xflax("compare", first, second, "--languages=en")


def test_translated_test_texts_are_the_same_items(first, make_run, xflax):
    languages = {"en": language(20), "de": language(25, text="translated")}
    second = make_run("second", "custom_classify", languages, transfer=Transfer(setting="translate-test"))
    assert "matched by their labels alone" in xflax("compare", first, second)


def test_what_is_no_finished_run_is_refused(first, make_run, xflax, tmp_path):
    other = make_run("code", "custom_generate", {"en": language(20)})
    assert "They share none" in xflax("compare", first, other, status=2)
    assert "no such folder" in xflax("compare", first, tmp_path / "absent", status=2)
    assert "Neither run has a score for 'fr'" in xflax("compare", first, first, "--languages=fr", status=2)
    shutil.rmtree(other / "predictions")
    assert "needs its predictions" in xflax("compare", other, other, status=2)
    for content, cause in (('{"format": 2}', "newer xflax"), ("[]", "no format"), ('{"format": 1', "invalid JSON")):
        (other / "results.json").write_text(content)
        assert cause in xflax("compare", first, other, status=2)
