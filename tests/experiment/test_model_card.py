"""The card of an export, from a run's stored results."""

import json

import pytest
from huggingface_hub import ModelCard

import xflax
from tests.helpers import write
from xflax.config import Adapter, Columns, Data, Experiment, Model, Train
from xflax.experiment.model_card import model_card
from xflax.experiment.run_folder import RunFolder
from xflax.gin_files import load_experiments


@pytest.mark.parametrize("name", ["org/base", "/home/ann/my models/base", "private/base"])
def test_a_card_has_the_scores_and_the_recipe_but_no_place(tmp_path, name):
    write(
        tmp_path / "data/test-no.csv", "text,label\n" + "".join(f"secret {n},{'ab'[n % 4 == 0]}\n" for n in range(80))
    )
    scores = xflax.evaluate("custom_classify", lambda found: ["a"] * 80, data=tmp_path / "data", out=tmp_path / "run")
    experiment = Experiment(
        task="custom_classify",
        model=Model(name=name),
        data=Data(folder="/home/ann/data", pattern="secret-{split}.csv"),
        columns=Columns(text="secret"),
        train=Train(learning_rate=3e-4),
        adapter=Adapter(train="lora", language="/home/ann/adapters/no"),
        bindings={
            "mine.Net.table": "/home/ann/table.npy",
            "mine.Net.more": ["/home/x ann/t.npy", {"v": "ann/private/v.txt"}, "C:\\home\\v.txt"],
        },
    )
    record = {"model": {"revision": "abc"} if name == "org/base" else {}, "languages": {"no": {"examples": 80}}}
    card = ModelCard(model_card(RunFolder(tmp_path / "run"), experiment, record, tmp_path, "Load it with x."))
    assert (card.data.language, card.data.library_name) == (["no"], "peft")
    assert card.data.base_model == (name if name == "org/base" else None)
    assert [(one.metric_type, one.metric_value) for one in card.data.eval_results] == [("accuracy", 75)]
    low, high = scores["intervals"]["accuracy"]["no"]
    assert f"75.00 [{low:.2f}, {high:.2f}]" in card.text and "Train.learning_rate = 0.0003" in card.text
    assert not [word for word in ("ann", "home", "private", "models", "secret") if word in card.content]


def test_the_recipe_gives_the_run_back_and_the_warnings_quote_nothing(tmp_path):
    config = """
Run.tasks = ['custom_classify']
Model.name = 'none'
Data.merge_labels = True
Execution.seconds = 3
custom_classify/Transfer.after = 'custom_tag'
custom_tag/Data.bare_tags = 'spans'
custom_tag/Train.learning_rate = 0.5
"""
    experiments = load_experiments([str(write(tmp_path / "run/config.gin", config))])
    write(tmp_path / "data/test-en.csv", "text,label\nx,a\ny,b\n")
    xflax.evaluate("custom_classify", lambda _: ["a", "a"], data=tmp_path / "data", out=tmp_path / "scored")
    warnings = [
        "custom_classify en: the model predicts one class, 'secret', for everything. Training was too short.",
        "custom_classify: test en: 2 labels, such as 'secret', are never predicted.",
        "xnli: secret.",
    ]
    results = json.loads((tmp_path / "scored/results.json").read_text()) | {"warnings": warnings}
    write(tmp_path / "run/results.json", json.dumps(results))
    card = model_card(RunFolder(tmp_path / "run"), experiments[0], {}, tmp_path, "")
    assert load_experiments([str(write(tmp_path / "recipe.gin", card.split("```")[1]))]) == experiments
    assert "predicts one class for everything" in card and "1 not shown" in card and "secret" not in card
