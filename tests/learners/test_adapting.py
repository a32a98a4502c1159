"""Training, saving, dropping and swapping adapters from the command line."""

import json
import random
import shutil
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.helpers import files_in, launch_arguments, results_of, write
from xflax import UserError, cli, launch
from xflax.data.packing import assemble, pack
from xflax.formats.examples import TextExample
from xflax.gin_files import load_experiments
from xflax.learners.encoder.learner import EncoderLearner
from xflax.models import params
from xflax.models.adapters import switched_off
from xflax.models.hub import read_tensors
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS

RECIPE = "configs/cloze/train_adapter.gin"


def functions(count):
    """The name decides the callee, so that there is something to learn."""
    rng = random.Random(0)
    bodies = ["def cat(): return fish({})", "def dog(): return red({})"]
    return [rng.choice(bodies).format(" , ".join(rng.choices("abcdefgh", k=3))) for _ in range(count)]


def learner_for(model, *settings):
    (experiment,) = load_experiments([RECIPE], [f"Model.name='{model}'", "Train.max_length=64", *settings])
    return EncoderLearner(TASKS[experiment.task], experiment, Layout(devices=jax.devices()[:1]))


def masked_batch(learner, count, row_length=64):
    examples = [TextExample("", "text", text) for text in functions(count)]
    sequences = learner.encode(examples).sequences
    rows = pack(sequences.lengths, range(count), row_length)
    return assemble(sequences, rows, (len(rows), row_length))


def save_strong_adapter(model, folder):
    """A random adapter that changes the features beyond recognition."""
    learner = learner_for(model, "Adapter.train='houlsby'", "Adapter.invertible=False")
    weights = learner.adapting.partition(learner.load())[0]
    folder.mkdir(parents=True, exist_ok=True)
    learner.adapting.save(folder, {name: 300 * np.asarray(weight) for name, weight in weights.items()}, None)


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapter")
    corpus = write(root / "code.json", json.dumps([{"code": code} for code in functions(600)]))
    settings = ["Train.steps=40", "Train.max_length=64", "Train.learning_rate=2e-2", "Train.checkpoint_every=30"]
    arguments = [f"--config={RECIPE}", f"--model={tiny_model()}", f"--data={corpus}", f"--out={root}/run"]
    assert launch.main([*arguments, "--set=Train.eval_every=20", *(f"--set={s}" for s in settings)]) == 0
    return root / "run"


def test_training_lowers_held_out_loss_and_stores_nothing_frozen(trained):
    scores = results_of(trained)["scores"]["language_adapter"]
    assert scores["loss"]["text"] < scores["loss_without_adapter"]["text"] - 0.5
    low, high = results_of(trained)["scores"]["intervals"]["language_adapter"]["avg_loss"]
    assert low < scores["loss"]["text"] < high
    saved = read_tensors(trained / "checkpoints/language_adapter/model/adapter.safetensors")
    assert len(saved) == 2 * 4 + 8
    names = b"".join(content for name, content in files_in(trained / "checkpoints").items() if "METADATA" in name)
    assert b"output_adapters/language/up/kernel" in names
    assert b"embeddings" not in names
    assert b"query" not in names
    held_out = {entry["text"] for entry in json.loads((trained / "labels/language_adapter/held_out.json").read_text())}
    assert results_of(trained)["tasks"]["language_adapter"]["training"]["examples"]["text"] <= sum(
        code not in held_out for code in functions(600)
    )


def test_the_saved_adapter_gives_the_same_loss_again(trained, tmp_path):
    out = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(out / "predictions")
    assert launch.main([f"--config={trained}/config.gin", f"--out={out}"]) == 0
    assert files_in(out / "predictions") == files_in(trained / "predictions")


def test_masking_follows_berts_shares_whatever_the_packing(tiny_model):
    learner = learner_for(tiny_model())

    def draw(row_length, seed=0):
        batch = masked_batch(learner, 3000, row_length)
        corrupted, chosen = map(np.asarray, learner.objective.corrupt(batch, jax.random.key(seed), 1000))
        assert not chosen[batch["token_numbers"] == 0].any()
        assert (corrupted == batch["input_ids"])[~chosen].all()
        return batch, corrupted, chosen, set(batch["token_numbers"][chosen])

    batch, corrupted, chosen, numbers = draw(64)
    assert chosen.sum() / (batch["token_numbers"] > 0).sum() == pytest.approx(0.15, abs=0.005)
    assert (corrupted == learner.tokenizer.mask_id)[chosen].mean() == pytest.approx(0.8, abs=0.015)
    assert (corrupted == batch["input_ids"])[chosen].mean() == pytest.approx(0.1, abs=0.015)
    assert numbers == draw(32)[3] != draw(64, seed=1)[3]


def test_the_loss_is_pytorchs_and_no_logits_exist_beyond_the_masks(tiny_model):
    learner, key = learner_for(tiny_model(), "Model.dropout=0"), jax.random.key(0)
    model = params.merge(learner.graph, switched_off(learner.load()))
    batch, vocabulary = masked_batch(learner, 12, row_length=32), learner.pretrained.config.vocab_size
    assert batch["segment_ids"].max() == 1
    loss = jax.jit(lambda batch: learner.objective.loss(model, batch, key))
    assert f"x32x{vocabulary}xf32" not in loss.lower(batch).as_text()
    corrupted, chosen = learner.objective.corrupt(batch, jax.random.split(key)[0], vocabulary)
    inputs = (corrupted, batch["segment_ids"], np.where(chosen, batch["input_ids"], -100))
    ids, is_real, labels = (torch.tensor(np.asarray(array)).long() for array in inputs)
    expected = transformers.AutoModelForMaskedLM.from_pretrained(tiny_model()).eval()(ids, is_real, labels=labels).loss
    total, weight = loss(batch)
    assert float(total / weight) == pytest.approx(expected.item(), abs=1e-4)


def test_build_a_cloze_set_and_study_dropping_with_one_compilation(trained, tiny_model, tmp_path, capsys, monkeypatch):
    words = write(tmp_path / "words.txt", "\n".join("abcdefgh"))
    build = [f"--functions={trained}/labels/language_adapter/held_out.json", f"--words={words}", "--language=python"]
    assert cli.main(["cloze", "build", *build, f"--out={tmp_path}/data"]) == 0
    assert cli.main(["cloze", "build", *build, f"--out={tmp_path}/data"]) == 2

    def run(name, *arguments):
        common = ["--config=configs/cloze/all.gin", f"--model={tiny_model()}", f"--data={tmp_path}/data"]
        assert launch.main([*common, "--set=Train.max_length=64", f"--out={tmp_path / name}", *arguments]) == 0
        return results_of(tmp_path / name)["scores"]["cloze_all"]["avg_metric"]

    def predictions(name):
        return files_in(tmp_path / name / "predictions")

    save_strong_adapter(tiny_model(), tmp_path / "adapters/python")
    traces = []
    monkeypatch.setattr(params, "merge", lambda *a, merge=params.merge: traces.append(a) or merge(*a))
    adapter = f"--set=Adapter.language='{tmp_path}/adapters/python'"
    accuracy = run("study", "--config=gin/adapters/drop_study.gin", adapter)
    assert sum(isinstance(next(iter(weights.values())), jax.core.Tracer) for _, weights in traces) == 1
    study = results_of(tmp_path / "study")["tasks"]["cloze_all"]["languages"]["python"]
    curve = study["accuracy_by_first_dropped_layer"]
    assert curve[1:] == [run("dropped", adapter, "--set=Cloze.drop_layers=['l1']"), accuracy]
    assert study["accuracy_without_adapter"] == run("plain")
    per_language = f"--set=Adapter.language='{tmp_path}/adapters/{{language}}'"
    assert run("swapped", per_language, "--set=Cloze.drop_layers=[0, 1]") == curve[0]
    assert predictions("swapped") == predictions("plain") != predictions("dropped") != predictions("study")
    assert len(set(curve)) > 1
    run("from_a_run", f"--set=Adapter.language='{trained}'")
    assert predictions("from_a_run") != predictions("plain")
    assert "first dropped layer" in capsys.readouterr().out
    assert "python" in ElementTree.parse(tmp_path / "study/drop_study.svg").getroot().itertext()


def test_a_task_adapter_trains_over_english_and_each_language_gets_its_own(
    trained, tiny_model, invented_data, tmp_path
):
    for code in ("en", "de", "yo"):
        shutil.copytree(trained / "checkpoints/language_adapter/model", tmp_path / code)
    # Yoruba's has another shape and wrecks the features; German's is English's.
    save_strong_adapter(tiny_model(), tmp_path / "yo")

    def run(out, *settings):
        fragment = ["--config=gin/adapters/mad_x.gin", f"Adapter.language='{tmp_path}/{{language}}'"]
        return launch.main(launch_arguments("udpos", tiny_model(), invented_data, tmp_path / out, *fragment, *settings))

    assert run("absent", "--languages=en,fr") == 2
    assert not (tmp_path / "absent/checkpoints").exists()
    assert run("run", "--languages=en,de,yo", "Train.steps=60", "Train.learning_rate=2e-2", "Adapter.reduction=2") == 0
    accuracy = results_of(tmp_path / "run")["scores"]["udpos"]["token_accuracy"]
    assert min(accuracy["en"], accuracy["de"]) > 90 > 60 > accuracy["yo"]

    assert cli.main(["export", f"{tmp_path}/run", f"--out={tmp_path}/task"]) == 0
    reuse = ["--languages=en,de,yo", "Train.steps=0", "Adapter.train=None", f"Adapter.task='{tmp_path}/task'"]
    assert run("headless", *reuse) == 2
    assert run("again", *reuse, "Adapter.load_head=True") == 0
    assert files_in(tmp_path / "again/predictions") == files_in(tmp_path / "run/predictions")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("Adapter.train=None", "set Adapter.train"),
        ("Adapter.leave_out='l2'", "There is no layer 2"),
        ("Adapter.leave_out=['last']", "must list layer numbers"),
        ("Cloze.drop_layers=[1]", "need a cloze task"),
        ("Adapter.load_head=True", "needs a saved adapter"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(tiny_model, setting, cause):
    with pytest.raises(UserError, match=cause):
        learner_for(tiny_model(), setting)


@pytest.mark.parametrize("written", ["[10, 11]", "['l11', 'l10']", "'l10 l11'", "('10', 'l11')"])
def test_layers_may_be_written_either_way(written):
    assert load_experiments(["configs/cloze/all.gin"], [f"Cloze.drop_layers={written}"])[0].cloze.drop_layers == (
        10,
        11,
    )
