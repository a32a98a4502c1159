"""Regression and multi-label on users' own files, through every command."""

import csv
import json
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.stats
import transformers

import xflax
from tests.helpers import files_in, results_of, write
from tests.tiny_models import WORDS
from xflax.config import NO_MODEL, Columns, Data, Experiment, Model, Train, Transfer
from xflax.experiment import estimate
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits

CASES = Path(__file__).parents[1] / "formats/cases"
SHORT = ["Train.batch_size=16", "Train.max_length=16", "Train.learning_rate=4e-3", "Model.dropout=0"]
TOPICS = {"cat": "pets, small", "fish": "sea life", "Paris": "travel"}

pytestmark = pytest.mark.usefixtures("runs_on_two_devices")


@pytest.fixture
def run(command, tmp_path):
    def start(family, model, *settings, out="run", status=0):
        flags = f"--config=configs/custom/{family}.gin", f"--model={model}", f"--data={tmp_path}/data"
        bindings = (f"--set={setting}" for setting in (*SHORT, *settings))
        return command("run", *flags, f"--out={tmp_path / out}", *bindings, status=status)

    return start


def write_splits(folder, record_of):
    """Gives the test set's records."""
    rng = random.Random(0)
    texts = list(dict.fromkeys(tuple(rng.choices([*TOPICS, *WORDS[2:5], "the", "big"], k=4)) for _ in range(400)))
    for name, part in (("train", texts[50:]), ("dev", texts[30:50]), ("test-de", texts[:30])):
        records = list(map(record_of, part))
        write(folder / f"{name}.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return records


def pytorch_logits(folder, problem_type, *texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    assert model.config.problem_type == problem_type
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    return model(**inputs).logits.detach().numpy(), model.config.id2label


def rescored(command, run):
    return json.loads(command("score", f"--predictions={run}/predictions", f"--labels={run}/labels", "--json"))


@pytest.mark.slow
def test_pairs_get_numbers_far_from_zero(run, command, tiny_model, tmp_path):
    def record(words):
        return {"text1": " ".join(words[:2]), "text2": " ".join(words[2:]), "score": 2000 + 1.5 * words.count("cat")}

    tested, out = write_splits(tmp_path / "data", record), tmp_path / "run"
    write(tmp_path / "data/test-fr.csv", "text1,text2,score\nred cat,no,-1\nbig cat,no,-1\n")
    settings = "Train.steps=80", "Train.eval_every=40", "Train.checkpoint_every=70", "Mesh.fsdp=2"
    run("regress", tiny_model(), *settings)
    results, predicted = results_of(out), np.loadtxt(out / "predictions/custom_regress/test-de.tsv")
    scores, gold = results["scores"]["custom_regress"], [one["score"] for one in tested]
    assert scores["spearman"] == {"de": pytest.approx(100 * scipy.stats.spearmanr(predicted, gold).statistic)}
    assert results["scores"]["intervals"]["custom_regress"]["pearson"]["de"][0] > 70
    assert np.abs(predicted - gold).mean() < 0.6
    assert "test fr gets predictions but no score: every label is -1" in "".join(results["warnings"])
    assert rescored(command, out) == results["scores"]
    worst = json.loads((out / "details/custom_regress.json").read_text())["errors"]["de"]["worst"][0]
    assert float(worst["gold"]) == gold[int(worst["id"])] and int(worst["id"]) == np.abs(predicted - gold).argmax()
    assert "the largest difference first" in (out / "report.html").read_text()

    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("model", "predictions"))
    assert "Resuming from step" in run("regress", tiny_model(), *settings, out="copy")
    assert files_in(copy / "predictions") == files_in(out / "predictions")

    firsts, seconds = ([one[name] for one in tested] for name in ("text1", "text2"))
    assert float(command("predict", out, firsts[0], "--second", seconds[0])) == pytest.approx(predicted[0], abs=1e-3)
    command("export", out, f"--out={tmp_path}/exported")
    logits, _ = pytorch_logits(tmp_path / "exported", "regression", firsts, seconds)
    assert logits[:, 0] == pytest.approx(predicted, abs=1e-3)
    run("regress", tmp_path / "exported", "Train.epochs=0", out="again")
    differences = json.loads(command("compare", out, tmp_path / "again", "--json"))["differences"]
    assert differences[0]["path"] == ["custom_regress", "pearson", "de"] and abs(differences[0]["difference"]) < 0.01


def topics_of(words):
    return {"text": " ".join(words), "labels": sorted({TOPICS[word] for word in words if word in TOPICS})}


@pytest.mark.slow
def test_texts_get_any_number_of_labels(run, command, tiny_model, tmp_path):
    tested, out = write_splits(tmp_path / "data", topics_of), tmp_path / "run"
    texts = [one["text"] for one in tested]
    run("multilabel", tiny_model(), "Train.steps=150", "Train.checkpoint_every=0")
    scores, path = results_of(out)["scores"], out / "predictions/custom_multilabel/test-de.jsonl"
    predicted = list(map(json.loads, path.read_text().splitlines()))
    assert min(scores["custom_multilabel"][name]["de"] for name in ("macro_f1", "micro_f1")) > 80
    assert [] in predicted and rescored(command, out) == scores

    plain = write(tmp_path / "new.txt", "\n".join(["", *texts]))
    assert command("predict", out, "--file", plain) == "\n" + path.read_text()
    rows = csv.DictReader(command("predict", out, f"--file={tmp_path}/data/test-de.jsonl", "--format=csv").splitlines())
    assert [json.loads(row["prediction"]) for row in rows] == predicted
    command("export", out, f"--out={tmp_path}/exported")
    logits, names = pytorch_logits(tmp_path / "exported", "multi_label_classification", texts)
    assert [[names[number] for number in np.flatnonzero(row > 0)] for row in logits] == predicted

    softmax = tiny_model("bert", "sequence", TOPICS.values())
    assert "has no multi-label head" in run("multilabel", softmax, "Train.epochs=0", out="no", status=2)


def test_an_adapter_keeps_its_multi_label_head(run, command, tiny_model, tmp_path):
    write_splits(tmp_path / "data", topics_of)
    run("multilabel", tiny_model(), "Train.steps=4", "Train.checkpoint_every=0", "Adapter.train='pfeiffer'")
    command("export", tmp_path / "run", f"--out={tmp_path}/adapter")
    head = json.loads((tmp_path / "adapter/head_config.json").read_text())["config"]
    assert head["head_type"] == "multilabel_classification"
    loading = "Train.epochs=0", f"Adapter.task='{tmp_path}/adapter'", "Adapter.load_head=True"
    run("multilabel", tiny_model(), *loading, out="again")
    assert files_in(tmp_path / "again/predictions") == files_in(tmp_path / "run/predictions")
    assert "for everything" in results_of(tmp_path / "run")["warnings"][-1]
    assert "the most missing and extra labels first" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize(("task", "case"), [("custom_regress", None), ("custom_multilabel", "multi-label-csv")])
def test_the_planned_steps_lower_for_a_tpu(monkeypatch, tiny_model, tmp_path, task, case):
    def lower(estimator, step, function, *inputs):
        step.fits = jax.export.export(function, platforms=["tpu"])(*inputs).platforms == ("tpu",)

    monkeypatch.setattr(estimate, "Layout", lambda *_: Layout(devices=jax.devices()[:2]))
    monkeypatch.setattr(estimate.Estimator, "compile", lower)
    data = Data(folder=str(CASES / case if case else tmp_path))
    experiment = Experiment(task=task, model=Model(name=str(tiny_model())), data=data)
    found = estimate.estimate_task(experiment, [SimpleNamespace(device_memory_bytes_limit=2**34)])
    assert {step.name: step.fits for step in found.steps} == {"train": True, "predict": True}
    assert bool(found.worst_case_reason) == (case is None)


def splits_of(task, folder, **sections):
    experiment = Experiment(task=task, data=Data(folder=str(folder)), model=Model(name=NO_MODEL), **sections)
    return read_splits(TASKS[task], experiment)


def test_scores_are_not_classes(run, tiny_model, tmp_path):
    shutil.copytree(CASES / "scores-as-classes", tmp_path / "data")
    run("regress", tiny_model(), "Train.steps=2", "Train.checkpoint_every=0", "Adapter.train='pfeiffer'")
    assert (tmp_path / "run/labels/custom_regress/test-en.tsv").read_text().split()[:3] == ["0.8", "2.2", "3.6"]
    assert results_of(tmp_path / "run")["scores"]["custom_regress"].keys() > {"pearson", "spearman"}


def test_the_spellings_of_a_list_are_not_classes():
    splits = splits_of("custom_multilabel", CASES / "multi-label-csv")
    assert splits.labels == ("food", "speed")
    assert [example.label for example in splits.test["en"]] == [("food", "speed"), ("food",)]


def test_any_model_is_evaluated():
    def evaluate(task, case, predictions):
        return xflax.evaluate(f"custom_{task}", lambda _: predictions, data=CASES / case)

    numbers = np.array([0.8, 2.2, 3.6, 50, 1.2, 2.6], np.float32)
    scores = evaluate("regress", "scores-as-classes", numbers)
    assert scores["avg_spearman"] == pytest.approx(100) and scores["intervals"]["avg_pearson"][0] < 90
    scores = evaluate("multilabel", "multi-label-csv", [{"food"}, ["food"]])
    assert (scores["avg_macro_f1"], scores["avg_micro_f1"]) == (50, 80)
    for task, case, predictions, cause in (
        ("regress", "scores-as-classes", numbers * np.nan, "not a finite number"),
        ("regress", "scores-as-classes", ["1"] * 6, "not a finite number"),
        ("multilabel", "multi-label-csv", ["food", "food"], "not a list of labels"),
        ("multilabel", "multi-label-csv", np.eye(2), "not a list of labels"),
    ):
        with pytest.raises(xflax.UserError, match=cause):
            evaluate(task, case, predictions)


@pytest.mark.parametrize(
    ("task", "files", "cause"),
    [
        ("regress", {"train": "score\nA,3\nB,3"}, "every training label is 3"),
        ("regress", {"train": "score\nA,1e-5\nB,3e-5"}, "another unit"),
        ("regress", {"train": "score\nA,1e200\nB,3e200"}, "another unit"),
        ("regress", {"train": "score\nA,1\nB,2", "dev": "score\nC,1\nD,1"}, "in dev en, every label is 1"),
        ("multilabel", {"train": "joy,fear\nA,1,0\nB,0,1", "test": "joy,awe\nC,1,0"}, "no column.*'fear'.*='joy'"),
        ("multilabel", {"train": "tags\nA,a|b\nB,a", "test": "tags\nC,a b\nD,a"}, "'a b' is no label.*its parts"),
    ],
)
def test_splits_that_would_give_a_meaningless_score_are_refused(tmp_path, task, files, cause):
    for name, text in ({"test": files["train"]} | files).items():
        write(tmp_path / f"{name}.csv", f"text,{text}\n")
    with pytest.raises(xflax.UserError, match=cause):
        splits_of(f"custom_{task}", tmp_path, train=Train(eval_every=1))


def test_chosen_columns_serve_files_that_differ_and_shots_may_have_no_label(tmp_path):
    write(tmp_path / "train-en.csv", "text,joy,fear,awe\nA,1,0,1\nB,0,1,1\n")
    write(tmp_path / "train-de.csv", "text,fear,joy\nC,0,0\nD,1,1\n")
    write(tmp_path / "test-de.csv", "text,joy,fear\nE,1,0\nA,0,0\n")
    sections = {"columns": Columns(label="joy, fear"), "transfer": Transfer(shots=2)}
    splits = splits_of("custom_multilabel", tmp_path, **sections)
    assert splits.labels == ("fear", "joy")
    assert {example.label for example in splits.train["de"]} == {(), ("fear", "joy")}
    assert "1 of the 2 de test examples are in the training data" in splits.partial_reasons[0]
