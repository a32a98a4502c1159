"""The command's contract: what --out holds, what resumes, what is refused."""

import shutil
import subprocess
import sys

import pytest
import torch
import transformers

from tests.helpers import files_in, launch_arguments, results_of, write
from xflax import cli, launch
from xflax.models.pretrained import Pretrained
from xflax.tasks.registry import TASKS, open_folder

SETTINGS = ["Train.steps=24", "Train.eval_every=5", "Train.checkpoint_every=10", "--languages=en,de"]


@pytest.fixture(scope="module")
def finished(tiny_model, invented_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("xnli")
    assert launch.main(launch_arguments("xnli", tiny_model(), invented_data, out, *SETTINGS)) == 0
    return out


@pytest.fixture
def again(finished, tmp_path, capsys):
    """Runs the finished run's config.gin on a copy of its folder. Gives (status, stdout, stderr)."""
    shutil.copytree(finished, tmp_path / "out")

    def run(*arguments):
        capsys.readouterr()
        status = cli.main(["run", f"--config={finished}/config.gin", f"--out={tmp_path}/out", *arguments])
        return status, *capsys.readouterr()

    return run


def test_the_folder_holds_the_contract(finished):
    names = {path.name for path in finished.iterdir()}
    assert names >= {"config.gin", "results.json", "predictions", "checkpoints", "tensorboard", "report.html"}
    assert b"dev/score" in b"".join(files_in(finished / "tensorboard").values())
    results = results_of(finished)
    assert results["format"] == 1
    assert results["partial"]
    assert set(results["scores"]["xnli"]["accuracy"]) == {"en", "de"}
    assert len(results["data_hashes"]["xnli"]) == 3
    assert all(results[key] for key in ("versions", "model", "devices", "timings"))


def test_the_saved_model_is_the_best_on_dev(finished, tiny_model, invented_data, tmp_path):
    settings = ["Train.epochs=0", "Data.split='dev'", "--languages=en"]
    model = finished / "checkpoints/xnli/model"
    assert launch.main(launch_arguments("xnli", model, invented_data, tmp_path, *settings)) == 0
    training = results_of(finished)["tasks"]["xnli"]["training"]
    assert results_of(tmp_path)["scores"]["xnli"]["accuracy"]["en"] == training["dev_score"]
    assert training["chosen_step"] in (5, 10, 15, 20, 24)


def test_a_finished_run_is_reported_and_not_retrained(again, finished, tmp_path):
    status, table, notes = again()
    assert status == 0
    assert "training" not in notes
    assert "transfer gap" in table
    assert "average (partial)" in table
    assert results_of(tmp_path / "out")["scores"] == results_of(finished)["scores"]


@pytest.mark.parametrize(
    ("argument", "difference"),
    [("--set=Train.seed=7", "Train.seed was 42, and is now 7"), ("--limit=5", "Run.limit was None, and is now 5")],
)
def test_other_settings_are_refused_and_nothing_is_lost(again, finished, tmp_path, argument, difference):
    status, _, message = again(argument)
    assert status == 2
    assert difference in message
    assert files_in(tmp_path / "out") == files_in(finished)


def test_changed_data_is_refused(again, invented_data, tmp_path):
    data = shutil.copytree(invented_data / "xnli", tmp_path / "data/xnli")
    path = data / "XNLI-1.0/xnli.test.tsv"
    path.write_text(path.read_text().replace("cat", "dog"))
    status, _, message = again(f"--data={data.parent}")
    assert status == 2
    assert "test set differs" in message


def test_an_export_predicts_the_same_in_pytorch(finished, invented_data, tmp_path):
    assert cli.main(["export", str(finished), f"--out={tmp_path}/model"]) == 0
    assert cli.main(["export", str(finished), f"--out={tmp_path}/model"]) == 2
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "model").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    examples = TASKS["xnli"].read(open_folder(TASKS["xnli"], invented_data), "test", "de")
    inputs = tokenizer([e.text for e in examples], [e.second for e in examples], padding=True, return_tensors="pt")
    with torch.no_grad():
        labels = [model.config.id2label[number] for number in model(**inputs).logits.argmax(-1).tolist()]
    assert (finished / "predictions/xnli/test-de.tsv").read_text().split() == labels


def test_a_nan_loss_stops_clearly_and_leaves_the_folder_usable(tiny_model, invented_data, tmp_path, capsys):
    arguments = launch_arguments("xnli", tiny_model(), invented_data, tmp_path, "--languages=en")
    assert launch.main([*arguments, "--set=Train.learning_rate=1e30"]) == 2
    assert "NaN at step 2" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()
    assert launch.main([*arguments, "--set=Train.learning_rate=0"]) == 0


def test_one_predicted_class_warns_and_unlabelled_data_gets_no_score(tiny_model, tmp_path, capsys):
    write(tmp_path / "data/test-en.tsv", "the cat\tthe dog\n" * 12)
    model = tiny_model("bert", "sequence", TASKS["xnli"].labels)
    assert launch.main(launch_arguments("xnli", model, tmp_path / "data", tmp_path / "out", "Train.steps=0")) == 0
    table, notes = capsys.readouterr()
    assert "predicts one class" in notes
    assert "Not scored: xnli: no labels" in table
    assert len((tmp_path / "out/predictions/xnli/test-en.tsv").read_text().split()) == 12


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("--languages=en,xx", "'xx' is not a language of xnli"),
        ("--data=/no/such/folder", "/no/such/folder"),
        ("--model=./no-such-model", "no such model folder"),
        ("Train.max_length=512", "positions for only 160"),
        ("Train.steps=0", "has no fine-tuned sequence head"),
        ("Mesh.tensor=3", "do not fit"),
    ],
)
def test_mistakes_exit_2_with_the_cause(tiny_model, invented_data, tmp_path, capsys, setting, cause):
    assert launch.main(launch_arguments("xnli", tiny_model(), invented_data, tmp_path, setting)) == 2
    assert cause in capsys.readouterr().err


def test_a_bad_setting_is_refused_before_jax_loads(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "xflax.launch", "--config=configs/quickstart.gin"]
    result = subprocess.run([*command, "--set=Train.epochs='ten'"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith("error: --set")
    assert "jaxlib" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_test_set_of_another_size_is_partial(finished):
    assert any(
        "test de has 12 examples, not 5,010" in reason for reason in results_of(finished)["scores"]["partial_reasons"]
    )


def test_a_finished_run_refuses_added_training_files_and_overwritten_weights(
    tiny_model, invented_data, tmp_path, capsys
):
    data, model = (
        shutil.copytree(invented_data / "udpos", tmp_path / "data"),
        shutil.copytree(tiny_model(), tmp_path / "m"),
    )
    arguments = launch_arguments("udpos", model, data, tmp_path / "out", "--languages=en", "Model.lowercase=True")
    assert launch.main(arguments) == 0
    assert Pretrained(f"{tmp_path}/out/checkpoints/udpos/model").tokenizer().lowercase
    assert launch.main([*arguments, "--set=Retrieval.layer=1"]) == 0
    added = shutil.copy(next(data.rglob("en_toy-ud-dev.conllu")), data / "en_more-ud-train.conllu")
    assert launch.main(arguments) == 2
    assert "the training set differs" in capsys.readouterr().err
    added.unlink()
    shutil.copy(tiny_model("bert", "span") / "model.safetensors", model)
    assert launch.main(arguments) == 2
    assert "the weight file differs" in capsys.readouterr().err
