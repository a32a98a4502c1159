"""The card of an export, from a run's stored results."""

import pytest
from huggingface_hub import ModelCard

import xflax
from tests.helpers import write
from xflax.config import Adapter, Columns, Data, Experiment, Model, Train
from xflax.experiment.model_card import model_card
from xflax.experiment.run_folder import RunFolder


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
        bindings={"mine.Net.table": "/home/ann/table.npy"},
    )
    record = {"model": {"revision": "abc"} if name == "org/base" else {}, "languages": {"no": {"examples": 80}}}
    card = ModelCard(model_card(RunFolder(tmp_path / "run"), experiment, record, tmp_path, "Load it with x."))
    assert (card.data.language, card.data.library_name) == (["no"], "peft")
    assert card.data.base_model == (name if name == "org/base" else None)
    assert [(one.metric_type, one.metric_value) for one in card.data.eval_results] == [("accuracy", 75)]
    low, high = scores["intervals"]["accuracy"]["no"]
    assert f"75.00 [{low:.2f}, {high:.2f}]" in card.text and "Train.learning_rate = 0.0003" in card.text
    assert not [word for word in ("ann", "home", "private", "models", "secret") if word in card.content]
