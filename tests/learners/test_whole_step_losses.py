"""Multiple choice, the dual encoder and slots, whose losses span rows and devices, beside PyTorch's."""

import json
import random
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

from tests.tiny_models import WORDS
from xflax.config import Adapter, Experiment, Mesh, Model, Search, Slots, Train
from xflax.data.packing import Sequences
from xflax.data.plan import BatchPlan
from xflax.errors import UserError
from xflax.formats.examples import TaggedSentence
from xflax.formats.own.choices import ChoiceQuestion
from xflax.formats.own.queries import Candidate, Query
from xflax.learners.encoder.learner import EncoderLearner
from xflax.models import params
from xflax.models.stacking import arrange
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import Splits


def texts(count, seed=0, longest=6):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def questions(counts):
    stems = texts(len(counts))
    return [ChoiceQuestion(str(n), "en", stems[n], tuple(texts(k, n + 1)), n % k, "who") for n, k in enumerate(counts)]


def pairs(count):
    sides = zip(texts(count), texts(count, 1, 9), strict=True)
    return [Query(str(n), "en", query, (Candidate(str(n), "en", text),)) for n, (query, text) in enumerate(sides)]


def open_learner(task, folder, examples, *, devices=1, labels=(), train=None, **sections):
    train = Train(batch_size=len(examples) + 1, steps=1, **{"max_length": 32, **(train or {})})
    experiment = Experiment(task=task, model=Model(name=str(folder), dropout=0), train=train, **sections)
    layout = Layout(Mesh(fsdp=min(devices, 2)), jax.devices()[:devices])
    return EncoderLearner(replace(TASKS[task], labels=labels), experiment, layout, Splits(train={"en": examples}))


def loss_and_gradients(learner):
    """Through the run's own stage, with the whole word table."""
    learner.set_aside = dict
    (stage,) = learner.stages()
    batch, weights = stage.plan.batch(0), arrange(learner.load(), stage.trainer.pace.stacks)
    assert batch["segment_ids"].max() > 1
    inputs = weights, {}, learner.layout.place_batch(batch), jax.random.key(0)
    loss, gradients = learner.layout.jit(stage.trainer.gradients)(*inputs)
    return float(loss), jax.device_get(arrange(gradients))


def assert_as_pytorch(learner, expected, tensors):
    expected.backward()
    loss, gradients = loss_and_gradients(learner)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for key, gradient in gradients.items():
        wanted = tensors[learner.pretrained.architecture.tensor_name(key, learner.objective.head)].grad.numpy()
        np.testing.assert_allclose(gradient, wanted.T if key.endswith("kernel") else wanted, rtol=2e-3, atol=1e-4)


def choice_inputs(folder, question):
    firsts = [f"{question.text} {question.question}"] * len(question.choices)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(firsts, list(question.choices), padding=True, return_tensors="pt")
    return {name: values[None] for name, values in encoded.items()}


def saved(learner, folder):
    weights = learner.load()
    learner.save(folder, jax.device_get(learner.to_save(weights)))
    return weights


@pytest.mark.parametrize(("architecture", "devices", "parts"), [("bert", 4, 1), ("xlm-roberta", 1, 2)])
def test_the_choices_loss_and_gradients_are_pytorchs(tiny_model, architecture, devices, parts):
    folder, examples = tiny_model(architecture, "choice"), questions([2, 5, 3, 2, 4])
    model = transformers.AutoModelForMultipleChoice.from_pretrained(folder)
    losses = [model(**choice_inputs(folder, one), labels=torch.tensor([one.label])).loss for one in examples]
    learner = open_learner("custom_choice", folder, examples, devices=devices, train={"accumulation": parts})
    assert_as_pytorch(learner, torch.stack(losses).mean(), dict(model.named_parameters()))


@pytest.mark.parametrize("architecture", ["bert", "xlm-roberta", "distilbert", "electra", "modernbert", "deberta-v3"])
def test_a_new_choice_head_loads_in_pytorch_with_the_same_logits(tiny_model, tmp_path, architecture):
    (question,) = examples = questions([3])
    learner = open_learner("custom_choice", tiny_model(architecture), examples, train={"max_length": 48})
    ours = learner.predictor(saved(learner, tmp_path), learner.encode(examples).sequences)["logit"]
    model, found = transformers.AutoModelForMultipleChoice.from_pretrained(tmp_path, output_loading_info=True)
    assert not found["missing_keys"]
    assert not found["unexpected_keys"]
    np.testing.assert_allclose(ours, model(**choice_inputs(tmp_path, question)).logits[0].detach(), atol=1e-5)


@pytest.mark.parametrize("architecture", ["xlm", "t5"])
def test_without_a_class_for_choices_the_head_is_kept_all_the_same(tiny_model, tmp_path, architecture):
    weights = saved(open_learner("custom_choice", tiny_model(architecture), questions([2])), tmp_path)
    again = open_learner("custom_choice", tmp_path, questions([2]), train={"seed": 7}).load()
    np.testing.assert_array_equal(weights["head/output/kernel"], again["head/output/kernel"])


@pytest.mark.parametrize("kind", ["lora", "pfeiffer"])
def test_a_choice_head_is_saved_with_its_adapter(tiny_model, tmp_path, kind):
    folder, examples = tiny_model("xlm-roberta"), questions([2])
    weights = saved(open_learner("custom_choice", folder, examples, adapter=Adapter(train=kind)), tmp_path)
    again = open_learner("custom_choice", folder, examples, adapter=Adapter(train=kind), train={"seed": 7})
    jax.tree.map(np.testing.assert_array_equal, weights, again.load(tmp_path))


def test_a_long_passage_is_cut_and_its_question_is_kept(tiny_model):
    long = ChoiceQuestion("0", "en", "cat " * 60, ("yes", "no dog"), 0, "who sees")
    learner = open_learner("custom_choice", tiny_model(), [long])
    encoded = learner.encode([long])
    rows = encoded.sequences.split(encoded.sequences.columns["input_ids"])
    assert learner.tokenizer.backend.decode(rows[1]) == f"[CLS] {'cat ' * 25}who sees [SEP] no dog [SEP]"
    assert encoded.changes == {"questions cut to 32 pieces": 1}


def test_groups_stay_in_one_step_and_each_comes_once_in_an_epoch():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sizes, per_step = rng.integers(1, 6, rng.integers(1, 30)), int(rng.integers(1, 9))
        owners, steps = np.repeat(np.arange(len(sizes)), sizes), -(-len(sizes) // per_step)
        sequences = Sequences.from_lists(input_ids=[[n + 1] * rng.integers(1, 9) for n in range(len(owners))])
        plan = BatchPlan(sequences, batch_size=per_step, row_length=8, seed=seed, steps=steps, group_sizes=sizes)
        held = [np.unique(plan.batch(step)["input_ids"]) for step in range(steps)]
        groups = [np.unique(owners[ids[ids > 0] - 1]) for ids in held]
        assert sorted(np.concatenate(held)[np.concatenate(held) > 0]) == list(range(1, len(owners) + 1))
        assert [len(own) for own in groups] == [min(per_step, len(sizes) - per_step * n) for n in range(steps)]


@pytest.mark.parametrize(("devices", "parts"), [(1, 1), (8, 1), (2, 3)])
def test_the_dual_encoders_loss_and_gradients_are_pytorchs_on_any_mesh(tiny_model, devices, parts):
    folder, examples = tiny_model("bert", "sequence"), pairs(21)
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    queries, candidates = (
        functional.normalize(model(**tokenizer(side, padding=True, return_tensors="pt")).pooler_output)
        for side in ([one.text for one in examples], [one.label[0].text for one in examples])
    )
    scale = torch.tensor([100.0], requires_grad=True)
    expected = functional.cross_entropy(scale * queries @ candidates.T, torch.arange(len(examples)))
    options = {"devices": devices, "train": {"accumulation": parts}, "search": Search(pooling="pooler", scale=100)}
    tensors = {f"bert.{name}": tensor for name, tensor in model.named_parameters()} | {"logit_scale.weight": scale}
    assert_as_pytorch(open_learner("custom_search", folder, examples, **options), expected, tensors)


@pytest.mark.parametrize(("architecture", "pooling"), [("xlm-roberta", "pooler"), ("modernbert", "auto")])
def test_a_dual_encoder_is_saved_for_sentence_transformers(tiny_model, tmp_path, architecture, pooling):
    from sentence_transformers import SentenceTransformer

    examples = pairs(3)
    learner = open_learner("custom_search", tiny_model(architecture), examples, search=Search(pooling=pooling, scale=7))
    ours = learner.predictor(saved(learner, tmp_path), learner.encode(examples).sequences)["vectors"]
    theirs = SentenceTransformer(str(tmp_path), device="cpu").encode([one.text for one in examples])
    np.testing.assert_allclose(ours[:3], theirs, atol=1e-5)
    again = open_learner("custom_search", tmp_path, examples)
    assert again.objective.labels == learner.objective.labels
    assert again.load()["head/scale"] == 7


def test_a_pool_is_searched_in_parts_and_embedded_once_for_all_languages(tiny_model, monkeypatch):
    monkeypatch.setattr("xflax.learners.encoder.search.KEYS_AT_ONCE", 16)
    distinct = dict.fromkeys(texts(70, 2, 9))
    pool = [Candidate(f"c{n}", ("en", "de")[n % 2], text) for n, text in enumerate(distinct)]
    test = {code: [Query(str(n), code, text) for n, text in enumerate(texts(4, len(code)))] for code in ("en", "deu")}
    learner = open_learner("custom_search", tiny_model(), pairs(2))
    learner.splits, weights, predictor, sizes = Splits(test=test, pool=pool), learner.load(), learner.predictor, []
    learner.predictor = lambda weights, given, name: sizes.append(len(given)) or predictor(weights, given, name)
    found = {code: learner.predict(weights, part).values for code, part in test.items()}
    assert (max(sizes), sum(sizes)) == (16, len(pool) + 8)
    for code, part in test.items():
        whole = [replace(query, label=tuple(pool)) for query in part]
        encoded = learner.encode(whole)
        assert found[code] == learner.objective.decode(whole, encoded, predictor(weights, encoded.sequences))


def test_the_loss_of_intents_and_slots_is_the_sum_of_two_means(tiny_model):
    labels, rng = ("intent:ask", "intent:tell", "intent:wake", "O", "date", "time"), random.Random(0)
    folder, sentences = tiny_model("bert", "token", labels), [text.split() for text in texts(7)]
    examples = [
        TaggedSentence("", "en", tuple(words), (rng.choice(labels[:3])[7:], *rng.choices(labels[3:], k=len(words))))
        for words in sentences
    ]
    model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    logits = [model(**tokenizer(" ".join(words), return_tensors="pt")).logits[0] for words in sentences]
    intents = torch.tensor([labels.index(f"intent:{one.label[0]}") for one in examples])
    slots = torch.tensor([labels.index(slot) - 3 for one in examples for slot in one.label[1:]])
    expected = functional.cross_entropy(torch.stack([own[:, :3].mean(0) for own in logits]), intents)
    expected = expected + 2 * functional.cross_entropy(torch.cat([own[1:-1, 3:] for own in logits]), slots)
    learner = open_learner("massive", folder, examples, labels=labels, slots=Slots(loss_weight=2))
    assert_as_pytorch(learner, expected, dict(model.named_parameters()))

    long = TaggedSentence("", "en", ("cat",) * 70)
    first, second = learner.predict(learner.load(), [long, examples[0]]).values
    assert len(first["slots"]) == 70
    assert second["intent"] == labels[logits[0][:, :3].mean(0).argmax()][7:]
    assert second["slots"] == [labels[3 + number] for number in logits[0][1:-1, 3:].argmax(1)]


def test_a_sentence_model_with_a_dense_layer_is_not_trained_without_it_in_silence(tiny_model, tmp_path):
    saved(open_learner("custom_search", tiny_model(), pairs(2), search=Search(pooling="pooler")), tmp_path)
    settings = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(settings | {"xflax_head": None}))
    with pytest.raises(UserError, match="has modules that a dual encoder does not train"):
        open_learner("custom_search", tmp_path, pairs(2))


@pytest.mark.parametrize(
    ("freeze", "held"),
    [("words", {"embeddings/words"}), (1, {"embeddings/words", "embeddings/norm", "layers/0"})],
)
def test_freezing_holds_the_lowest_weights(tiny_model, freeze, held):
    learner = open_learner("custom_choice", tiny_model("modernbert"), questions([2]), train={"freeze": freeze})
    trained, frozen = learner.partition(learner.shapes)
    assert {"/".join(name.split("/")[1:3]) for name in frozen} == held
    assert learner.to_save(learner.shapes).keys() == trained.keys() | frozen.keys()
    assert params.split(learner.pretrained.abstract("choice", ("LABEL_0",)))[1].keys() == learner.shapes.keys()
