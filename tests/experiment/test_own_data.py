"""Runs on users' own files, and `xflax predict` once those files are gone."""

import csv
import io
import json
import random
import shutil

import pytest

from tests.helpers import results_of, write
from xflax import cli

CUES = {"yes": "good, really", "no": "=bad", "maybe": "unsure"}
TAGS = {"Anna": "B-PER", "Paris": "B-LOC", "the": "O", "cat": "O", "sees": "O"}
SHORT = ["Train.batch_size=12", "Train.max_length=48", "Train.learning_rate=1e-2", "Train.checkpoint_every=0"]

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


def sentences(count, seed):
    rng = random.Random(seed)
    return [rng.choices(list(TAGS), k=4) for _ in range(count)]


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def xflax(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        found = cli.main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return run


@pytest.fixture
def trained(xflax, tmp_path):
    """Runs a family's config on tmp_path/data, which it then removes. Gives the task's scores."""

    def run(family, model, *settings):
        options = [f"--model={model}", f"--data={tmp_path / 'data'}", f"--out={tmp_path / 'run'}"]
        xflax("run", f"--config=configs/custom/{family}.gin", *options, *(f"--set={s}" for s in (*SHORT, *settings)))
        shutil.rmtree(tmp_path / "data")
        scores = results_of(tmp_path / "run")["scores"][f"custom_{family}"]
        folders = [f"--{name}={tmp_path / 'run' / name}" for name in ("predictions", "labels")]
        assert json.loads(xflax("score", *folders, "--json"))[f"custom_{family}"]["avg_metric"] == scores["avg_metric"]
        return scores

    return run


def test_pairs_are_learnt_and_predicted_without_the_data_or_the_base_model(trained, xflax, tiny_model, tmp_path):
    def rows(count, seed):
        cues = list(CUES) * count
        return [(" ".join(words), cue, CUES[cue]) for words, cue in zip(sentences(count, seed), cues, strict=False)]

    names = ("premise", "hypothesis", "label")
    write(
        tmp_path / "data/train.csv",
        as_csv([("Export", "", ""), ("Premise ", "Hypothesis", "LABEL"), *rows(48, 0)], ";"),
    )
    write(tmp_path / "data/dev.tsv", as_csv([names, *rows(6, 1)], "\t"))
    write(tmp_path / "data/test-pt-BR.jsonl", as_jsonl(dict(zip(names, row, strict=True)) for row in rows(6, 2)))
    write(tmp_path / "data/test-sw.csv", as_csv([names[:2], *(row[:2] for row in rows(3, 3))]))
    base, run = shutil.copytree(tiny_model(), tmp_path / "base"), tmp_path / "run"
    scores = trained(
        "classify", base, "Train.steps=60", "Train.eval_every=30", "Train.learning_rate=4e-3", "Model.dropout=0"
    )
    assert scores["accuracy"] == {"pt-BR": 100} and scores["partial_reasons"] == ["no labels for sw"]
    shutil.rmtree(base)

    assert xflax("predict", run, "the cat sees Anna", "--second", "yes") == "good, really\n"
    new = write(
        tmp_path / "new.csv", "id,premise,hypothesis,label\nx,the cat sees Anna,no,\ny,the cat sees cat,maybe,?\n"
    )
    xflax("predict", run, "--file", new, "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        '"x","the cat sees Anna","no","\'=bad"',
        '"y","the cat sees cat","maybe","unsure"',
    ]
    for arguments, message in (
        (["a"], "Give the other with --second"),
        (["--file", write(tmp_path / "one.csv", "text\na\n")], "was trained on pairs"),
        (["--file", write(tmp_path / "one.txt", "a\tb\nc\n")], "line 2: expected two texts"),
        (["--file", new, "--out", new], "exists"),
        (["a", "--task", "xnli"], "did not run 'xnli'"),
        ([], "either texts"),
    ):
        assert message in xflax("predict", run, *arguments, status=2)


def test_a_task_adapter_tags_new_text_as_it_tagged_the_test_set(trained, xflax, tiny_model, tmp_path):
    conll = "\n".join("".join(f"{word} X {TAGS[word]}\n" for word in words) for words in sentences(36, 0))
    write(tmp_path / "data/train-de.conll", conll)
    tested = sentences(5, 1)
    write(tmp_path / "data/test.jsonl", as_jsonl({"tokens": s, "ner_tags": [TAGS[w] for w in s]} for s in tested))
    base = shutil.copytree(tiny_model(), tmp_path / "base")
    assert trained("tag", base, "Train.steps=30", "Adapter.train='pfeiffer'", "Adapter.reduction=2")["f1"] == {
        "de": 100
    }
    found = xflax("predict", tmp_path / "run", *map(" ".join, tested), "Anna's 3.5,北京!", "--format=jsonl")
    *records, last = map(json.loads, found.splitlines())
    assert [record["prediction"] for record in records] == [[TAGS[word] for word in words] for words in tested]
    assert last["words"] == ["Anna's", "3.5", ",", "北", "京", "!"]
    shutil.copy(tiny_model("bert", "span") / "model.safetensors", base)
    assert "the weight file differs" in xflax("predict", tmp_path / "run", "Anna", status=2)


def test_a_run_that_trains_nothing_answers_with_the_model_that_it_was_given(trained, xflax, tiny_model, tmp_path):
    context = "the cat sees Anna in Paris"
    write(tmp_path / "data/test-de.csv", f"id,question,context,answer\nq,who,{context},Anna\nr,big dog,{context},cat\n")
    trained("span", tiny_model("bert", "span"), "Train.epochs=0", "Span.max_question_length=8")
    answers = json.loads((tmp_path / "run/predictions/custom_span/test-de.json").read_text())
    assert all(answer and answer in context for answer in answers.values())
    found = xflax("predict", tmp_path / "run", "who", "big dog", "--context", context)
    assert found.splitlines() == [answers["q"], answers["r"]]
    rows = [f"{asked},{context},{code}\n" for asked, code in (("who", "de"), ("big dog", "fr"), ("who", "de"))]
    mixed = write(tmp_path / "mixed.csv", "".join(["question,context,lang\n", *rows]))
    assert xflax("predict", tmp_path / "run", "--file", mixed).splitlines() == [answers[key] for key in "qrq"]


def test_a_sentence_finds_itself(trained, xflax, tiny_model, tmp_path):
    texts = ["the cat", "big red fish", "Anna in Paris", "who eats"]
    write(tmp_path / "data/test-fr.csv", as_csv([("fr", "en"), *((text, text) for text in [*texts, texts[1]])]))
    write(
        tmp_path / "data/test-de.tsv",
        as_csv([("de", "en"), *zip(texts, [*texts[:2], *texts[:1:-1]], strict=True)], "\t"),
    )
    assert trained("retrieve", tiny_model())["accuracy"] == {"de": 50, "fr": 100}
    assert "has no model that labels text" in xflax("predict", tmp_path / "run", "a", status=2)


def test_an_intent_becomes_code(trained, xflax, tiny_code_model, tmp_path):
    pairs = [("intent", "code"), ("sort", "f()"), ("loop", "x\ny")]
    for name in ("train.csv", "test-en.csv"):
        write(tmp_path / "data" / name, as_csv(pairs))
    settings = ["Train.steps=50", "Train.warmup_steps=0", "Model.dropout=0", "Generate.max_length=8"]
    scores = trained("generate", tiny_code_model("bart"), *settings, "Generate.beam_size=1")
    assert scores["exact_match"] == {"en": 100}
    assert "2 of the 2 en test examples are in the training data" in scores["partial_reasons"][0]
    assert xflax("predict", tmp_path / "run", "loop") == "x\ny\n"


def test_shots_teach_what_the_source_language_cannot(trained, tiny_model, tmp_path):
    def table(cues, count, seed):
        pairs = zip(sentences(count, seed), list(cues.items()) * count, strict=False)
        return as_csv([("text", "label"), *((" ".join([cue, *words]), label) for words, (cue, label) in pairs)])

    # The label "c" occurs in no English example.
    source, target = {"yes": "a", "no": "b"}, {"maybe": "c"}
    for name, cues, count, seed in (("train", source, 24, 0), ("train-de", target, 40, 1), ("test-de", target, 6, 2)):
        write(tmp_path / f"data/{name}.csv", table(cues, count, seed))
    write(tmp_path / "data/test-en.csv", table(source, 6, 3))
    settings = ["Transfer.shots=12", "Train.steps=60", "Train.learning_rate=4e-3", "Model.dropout=0"]
    assert trained("classify", tiny_model(), *settings)["accuracy"] == {"de": 100, "en": 100}
    assert results_of(tmp_path / "run")["tasks"]["custom_classify"]["training"]["examples"] == {"en": 24, "de": 12}
