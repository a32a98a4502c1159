"""The four extensions in examples/, each copied out of the repository and run by real commands."""

import functools
import json
import random
import shutil

import numpy as np
import pytest
import sklearn.metrics
import torch
import transformers

from tests.experiment.forked import Forked, as_script, two_hosts
from tests.helpers import ROOT, files_in, results_of, write
from tests.tiny_models import WORDS

pytestmark = pytest.mark.slow
SHORT = ["--set=Train.steps=6", "--set=Train.checkpoint_every=4", "--set=Train.learning_rate=3e-3"]


@pytest.fixture
def script(tmp_path):
    def run(name, *arguments, devices=1):
        path = write(tmp_path / "mine" / name, (ROOT / "examples" / name).read_text())
        around = functools.partial(as_script, path, list(map(str, arguments)))
        return Forked([], tmp_path / "log", devices=devices, around=around).ends(0)

    return run


@pytest.fixture
def xflax(tmp_path):
    return lambda *given, status=0, **options: Forked(list(map(str, given)), tmp_path / "log", **options).ends(status)


def lines(path):
    return path.read_text().split()


def resumed(xflax, run, task, *flags, **options):
    """The predictions that a copy gives when it goes on from its last checkpoint, by its config.gin alone."""
    copy = shutil.copytree(run, run.with_name("copy"), ignore=shutil.ignore_patterns("model", "predictions"))
    assert "Resuming from step" in xflax("run", f"--config={copy}/config.gin", f"--out={copy}", *flags, **options)
    return files_in(copy / "predictions" / task)


def forbid_imports(tmp_path):
    for path in (tmp_path / "mine").glob("*.py"):
        path.write_text("raise SystemExit('the code was imported')")


def test_a_new_family(script, xflax, tiny_model, tmp_path):
    draw, run = random.Random(0), tmp_path / "run"
    for name, count in (("train", 96), ("dev", 20), ("test-en", 40)):
        texts = [draw.choices(WORDS[:3], k=4) for _ in range(count)]
        rows = "".join(f"{' '.join(words)},{words.count('cat') + 1}\n" for words in texts)
        # One that no model gets right, for the report's errors.
        write(tmp_path / f"data/{name}.csv", f"text,label\n{rows}the the the the,2\n")
    flags = [f"--model={tiny_model('xlm')}", f"--data={tmp_path}/data", *SHORT, "--set=Train.max_length=24"]
    longer = ["--set=Train.steps=120", "--set=Train.eval_every=60", "--set=Train.checkpoint_every=100"]
    script("new_family.py", *flags, *longer, f"--out={run}", "--set=Mesh.fsdp=2", devices=2)

    predicted, gold = (np.loadtxt(run / side / "custom_rating/test-en.tsv") for side in ("predictions", "labels"))
    scores = results_of(run)["scores"]
    kappa = sklearn.metrics.cohen_kappa_score(predicted, gold, labels=range(1, 6), weights="quadratic")
    assert scores["custom_rating"]["avg_kappa"] == pytest.approx(100 * kappa)
    assert scores["intervals"]["custom_rating"]["avg_kappa"][0] > 60
    assert resumed(xflax, run, "custom_rating", devices=2) == files_in(run / "predictions/custom_rating")
    first = (tmp_path / "data/test-en.csv").read_text().splitlines()[1].split(",")[0]
    xflax("predict", run, first, f"--out={tmp_path}/answer.csv")
    assert float(lines(tmp_path / "answer.csv")[-1].split(",")[-1]) == predicted[0]
    folders = f"--predictions={run}/predictions", f"--labels={run}/labels"
    assert json.loads(xflax("score", *folders, f"--import={tmp_path}/mine/new_family.py", "--json")) == scores
    assert "--import" in xflax("score", *folders, status=2)

    sweep = tmp_path / "sweep"
    xflax("sweep", f"--config={run}/config.gin", *SHORT, "--seeds=1,2", f"--out={sweep}", "--parallel=2", devices=2)
    exact = json.loads(xflax("compare", run, sweep / "seed=1", "--json", f"--import={tmp_path}/mine/new_family.py"))
    forbid_imports(tmp_path)
    stored = json.loads(xflax("compare", run, sweep / "seed=1", "--json"))
    assert stored["differences"][0]["difference"] == pytest.approx(exact["differences"][0]["difference"])
    assert "--import" in stored["notes"][0] and "--import" not in exact["notes"][0]
    xflax("report", run, f"--out={tmp_path}/page.html")
    assert "the largest error first" in (tmp_path / "page.html").read_text()
    assert "custom_rating" in xflax("report", sweep, "--format=text")
    xflax("export", run, f"--out={tmp_path}/exported")
    assert transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "exported").num_labels == 4


def test_a_new_architecture(script, xflax, tiny_model, invented_data, tmp_path):
    tokenizer, model, run = (
        transformers.AutoTokenizer.from_pretrained(tiny_model()),
        tmp_path / "albert",
        tmp_path / "run",
    )
    sizes = {"embedding_size": 8, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    torch.manual_seed(0)
    config = transformers.AlbertConfig(vocab_size=len(tokenizer), num_hidden_layers=3, initializer_range=0.3, **sizes)
    transformers.AlbertForMaskedLM(config).save_pretrained(model)
    tokenizer.save_pretrained(model)
    mesh = ["--set=Mesh.fsdp=2", "--set=Mesh.tensor=2", "--set=Train.max_length=160"]
    output = script("new_architecture.py", f"--model={model}", f"--out={run}", *SHORT, *mesh, devices=8)
    assert "a row of its own" not in output

    xflax("export", run, f"--out={tmp_path}/exported")
    theirs, report = transformers.AlbertForSequenceClassification.from_pretrained(
        tmp_path / "exported", output_loading_info=True
    )
    assert not any(report.values())
    texts = [line.split("\t")[1] for line in (ROOT / "configs/samples/quickstart/test-en.tsv").read_text().splitlines()]
    logits = theirs.eval()(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    expected = [theirs.config.id2label[number] for number in logits.argmax(-1).tolist()]
    assert lines(run / "predictions/quickstart/test-en.tsv") == expected and len(set(expected)) > 1
    xflax("predict", run, *texts, f"--out={tmp_path}/answers.txt")
    assert lines(tmp_path / "answers.txt") == expected
    assert resumed(xflax, run, "quickstart", devices=8) == files_in(run / "predictions/quickstart")

    retrieval = [
        f"--config={run}/config.gin",
        "--set=Run.tasks=['tatoeba']",
        f"--data={invented_data}",
        "--languages=de",
    ]
    xflax("run", *retrieval, f"--out={tmp_path}/pairs", devices=4)
    assert results_of(tmp_path / "pairs")["tasks"]["tatoeba"]["languages"]["de"]["layer"] == 2
    assert "'albert' is not one of" in xflax(
        "run", "--config=configs/quickstart.gin", f"--model={model}", f"--out={tmp_path}/no", status=2
    )


def test_a_new_benchmark(script, xflax, tiny_model, tmp_path):
    run, other = tmp_path / "run", tmp_path / "other"
    script("new_benchmark.py", f"--model={tiny_model()}", f"--out={run}", *SHORT)
    scores = results_of(run)["scores"]
    sides = (lines(run / side / "topic/test-de.tsv") for side in ("labels", "predictions"))
    assert scores["topic"]["macro_f1"]["de"] == pytest.approx(100 * sklearn.metrics.f1_score(*sides, average="macro"))
    assert scores["everyday"] == pytest.approx((scores["topic"]["avg_metric"] + scores["outdoors"]["avg_metric"]) / 2)
    folders = f"--predictions={run}/predictions", f"--labels={run}/labels"
    assert json.loads(xflax("score", *folders, f"--import={tmp_path}/mine/new_benchmark.py", "--json")) == scores
    assert xflax("predict", run, "the cat", "--task=outdoors").split()[-1] in ("yes", "no")

    again = ["run", f"--config={run}/config.gin", f"--out={other}", "--set=Train.seed=1", "--set=Mesh.fsdp=2"]
    for host in two_hosts(again, tmp_path / "host"):
        host.ends(0)
    data = shutil.copytree(ROOT / "configs/samples/quickstart", tmp_path / "cut")
    write(data / "test-de.tsv", "".join((data / "test-de.tsv").read_text().splitlines(True)[:30]))
    xflax("run", f"--config={run}/config.gin", f"--data={data}", f"--out={tmp_path}/short", "--parallel=2")
    assert "everyday" not in (short := results_of(tmp_path / "short")["scores"])
    assert "not Everyday's whole files: test de has 30 examples, not 40" in short["topic"]["partial_reasons"][0]

    exact = json.loads(xflax("compare", run, other, "--json", f"--import={tmp_path}/mine/new_benchmark.py"))
    forbid_imports(tmp_path)
    stored = json.loads(xflax("compare", run, other, "--json"))
    assert [one["path"] for one in stored["differences"]] == [one["path"] for one in exact["differences"]]
    for ours, theirs in zip(stored["differences"], exact["differences"], strict=True):
        if ours["path"][0] == "outdoors":
            assert (ours["p"], ours["interval"]) == (theirs["p"], pytest.approx(theirs["interval"]))
    assert stored["differences"][-1]["path"] == ["everyday"]
    assert "everyday" in xflax("report", run, other, "--format=text")
    assert "has 40 items in A and 30 in B" in xflax("compare", run, tmp_path / "short", status=2)


def test_a_gin_ablation_with_ones_own_module_and_lion_on_a_sharded_mesh(script, xflax, tiny_model, tmp_path):
    sweep = tmp_path / "sweep"
    shorter = ["--set=Train.epochs=3", "--set=Train.checkpoint_every=16"]
    assert "a row of its own" not in script(
        "own_module.py", f"--model={tiny_model()}", f"--out={sweep}", *shorter, devices=4
    )
    run = sweep / "variant=lion"
    assert results_of(run)["devices"]["mesh"] == {"data": 1, "fsdp": 4, "tensor": 1}
    recorded = ["import own_module", "Model.module = @own_module.Net", "own_module.Net.width = 32"]
    recorded += ["Train.optimizer = @optax.lion", "optax.lion.b2 = 0.98", "Train.warmup_share = 0.1"]
    assert set(recorded) < set((run / "config.gin").read_text().splitlines())
    assert "lion" not in (sweep / "variant=adamw/config.gin").read_text()
    losses = json.loads((run / "details/quickstart.json").read_text())["curves"][""]["loss"]
    assert np.mean([loss for _, loss in losses[-6:]]) < np.mean([loss for _, loss in losses[:6]])

    assert resumed(xflax, run, "quickstart", devices=4) == files_in(run / "predictions/quickstart")
    assert files_in(run / "checkpoints/quickstart/model") == files_in(sweep / "copy/checkpoints/quickstart/model")
    texts = [line.split("\t")[1] for line in (ROOT / "configs/samples/quickstart/test-en.tsv").read_text().splitlines()]
    xflax("predict", run, *texts, f"--out={tmp_path}/answers.txt")
    assert lines(tmp_path / "answers.txt") == lines(run / "predictions/quickstart/test-en.tsv")
    forbid_imports(tmp_path)
    assert "Train.optimizer is None in A and '@optax.lion' in B" in xflax("compare", sweep / "variant=adamw", run)
    assert "lion" in xflax("report", sweep, "--format=text")
    assert "Transformers has no such model" in xflax("export", run, f"--out={tmp_path}/exported")
