"""The public API, and the examples that show it."""

import ast
import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import xflax
from tests.helpers import ROOT, files_in, launch_arguments, results_of, write
from tests.invented_data import UPOS, XNLI_CUES
from tests.tiny_models import AUTO_CLASSES
from xflax import cli
from xflax.config import Span, Train
from xflax.tasks.registry import TASKS

IMPORTS = """
import json, logging, os, sys, warnings
import xflax
light = not {"jax", "numpy", "tensorflow"} & set(sys.modules)
import jax, flax.nnx, numpy, requests  # The last adds filters for its own warnings.

def state():
    root, ours = logging.getLogger(), logging.getLogger("xflax")
    loggers = [root.level, root.handlers[:], ours.level, ours.handlers[:], ours.propagate]
    return [dict(os.environ), sys.path[:], warnings.filters[:], loggers, dict(jax.config.values), numpy.geterr()]

before = state()
from xflax import *
import xflax.config, xflax.metrics
same = [old == new for old, new in zip(before, state())]
has_devices = jax._src.xla_bridge.backends_are_initialized()
sys.modules["tensorflow"] = sys.modules["torch"] = None
batches = TrainingBatches("quickstart", tokenizer=sys.argv[1], data="configs/samples", packed=True)
print(json.dumps([light, same, has_devices, len(list(batches))]))
"""
pytestmark = pytest.mark.usefixtures("own_code")


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_importing_changes_nothing_and_batches_need_no_tensorflow(tiny_model):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", IMPORTS, tiny_model()], capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout) == [True, [True] * 6, False, 12]


def test_the_loaded_encoder_gives_pytorchs_similarities(example, tiny_model):
    lines = [line.split("  ") for line in example("load_encoder.py", "--model", tiny_model()).splitlines()]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    model = transformers.AutoModel.from_pretrained(tiny_model())
    vectors = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for _, text in lines]
    expected = [torch.cosine_similarity(vectors[0], vector, dim=0).item() for vector in vectors]
    assert [float(value) for value, _ in lines] == pytest.approx(expected, abs=1e-4)


def test_a_loop_of_ones_own_learns(example, tiny_model, invented_data):
    options = ["--model", tiny_model(), "--task=udpos", "--data", invented_data, "--learning-rate=0.02", "--steps=12"]
    losses = [float(line.split()[-1]) for line in example("own_loop.py", *options).splitlines()]
    assert len(losses) == 12 and losses[-1] < losses[0] / 2


def test_a_model_of_ones_own_is_scored_in_every_language(example, tiny_model, invented_data):
    options = ["--tokenizer", tiny_model(), "--task=panx", "--data", invented_data, "--steps=30"]
    scores = json.loads(example("evaluate_own_model.py", *options))
    assert len(scores["f1"]) == 40 and scores["avg_f1"] == 100


def test_a_new_task_runs(example, tiny_model, tmp_path):
    model = tiny_model("bert", "sequence", ("no", "yes"))
    accuracy = ast.literal_eval(example("add_task.py", "--model", model, "--out", tmp_path, "--steps=0"))
    gold, predicted = (
        (tmp_path / f"{side}/about_food/test-de.tsv").read_text().split() for side in ("labels", "predictions")
    )
    assert (list(accuracy), gold.count("yes")) == (["en", "de", "es"], 10)
    assert accuracy["de"] == pytest.approx(100 * np.mean(np.array(gold) == predicted))


@pytest.mark.parametrize("task", ["xnli", "udpos", "xquad"])
def test_packed_and_padded_batches_hold_the_same_examples(task, tiny_model, invented_data):
    train, span = Train(steps=5, batch_size=7, max_length=48), Span(max_question_length=16, window_step=16)

    def examples(packed):
        batches = xflax.TrainingBatches(
            task, tokenizer=tiny_model(), data=invented_data, train=train, span=span, packed=packed
        )
        return [
            sorted(
                [batch[name][row][ids == segment].tolist() for name in sorted(batch) if name != "segment_ids"]
                for row, ids in enumerate(batch["segment_ids"])
                for segment in range(1, ids.max() + 1)
            )
            for batch in batches
        ]

    assert examples(True) == examples(False) and [len(step) for step in examples(True)] == [7] * 5


@pytest.mark.parametrize(("task", "head"), [("xnli", "sequence"), ("xquad", "span")])
def test_a_pytorch_models_logits_give_the_predictions_of_a_run(task, head, tiny_model, invented_data, tmp_path):
    labels = TASKS[task].labels
    folder = tiny_model("bert", head, labels)
    model = AUTO_CLASSES[head].from_pretrained(folder)

    @torch.no_grad()
    def logits(batch):
        ids, mask, types = (torch.tensor(batch[name]).long() for name in ("input_ids", "segment_ids", "type_ids"))
        output = model(ids, attention_mask=mask, token_type_ids=types)
        return output.logits if labels else torch.stack([output.start_logits, output.end_logits], -1)

    span = Span(max_question_length=16, window_step=16)
    predict = xflax.logits_predictor(logits, tokenizer=folder, labels=labels, max_length=48, batch_size=5, span=span)
    scores = xflax.evaluate(task, predict, data=invented_data, languages=["de"], out=tmp_path / "own")
    settings = launch_arguments(task, folder, invented_data, tmp_path / "run", "Train.steps=0", "--languages=de")
    assert cli.main(["run", *settings]) == 0
    assert files_in(tmp_path / "own/predictions") == files_in(tmp_path / "run/predictions")
    assert scores["avg_metric"] == results_of(tmp_path / "run")["scores"][task]["avg_metric"]


def test_evaluate_hides_the_labels_and_scores_a_perfect_model_100(invented_data):
    def classify(examples):
        assert not any(example.label for example in examples)
        return [XNLI_CUES[example.second] for example in examples]

    assert xflax.evaluate("xnli", classify, data=invented_data)["avg_accuracy"] == 100
    tag = lambda examples: [[UPOS[word] for word in example.words] for example in examples]  # noqa: E731
    scores = xflax.evaluate("udpos", tag, data=invented_data, languages=["de"], limit=3)
    assert scores["token_accuracy"] == {"de": 100} and scores["partial"]
    assert scores["intervals"]["token_accuracy"]["de"][1] == pytest.approx(100)


def test_bucc_is_mined_from_ones_own_vectors_as_from_a_runs(tiny_model, invented_data, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model())
    model = transformers.AutoModel.from_pretrained(tiny_model())

    @torch.no_grad()
    def embed(examples):
        return [model(**tokenizer(e.text, return_tensors="pt")).last_hidden_state[0].mean(0).numpy() for e in examples]

    xflax.evaluate("bucc2018", embed, data=invented_data, languages=["de"], out=tmp_path / "own")
    settings = ["Retrieval.layer=2", "--languages=de"]
    assert (
        cli.main(["run", *launch_arguments("bucc2018", tiny_model(), invented_data, tmp_path / "run", *settings)]) == 0
    )
    own, run = (
        set((tmp_path / side / "predictions/bucc2018/test-de.tsv").read_text().splitlines()) for side in ("own", "run")
    )
    assert own == run != set()


def test_vectors_are_compared_by_cosine(tmp_path):
    write(tmp_path / "test-de.csv", "de,en\neins,one\nzwei,two\ndrei,three\n")
    vectors = {"eins": [1, 0], "one": [1, 0.1], "zwei": [90, 90], "two": [1, 1], "drei": [0, 1], "three": [1, -1]}
    scores = xflax.evaluate("custom_retrieve", lambda part: [vectors[e.text] for e in part], data=tmp_path)
    assert scores["accuracy"] == {"de": pytest.approx(200 / 3)}


@pytest.mark.parametrize(
    ("task", "predict", "message"),
    [
        ("xnli", lambda examples: ["neutral"], "1 predictions for 12 examples"),
        ("xnli", lambda examples: np.zeros(len(examples), int), "is not one of contradiction"),
        ("udpos", lambda examples: [["NOUN"]] * len(examples), "needs a tag for each"),
        ("xquad", lambda examples: {example.id: "" for example in examples}, "not a dict"),
        ("tatoeba", lambda examples: [np.full(2, np.nan)] * len(examples), "finite numbers"),
    ],
)
def test_predictions_that_would_give_a_wrong_score_are_refused(task, predict, message, invented_data):
    with pytest.raises(xflax.UserError, match=message):
        xflax.evaluate(task, predict, data=invented_data, languages=["de"])


@pytest.mark.parametrize(
    ("name", "family", "item", "message"),
    [
        ("xnli", "classify", None, "cannot name a new task"),
        ("mine", "tag", xflax.TextExample("0", "en", "a"), "not a TaggedSentence"),
        ("mine", "classify", xflax.TextExample("0", "en", "a", label=1), "Labels are strings"),
        ("mine", "tag", xflax.TaggedSentence("0", "en", ("a", "b"), ("O",)), "2 words, but 1 tags"),
    ],
)
def test_a_faulty_new_task_is_refused(name, family, item, message, tmp_path):
    with pytest.raises(xflax.UserError, match=message):
        xflax.register_task(name, family, lambda folder, split, language: [item], languages=["en"])
        xflax.evaluate(name, list, data=tmp_path)
