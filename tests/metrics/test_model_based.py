"""Tiny random models, packed and sharded, against PyTorch on one example at a time."""

import shutil

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.metrics import tiny_checkpoints
from tests.metrics.checks import assert_same
from xflax import files
from xflax.errors import UserError
from xflax.metrics import MetricWarning, load
from xflax.metrics.neural import bertscore
from xflax.metrics.neural.perplexity import LastStates

pytestmark = pytest.mark.filterwarnings("ignore::xflax.metrics.MetricWarning")

SOURCES = ["北京是中国的首都。", "who eats fish", "no", "no"]
PREDICTIONS = ["The cat eats fish.", "Anna sees the big red dog in Paris " * 4 + "maybe", "yes", "a Zebra é"]
REFERENCES = ["the dog eats the fish", "Anna sees Paris and then some other places", "yes", "who?"]
TEXTS = {"predictions": PREDICTIONS, "references": REFERENCES}
SHARDED = {"fsdp": 2, "tensor": 2} if jax.device_count() % 4 == 0 else None


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return folder, *tiny_checkpoints.save_gpt2(folder)


def test_perplexity(gpt2):
    folder, model, tokenizer = gpt2
    metric = load("perplexity")
    for start, max_length, mesh in ((True, None, None), (False, 9, None), (True, 9, SHARDED)):
        rows = [torch.tensor([([256] * start + tokenizer.encode(text))[:max_length]]) for text in PREDICTIONS]
        expected = [model(row, labels=row).loss.exp().item() for row in rows]
        options = {"add_start_token": start, "max_length": max_length, "mesh": mesh, "batch_size": 1}
        found = metric.compute(input_texts=PREDICTIONS, model_id=folder, **options)
        assert_same(found, {"perplexities": expected, "mean_perplexity": np.mean(expected)}, 1e-4)
    with pytest.warns(MetricWarning, match="1 of 2 texts were cut to 9"):
        metric.compute(predictions=["a", "a" * 300], model_id=folder, **options)
    for text, message in (("a", "add_start_token=True"), ("a" * 201, "Set max_length")):
        with pytest.raises(UserError, match=rf"predictions\[1\].*{message}"):
            metric.compute(predictions=["ab", text], model_id=folder, add_start_token=False, mesh=SHARDED)


def test_mauve_refuses_an_empty_text():
    with pytest.raises(UserError, match=r"predictions\[1\] is empty.*skip_empty=True"):
        load("mauve").compute(predictions=["a", ""], references=["a", "b"])


def test_mauve_embeds_the_last_token(gpt2):
    folder, model, tokenizer = gpt2
    expected = [model.transformer(torch.tensor([tokenizer.encode(text)[:20]]))[0][0, -1] for text in PREDICTIONS]
    found = LastStates(None)(PREDICTIONS, featurize_model_name=str(folder), max_text_length=20, mesh=None)
    np.testing.assert_allclose(found, np.stack(expected), atol=2e-5)


@pytest.mark.parametrize(
    ("seed", "count", "buckets", "expected"),
    [(1, 200, "auto", 0.7413600299014087), (3, 700, 2, 0.8015214008880853), (5, 30, 20, 0.17387849663143756)],
)
def test_mauve_finds_faiss_clusters_even_where_they_overlap(seed, count, buckets, expected):
    """Recorded from mauve-text 0.4.0 with FAISS 1.16.1."""
    rng = np.random.default_rng(seed)
    p, q = rng.normal(size=(count, 16)), rng.normal(0.3, size=(count, 16))
    assert_same(load("mauve").compute(p_features=p, q_features=q, num_buckets=buckets).mauve, expected)


def test_mauve_of_a_set_with_itself_is_one():
    features = np.random.default_rng(0).normal(size=(600, 8))
    same = load("mauve").compute(p_features=features, q_features=features, num_buckets=2)
    assert_same([same.mauve, same.frontier_integral], [1, 0])
    assert load("mauve").compute(p_features=features[:50] + 5, q_features=features).mauve < 0.2
    assert load("mauve").compute(p_features=np.ones((9, 2)), q_features=np.ones((9, 2))).mauve == pytest.approx(1)


@pytest.mark.parametrize("architecture", ["roberta", "xlm"])
def test_bertscore_at_every_layer(tiny_model, architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(bertscore, "_VALUES_AT_ONCE", 10_000)
    folder = tiny_model(architecture)
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )

    def states(text):
        ids = torch.tensor([tokenizer.encode(f" {text}" if architecture == "roberta" else text)])
        return torch.nn.functional.normalize(torch.cat(model(ids, output_hidden_states=True).hidden_states), dim=-1)

    with torch.no_grad():
        similar = [states(one) @ states(other).mT for one, other in zip(PREDICTIONS, REFERENCES, strict=True)]
    precision, recall = (np.stack([s.amax(axis)[:, 1:-1].mean(1) for s in similar], 1) for axis in (2, 1))
    metric = load("bertscore")
    found = metric.compute(**TEXTS, model_type=folder, all_layers=True, mesh=SHARDED)
    assert_same([found["precision"], found["recall"]], [precision, recall], 1e-4)

    (tmp_path / "baseline").write_text("LAYER,P,R,F\n0,0,0,0\n1,0.1,0.2,0.3\n")
    options = {
        "model_type": folder,
        "rescale_with_baseline": True,
        "baseline_path": tmp_path / "baseline",
        "mesh": SHARDED,
    }
    assert_same(metric.compute(**TEXTS, num_layers=1, **options)["recall"], (recall[1] - 0.2) / 0.8, 1e-4)
    for layer, message in ((2, "no row for layer 2"), (3, "only 2 layers"), (None, "Set num_layers")):
        with pytest.raises(UserError, match=message):
            metric.compute(**TEXTS, num_layers=layer, **options)


def test_bertscore_builds_its_idf_for_each_call(tiny_model):
    metric, options = load("bertscore"), {"model_type": tiny_model("bert"), "num_layers": 1, "idf": True}
    first = metric.compute(**TEXTS, **options)
    other = {"predictions": PREDICTIONS[:2], "references": [REFERENCES[0], "the fish"]}
    assert metric.compute(**other, **options)["recall"][0] != pytest.approx(first["recall"][0])
    assert metric.compute(**TEXTS, **options) == first
    with pytest.raises(UserError, match="truncate=True"):
        metric.compute(predictions=["the fish " * 999], references=["the fish"], **options)


def test_frugalscore(tiny_model):
    folder = tiny_model("bert", "sequence", ["LABEL_0"])
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(PREDICTIONS, REFERENCES, max_length=24, truncation=True, padding=True, return_tensors="pt")
    with pytest.raises(UserError, match=r"1 of 4 pairs are longer than 24.*truncate=True"):
        load("frugalscore", folder).compute(**TEXTS, max_length=24)
    with pytest.warns(MetricWarning, match="1 of 4 pairs were cut"):
        found = load("frugalscore", folder).compute(**TEXTS, max_length=24, truncate=True, mesh=SHARDED)
    assert found["scores"] == pytest.approx(model(**batch).logits[:, 0].tolist(), abs=1e-5)
    with pytest.raises(UserError, match="not a FrugalScore model"):
        load("frugalscore", tiny_model("bert")).compute(**TEXTS)


@pytest.mark.parametrize("name", ["bleurt-base-128", "BLEURT-20"])
def test_bleurt(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XFLAX_OFFLINE", "1")
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    model, encode = tiny_checkpoints.save_bleurt(tmp_path / name, PREDICTIONS + REFERENCES, rembert=name.isupper())
    expected = []
    for prediction, reference in zip(PREDICTIONS, REFERENCES, strict=True):
        first, second = encode(reference), encode(prediction)
        while len(first) + len(second) > 21:
            (first if len(first) > len(second) else second).pop()
        ids, types = [2, *first, 3, *second, 3], [0] * (len(first) + 2) + [1] * (len(second) + 1)
        expected.append(model(torch.tensor([ids]), token_type_ids=torch.tensor([types])).logits.item())
    assert load("bleurt", tmp_path / name).compute(**TEXTS, truncate=True, mesh=SHARDED)["scores"] == pytest.approx(
        expected, abs=1e-5
    )

    with pytest.raises(UserError, match=f"{name}.zip another way"):
        load("bleurt", name).compute(**TEXTS)
    shutil.make_archive(files.cache_folder("bleurt") / name, "zip", tmp_path, name)
    assert load("bleurt", name.lower()).compute(**TEXTS, truncate=True)["scores"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "mix"),
    [
        # The sparsemax of (-1, 0.5, 0.1).
        ({"layer": "mix", "layer_transformation": "sparsemax", "layer_norm": False}, [0, 0.7, 0.3]),
        ({"layer": "mix", "layer_norm": True, "final_activation": "Sigmoid"}, torch.tensor([-1, 0.5, 0.1]).softmax(0)),
        ({"layer": 1, "layer_norm": False}, [0, 1 / 1.3, 0]),
    ],
)
def test_comet(settings, mix, tiny_model, tmp_path):
    base = tiny_model("xlm-roberta")
    model, tokenizer = (
        tiny_checkpoints.save_comet(tmp_path, base, **settings),
        transformers.AutoTokenizer.from_pretrained(base),
    )

    def embed(text):
        ids = torch.tensor([tokenizer.encode(text, truncation=True, max_length=156)])
        layers = model.encoder.model(ids, output_hidden_states=True).hidden_states
        layers = [(x - x.mean()) / x.std(correction=0) if settings["layer_norm"] else x for x in layers]
        return 1.3 * sum(weight * x for weight, x in zip(mix, layers, strict=True))[0].mean(0)

    sources = [*SOURCES[:3], "x" * 200]
    s, p, r = (torch.stack([embed(text) for text in side]) for side in (sources, PREDICTIONS, REFERENCES))
    expected = model.estimator.ff(torch.cat([p, r, p * r, (p - r).abs(), p * s, (p - s).abs()], 1))[:, 0].tolist()
    found = load("comet", tmp_path).compute(sources=sources, **TEXTS, truncate=True, mesh=SHARDED, gpus=0)
    assert found["scores"] == pytest.approx(expected, abs=2e-5)
    assert found["mean_score"] == pytest.approx(np.mean(expected), abs=2e-5)
    assert not (tmp_path / "ran").exists()


def test_comet_refuses_other_kinds_of_model(tiny_model, tmp_path):
    tiny_checkpoints.save_comet(tmp_path, tiny_model("xlm-roberta"), layer="mix", class_identifier="unified_metric")
    with pytest.raises(UserError, match="'unified_metric' is not supported"):
        load("comet", tmp_path).compute(sources=SOURCES, **TEXTS)
