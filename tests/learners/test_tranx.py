import json
import random
import shutil
from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch

from tests.learners.tranx_oracle import Oracle
from xflax import config
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.python_code import parse_code
from xflax.learners.code.slots import find_slots
from xflax.learners.code.tranx import Tranx
from xflax.models import params
from xflax.models.tranx.search import Hypothesis
from xflax.models.tranx.transitions import derive
from xflax.models.tranx.vocabulary import split_words
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits

# Between them: tokens that can only be written, only be copied (from two places), or both.
PAIRS = {
    "sort list x": "sorted(x, key=x.list)",
    "print rare and rare in list x": "print('rare', x[1])",
    "print sorted x": "print(sorted(x), key=1)",
    "": "x.list = 1",
}
EXPERIMENT = config.Experiment(
    task="conala",
    model=config.Model(name=config.NO_MODEL),
    train=config.Train(max_length=8),
    generate=config.Generate(system="tranx", beam_size=4, max_length=24),
    tranx=config.Tranx(
        embedding_width=6, hidden_width=8, field_width=4, parent_production_width=3, field_type_width=2, min_count=2
    ),
)


def examples_of(pairs):
    return [TextExample(intent, "en", intent, label=code) for intent, code in pairs.items()]


def one_device():
    return Layout(devices=jax.devices()[:1])


def random_weights(system, seed, scale=0.7):
    generator = np.random.default_rng(seed)
    return {name: scale * generator.standard_normal(shape.shape, np.float32) for name, shape in system.shapes.items()}


def placed(system, weights):
    return {name: system.layout.place_weight(weight) for name, weight in weights.items()}


def talkative_weights(system, seed, scale=0.7):
    """Left to chance, lists would close at once."""
    weights = random_weights(system, seed, scale)
    weights["action_bias"][0] -= 2
    return weights


def loss_and_gradients(system, weights, shape=(8, (8, 24)), key=None):
    pairs = system.encode(examples_of(PAIRS), Counter())
    batch = system.layout.place_batch(pairs.assemble([[row] for row in range(len(pairs))], *shape))
    differentiate = jax.value_and_grad(lambda w, b: system.loss(params.merge(system.graph, w), b, key), has_aux=True)
    return jax.jit(differentiate)(placed(system, weights), batch)


def open_tranx(experiment, layout, precision, corpus):
    experiment = replace(experiment, model=replace(experiment.model, precision=precision))
    return Tranx(TASKS["conala"], experiment, layout, Splits(train={"en": corpus}))


@pytest.fixture(scope="module")
def system():
    return open_tranx(EXPERIMENT, one_device(), "float32", examples_of(PAIRS))


@pytest.fixture(scope="module")
def on_mesh():
    sizes = config.Mesh(fsdp=2, tensor=2) if jax.device_count() == 8 else None
    return open_tranx(EXPERIMENT, Layout(sizes), "float32", examples_of(PAIRS))


def test_loss_and_gradients_on_a_mesh_equal_pytorchs_with_no_padding(on_mesh):
    weights, vocabulary = random_weights(on_mesh, 0), on_mesh.vocabulary
    assert "rare" not in vocabulary.tokens and {"sorted", "key"} <= set(vocabulary.tokens)
    tensors = {name: torch.tensor(weight, requires_grad=True) for name, weight in weights.items()}
    expected = -sum(
        Oracle(vocabulary, tensors, split_words(intent)).log_probability(
            step.action for step in derive(vocabulary.grammar, parse_code(code))
        )
        for intent, code in PAIRS.items()
    )
    expected.backward()
    (total, weight), gradients = loss_and_gradients(on_mesh, weights)
    assert weight == len(PAIRS)
    np.testing.assert_allclose(total, expected.item(), rtol=1e-5)
    for name, gradient in gradients.items():
        assert np.abs(gradient).max() > 0, name
        np.testing.assert_allclose(gradient, tensors[name].grad, rtol=1e-3, atol=2e-4, err_msg=name)


def test_bfloat16_is_near_float32_and_dropout_is_not(system):
    weights, batch = random_weights(system, 0, 0.3), system.encode(examples_of(PAIRS), Counter())
    batch = batch.assemble([[0], [1]], 2, (8, 24))

    def loss(system, key=None):
        return jax.jit(lambda w: system.loss(params.merge(system.graph, w), batch, key)[0])(weights)

    exact, rough = loss(system), open_tranx(EXPERIMENT, system.layout, "bfloat16", examples_of(PAIRS))
    assert 0 < abs(loss(rough) - exact) < 0.05 < abs(loss(system, jax.random.key(0)) - exact)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_equals_a_plain_one(system, seed):
    weights, intents = talkative_weights(system, seed), [split_words(intent) for intent in PAIRS]
    weights["gate_bias"][1] += 3
    tensors = {name: torch.tensor(weight) for name, weight in weights.items()}
    for words, hypotheses in zip(intents, system.hypotheses(placed(system, weights), intents), strict=True):
        found, expected = list(hypotheses), Oracle(system.vocabulary, tensors, words).search(4, 24)
        scores = {tuple(hypothesis.actions): hypothesis.log_probability for hypothesis in found}
        assert scores == pytest.approx({tuple(actions): score for actions, score in expected}, abs=1e-3)
        ranks = [(was_cut, -score / len(actions)) for actions, score, was_cut in found]
        assert ranks == sorted(ranks)


def test_every_output_of_random_weights_parses(system):
    generator, changes, outputs = random.Random(0), Counter(), set()
    pieces = ["if", "None", "_", "1.5", "007", "list", "`a b`", "`class`", "'\\'", "猫", "ｉｆ", "{", "\0", "\ud800"]
    for seed in range(30):
        intents = [" ".join(generator.choices(pieces, k=count)) for count in range(12)]
        weights = placed(system, talkative_weights(system, seed, generator.choice([0.1, 1, 30])))
        predictions = system.write(weights, intents, changes, "")
        assert len(predictions) == len(intents) and all(parse_code(code).body for code in predictions)
        outputs.update(predictions)
    assert len(outputs) > 100
    assert set(changes) == {"intents cut to 8 words", "outputs closed early to fit 24 actions"}


def test_a_hypothesis_that_cannot_be_printed_gives_way(system, monkeypatch):
    grammar, changes = system.vocabulary.grammar, Counter()
    good = [step.action for step in derive(grammar, parse_code("f(var_0)"))]
    bad = ["if" if action == "f" else action for action in good]
    found = [[Hypothesis(bad, 0, False), Hypothesis(good, -1, False)], [Hypothesis(bad, 0, False)]]
    monkeypatch.setattr(system, "hypotheses", lambda *_: map(iter, found))
    assert system.write({}, ["use `año`", ""], changes, "") == ["f(año)", "pass"]
    assert changes == {"outputs that are `pass` because Python can print no hypothesis": 1}


def test_a_mesh_predicts_what_one_device_does(system, on_mesh):
    weights, intents = talkative_weights(system, 1, 1.5), [f"{intent} w{n}" for n in range(18) for intent in PAIRS]
    alone, spread = (each.write(placed(each, weights), intents, Counter(), "") for each in (system, on_mesh))
    assert alone == spread and len(set(alone)) > 2
    assert system.write(weights, [], Counter(), "") == []


def test_damaged_weights_are_reported(system):
    with pytest.raises(UserError, match="NaN"):
        system.write(placed(system, random_weights(system, 0, np.nan)), ["x"], Counter(), "")


def test_what_cannot_be_used_is_counted(system):
    unusable, changes = {"old": "print 1", "long": "a" + " + a" * 20}, Counter()
    with pytest.raises(UserError, match=r"none of the 2 training pairs .*does not parse: 1"):
        system.encode(examples_of(unusable), Counter())
    assert len(system.encode(examples_of(unusable | {"a " * 9: "a"}), changes)) == 1
    assert changes == {
        "pairs left out because their code does not parse": 1,
        "pairs left out because their code takes over 24 actions": 1,
        "intents cut to 8 words": 1,
    }


def test_words():
    words = split_words(find_slots("Round `Df`.x to 2.5 año, 画像をos.path").intent)
    assert words == ["round", "var_0", ".", "x", "to", "2.5", "año", ",", "画", "像", "を", "os", ".", "path"]


def open_saved(folder):
    experiment = replace(EXPERIMENT, model=config.Model(name=str(folder)), tranx=config.Tranx())
    return open_tranx(experiment, one_device(), "float32", [])


@pytest.fixture(scope="module")
def saved(system, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tranx")
    system.save(folder, random_weights(system, 0))
    return folder


def test_a_saved_model_keeps_its_grammar_vocabulary_and_widths(system, saved, monkeypatch):
    monkeypatch.setattr("xflax.learners.code.tranx.PYTHON", "module = Module()")
    loaded = open_saved(saved)
    assert (loaded.widths, loaded.vocabulary) == (system.widths, system.vocabulary)
    for weights in (loaded.load(), system.load(saved)):
        np.testing.assert_equal(jax.device_get(weights), random_weights(system, 0))
    with pytest.raises(UserError, match="another vocabulary or grammar"):
        open_tranx(EXPERIMENT, one_device(), "float32", []).load(saved)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config.json", {"model_type": "bert"}, "not a TranX model"),
        ("config.json", {"format": 2}, "has format 2"),
        ("config.json", {"grammar": ["module = Module(stmt* body)"]}, "does not define stmt"),
        ("config.json", {"grammar": ["module = Module:literal_eval()"]}, "no part of a syntax tree"),
        ("config.json", {"widths": {}}, "damaged"),
        ("vocabulary.json", {"tokens": [1]}, "damaged"),
        ("vocabulary.json", {"words": []}, "encoder/words has shape"),
    ],
)
def test_a_damaged_folder_is_refused(saved, tmp_path, name, change, message):
    path = shutil.copytree(saved, tmp_path / "model") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        open_saved(path.parent).load()


def test_label_smoothing_is_refused():
    with pytest.raises(UserError, match="label_smoothing"):
        open_tranx(replace(EXPERIMENT, generate=config.Generate(label_smoothing=0.1)), one_device(), "float32", [])
