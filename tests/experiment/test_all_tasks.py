"""configs/xtreme/all.gin from the original files to the leaderboard zip."""

import json
import shutil
import zipfile

import pytest

from tests.helpers import files_in, launch_arguments, results_of
from xflax import cli, launch
from xflax.benchmarks.xtreme.tasks import TASKS

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.fixture(scope="module", autouse=True)
def invented_sizes_are_official():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xflax.tasks.benchmark.Benchmark.count_fault", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def finished(tiny_model, invented_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("all")
    # At 60 steps, most seeds still confuse two of xnli's three classes.
    arguments = launch_arguments("all", tiny_model(), invented_data, out, "Train.steps=60", "xnli/Train.steps=200")
    assert launch.main(arguments) == 0
    return out


def test_every_task_and_language_is_predicted_scored_and_zipped(finished, capsys):
    results = results_of(finished)
    assert not results["partial"]
    assert results["leaderboard"] == {"file": "leaderboard.zip", "problems": []}
    expected = {f"{task.name}/test-{code}.{task.scorer.suffix}" for task in TASKS for code in task.languages}
    assert set(zipfile.ZipFile(finished / "leaderboard.zip").namelist()) == expected
    capsys.readouterr()
    assert cli.main(["score", f"--predictions={finished}/predictions", f"--labels={finished}/labels", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores == results["scores"]
    assert scores["all_task"] == pytest.approx(sum(scores[task.name]["avg_metric"] for task in TASKS) / 9)


@pytest.mark.parametrize("task", ["xnli", "pawsx", "udpos", "panx", "xquad", "mlqa", "tydiqa", "tatoeba", "bucc2018"])
def test_each_task_learns_its_invented_data(finished, task):
    assert results_of(finished)["scores"][task]["avg_metric"] > 75


def test_one_squad_model_serves_xquad_and_mlqa(finished):
    tasks = results_of(finished)["tasks"]
    assert [tasks[name]["training"]["task"] for name in ("xquad", "mlqa", "tydiqa")] == ["xquad", "xquad", "tydiqa"]
    assert not (finished / "checkpoints/mlqa").exists()


def test_one_failure_keeps_the_other_tasks_and_is_retried(finished, invented_data, tmp_path, capsys):
    out, data = shutil.copytree(finished, tmp_path / "out"), shutil.copytree(invented_data, tmp_path / "data")
    shutil.rmtree(out / "predictions/pawsx")
    (out / "predictions/tatoeba/test-de.tsv").unlink()
    broken = data / "pawsx/x-final/de/test_2k.tsv"
    whole = broken.read_text()
    broken.write_text(whole + "13\tno second sentence\n")
    arguments = ["--config", str(finished / "config.gin"), f"--data={data}", f"--out={out}"]
    assert launch.main(arguments) == 2
    assert "test_2k.tsv, line 14" in capsys.readouterr().err
    results = results_of(out)
    assert list(results["failed"]) == ["pawsx"]
    assert "all_task" not in results["scores"]
    assert results["scores"]["tatoeba"] == results_of(finished)["scores"]["tatoeba"]
    assert [path.name for path in out.glob("*.zip")] == ["leaderboard-partial.zip"]

    broken.write_text(whole)
    assert launch.main(arguments) == 0
    assert ": training" not in capsys.readouterr().err
    assert files_in(out / "predictions") == files_in(finished / "predictions")
