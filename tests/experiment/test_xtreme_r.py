"""configs/xtreme_r/ from the original files to the leaderboard zip, and one task after another."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.helpers import files_in, results_of, write
from tests.invented_data import write_xtreme_r
from xflax.tasks.registry import BENCHMARKS, find_task

SHORT = ["Train.batch_size=8", "Train.max_length=48", "Train.learning_rate=3e-3", "Train.warmup_steps=0"]
SHORT += ["Train.eval_every=0", "Train.checkpoint_every=0", "Span.max_question_length=16", "Model.dropout=0"]

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_xtreme_r(tmp_path_factory.mktemp("revised"))


@pytest.fixture
def run(command, tiny_model, data, tmp_path):
    def start(config, *settings, status=0, data=data):
        flags = f"--config=configs/{config}.gin", f"--model={tiny_model()}", f"--data={data}", f"--out={tmp_path}/out"
        given = (one if one.startswith("--") else f"--set={one}" for one in (*SHORT, *settings))
        return command("run", *flags, *given, status=status)

    return start


def test_all_ten_tasks_run_in_50_languages(run, command, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("xflax.tasks.benchmark.Benchmark.count_fault", lambda *_: None)
    monkeypatch.setattr("xflax.benchmarks.xtreme.mewslix._ENTITY_COUNT", 115)
    run("xtreme_r/all", "Train.steps=1", "siqa/Train.steps=60", "mewslix/Train.steps=100", "mewslix/Search.scale=10")
    out, tasks = tmp_path / "out", [find_task(name, "xtreme-r") for name in BENCHMARKS["XTREME-R"].groups["all_task"]]
    results = results_of(out)
    scores = results["scores"]
    assert scores.get("partial_reasons") is None
    assert results["leaderboard"] == {"file": "leaderboard.zip", "problems": []}
    expected = {f"{task.name}/test-{code}.{task.scorer.suffix}" for task in tasks for code in task.languages}
    assert set(zipfile.ZipFile(out / "leaderboard.zip").namelist()) == expected
    assert (len(tasks), len({code for task in tasks for code in task.languages})) == (10, 50)
    assert scores["all_task"] == pytest.approx(sum(scores[task.name]["avg_metric"] for task in tasks) / 10)
    assert (
        json.loads(command("score", f"--predictions={out}/predictions", f"--labels={out}/labels", "--json")) == scores
    )
    # One step of COPA teaches nothing, so Social IQa's head was kept.
    assert scores["xcopa"]["avg_metric"] == 100
    assert scores["mewslix"]["avg_metric"] > 50
    assert "siqa" not in scores
    assert "panx (XTREME-R)" in command("report", out, "--format=text")
    assert " wo " in command("compare", out, out, "--tasks=udpos,lareqa,xcopa")


def test_a_task_starts_from_anothers_model_and_is_refused_once_that_changes(run, command, tiny_model, data, tmp_path):
    out, settings = tmp_path / "out", ("Train.steps=2", "xcopa/Train.freeze=1", "--languages=et")
    run("xtreme_r/xcopa", *settings)
    names = [f"bert.encoder.layer.{number}.output.dense.weight" for number in (0, 1)]
    folders = tiny_model(), out / "checkpoints/siqa/model", out / "checkpoints/xcopa/model"
    lower, upper = ([load_file(folder / "model.safetensors")[name] for folder in folders] for name in names)
    assert [np.array_equal(*pair) for pair in (lower[:2], lower[1:], upper[1:])] == [False, True, False]
    assert command("predict", out, "the cat", "--choices=no | yes | no").strip() in ("0", "1", "2")
    command("export", out, f"--out={tmp_path}/exported")

    before = files_in(out / "checkpoints")
    assert "steps over" not in run("xtreme_r/xcopa", *settings[:2], "--languages=et,ht")
    assert files_in(out / "checkpoints") == before
    assert "Train.steps was 2" in run("xtreme_r/xcopa", *settings, "siqa/Train.steps=3", status=2)
    changed = shutil.copytree(data, tmp_path / "changed") / "siqa/socialIQa_v1.4_trn.jsonl"
    changed.write_text(changed.read_text().replace("who?", "the dog?"))
    assert "the model of siqa, which failed" in run("xtreme_r/xcopa", *settings, data=changed.parents[1], status=2)
    assert "xcopa" not in results_of(out)["scores"]
    shutil.rmtree(out / "checkpoints/siqa")
    notes = run("xtreme_r/xcopa", *settings, "siqa/Train.steps=3", status=2)
    assert "the model of Transfer.after differs" in notes


def test_one_model_serves_xnli_and_its_pseudo_test_sets(run, data, tmp_path):
    own = shutil.copytree(data / "xnli", tmp_path / "data/xnli")
    write(own / "pseudo-test-set/en-af-pseudo-translated.csv", "a\tyes\tentailment\nb\tno\tcontradiction\n")
    run("xtreme/xnli_pseudo", "Train.steps=1", "--languages=af,de", data=own.parent)
    results = results_of(tmp_path / "out")
    assert results["tasks"]["xnli_pseudo"]["training"]["task"] == "xnli"
    assert list(results["scores"]["xnli"]["accuracy"]) == ["de"]
    assert "machine-translated and noisy" in (tmp_path / "out/report.html").read_text()


def test_seeds_that_start_from_models_of_their_own_have_a_mean(command, tiny_model, data, tmp_path):
    places = f"--model={tiny_model()}", f"--data={data}", f"--out={tmp_path}/out", "--languages=et", "--seeds=1,2"
    settings = (f"--set={setting}" for setting in (*SHORT, "Train.steps=1", "xcopa/Train.steps=0"))
    assert "±" in command("sweep", "--config=configs/xtreme_r/xcopa.gin", *places, *settings)


def test_tasks_with_other_special_tokens_share_no_model(run, data, tmp_path):
    shutil.copytree(data / "udpos", tmp_path / "data/udpos")
    write(tmp_path / "data/masakhapos/swa/test.txt", "the DET\ncat NOUN\n")
    tasks = "Run.tasks=['masakhapos', 'udpos']", "Train.epochs=1", "Train.steps=1", "Train.seed=1"
    run("xtreme/udpos", *tasks, "--languages=swa,de", data=tmp_path / "data")
    assert results_of(tmp_path / "out")["tasks"]["udpos"]["training"]["task"] == "udpos"
