"""LoRA beside PEFT, in both directions."""

import shutil
from dataclasses import replace

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from tests.experiment.reruns import SHORT, edit_json, rows
from tests.helpers import results_of, write
from tests.learners.test_bart import check_logits
from tests.models.test_parity import LABELS, PAIRS
from tests.tiny_models import ARCHITECTURES, AUTO_CLASSES, NEWER
from xflax import UserError, cli
from xflax.cli.export import _read_as_the_run_did
from xflax.config import Adapter, Experiment, Generate, Model, Train
from xflax.data.packing import assemble
from xflax.formats.examples import TextExample
from xflax.learners.base import learner_class
from xflax.learners.encoder.classify import Classify
from xflax.learners.encoder.objective import first_tokens
from xflax.models import params
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS

FAMILIES = {"sequence": "classify", "token": "tag", "span": "span"}


def open_learner(model, family, adapter, *, system="mbart"):
    task, train = replace(TASKS[f"custom_{family}"], labels=LABELS), Train(epochs=int(bool(adapter.train)))
    settings = {"model": Model(name=str(model)), "train": train, "generate": Generate(system=system)}
    experiment = Experiment(task=task.name, adapter=adapter, **settings)
    return learner_class(task, experiment)(task, experiment, Layout(devices=jax.devices()[:1]))


def as_if_trained(learner):
    trained, frozen = learner.partition(learner.load())
    rng = np.random.default_rng(0)
    return {name: one + rng.normal(0, 0.1, one.shape).astype(np.float32) for name, one in trained.items()}, frozen


def our_logits(learner, weights):
    sequences = (
        Classify(learner.tokenizer, LABELS, learner.experiment).encoded([TextExample("", "en", *PAIRS[0])]).sequences
    )
    batch = assemble(sequences, [[0]], (1, int(sequences.lengths[0])))
    picks = first_tokens(batch) if learner.objective.head == "sequence" else None
    logits = jax.jit(lambda weights: params.merge(learner.graph, weights)(batch, picks=picks))(weights)
    return np.asarray(logits[:, 0] if picks is not None else logits)


def their_logits(model, folder):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*PAIRS[0], return_tensors="pt")
    if model.config.model_type == "xlm":
        inputs["langs"] = torch.ones_like(inputs["input_ids"])
    # PEFT's own wrapper for answers passes no type ids on.
    output = model.eval().get_base_model()(**inputs)
    return (output.logits if "logits" in output else torch.stack([output.start_logits, output.end_logits], -1)).detach()


def peft_folder(model, head, folder, **options):
    torch.manual_seed(1)
    task_type = {"sequence": "SEQ_CLS", "token": "TOKEN_CLS", "span": "QUESTION_ANS"}[head]
    base = AUTO_CLASSES[head].from_pretrained(model, num_labels=2 if head == "span" else 3)
    theirs = peft.get_peft_model(base, peft.LoraConfig(task_type=task_type, init_lora_weights=False, **options))
    theirs.save_pretrained(folder)
    return theirs


@pytest.mark.parametrize(("number", "architecture"), list(enumerate([*ARCHITECTURES, *NEWER])))
def test_peft_loads_ours_and_we_load_it_again(tiny_model, tmp_path, number, architecture):
    head = "token" if "t5" in architecture else ("sequence", "token", "span", "sequence")[number % 4]
    model, targets = tiny_model(architecture), ("all-linear",) * (number % 2)
    learner = open_learner(model, FAMILIES[head], Adapter(train="lora", rank=3, alpha=5, targets=targets))
    trained, frozen = as_if_trained(learner)
    learner.save(tmp_path, trained)
    base = AUTO_CLASSES[head].from_pretrained(model, num_labels=len(learner.objective.labels))
    theirs = peft.PeftModel.from_pretrained(base, tmp_path)
    np.testing.assert_allclose(our_logits(learner, trained | frozen), their_logits(theirs, model), atol=1e-4, rtol=0)
    for name, weight in learner.partition(learner.load(tmp_path))[0].items():
        np.testing.assert_array_equal(weight, trained[name])


@pytest.mark.parametrize(
    ("architecture", "head", "options"),
    [
        ("xlm-roberta", "sequence", {"lora_alpha": 32, "lora_dropout": 0.1}),
        ("bert", "span", {"use_rslora": True, "r": 4, "layers_to_transform": [1]}),
        (
            "modernbert",
            "token",
            {
                "target_modules": ["Wqkv", "Wo", "dense"],
                "rank_pattern": {"Wo": 2},
                "alpha_pattern": {r"1\.attn\.Wqkv": 3},
            },
        ),
        ("deberta-v3", "sequence", {"target_modules": ["key_proj", "query_proj"], "modules_to_save": ["pooler"]}),
        ("mt5", "token", {}),
    ],
)
def test_we_load_pefts(tiny_model, tmp_path, architecture, head, options):
    model = tiny_model(architecture)
    expected = their_logits(peft_folder(model, head, tmp_path, **options), model)
    labels = () if head == "span" else LABELS[::-1]
    learner = open_learner(model, FAMILIES[head], Adapter(task=str(tmp_path), load_head=True, labels=labels))
    found = our_logits(learner, learner.load())
    np.testing.assert_allclose(found[..., ::-1] if labels else found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["bart", "mbart", "mt5"])
def test_generators_both_ways_and_merged(tiny_model, tiny_code_model, tmp_path, architecture):
    model = (tiny_model if architecture == "mt5" else tiny_code_model)(architecture)
    system, merged = "t5" if architecture == "mt5" else "mbart", tmp_path / "merged"
    learner = open_learner(model, "generate", Adapter(train="lora", alpha=4), system=system)
    trained, frozen = as_if_trained(learner)
    learner.save(tmp_path, trained)
    theirs = peft.PeftModel.from_pretrained(transformers.AutoModelForSeq2SeqLM.from_pretrained(model), tmp_path).eval()
    theirs.save_pretrained(tmp_path / "theirs")
    loaded = open_learner(model, "generate", Adapter(task=f"{tmp_path}/theirs"), system=system)
    check_logits(loaded, loaded.load(), theirs.get_base_model(), [[0, 3]], 1e-4)
    merged.mkdir()
    learner.save_merged(merged, trained | frozen)
    expected = theirs.merge_and_unload().state_dict()
    torch.testing.assert_close(transformers.AutoModelForSeq2SeqLM.from_pretrained(merged).state_dict(), expected)
    again = open_learner(merged, "generate", Adapter(), system=system)
    assert (again.is_untrained, again.source_frame) == (False, learner.source_frame)


def test_a_run_learns_predicts_and_merges(tiny_model, tmp_path, capsys):
    for name, seed, count in (("train", 0, 200), ("dev", 1, 20), ("test-en", 2, 40)):
        write(tmp_path / f"data/{name}.csv", rows(seed, count))
    model = tiny_model("modernbert")
    flags = [f"--model={model}", f"--data={tmp_path}/data", f"--out={tmp_path}/run"]
    settings = [*SHORT, "Adapter.train='lora'", "Train.max_length=32", "Train.learning_rate=2e-2", "Mesh.fsdp=2"]
    assert cli.main(["run", "--config=configs/custom/classify.gin", *flags, *(f"--set={one}" for one in settings)]) == 0
    assert results_of(tmp_path / "run")["scores"]["custom_classify"]["avg_metric"] > 70
    predicted = (tmp_path / "run/predictions/custom_classify/test-en.tsv").read_text().split()
    for name in ("adapter", "merged"):
        assert (
            cli.main(["export", f"{tmp_path}/run", f"--out={tmp_path}/{name}", *["--merge"] * (name == "merged")]) == 0
        )
    assert "PeftModel.from_pretrained" in capsys.readouterr().err
    assert str(model.parent) not in (tmp_path / "adapter/adapter_config.json").read_text()
    texts = [line.split(",")[0] for line in rows(2, 40).splitlines()[1:]]
    classify = transformers.pipeline("text-classification", f"{tmp_path}/merged")
    assert [one["label"] for one in classify(texts)] == predicted
    assert cli.main(["predict", f"{tmp_path}/run", *texts]) == 0
    assert capsys.readouterr().out.split() == predicted


def test_the_labels_of_a_loaded_head_do_not_reorder_the_trained_one(tiny_model, tmp_path):
    peft_folder(tiny_model(), "token", tmp_path / "given")
    adapter = Adapter(language=f"{tmp_path}/given", load_head=True, labels=LABELS[::-1], train="lora")
    learner = open_learner(tiny_model(), "tag", adapter)
    trained, _ = as_if_trained(learner)
    learner.save(tmp_path, trained)
    np.testing.assert_array_equal(learner.load(tmp_path)["head/output/bias"], trained["head/output/bias"])


def test_an_adapter_keeps_its_special_tokens_and_its_export_names_them(tiny_model, tmp_path, caplog):
    model = tiny_model("xlm-roberta")
    experiment = Experiment(task="panx", model=Model(name=str(model)), adapter=Adapter(train="lora"))
    learner = learner_class(TASKS["panx"], experiment)(TASKS["panx"], experiment, Layout(devices=jax.devices()[:1]))
    learner.save(tmp_path, as_if_trained(learner)[0])
    assert len(open_learner(model, "tag", Adapter(task=str(tmp_path))).tokenizer.tagged.closing) == 2
    _read_as_the_run_did(tmp_path, experiment)
    assert "give it XTREME's special tokens first" in caplog.text


def test_an_adapter_of_the_tied_output_matrix_is_refused(tiny_model, tmp_path):
    base = AUTO_CLASSES[None].from_pretrained(tiny_model("roberta"))
    peft.get_peft_model(base, peft.LoraConfig(target_modules=["query", "decoder"])).save_pretrained(tmp_path)
    task, model = replace(TASKS["cloze_maxmin"], labels=("a", "b")), Model(name=str(tiny_model("roberta")))
    experiment = Experiment(task=task.name, model=model, adapter=Adapter(language=str(tmp_path)))
    with pytest.raises(UserError, match=r"lm_head\.decoder"):
        learner_class(task, experiment)(task, experiment, Layout())


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    peft_folder(tiny_model("deberta-v3"), "sequence", folder := tmp_path_factory.mktemp("peft"))
    return folder


@pytest.mark.parametrize(
    "option",
    [
        {"use_dora": True},
        {"bias": "all"},
        {"fan_in_fan_out": True},
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"tomorrows_idea": 1},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_that_is_not_implemented_is_refused_by_name(tiny_model, saved, tmp_path, option):
    folder = shutil.copytree(saved, tmp_path / "adapter")
    edit_json(folder / "adapter_config.json", **option)
    with pytest.raises(UserError, match=f"{next(iter(option))} = .* is not supported"):
        open_learner(tiny_model("deberta-v3"), "classify", Adapter(task=str(folder)))


def test_a_head_that_cannot_be_whole_or_has_no_labels_is_refused(tiny_model, saved, tmp_path):
    with pytest.raises(UserError, match=r"pooler\.dense\..* drawn at random and not saved"):
        open_learner(tiny_model("deberta-v3"), "classify", Adapter(task=str(saved), load_head=True)).load()
    peft_folder(tiny_model(), "token", tmp_path)
    with pytest.raises(UserError, match=r"List them in Adapter\.labels"):
        open_learner(tiny_model(), "tag", Adapter(task=str(tmp_path), load_head=True)).load()
    peft_folder(tiny_model(), "token", tmp_path, target_modules=["query", "word_embeddings"])
    with pytest.raises(UserError, match="word_embeddings"):
        open_learner(tiny_model(), "tag", Adapter(task=str(tmp_path)))


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        (Adapter(train="lora", targets=("q_proj",)), "no linear layer 'q_proj'"),
        (Adapter(train="lora", reduction=4), "reduction does not apply to LoRA"),
        (Adapter(train="lora", leave_out=(0, 1, 2, 3, 4)), "would change no layer"),
        (Adapter(rank=4), "rank describes a new adapter"),
        (Adapter(train="houlsby"), "no adapters but LoRA"),
    ],
)
def test_settings_with_no_effect_are_refused(tiny_model, adapter, message):
    with pytest.raises(UserError, match=message):
        open_learner(tiny_model("modernbert"), "tag", adapter)
