"""Folders that the first release wrote (see make.py), opened with today's commands."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file

from tests.helpers import ROOT, as_in_version_1, files_in, results_of
from xflax.cli import main

pytestmark = pytest.mark.usefixtures("stored")


@pytest.fixture
def xflax(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        found, output = main(list(arguments)), capsys.readouterr()
        assert found == status, output.err
        return output

    return command


def stored_command(name, kind="run"):
    arguments = json.loads(Path("commands.json").read_text())[kind][name]
    return [*arguments, f"--out={name}"] if kind == "run" else arguments


def assert_ends_as_if_undisturbed(name):
    run, expected = Path(name), Path("expected", name)
    assert files_in(run / "predictions") == files_in(expected / "predictions")
    chosen = {task: record["training"]["chosen_step"] for task, record in results_of(run)["tasks"].items()}
    assert chosen == json.loads((expected / "outcome.json").read_text())["chosen_step"]
    (model,) = expected.glob("checkpoints/*/model")
    assert_same_weights(run / model.relative_to(expected), model)


def assert_same_weights(folder, expected):
    names = sorted(path.name for path in expected.glob("*.safetensors"))
    assert names and names == sorted(path.name for path in folder.glob("*.safetensors"))
    for name in names:
        ours, theirs = load_file(folder / name), load_file(expected / name)
        assert ours.keys() == theirs.keys()
        for key in theirs:
            np.testing.assert_allclose(ours[key], theirs[key], atol=2e-5, rtol=0, err_msg=key)


@pytest.mark.parametrize("name", ["before_best", "after_best", "task_adapter"])
def test_a_run_killed_in_training_resumes(xflax, name):
    assert "Resuming from step 4." in xflax(*stored_command(name)).err
    assert_ends_as_if_undisturbed(name)


@pytest.mark.parametrize("name", ["bart", "tae", "tranx"])
def test_a_generator_killed_in_training_resumes(name):
    # On one device, as it was made: more devices spread its pairs over more rows, and so get other dropout masks.
    environment = {"JAX_NUM_CPU_DEVICES": "1", "HF_HUB_CACHE": "hub", "HF_HUB_OFFLINE": "1"}
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-m", "xflax", *stored_command(name)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Resuming from step 4." in result.stderr
    assert_ends_as_if_undisturbed(name)


def test_a_run_killed_in_prediction_goes_on_and_its_model_serves_the_next_task(xflax):
    assert len(files_in(Path("predicting/predictions"))) == 1
    notes = xflax(*stored_command("predicting")).err
    assert "xquad: using the model already trained for xquad." in notes
    assert "mlqa: using the model already trained for xquad." in notes
    assert_ends_as_if_undisturbed("predicting")


@pytest.mark.parametrize(("name", "tasks"), [("finished", ["panx", "tatoeba"]), ("adapter", ["language_adapter"])])
@pytest.mark.parametrize("by_config", [False, True])
def test_a_finished_run_is_not_done_again(xflax, name, tasks, by_config):
    scores = results_of(Path(name))["scores"]
    notes = xflax(*(["run", f"--config={name}/config.gin"] if by_config else stored_command(name))).err
    assert re.findall(r"(\w+): already finished", notes) == tasks
    assert as_in_version_1(results_of(Path(name))["scores"]) == as_in_version_1(scores)


def test_a_stored_model_predicts_its_test_set_again_whatever_other_families_settings_are(xflax):
    before = files_in(Path("finished/predictions"))
    Path("finished/predictions/panx/test-de.tsv").unlink()
    Path("finished/predictions/tatoeba/test-de.tsv").unlink()
    notes = xflax(*stored_command("finished"), "--set=Span.top_k=3").err
    assert "panx: using the model already trained for panx." in notes
    assert files_in(Path("finished/predictions")) == before


def test_other_settings_are_still_refused(xflax):
    error = xflax(*stored_command("before_best"), "--set=Train.seed=9", status=2).err
    assert "other settings: Train.seed was 1, and is now 9." in error


@pytest.mark.parametrize("name", ["finished", "sweep"])
def test_predict_answers_as_the_first_release_did(xflax, name):
    ours = xflax(*stored_command(name, "predict")).out.splitlines()
    theirs = Path(f"expected/{name}.jsonl").read_text().splitlines()
    assert theirs and list(map(json.loads, ours)) == list(map(json.loads, theirs))


def test_an_exported_model_tags_alike_in_pytorch(xflax):
    xflax("export", "finished", "--out=exported")
    assert_same_weights(Path("exported"), Path("finished/checkpoints/panx/model"))
    model = transformers.AutoModelForTokenClassification.from_pretrained("exported")
    expected = json.loads(Path("expected/finished.jsonl").read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained("exported")
    logits = model(**tokenizer(expected["words"], is_split_into_words=True, return_tensors="pt")).logits
    assert [model.config.id2label[number] for number in logits[0, 1:-1].argmax(-1).tolist()] == expected["prediction"]


def test_an_adapter_exports_and_gives_its_loss_again(xflax):
    xflax("export", "adapter", "--out=exported")
    assert_same_weights(Path("exported"), Path("adapter/checkpoints/language_adapter/model"))
    before = results_of(Path("adapter"))["scores"]["language_adapter"]
    for path in Path("adapter/predictions").glob("*/*"):
        path.unlink()
    assert "using the model already trained" in xflax(*stored_command("adapter")).err
    after = results_of(Path("adapter"))["scores"]["language_adapter"]
    for metric in ("loss", "loss_without_adapter"):
        assert after[metric] == pytest.approx(before[metric], abs=1e-4)


def test_reports_give_the_stored_scores(xflax):
    score = f"{results_of(Path('finished'))['scores']['panx']['f1']['de']:.2f}"
    assert score in xflax("report", "finished", "--format=text").out
    xflax("report", "finished", "adapter", "--out=page.html")
    assert all(words in Path("page.html").read_text() for words in (score, "language_adapter"))


def test_a_sweep_reports_and_gains_a_seed_without_redoing_its_cells(xflax):
    assert "2 finished" in xflax("report", "sweep", "--format=text").out
    before = json.loads(Path("sweep/sweep.json").read_text())["cells"]
    notes = xflax(*stored_command("sweep"), "--seeds=1,2,3").err
    assert notes.count("already finished") == 2
    cells = json.loads(Path("sweep/sweep.json").read_text())["cells"]
    assert [cell["status"] for cell in cells] == ["finished"] * 3
    assert [as_in_version_1(cell["scores"]) for cell in cells[:2]] == [
        as_in_version_1(cell["scores"]) for cell in before
    ]
    assert "accuracy" in xflax("compare", "sweep/seed=1", "sweep/seed=3").out


def test_prepared_data_is_recognised_and_left_alone(xflax):
    expected, before = json.loads(Path("expected/prepared.json").read_text()), files_in(Path("prepared"))
    listed = xflax("data", "list", *expected["tasks"], "--data=prepared", "--json").out
    # The first release knew these official counts for English alone.
    for split, fault in (("train", "48 examples, not 20,000"), ("dev", "12 examples, not 10,000")):
        expected["tasks"]["panx"][split]["problems"].insert(0, f"{split} de has {fault}")
    assert json.loads(listed)["tasks"] == expected["tasks"]
    xflax("data", "get", "xquad", "tatoeba", "--data=prepared", "--languages=de")
    assert files_in(Path("prepared")) == before


@pytest.mark.parametrize(
    ("constant", "name", "file", "note"),
    [
        ("experiment.run_folder.FORMAT", "adapter", "records/*.json", "already finished"),
        ("training.checkpoints._FORMAT", "task_adapter", "checkpoints/*/steps/4/manifest.json", "Resuming from step 4"),
    ],
    ids=["record", "checkpoint"],
)
def test_only_a_later_format_is_refused(xflax, monkeypatch, constant, name, file, note):
    (path,) = Path(name).glob(file)
    original = path.read_text()
    path.write_text(json.dumps(json.loads(original) | {"format": 99}))
    assert "was written by a newer xflax" in xflax(*stored_command(name), status=2).err
    path.write_text(original)
    monkeypatch.setattr(f"xflax.{constant}", 99)
    assert note in xflax(*stored_command(name)).err


def test_nothing_stored_names_a_machine(stored):
    for name, content in files_in(stored).items():
        assert not re.search(rb"/(home|root|tmp|Users|var|work)/|%2F(home|root|tmp|Users|var|work)%2F", content), name
        assert ".lease" not in name
