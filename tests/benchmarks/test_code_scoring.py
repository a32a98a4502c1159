import json
import random

import pytest

from tests.helpers import write
from tests.invented_code import write_code_data
from xflax import metrics
from xflax.benchmarks.mconala.tasks import MCONALA
from xflax.cli import main
from xflax.formats.code_lines import read_snippets
from xflax.tasks.registry import open_folder

SCORER = MCONALA.scorer


@pytest.fixture
def data(tmp_path):
    return write_code_data(tmp_path / "data")


@pytest.fixture
def gold(data):
    return read_snippets(data / "dataset/test/es_test.json")


@pytest.fixture
def score(tmp_path, capsys):
    def run(labels):
        status = main(["score", f"--predictions={tmp_path / 'out'}", f"--labels={labels}", "--json"])
        out, err = capsys.readouterr()
        return json.loads(out)["mconala"] if status == 0 else status, err

    return run


def submit(folder, outputs, language="es", suffixes=("txt", "jsonl")):
    texts = dict([("txt", SCORER.format(outputs)), *SCORER.companions(outputs)])
    return [write(folder / f"out/mconala/test-{language}.{suffix}", texts[suffix]) for suffix in suffixes]


@pytest.mark.parametrize("suffixes", [("txt", "jsonl"), ("jsonl",)])
def test_every_item_is_scored_against_either_kind_of_labels(data, gold, score, tmp_path, suffixes):
    outputs = [*gold[:8], "a\\nb", "print('x\\n')\r\n", "", ""]
    submit(tmp_path, outputs, suffixes=suffixes)
    examples = MCONALA.read(open_folder(MCONALA, data), "test", "es")
    write(tmp_path / "labels" / SCORER.file("mconala", "es", gold=True), SCORER.format_gold(examples))
    expected = metrics.load("conala_bleu").compute(predictions=outputs, references=gold)["score"]
    for labels in (tmp_path / "labels", data):
        scores, warnings = score(labels)
        found = [scores[name]["es"] for name in ("bleu", "exact_match", "parse_rate")]
        assert found == pytest.approx([expected, 100 * 8 / 12, 75]) and "lossy" not in warnings
    assert "es_test.json has 12 items, and the benchmark's has 341" in scores["partial_reasons"]


def test_any_outputs_survive_their_files(tmp_path):
    rng = random.Random(0)
    for _ in range(100):
        outputs = ["".join(rng.choices("\n\r\\n' \t\0\ufeff\u2028\x85é", k=rng.randint(0, 4))) for _ in range(4)]
        path, _ = submit(tmp_path, outputs)
        assert SCORER.read(path) == outputs and len(path.read_bytes().splitlines()) == 4


def test_the_lossy_file_alone_is_scored_with_a_warning(data, gold, score, tmp_path):
    outputs = [code.replace("print", "show") for code in gold[:-1]] + [""]
    path, lossless = submit(tmp_path, outputs)
    expected = score(data)[0]
    lossless.unlink()
    write(path, path.read_text().replace("\n", "\r\n") + "\r\n")
    scores, warnings = score(data)
    assert scores == expected and "lossy file is scored. In 2 lines" in warnings


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines[:2], "x", *lines[3:]], "line 3: differs from item 3 of test-es.jsonl"),
        (lambda lines: lines[1:], "has 11 lines, but test-es.jsonl has 12"),
    ],
)
def test_files_that_disagree_are_refused(data, gold, score, tmp_path, edit, message):
    path, _ = submit(tmp_path, gold)
    write(path, "\n".join(edit(path.read_text().splitlines())))
    status, error = score(data)
    assert status == 2 and message in error


def test_line_feeds_that_were_not_escaped_are_refused(data, gold, score, tmp_path):
    write(tmp_path / "out/mconala/test-es.txt", "\n".join(gold))
    status, error = score(data)
    assert status == 2 and "has 15 outputs, but the test set has 12 items" in error


@pytest.mark.parametrize("suffixes", [("txt", "jsonl"), ("txt",)])
def test_the_real_references_score_100(shared, score, tmp_path, suffixes):
    for code in MCONALA.languages:
        submit(tmp_path, read_snippets(shared / f"data/mconala/dataset/test/{code}_test.json"), code, suffixes)
    scores, _ = score(shared / "data/mconala")
    assert (scores["avg_metric"], scores["avg_exact_match"], "partial" in scores) == (100, 100, False)
