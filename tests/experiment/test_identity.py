"""A rerun, `predict` and `export` reuse work only if all that decided it is unchanged."""

import dataclasses
import json
import random
import shutil
import typing

import pytest
from safetensors.numpy import load_file, save_file

from tests.experiment.reruns import MODEL, TASK, Place, edit_json, reorder, rows
from tests.helpers import files_in, launch_arguments, results_of, write
from tests.models.fake_hub import NAME, serving
from xflax.config import SECTIONS, Code, Layers
from xflax.experiment.run_folder import RunFolder

TRAINED = f"out/{MODEL}"

pytestmark = pytest.mark.usefixtures("runs_on_two_devices")


def halve(path):
    save_file({name: tensor / 2 for name, tensor in load_file(path).items()}, path, {"format": "pt"})


def swap_pieces(path):
    path.write_text(path.read_text().replace('"yes"', '"?!"').replace('"no"', '"yes"').replace('"?!"', '"no"'))


def swap_labels(path):
    path.write_text(path.read_text().replace(",yes", ",?").replace(",no", ",yes").replace(",?", ",no"))


def swap_names(path):
    edit_json(path, id2label={"0": "yes", "1": "no"}, label2id={"yes": 0, "no": 1})


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def replace(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


# A file, what is done to it, and what the refusal says. None: the rerun must end as a fresh run does.
FILE_CHANGES = [
    ("model/model.safetensors", halve, "the weight file differs"),
    ("model/config.json", lambda path: edit_json(path, hidden_act="relu"), "config.json differs"),
    ("model/tokenizer_config.json", lambda path: edit_json(path, do_lower_case=True), "tokenizer_config.json differs"),
    ("model/tokenizer_config.json", remove, "tokenizer_config.json is gone"),
    ("model/tokenizer.json", swap_pieces, "tokenizer.json differs"),
    ("model/added_tokens.json", lambda path: write(path, "{}"), "added_tokens.json is new"),
    ("model/README.md", lambda path: write(path, "A model."), None),
    ("data/train.csv", reorder, "the training set differs"),
    ("data/train.csv", swap_labels, "the training set differs"),
    ("data/train.csv", replace("\n", "\r\n"), None),
    ("data/dev.csv", swap_labels, "the dev set differs"),
    ("data/dev.csv", remove, "the dev set differs"),
    ("data/test-de.csv", reorder, "the de test set differs"),
    ("data/test-de.csv", swap_labels, None),
    ("data/test-de.csv", lambda path: write(path, rows("test-de", labelled=False)), None),
    ("data/test-de.csv", remove, None),
    ("data/test-fr.csv", lambda path: write(path, rows("fr")), None),
    ("out/records", remove, f"records/{TASK}.json, which says what made it, is missing"),
    ("out/config.gin", remove, "no config.gin"),
    (f"out/predictions/{TASK}/test-de.tsv", replace("no", "yes"), "was changed since it was predicted"),
    (f"out/predictions/{TASK}/test-fr.tsv", lambda path: write(path, "yes\n"), "no record of what made"),
    (f"out/predictions/{TASK}/test-de.tsv", remove, None),
    (f"out/labels/{TASK}/test-de.tsv", replace("no", "yes"), None),
    (f"{TRAINED}/config.json", swap_names, "config.json differs"),
    (f"{TRAINED}/model.safetensors", halve, "the weight file differs"),
]


@pytest.mark.parametrize(("name", "change", "cause"), FILE_CHANGES, ids=[name for name, *_ in FILE_CHANGES])
def test_a_changed_file_is_refused_or_ends_as_a_fresh_run(finished_run, name, change, cause):
    change(finished_run.root / name)
    finished_run.assert_refused(cause) if cause else finished_run.assert_as_fresh()


def other_value(hint, value, rng):
    """A value of that type that is not `value`, or None for one that needs the user's code."""
    options = [option for option in typing.get_args(hint) if option is not type(None)]
    if hint == Code:
        return None
    if hint == Layers:
        return [1]
    if typing.get_origin(hint) is typing.Literal:
        return rng.choice([option for option in options if option != value])
    if typing.get_origin(hint) is tuple:
        return [other_value(options[0], None, rng)]
    if options:
        return other_value(options[0], value, rng)
    if hint is float:
        return value / rng.choice([2, 4]) if value else 0.25
    return {bool: not value, int: max(value or 0, 1) + rng.randint(1, 3) if hint is int else 0, str: "de"}[hint]


# Flags override the first three. A fresh run of a classifier would refuse the others.
UNTRIED = ("Run.out", "Data.folder", "Model.name", "Cloze.drop_layers", "Cloze.drop_study")


def changed_settings(stored, seed):
    rng = random.Random(seed)
    for section, kind in SECTIONS.items():
        for entry in dataclasses.fields(kind):
            name = f"{section}.{entry.name}"
            value = other_value(typing.get_type_hints(kind)[entry.name], stored.settings()[name], rng)
            if value is not None and name not in UNTRIED:
                yield f"{name}={value!r}"
    yield from ("Train.optimizer=@optax.lion", "Mesh.fsdp=2", "Mesh.tensor=2", "Transfer.setting='translate-test'")


@pytest.mark.slow
def test_each_changed_setting_is_refused_or_ends_as_a_fresh_run(first_run, tmp_path, capsys):
    (stored,), before = RunFolder(first_run.out).experiments(), first_run.outcome()
    refused, harmless, reused = [], {}, []
    for number, setting in enumerate(changed_settings(stored, seed=0)):
        place = first_run.copy(tmp_path / str(number), capsys)
        held = files_in(place.out)
        if place.run(setting) == 2:
            assert files_in(place.out) == held, setting
            refused.append(setting.partition("=")[0])
            continue
        assert "steps over" not in place.said, setting
        if place.outcome() == before and not setting.startswith("Mesh."):
            harmless[setting.partition("=")[0]] = setting
        else:
            place.assert_as_fresh(setting)
            reused.append(setting.partition("=")[0])
    # One fresh run with all of these shows that none of them would have changed anything.
    first_run.copy(tmp_path / "all", capsys).assert_as_fresh(*harmless.values(), "Model.attention='xla'", weights=True)
    assert {"Train.seed", "Train.accumulation", "Model.dropout", "Run.limit", "Train.optimizer"} <= set(refused)
    assert {"Span.top_k", "Generate.beam_size", "Train.keep_checkpoints"} <= harmless.keys()
    assert {"Run.languages", "Data.split", "Mesh.fsdp"} <= set(reused)


def test_an_edited_config_gin_vouches_for_nothing(finished_run):
    place = finished_run
    replace("Train.seed = 42", "Train.seed = 7")(place.out / "config.gin")
    for command in (["run", f"--config={place.out}/config.gin"], ["predict", place.out, "cat"]):
        assert place.command(*command) == 2
        assert "Train.seed was 42, and is now 7" in place.said
    assert place.command("export", place.out, f"--out={place.root}/exported") == 2


def test_a_model_may_move_but_not_be_swapped(finished_run):
    place = finished_run
    place.model = shutil.copytree(place.model, place.root / "other")
    halve(place.model / "model.safetensors")
    place.assert_refused("Model.name was")
    place.model = (place.root / "model").rename(place.root / "moved")
    write(place.data / "test-fr.csv", rows("fr"))
    place.assert_as_fresh()
    assert str(place.model) in (place.out / "config.gin").read_text()


def test_another_split_or_fewer_languages_lose_no_predictions(finished_run):
    place, before = finished_run, finished_run.outcome()
    place.assert_as_fresh("Data.split='dev'")
    assert place.run("--languages=de") == 0
    assert list(results_of(place.out)["scores"][TASK]["accuracy"]) == ["de"]
    assert place.run() == 0
    assert "predicted" not in place.said
    assert place.outcome() == before


def test_labels_that_are_added_later_are_scored(finished_run):
    write(finished_run.data / "test-fr.csv", rows("fr", labelled=False))
    assert finished_run.run("Span.top_k=7") == 0
    write(finished_run.data / "test-fr.csv", rows("fr"))
    finished_run.assert_as_fresh()
    assert "fr" in results_of(finished_run.out)["scores"][TASK]["accuracy"]


def test_a_model_that_is_trained_again_predicts_everything_again(finished_run):
    place, record = finished_run, finished_run.out / f"records/{TASK}.json"
    # As if another kind of device had trained it.
    digest = json.loads(record.read_text())["languages"]["de"]["subject"]["model"]
    replace(digest, "0" * 64)(record)
    shutil.rmtree(place.out / "checkpoints")
    assert place.run() == 0
    assert place.said.count("predicted 12 examples") == 2


def test_each_language_keeps_the_version_that_predicted_it(finished_run):
    place, record = finished_run, finished_run.out / f"records/{TASK}.json"
    versions = json.loads(record.read_text())["versions"]
    edit_json(record, versions=versions | {"xflax": "0.0.1"})
    write(place.data / "test-fr.csv", rows("fr"))
    assert place.run() == 0
    results = results_of(place.out)
    done = results["tasks"][TASK]
    found = {code: entry["versions"]["xflax"] for code, entry in done["languages"].items()}
    assert found == {"de": "0.0.1", "en": "0.0.1", "fr": versions["xflax"]}
    assert done["training"]["versions"]["xflax"] == "0.0.1"
    assert results["versions"]["xflax"] == f"0.0.1 and {versions['xflax']}"


def test_predict_and_export_refuse_a_changed_model(finished_run):
    swap_names(finished_run.root / TRAINED / "config.json")
    for command in (["predict", finished_run.out, "cat"], ["export", finished_run.out, f"--out={finished_run.root}/e"]):
        assert finished_run.command(*command) == 2
        assert "config.json differs" in finished_run.said


def test_a_run_that_trains_nothing_is_held_to_its_files_too(finished_run):
    place = finished_run
    place.model, place.out = shutil.copytree(place.root / TRAINED, place.root / "tuned"), place.root / "scored"
    (place.data / "test-en.csv").unlink()
    path = (place.data / "test-de.csv").rename(place.data / "test-tmpl.csv")
    assert place.run("Train.epochs=0") == 0
    place.assert_as_fresh("Train.epochs=0", "Train.learning_rate=1", "--limit=5")
    assert place.run("Train.epochs=0") == 0
    reorder(path)
    place.assert_refused("the tmpl test set differs", "Train.epochs=0")
    reorder(path)
    swap_names(place.model / "config.json")
    place.assert_refused("config.json differs", "Train.epochs=0")
    assert place.command("predict", place.out, "cat") == 2


def test_every_file_of_an_adapter_counts(finished_run):
    place, adapter = finished_run, finished_run.root / "adapter"
    assert place.run("Adapter.train='pfeiffer'", out=place.root / "adapting") == 0
    assert place.command("export", place.root / "adapting", f"--out={adapter}") == 0
    assert not any(str(place.root).encode() in content for content in files_in(adapter).values())
    place.out, settings = (
        place.root / "scored",
        ("Train.epochs=0", f"Adapter.task='{adapter}'", "Adapter.load_head=True"),
    )
    assert place.run(*settings) == 0
    for path in set(adapter.iterdir()) - {adapter / "README.md"}:
        original = path.read_bytes()
        halve(path) if path.suffix == ".safetensors" else edit_json(path, version="other")
        place.assert_refused(f"in {adapter}, ", *settings)
        assert place.command("predict", place.out, "cat") == 2
        path.write_bytes(original)
    assert place.command("predict", place.out, "cat") == 0
    halve(place.model / "model.safetensors")
    assert place.command("export", place.root / "adapting", f"--out={adapter}-again") == 2


def test_a_task_does_not_borrow_a_model_that_other_weights_gave(tiny_model, invented_data, tmp_path, capsys):
    place = Place(tmp_path, capsys).fill(tiny_model())
    shutil.copytree(invented_data, tmp_path / "xtreme", ignore=shutil.ignore_patterns("mlqa"))
    settings = ("Run.tasks=['xquad', 'mlqa']", "--languages=en", "Train.eval_every=0", "Data.download=False")
    arguments = ["run", *launch_arguments("all", place.model, tmp_path / "xtreme", place.out, *settings)]
    assert place.command(*arguments) == 2
    assert list(results_of(place.out)["failed"]) == ["mlqa"]
    original, before = (place.model / "model.safetensors").read_bytes(), files_in(place.out)
    halve(place.model / "model.safetensors")
    shutil.copytree(invented_data / "mlqa", tmp_path / "xtreme/mlqa")
    assert place.command(*arguments) == 2
    assert "the weight file differs" in place.said
    assert files_in(place.out) == before
    (place.model / "model.safetensors").write_bytes(original)
    assert place.command(*arguments) == 0
    assert "mlqa: using the model already trained for xquad" in place.said


def test_a_run_keeps_to_its_commit_on_the_hub(finished_run, monkeypatch):
    place, folder = finished_run, finished_run.model
    place.model, place.out = NAME, place.root / "from-hub"
    with serving(monkeypatch, place.root / "cache") as hub:
        first = hub.push(folder)
        assert place.run("Adapter.train='pfeiffer'") == 0
        edit_json(folder / "tokenizer_config.json", do_lower_case=True)
        second = hub.push(folder)
        shutil.rmtree(place.root / "cache")  # As on a TPU that was made anew.
        shutil.copy(place.data / "test-de.csv", place.data / "test-fr.csv")
        assert place.run("Adapter.train='pfeiffer'") == 0
        assert results_of(place.out)["model"]["revision"] == first
        assert f"{NAME}@{first}" in (place.out / "config.gin").read_text()
        cause = f"the hub revision was {first}, and is now {second}"
        place.assert_refused(cause, "Adapter.train='pfeiffer'", f"Run.revisions=['{NAME}@{second}']")
    predictions = files_in(place.out / "predictions" / TASK)
    assert predictions["test-fr.tsv"] == predictions["test-de.tsv"]


def test_a_sweep_never_averages_seeds_of_other_inputs(finished_run):
    place, root = finished_run, finished_run.root / "sweep"
    place.model = shutil.copytree(place.root / TRAINED, place.root / "tuned")
    sweep = ["sweep", *place.arguments("Train.epochs=0", out=root)]
    assert place.command(*sweep, "--seeds=1") == 0
    original, before = (place.model / "tokenizer_config.json").read_bytes(), files_in(root)
    edit_json(place.model / "tokenizer_config.json", do_lower_case=True)
    assert place.command(*sweep, "--seeds=2,1") == 2
    assert "tokenizer_config.json differs" in place.said
    assert files_in(root) == before
    # Changed between two cells, where no check sees both.
    assert place.command(*sweep, "--seeds=2") == 0
    (place.model / "tokenizer_config.json").write_bytes(original)
    cells = [json.loads(before["sweep.json"])["cells"][0], *json.loads((root / "sweep.json").read_text())["cells"]]
    edit_json(root / "sweep.json", cells=cells, grid={"Train.seed": [1, 2]})
    assert place.command("report", root, "--format=text") == 0
    assert "seeds' model files differ" in place.printed
