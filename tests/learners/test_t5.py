"""T5 and mT5 as generators, against PyTorch Transformers."""

import random
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.experiment.reruns import edit_json
from tests.experiment.test_code_run import SHORT
from tests.helpers import results_of
from tests.invented_code import write_code_data
from tests.learners.test_bart import check_logits, exported, open_system, their_outputs
from xflax import UserError, cli
from xflax.config import Mesh
from xflax.data.packing import Sequences
from xflax.learners.code.t5 import T5
from xflax.models.stacking import arrange, find_stacks
from xflax.runtime.layout import Layout
from xflax.training.pace import Pace
from xflax.training.step import TrainStep


@pytest.mark.parametrize(("architecture", "mesh"), [("t5", None), ("mt5", Mesh(fsdp=2, tensor=2))])
def test_packed_logits_and_gradients_match_pytorch(tiny_model, tmp_path, architecture, mesh):
    system = open_system(tiny_model(architecture), kind=T5, layout=mesh and Layout(mesh))
    weights, theirs = system.load(), transformers.AutoModelForSeq2SeqLM.from_pretrained(tiny_model(architecture)).eval()
    assert ("output/embedding" in weights) == (architecture == "mt5")
    again, _ = exported(system, weights, tmp_path)
    torch.testing.assert_close(again.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    batch, _ = check_logits(system, weights, again, [[0, 2, 3], [], [1], []], 1e-4)
    pace = Pace(find_stacks(weights), scans=True)
    step = TrainStep(system.graph, system.loss, weights, system.experiment.train, 1, system.layout, pace)
    placed = system.layout.place_batch(batch)
    gradients = arrange(system.layout.jit(step.gradients)(arrange(weights, pace.stacks), {}, placed, None)[1])
    for row, segment in {(row, own) for (row, _), own in np.ndenumerate(batch["segment_ids"]) if own}:
        source = batch["input_ids"][row, batch["segment_ids"][row] == segment]
        labels = batch["target_next_ids"][row, batch["target_segment_ids"][row] == segment]
        loss = theirs(torch.tensor(source)[None], labels=torch.tensor(labels).long()[None]).loss
        (loss * len(labels) / np.count_nonzero(batch["target_segment_ids"])).backward()
    expected = dict(theirs.named_parameters())
    for name, found in jax.device_get(gradients).items():
        tensor = expected.pop(system.checkpoint.tensor_name(name)).grad
        np.testing.assert_allclose(found.T if name.endswith("kernel") else found, tensor, atol=1e-4, err_msg=name)
    assert not expected


def test_beam_search_matches_generate_while_its_cache_goes_round(tiny_model, tmp_path):
    system = open_system(tiny_model("mt5"), kind=T5, tokens=300, beam_size=3, max_length=24)
    weights = system.load()
    weights["decoder/distances/embedding"] *= 8
    weights["output/embedding"] = weights["output/embedding"].at[system.search.end_id].multiply(2)
    rng = random.Random(0)
    intents = ["".join(rng.choices("abcdefgh().,", k=rng.choice([1, 5, 9, 20, 30]))) for _ in range(30)]
    theirs, tokenizer = exported(system, weights, tmp_path)
    ours = system.generator(weights, Sequences.from_lists(input_ids=tokenizer(intents)["input_ids"]))
    assert ours == their_outputs(theirs, tokenizer, intents)
    assert len(set(map(len, ours))) > 3


def test_an_output_matrix_that_the_config_denies_is_refused(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("mt5"), tmp_path / "model")
    edit_json(folder / "config.json", model_type="t5")
    with pytest.raises(UserError, match=r"lm_head\.weight differs"):
        open_system(folder, kind=T5).load()
    with pytest.raises(UserError, match="needs a T5 or an mT5"):
        open_system(tiny_model(), kind=T5)


def test_mconala_runs_through_lora_in_two_stages_and_merges(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Layout.__init__, "__defaults__", (None, jax.devices()[:1]))
    flags = [f"--model={tiny_model('mt5')}", f"--data={write_code_data(tmp_path / 'data')}", f"--out={tmp_path}/run"]
    settings = [*SHORT, "Train.steps=4", "Adapter.train='lora'", "Generate.data=['curated']", "Pretrain.data=['api']"]
    settings += [
        "Pretrain.epochs=1",
        "Run.limit=16",
        "Pretrain.batch_size=16",
        "Run.tasks=['mconala']",
        "Train.checkpoint_every=0",
    ]
    assert cli.main(["run", "--config=configs/mconala/mt5.gin", *flags, *(f"--set={one}" for one in settings)]) == 0
    assert results_of(tmp_path / "run")["scores"]["mconala"]["bleu"].keys() == {"es", "ja", "ru"}
    assert cli.main(["export", f"{tmp_path}/run", "--merge", f"--out={tmp_path}/merged"]) == 0
    _, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not any(report.values())


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_published_models_give_generates_beams(name):
    system = open_system(name, kind=T5, max_length=24, beam_size=4, tokens=200)
    intents = ["translate English to German: The house is wonderful.", "yes", "Answer the question: what is a cat?"]
    intents += ["summarize: The river rose all night, and by morning the bridge was shut and the school was closed."]
    ours = system.generator(system.load(), Sequences.from_lists(input_ids=system.tokenizer(intents)["input_ids"]))
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
    assert ours == their_outputs(theirs, system.tokenizer, intents, **system.generation_settings())
