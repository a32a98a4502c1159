import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.helpers import results_of, write
from xflax import UserError, cli
from xflax.benchmarks.codexglue.builder import build_items
from xflax.config import Cloze, Experiment, Model, Train
from xflax.formats.cloze import ClozeItem, format_answers, format_items, read_answers, read_items
from xflax.learners.encoder.learner import EncoderLearner
from xflax.runtime.layout import Layout
from xflax.tasks.registry import TASKS, open_folder

WORDS = ("a", "b", "c")


def learner_for(model, words=WORDS, max_length=32, docstring=True):
    sections = {
        "model": Model(name=str(model)),
        "train": Train(max_length=max_length),
        "cloze": Cloze(docstring=docstring),
    }
    task = replace(TASKS["cloze_all"], labels=words)
    return EncoderLearner(task, Experiment(task=task.name, **sections), Layout(devices=jax.devices()[:1]))


def write_set(root, language, answers, mode="all"):
    items = [ClozeItem(f"{mode}-{n}", language, ("doc",), ("x",) * (n % 5) + ("<mask>", ")")) for n in range(12)]
    write(root / f"cloze-{mode}/cloze_test_words.txt", "\n".join(WORDS))
    write(root / f"cloze-{mode}/{language}/clozeTest.json", format_items(items))
    if answers:
        gold = {item.id: answers[n % len(answers)] for n, item in enumerate(items)}
        write(root / f"cloze-{mode}/{language}/answers.txt", format_answers(gold))


@pytest.mark.hub
@pytest.mark.parametrize("inputs", ["with_docstring", "code_only"])
def test_roberta_base_reproduces_codexglue(shared, inputs):
    task, reference = TASKS["cloze_maxmin"], shared / "reference/cloze_roberta_base" / inputs / "ruby"
    folder = open_folder(task, shared / "data/cloze")
    items = task.read(folder, "test", "ruby")
    learner = learner_for("FacebookAI/roberta-base", task.read_labels(folder), 512, inputs == "with_docstring")
    encoded = learner.encode(items)
    outputs = learner.predictor(learner.load(), encoded.sequences)
    expected = [json.loads(line) for line in (reference / "items.jsonl").read_text().splitlines()]
    ids, masks = (encoded.sequences.split(encoded.sequences.columns[name]) for name in ("input_ids", "is_mask"))
    assert [row.tolist() for row in ids] == [item["input_ids"] for item in expected]
    assert [row.argmax() for row in masks] == [item["mask_index"] for item in expected]
    logits = [[item[f"logit_{word}"] for word in learner.objective.labels] for item in expected]
    np.testing.assert_allclose(outputs["logits"], logits, atol=1e-3, rtol=0)
    predictions = task.scorer.format(learner.objective.decode(items, encoded, outputs))
    assert predictions == (reference / "predictions.txt").read_text()


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "xlm"])
def test_candidate_logits_equal_pytorchs_and_a_far_mask_gets_a_window(tiny_model, architecture):
    learner = learner_for(tiny_model(architecture))
    lengths = [(2, 2), (2, 60), (60, 60), (60, 0)]
    items = [ClozeItem("", "en", (), ("x",) * before + ("<mask>",) + ("y",) * after) for before, after in lengths]
    encoded = learner.encode(items)
    assert encoded.changes == {
        "items cut to their first 32 pieces": 1,
        "items cut to a window of 32 pieces around the mask": 2,
    }
    logits = learner.predictor(learner.load(), encoded.sequences)["logits"]
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny_model(architecture)).eval()
    rows = [row.tolist() for row in encoded.sequences.split(encoded.sequences.columns["input_ids"])]
    positions = [row.index(learner.tokenizer.mask_id) for row in rows]
    assert positions[2:] == [16, 30]
    for row, position, found in zip(rows, positions, logits, strict=True):
        languages = {"langs": torch.ones(1, len(row)).long()} if architecture == "xlm" else {}
        expected = model(torch.tensor([row]), **languages).logits[0, position].detach()
        np.testing.assert_allclose(
            found, expected[learner.tokenizer.backend.convert_tokens_to_ids(list(WORDS))], atol=1e-4
        )


def test_a_candidate_that_is_no_single_entry_is_refused(tiny_model):
    with pytest.raises(UserError, match="1 of the 2 candidate words, such as 'maximum'"):
        learner_for(tiny_model(), ("a", "maximum"))


def test_only_languages_with_real_answers_are_scored(tiny_model, tmp_path, capsys):
    for language, answers in {"ruby": WORDS, "go": None, "java": ["a"], "php": ["[MASK]"]}.items():
        write_set(tmp_path / "data", language, answers)
    arguments = [f"--model={tiny_model('roberta')}", f"--data={tmp_path}/data", f"--out={tmp_path}/out"]
    assert cli.main(["run", "--config=configs/cloze/all.gin", "--set=Train.max_length=32", *arguments]) == 0
    table, notes = capsys.readouterr()
    assert "keeps its answers private" in notes
    assert all(f"{cause} placeholders" in notes for cause in ("java are", "php/answers.txt holds"))
    assert "ClozeTest-all:ruby, acc: 0." in table
    assert list(results_of(tmp_path / "out")["scores"]["cloze_all"]["accuracy"]) == ["ruby"]
    assert [len(read_answers(path)) for path in (tmp_path / "out/predictions").glob("*/predictions.txt")] == [12] * 4


def test_the_evaluator_matches_by_idx_pools_items_and_refuses_gaps_and_placeholders(tmp_path, capsys):
    def score():
        status = cli.main(["score", f"--predictions={tmp_path}/p", f"--labels={tmp_path}/a", "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)["cloze_maxmin"]

    def lines(*pairs):
        return "".join(f"maxmin-{number}<CODESPLIT>{word}\n" for number, word in pairs)

    write(tmp_path / "a/go/answers.txt", lines((1, "max"), (2, "min"), (3, "min")))
    write(
        tmp_path / "p/go/predictions.txt",
        lines((3, "max"), (2, "min"), (1, "max")) + "\n" + lines((3, "min")),
    )
    write(tmp_path / "a/php/answers.txt", lines((1, "max")))
    write(tmp_path / "p/php/predictions.txt", lines((1, "Max")))
    assert (score()["accuracy"], score()["avg_metric"]) == ({"go": 100, "php": 0}, 75)
    write(tmp_path / "p/php/predictions.txt", lines((1, "Max"), (9, "max")))
    assert "answers for only 1 of the 2 php predictions" in score()["partial_reasons"]
    write(tmp_path / "a/php/answers.txt", lines((1, "max"), (2, "min")))
    assert "no prediction for 1 of 2 items, such as maxmin-2" in score()
    shutil.rmtree(tmp_path / "a/php")
    write(tmp_path / "a/go/answers.txt", lines(*((number, "max") for number in range(38))))
    assert "placeholders" in score()


def test_an_item_needs_exactly_one_mask(tmp_path):
    path = write(tmp_path / "clozeTest.json", format_items([ClozeItem("all-7", "go", (), ("<mask>", "<mask>"))]))
    with pytest.raises(UserError, match="all-7 has 2 <mask> tokens"):
        read_items(path, "go")


def test_the_builder_masks_code_but_never_comments_strings_or_docstrings():
    python = 'def f(x):\n    """Gives max.\n\n    More."""\n    # max\n    return max(x, f"{max} max")\n'
    items, left_out = build_items([python, "def g():\n    pass", "def h(:\n    '''"], ["max"], "python", "all", 0)
    code = ("def", "f", "(", "x", ")", ":", "return", "<mask>", "(", "x", ",", 'f"{max} max"', ")")
    assert items == [ClozeItem("all-1", "python", ("Gives", "max", "."), code, "max")]
    assert left_out == {"hold no candidate word": 1, "cannot be tokenised": 1}
    (item,), _ = build_items(
        ['/* min */ int f() { // min\n return Math.min(a >= 1.5, "min"); }'], ["min"], "java", "all", 0
    )
    assert " ".join(item.code) == 'int f ( ) { return Math . <mask> ( a >= 1.5 , "min" ) ; }'
