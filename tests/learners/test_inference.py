"""Predictions beside plain PyTorch and numpy versions."""

import json
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers

from tests import oracles
from tests.helpers import launch_arguments, results_of
from xflax import launch
from xflax.config import Experiment, Model, Retrieval, Span, Train
from xflax.formats.examples import TextExample
from xflax.inference.neighbours import nearest
from xflax.learners.encoder.learner import EncoderLearner
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS, open_folder


def learner_for(task, model, **sections):
    sections.setdefault("train", Train(max_length=48))
    experiment = Experiment(task=task, model=Model(name=str(model)), **sections)
    return EncoderLearner(TASKS[task], experiment, Layout(devices=jax.devices()[:1]))


def read(task, root, split, language):
    return TASKS[task].read(open_folder(TASKS[task], root), split, language)


def predict(learner, examples):
    return learner.decode(learner.load(), examples, learner.encode(examples), "")


def pytorch_answers(name, questions, *windows):
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return {q.id: oracles.pytorch_answer(model, tokenizer, q.question, q.context, *windows) for q in questions}


@pytest.mark.parametrize("batch_tokens", [48, 1000])
def test_answers_equal_pytorchs_at_any_batch_size(tiny_model, invented_data, batch_tokens):
    folder, questions = tiny_model("bert", "span"), read("xquad", invented_data, "train", "en")
    train, span = Train(max_length=48, eval_batch_tokens=batch_tokens), Span(max_question_length=16, window_step=16)
    assert predict(learner_for("xquad", folder, train=train, span=span), questions) == pytorch_answers(
        folder, questions, 48, 16
    )


@pytest.mark.hub
def test_a_real_squad_model_answers_as_in_pytorch(shared):
    name = "distilbert/distilbert-base-cased-distilled-squad"
    questions = read("xquad", shared / "data/xtreme/raw", "test", "en")
    questions = [*questions[::100], max(questions, key=lambda question: len(question.context))]
    assert predict(learner_for("xquad", name, train=Train(max_length=384)), questions) == pytorch_answers(
        name, questions
    )


def test_no_language_compiles_again(tiny_model, invented_data):
    learner = learner_for("panx", tiny_model("xlm"))
    weights = learner.load()
    for split, language in (("train", "en"), ("test", "de"), ("test", "yo")):
        sentences = read("panx", invented_data, split, language)
        assert len(learner.decode(weights, sentences, learner.encode(sentences), "")) == len(sentences)
    assert learner.predictor.apply._cache_size() == 1


def test_bfloat16_computes_on_float32_weights_and_stays_close(tiny_model, invented_data):
    learner, sentences = learner_for("udpos", tiny_model()), read("udpos", invented_data, "train", "en")
    experiment = replace(learner.experiment, model=replace(learner.experiment.model, precision="bfloat16"))
    narrow = EncoderLearner(learner.task, experiment, learner.layout)
    weights, sequences = narrow.load(), narrow.encode(sentences).sequences
    assert {str(weight.dtype) for weight in weights.values()} == {"float32"}
    exact, rounded = (each.predictor(weights, sequences)["logits"].sum(-1) for each in (learner, narrow))
    assert 1e-5 < np.abs(exact - rounded).max() < 0.05


def test_vectors_are_each_layers_mean_with_special_tokens(tiny_model):
    learner = learner_for(
        "tatoeba", tiny_model(), train=Train(max_length=160), retrieval=Retrieval(layer=1, all_layers=True)
    )
    sentences = ["the cat", "Anna eats fish " * 45, "the cat", *["a"] * 3, "北京"]
    encoded = learner.encode([TextExample("", "en", sentence) for sentence in sentences])
    assert len(encoded.sequences) == 4
    vectors = learner.decode(learner.load(), sentences, encoded, "")
    model = transformers.AutoModel.from_pretrained(tiny_model()).eval()
    for sentence, found in zip(sentences, vectors, strict=True):
        states = model(
            **learner.tokenizer.backend(sentence, return_tensors="pt"), output_hidden_states=True
        ).hidden_states
        means = torch.nn.functional.normalize(torch.cat([states[layer].mean(1) for layer in (1, 0, 2)]))
        np.testing.assert_allclose(found, means.detach(), atol=1e-5)


def test_bucc_mines_test_afresh_with_devs_threshold_and_equals_brute_force(tiny_model, invented_data):
    learner = learner_for("bucc2018", tiny_model())
    dev, test = (read("bucc2018", invented_data, split, "de") for split in ("dev", "test"))
    dev = replace(dev, english=dev.english | {"en-again": dev.english[dev.label[0][1]]})
    learner.splits.dev["de"], weights = dev, learner.load()
    on_dev = learner.predict(weights, dev)
    sides = (
        [TextExample("", "de", text) for text in dict.fromkeys(side.values())] for side in (dev.foreign, dev.english)
    )
    vectors = [learner.decode(weights, side, learner.encode(side))[:, 0] for side in sides]
    assert {tuple(pair.split()) for pair in on_dev.values} == oracles.brute_force_mining(
        dev.foreign, dev.english, *vectors, dev.label
    )
    assert on_dev.changes == {"candidate pairs discarded because a sentence has several ids": 1}
    on_test = learner.predict(weights, test)
    assert on_test.details["threshold"] == on_dev.details["threshold"]
    assert learner.predict(weights, replace(test, label=None)).values == (pairs := on_test.values)
    assert len({tuple(pair.split()) for pair in pairs} & set(test.label)) >= 5


@pytest.mark.parametrize(("keys", "k", "devices"), [(3, 4, 1), (100, 4, 1), (101, 1, 8), (333, 4, 8)])
def test_neighbours_are_exact_and_ties_go_to_the_first(keys, k, devices):
    rng = np.random.default_rng(keys)
    # Small whole numbers multiply exactly, and tie often.
    queries, keys = (rng.integers(-3, 4, (count, 6)).astype(np.float32) for count in (37, keys))
    similarities, numbers = nearest(queries, keys, k, Layout(devices=jax.devices()[:devices]), block=16)
    expected = np.argsort(-queries @ keys.T, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(numbers, expected)
    np.testing.assert_array_equal(similarities, np.take_along_axis(queries @ keys.T, expected, 1))


def test_every_layer_is_scored_on_request(tiny_model, invented_data, tmp_path, capsys):
    settings = ["--languages=de", "--limit=8", "Retrieval.all_layers=True"]
    assert launch.main(launch_arguments("tatoeba", tiny_model(), invented_data, tmp_path, *settings)) == 0
    results = results_of(tmp_path)
    by_layer = results["tasks"]["tatoeba"]["languages"]["de"]["scores_by_layer"]
    assert list(by_layer) == ["0", "1", "2"]
    assert by_layer["1"] == results["scores"]["tatoeba"]["accuracy"]["de"]
    assert "tatoeba by layer" in capsys.readouterr().out
    # A limited folder is still in the leaderboard's form: bare line numbers of its own sentences.
    assert sorted((tmp_path / "labels/tatoeba/test-de.tsv").read_text().split()) == list("01234567")


@pytest.mark.hub
def test_mbert_on_real_tatoeba(shared):
    learner = learner_for("tatoeba", "google-bert/bert-base-multilingual-cased", train=Train(max_length=512))
    bitext = read("tatoeba", shared / "data/xtreme/raw", "test", "sw")
    predictions = learner.predict(learner.load(), bitext).values
    scorer = learner.task.scorer
    expected = json.loads((shared / "reference/tatoeba_mbert.json").read_text())["accuracy"]["sw"]
    assert scorer.score(predictions, scorer.gold(bitext), "sw")["accuracy"] == pytest.approx(expected, abs=0.5)
