"""`xflax score` beside the official scorer's output. The cases are invented, and odd on purpose."""

import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import seqeval.metrics

from tests.helpers import write
from xflax import cli
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import read_and_score

CASES = Path(__file__).parent / "scoring_cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
EXTRA = json.loads((CASES / "expected_extra.json").read_text())


@pytest.fixture
def score(capsys):
    """The scores, or the error message."""

    def run(folder, *flags):
        folders = [f"--prediction_folder={folder}/predictions", f"--label_folder={folder}/labels"]
        status = cli.main(["score", *folders, "--json", *flags])
        output = capsys.readouterr()
        assert status in (0, 2)
        return output.err if status else json.loads(output.out)

    return run


def assert_holds(found, expected):
    for key, value in expected.items():
        if isinstance(value, dict):
            assert_holds(found[key], value)
        else:
            assert found[key] == pytest.approx(value, abs=1e-9, rel=0), key


def test_invented_cases_match_the_official_scorer(score):
    scores = score(CASES)
    assert_holds(scores, EXPECTED)
    assert "partial" not in scores
    accuracy = scores["udpos"]["token_accuracy"] | {"avg": scores["udpos"]["avg_token_accuracy"]}
    assert_holds(accuracy, EXTRA["udpos_token_accuracy"])


def test_paper_era_udpos_is_an_option_and_is_named(score):
    scores = score(CASES, "--paper-era-udpos")
    assert_holds(scores, {"udpos": EXTRA["udpos_seqeval_0.0.12"], "all_task": EXTRA["all_task_seqeval_0.0.12"]})
    assert scores["udpos"]["scoring"] == "paper-era"


def test_official_mock_data(score, shared):
    expected = json.loads((shared / "reference/xtreme_mock_scores.json").read_text())
    assert_holds(score(shared / "data/xtreme/mock_test_data"), expected)


def rejected_case(name, folder):
    for kind in ("label", "prediction"):
        text = (CASES / "rejected" / name / f"{kind}.tsv").read_text()
        write(folder / f"{kind}s" / EXTRA["rejected"][name]["task"] / "test-en.tsv", text)
    return folder


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("xnli_one_line_short", "test-en.tsv: has 2 lines, but there are 3 labels"),
        ("udpos_truncated_sentence", "test-en.tsv, line 1: sentence 1 has 2 tags, but its labels have 3"),
    ],
)
def test_misaligned_predictions_are_refused_with_the_cause(score, tmp_path, name, cause):
    assert cause in score(rejected_case(name, tmp_path))


@pytest.mark.parametrize("name", ["pawsx_blank_last_line", "panx_double_blank_line"])
def test_harmless_blank_lines_are_accepted(score, tmp_path, name):
    assert score(rejected_case(name, tmp_path))[EXTRA["rejected"][name]["task"]]["avg_metric"] == 100


def test_a_partial_folder_is_scored_and_marked_and_has_no_overall_score(score, tmp_path):
    folder = shutil.copytree(CASES, tmp_path / "cases")
    shutil.rmtree(folder / "predictions/tatoeba")
    (folder / "predictions/xnli/test-sw.tsv").unlink()
    (folder / "labels/xnli/test-th.tsv").unlink()
    scores = score(folder)
    assert scores["partial_reasons"] == [
        "xnli: no predictions for sw",
        "xnli: no labels for th",
        "tatoeba: no predictions",
    ]
    assert scores["xnli"]["partial"]
    assert len(scores["xnli"]["accuracy"]) == 13
    assert not {"all_task", "classification", "retrieval"} & scores.keys()
    assert_holds(scores, {"qa": EXPECTED["qa"], "panx": EXPECTED["panx"]})


def test_transfer_gap_is_english_less_the_others_and_exact_match_for_qa(score):
    exact = dict(EXPECTED["mlqa"]["exact_match"])
    assert score(CASES)["mlqa"]["transfer_gap"] == pytest.approx(exact.pop("en") - sum(exact.values()) / 6)


HIDDEN_ANSWER = {"id": "q", "question": "?", "answers": [{"answer_start": 0, "text": ""}]}


@pytest.mark.parametrize(
    ("file", "labels", "predictions"),
    [
        ("xnli/test-en.tsv", "neutral\n" * 12, "neutral\nentailment\n" * 6),
        ("xnli/test-en.tsv", "A premise.\tA hypothesis.\n" * 2, "neutral\n" * 2),
        ("pawsx/test-en.tsv", "0\n" * 60, "0\n1\n" * 30),
        ("panx/test-en.tsv", "Anna\nsings\n", "B-PER\nO\n"),
        ("panx/test-en.tsv", "O\nO\nO\n\n" * 5, "B-PER\nO\nO\n\n" * 5),
        ("tatoeba/test-de.tsv", "A cat.\nA dog.\n", "0\n1\n"),
        ("bucc2018/test-de.tsv", "", "de-1\ten-1\n"),
        ("xquad/test-en.json", json.dumps({"data": [{"paragraphs": [{"context": "", "qas": [HIDDEN_ANSWER]}]}]}), "{}"),
    ],
)
def test_placeholder_labels_are_refused(score, tmp_path, file, labels, predictions):
    write(tmp_path / "labels" / file, labels)
    write(tmp_path / "predictions" / file, predictions)
    assert "placeholders" in score(tmp_path)
    write((tmp_path / "labels" / file).with_name("partial.txt"), "the file is short\n")
    assert "placeholders" in score(tmp_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", [TASKS["panx"], TASKS["udpos"]], ids=lambda task: task.name)
def test_span_scores_equal_seqevals_on_random_tags(task):
    rng = random.Random(0)
    for _ in range(200):
        gold = [rng.choices(task.labels, k=rng.randint(1, 8)) for _ in range(rng.randint(1, 5))]
        predicted = [[tag if rng.random() < 0.7 else rng.choice(task.labels) for tag in tags] for tags in gold]
        expected = {
            name: 100 * getattr(seqeval.metrics, f"{name}_score")(gold, predicted)
            for name in ("f1", "precision", "recall")
        }
        assert_holds(task.scorer.score(predicted, gold, "en"), expected)


def test_scoring_imports_no_heavy_library():
    program = (
        "import sys; from xflax import cli;"
        f"assert cli.main(['score', '--predictions={CASES}/predictions', '--labels={CASES}/labels']) == 0;"
        "assert not {'jax', 'tensorflow', 'torch', 'transformers'} & set(sys.modules)"
    )
    table = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert table.splitlines()[-1].split()[:2] == ["all_task", "54.50"]


def test_a_task_without_languages_takes_them_from_its_files_and_any_labels(tmp_path):
    task = replace(TASKS["xnli"], name="reviews", languages=(), labels=())
    for side, codes in (("predictions", ["en", "pt-BR"]), ("labels", ["en", "pt-BR", "sw"])):
        (tmp_path / side / "reviews").mkdir(parents=True)
        for code in codes:
            (tmp_path / side / "reviews" / f"test-{code}.tsv").write_text("good\n" * 60)
    scored = read_and_score(task, tmp_path / "predictions", tmp_path / "labels")
    assert scored.summary()["accuracy"] == {"en": 100, "pt-BR": 100}
    assert scored.partial_reasons == ["no predictions for sw"]
