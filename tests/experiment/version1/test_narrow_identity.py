"""Version 1's folders are held to what they recorded, and read text as they did."""

import json
import unicodedata
from pathlib import Path

import pytest

from tests.helpers import as_in_version_1, results_of
from xflax.cli import main
from xflax.experiment.finished import FinishedRun
from xflax.experiment.run_folder import RunFolder, as_begun
from xflax.gin_files import load_experiments

pytestmark = pytest.mark.usefixtures("stored")


def rerun(name, *settings):
    return main([*json.loads(Path("commands.json").read_text())["run"][name], f"--out={name}", *settings])


def test_other_weights_are_refused_and_a_file_that_was_not_hashed_is_not(capsys):
    (snapshot,) = Path("hub/models--tiny--bert/snapshots").iterdir()
    (snapshot / "config.json").write_text((snapshot / "config.json").read_text() + "\n")
    assert rerun("finished") == 0
    weights = snapshot / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert rerun("finished") == 2
    assert "the weight file differs" in capsys.readouterr().err


def test_a_xet_hash_that_was_taken_for_the_weights_own_still_matches():
    (weights,) = Path("hub/models--tiny--bert/snapshots").glob("*/model.safetensors")
    record = json.loads(Path("adapter/records/language_adapter.json").read_text())
    blob = Path("hub", record["model"]["weights_sha256"]).absolute()
    blob.symlink_to(weights.rename(Path("hub", "ab" * 32)).absolute())
    weights.symlink_to(blob)
    record["model"]["weights_sha256"] = "ab" * 32
    Path("adapter/records/language_adapter.json").write_text(json.dumps(record))
    assert rerun("adapter") == 0


def test_fewer_languages_and_then_all_again_lose_nothing(capsys):
    scores = results_of(Path("finished"))["scores"]
    assert rerun("finished", "--languages=en") == 0
    assert "tatoeba" not in results_of(Path("finished"))["scores"]
    assert rerun("finished") == 0
    assert capsys.readouterr().err.count("panx: already finished") == 2
    assert as_in_version_1(results_of(Path("finished"))["scores"]) == as_in_version_1(scores)


def test_accents_are_still_composed_for_its_models_and_its_sweeps_new_seeds(capsys):
    assert FinishedRun(Path("finished")).experiment.data.compose_accents
    assert main(["predict", "sweep/seed=1", unicodedata.normalize("NFD", "café"), "--format=jsonl"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == unicodedata.normalize("NFC", "café")
    (new,) = load_experiments(["configs/custom/classify.gin"])
    assert as_begun(new, [RunFolder(Path("sweep/seed=1")).read_record(new.task)]).data.compose_accents
    assert not as_begun(new, []).data.compose_accents


def test_a_refusal_names_the_settings_by_which_it_read_labels(capsys):
    with next(Path("data/topics").glob("train*")).open("r+") as file:
        lines = file.readlines()
        file.write(lines[-1])
    assert rerun("after_best") == 2
    message = capsys.readouterr().err
    assert "Data.no_label was [], and is now None" in message and "Data.labels_are_classes was True" in message


def test_own_data_keeps_the_special_tokens_and_the_tokenizer_that_it_was_trained_with():
    assert rerun("after_best") == 0
    model = FinishedRun(Path("after_best")).experiment.model
    assert (model.special_tokens, model.tokenizer) == ("xtreme", "class")
    assert rerun("after_best", "--set=Model.special_tokens='tokenizer'") == 2
