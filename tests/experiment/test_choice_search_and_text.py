"""Multiple choice, search, text to text and slots, through every command."""

import json
import random
import shutil

import pytest
import transformers

from tests.helpers import files_in, results_of, write, write_records
from tests.tiny_models import WORDS

SHORT = ["Train.batch_size=16", "Train.max_length=24", "Train.learning_rate=3e-3", "Model.dropout=0"]
rng = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(sorted(rng.sample(WORDS[:8] + WORDS[11:], 3))) for _ in range(600)))

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.fixture
def run(command, tmp_path):
    def start(config, model, *settings, status=0):
        flags = f"--config=configs/{config}.gin", f"--model={model}", f"--data={tmp_path}/data", f"--out={tmp_path}/out"
        notes = command("run", *flags, *(f"--set={setting}" for setting in (*SHORT, *settings)), status=status)
        return notes if status else results_of(tmp_path / "out")

    return start


def write_splits(folder, record_of):
    for name, part in (("train", TEXTS[50:]), ("dev", TEXTS[30:50]), ("test-de", TEXTS[:30])):
        write_records(folder / f"data/{name}.jsonl", [record_of(number, text) for number, text in enumerate(part)])


def test_choices_are_learnt_resumed_and_predicted(run, command, tiny_model, tmp_path):
    def question(number, text):
        count = 2 + number % 3
        right = number // 3 % count
        return {"text": text, "label": right} | {f"choice{n + 1}": ("no", "yes")[n == right] for n in range(count)}

    write_splits(tmp_path, question)
    out, settings = tmp_path / "out", ("Train.steps=40", "Train.eval_every=20", "Train.checkpoint_every=20")
    scores = run("custom/choice", tiny_model(), *settings)["scores"]
    assert scores["custom_choice"]["accuracy"] == {"de": 100}
    low, high = scores["intervals"]["custom_choice"]["accuracy"]["de"]
    assert low < scores["custom_choice"]["accuracy"]["de"] == 100 == high
    assert command("predict", out, "a cat", "a dog", "--choices=no|no|no|no|yes") == "4\n4\n"
    assert "no | yes" in command("predict", out, f"--file={tmp_path}/data/dev.jsonl", "--format=csv")
    assert "with | between" in command("predict", out, "a cat", "--choices=yes", status=2)
    assert "--candidates" in command("predict", out, "a", "--choices=a|b", "--candidates=x", status=2)

    model = files_in(out / "checkpoints/custom_choice/model")
    for gone in ("checkpoints/custom_choice/model", "checkpoints/custom_choice/steps/40", "predictions"):
        shutil.rmtree(out / gone, ignore_errors=True)
    run("custom/choice", tiny_model(), *settings)
    assert files_in(out / "checkpoints/custom_choice/model") == model


def test_a_dual_encoder_learns_to_search(run, command, tiny_model, tmp_path):
    write_splits(tmp_path, lambda _, text: {"query": text, "document": f"yes {' '.join(text.split()[::-1])} maybe"})
    results = run("custom/search", tiny_model(), "Train.steps=120", "Train.eval_every=60", "Run.quote_examples=True")
    out, done = tmp_path / "out", results["tasks"]["custom_search"]
    low, high = results["scores"]["intervals"]["custom_search"]["map@20"]["de"]
    assert max(low, 70) <= results["scores"]["custom_search"]["avg_metric"] <= high
    assert done["training"]["dev_score"] > 70
    assert done["languages"]["de"]["candidates"] == 30
    candidates = write(tmp_path / "candidates.txt", "yes red dog big maybe\n\nyes fish cat Anna maybe\n")
    found = command("predict", out, "Anna cat fish", f"--candidates={candidates}")
    assert found == "yes fish cat Anna maybe\tyes red dog big maybe\n"
    assert "needs --candidates" in command("predict", out, "cat", status=2)
    command("export", out, f"--out={tmp_path}/exported")
    assert (tmp_path / "exported/1_Pooling/config.json").exists()


def test_text_to_text_learns_and_is_scored_by_the_chosen_metric(run, command, tiny_model, tmp_path):
    write_splits(
        tmp_path, lambda _, text: {"source": text, "target": "yes the cat eats" if "cat" in text else "no dog"}
    )
    settings = "Train.steps=150", "Train.learning_rate=1e-2", "Train.eval_every=0", "Generate.max_length=8"
    settings += "Generate.metric='rouge'", "Generate.prompt='who '", "Generate.beam_size=1"
    scores = run("custom/text_to_text", tiny_model("t5"), *settings)["scores"]
    own, out = scores["custom_text_to_text"], tmp_path / "out"
    assert own["avg_metric"] == own["rougeL"]["de"] > 90
    assert scores["intervals"]["custom_text_to_text"].keys() >= {"chrf", "bleu", "rouge1", "rouge2", "rougeL"}
    assert (
        json.loads(command("score", f"--predictions={out}/predictions", f"--labels={out}/labels", "--json")) == scores
    )
    other = shutil.copytree(out, tmp_path / "other") / "details/custom_text_to_text.json"
    other.write_text(json.dumps(json.loads(other.read_text()) | {"headline": ["bleu"]}))
    assert "by rougeL and by bleu" in command("compare", out, other.parents[1], status=2)
    assert command("predict", out, "big cat red") == "yes the cat eats\n"
    command("export", out, f"--out={tmp_path}/exported")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "exported")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "exported")
    written = model.generate(**tokenizer("who big cat red", return_tensors="pt"))
    assert tokenizer.decode(written[0], skip_special_tokens=True) == "yes the cat eats"


def test_text_to_text_refuses_an_encoder(run, tiny_model, tmp_path):
    write_splits(tmp_path, lambda _, text: {"source": text, "target": text})
    assert "is a bert model, and text to text needs" in run("custom/text_to_text", tiny_model(), status=2)


def test_massives_intents_and_slots_are_learnt_together(run, command, tiny_model, tmp_path):
    rows = [
        {"id": number, "locale": "en-US", "partition": ("test", "dev", "train")[min(number // 25, 2)]}
        | {"intent": "alarm_set" if "cat" in text else "qa_maths", "annot_utt": text.replace("Anna", "[person : Anna]")}
        for number, text in enumerate(TEXTS)
    ]
    write_records(tmp_path / "data/en-US.jsonl", rows)
    settings = "Train.steps=120", "Train.eval_every=60", "Train.warmup_steps=0", "Train.adam_beta1=0.9"
    scores = run("further/massive", tiny_model(), *settings, "Model.attention_dropout=0")["scores"]["massive"]
    assert min(scores[f"avg_{name}"] for name in ("exact_match", "intent_accuracy", "slot_f1")) > 85
    assert command("predict", tmp_path / "out", "Anna cat red") == "alarm_set\t[person : Anna] cat red\n"
    assert "no predictions for af-ZA am-ET ar-SA az-AZ bn-BD ca-ES cy-GB da-DK and 43 more" in scores["partial_reasons"]
