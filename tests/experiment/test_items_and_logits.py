"""What a run keeps of each item, its dev score, and its model's logits and probabilities, against PyTorch's."""

import csv
import io
import json
import random

import numpy as np
import pytest
import torch
import transformers
from sklearn.metrics import classification_report

import xflax
from tests.helpers import files_in, results_of, write, write_records
from tests.tiny_models import WORDS

rng = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(rng.sample(WORDS, 4)) for _ in range(100)))
CLASSES, TAGS = ("a", "b", "c"), ("B-LOC", "B-PER", "I-PER", "O")

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.fixture
def run(command, tmp_path):
    def start(kind, model, *settings, out="out"):
        flags = f"--config=configs/custom/{kind}.gin", f"--model={model}", f"--data={tmp_path}/data"
        bindings = (one if one.startswith("--") else f"--set={one}" for one in ("Train.max_length=24", *settings))
        notes = command("run", *flags, f"--out={tmp_path}/{out}", *bindings)
        return xflax.open_run(tmp_path / out), notes

    return start


def classified(texts):
    return [{"text": text, "label": CLASSES[len(text) % 3]} for text in texts]


def their_logits(kind, model, *texts):
    tokens = transformers.AutoTokenizer.from_pretrained(model)(*texts, return_tensors="pt", padding=True)
    with torch.no_grad():
        return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(model)(**tokens)


def test_a_classifiers_items_logits_and_probabilities_are_pytorchs(run, command, tiny_model, tmp_path):
    for code in ("de", "sw"):
        write_records(tmp_path / f"data/test-{code}.jsonl", classified(TEXTS[:30]))
    model = tiny_model("bert", "sequence", CLASSES)
    opened, _ = run("classify", model, "Train.epochs=0")
    logits = their_logits("SequenceClassification", model, TEXTS[:30]).logits
    assert opened.labels == CLASSES
    np.testing.assert_allclose(opened.logits(TEXTS[:30]), logits, atol=1e-4)

    items, shares = opened.items("de"), logits.softmax(-1).numpy()
    assert [(item["text"], item["gold"]) for item in items] == [tuple(one.values()) for one in classified(TEXTS[:30])]
    assert (
        [item["prediction"] for item in items] == [CLASSES[n] for n in shares.argmax(1)] == opened.predict(TEXTS[:30])
    )
    assert [item["probability"] for item in items] == pytest.approx(shares.max(1), abs=1e-4)
    assert [item["right"] for item in items] == [item["gold"] == item["prediction"] for item in items]
    sides = ([item[key] for item in items] for key in ("gold", "prediction"))
    report = classification_report(*sides, output_dict=True, zero_division=0)
    for label, scores in opened.label_scores("de").items():
        assert (scores["f1"] / 100, scores["gold"]) == pytest.approx(
            (report[label]["f1-score"], report[label]["support"])
        )
    assert "custom_classify de: confusion" in (tmp_path / "out/report.html").read_text()

    record = json.loads(command("predict", tmp_path / "out", TEXTS[0], "--probabilities"))
    assert record["probabilities"] == pytest.approx(dict(zip(CLASSES, shares[0], strict=True)), abs=1e-4)
    lines = write(tmp_path / "new.txt", f"\n{TEXTS[0]}\n")
    table = command("predict", tmp_path / "out", f"--file={lines}", "--probabilities", "--format=csv")
    blank, row = csv.DictReader(io.StringIO(table))
    assert (blank["probability"], float(row["probability of b"])) == ("", record["probabilities"]["b"])
    assert "tags no words" in command("predict", tmp_path / "out", "a", "--entities", status=2)
    for bad in ("a text", [], [""], [("a", "b")], [3]):
        with pytest.raises(xflax.UserError, match=r"Give a list|Input 0 is not a text"):
            opened.logits(bad)
    with pytest.raises(xflax.UserError, match="no language 'fr'"):
        opened.items("fr")

    lines = (json.dumps({"id": item["id"], "prediction": "b"}) for item in reversed(items))
    theirs = write(tmp_path / "theirs.jsonl", "\n".join(lines))
    command("score", f"--predictions={theirs}", f"--labels={tmp_path}/out", "--language=de", f"--out={tmp_path}/b")
    command("compare", tmp_path / "out", tmp_path / "b", "--languages=de", f"--disagreements={tmp_path}/apart.jsonl")
    apart = [json.loads(line) for line in (tmp_path / "apart.jsonl").read_text().splitlines()]
    assert [one["text"] for one in apart] == [item["text"] for item in items if item["prediction"] != "b"] != []
    assert "where they disagree" in xflax.report(tmp_path / "out", tmp_path / "b", format="html")

    # A language that is set aside loses its file, and gets its probabilities back without being predicted again.
    run("classify", model, "Train.epochs=0", "--languages=sw", "Run.quote_examples=False")
    assert list(files_in(tmp_path / "out/items/custom_classify")) == ["sw.jsonl"]
    assert opened.items("sw") == [{key: value for key, value in item.items() if key != "text"} for item in items]
    assert "predicted 30" not in run("classify", model, "Train.epochs=0")[1]
    assert opened.items("de") == items


def test_a_taggers_logits_probabilities_and_entities(run, command, tiny_model, tmp_path):
    sentences = [{"tokens": text.split(), "tags": ["B-PER", "I-PER", "O", "B-LOC"]} for text in TEXTS[:20]]
    write_records(tmp_path / "data/test-de.jsonl", sentences)
    model = tiny_model("bert", "token", TAGS)
    opened, _ = run("tag", model, "Train.epochs=0")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    for text, item, logits in zip(TEXTS[:3], opened.items("de"), opened.logits(TEXTS[:3]), strict=False):
        firsts = [tokenizer(text).word_ids().index(word) for word in range(4)]
        theirs = their_logits("TokenClassification", model, text).logits[0, firsts]
        np.testing.assert_allclose(logits, theirs, atol=1e-4)
        assert item["probability"] == pytest.approx(theirs.softmax(-1).max(-1).values.tolist(), abs=1e-4)
    record = json.loads(command("predict", tmp_path / "out", TEXTS[0], "--entities", "--probabilities"))
    assert len(record["probability"]) == 4
    assert record["entities"]
    for entity in record["entities"]:
        assert entity["text"] == " ".join(record["words"][entity["start"] : entity["end"]])
        assert {tag[2:] for tag in record["prediction"][entity["start"] : entity["end"]]} == {entity["type"]}


def test_an_answers_probability_is_that_of_its_start_and_end(run, tiny_model, tmp_path):
    questions = [{"question": "who", "context": text, "answer": text.split()[1]} for text in TEXTS[:4]]
    write_records(tmp_path / "data/test-de.jsonl", questions)
    model = tiny_model("bert", "span")
    opened, _ = run("span", model, "Train.epochs=0", "Train.max_length=48", "Span.max_question_length=8")
    for item in opened.items("de"):
        found = their_logits("QuestionAnswering", model, "who", item["context"])
        tokens = transformers.AutoTokenizer.from_pretrained(model)("who", item["context"])
        inside = torch.tensor([part == 1 for part in tokens.sequence_ids()])
        start, end = (logits[0].softmax(-1) * inside for logits in (found.start_logits, found.end_logits))
        assert item["probability"] == pytest.approx(float(torch.outer(start, end).triu().max()), rel=1e-3)
    with pytest.raises(xflax.UserError, match="no logits for each label"):
        opened.logits([("who", TEXTS[0])])


def test_dev_is_scored_at_the_end_and_decides_nothing(run, tiny_model, tmp_path):
    for name, part in (("train", TEXTS[40:]), ("test", TEXTS[:20])):
        write_records(tmp_path / f"data/{name}.jsonl", classified(part))

    def train(*settings, out="out"):
        settings = "Train.steps=12", "Train.eval_every=0", "Train.learning_rate=5e-3", *settings
        notes = run("classify", tiny_model(), *settings, out=out)[1]
        return results_of(tmp_path / out), notes

    def dev_score(results):
        return results["tasks"]["custom_classify"]["training"]["dev_score"]

    assert dev_score(train()[0]) is None
    model = files_in(tmp_path / "out/checkpoints")
    write(tmp_path / "data/dev.jsonl", "{not JSON\n")
    assert "the dev set is not scored" in train()[0]["warnings"][0]
    for part in (TEXTS[20:40], TEXTS[20:27]):
        write_records(tmp_path / "data/dev.jsonl", classified(part))
        score = dev_score(train()[0])
        on_dev, _ = train("Data.split='dev'")
        assert score == on_dev["scores"]["custom_classify"]["avg_metric"] == dev_score(on_dev)
    assert "already finished" in train()[1]
    assert files_in(tmp_path / "out/checkpoints") == model

    # With one evaluation due, at the end, there is nothing to choose between, but there is a score.
    assert dev_score(train("Train.eval_every=500", "Train.seed=7", out="other")[0]) is not None
