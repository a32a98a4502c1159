"""The scorers of choices, rankings, slots and written texts."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from seqeval.metrics import f1_score
from sklearn.metrics import average_precision_score

from tests.helpers import write, write_records
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.formats.own.choices import ChoiceQuestion
from xflax.formats.own.queries import Candidate, Query
from xflax.tasks.ranking_scorer import average_precision
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import label_texts, score_folder, write_labels, write_predictions
from xflax.tasks.slot_scorer import IntentsAndSlots
from xflax.tasks.text_scorer import TextOverlap

CASES = Path(__file__).parent / "scoring_cases"


@pytest.fixture
def score(command):
    def run(folder, *flags, status=0):
        arguments = f"--predictions={folder}/predictions", f"--labels={folder}/labels", "--json", *flags
        printed = command("score", *arguments, status=status)
        return printed if status else json.loads(printed)

    return run


def flat(scores, prefix=()):
    if not isinstance(scores, dict):
        return {prefix: scores}
    return {path: value for key, own in scores.items() for path, value in flat(own, (*prefix, key)).items()}


@pytest.mark.parametrize("flags", [(), ("--xtreme_version=xtreme-r",)])
def test_xtreme_rs_cases_match_the_official_scorer(score, flags):
    scores, expected = score(CASES / "xtreme_r", *flags), json.loads((CASES / "xtreme_r/expected.json").read_text())
    assert {path: flat(scores)[path] for path in flat(expected)} == pytest.approx(flat(expected), abs=1e-9)
    assert [name for name, value in scores.items() if isinstance(value, float)] == ["multi_choice", "partial_mean"]
    assert "lareqa: no predictions" in scores["partial_reasons"]


def test_xtremes_languages_fill_no_average_of_xtreme_r(score, tmp_path):
    for side in ("predictions", "labels"):
        shutil.copytree(CASES / side, tmp_path / side)
        shutil.copytree(CASES / "xtreme_r" / side, tmp_path / side, dirs_exist_ok=True)
    first, revised = score(tmp_path), score(tmp_path, "--edition=xtreme-r")
    assert first == score(CASES)
    assert {name for name, value in revised.items() if isinstance(value, float)} == {
        "classification", "multi_choice", "partial_mean",
    }  # fmt: skip
    assert revised["tatoeba"]["partial_reasons"] == ["no predictions for az lt pl ro uk"]
    mixed = score_folder(tmp_path / "predictions", tmp_path / "labels", tasks=["tatoeba", "mewslix"], edition="xtreme")
    assert "retrieval" not in mixed


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: [row | {"label": row["label"] + 1} for row in rows], "Does the file count from 1?"),
        (lambda rows: rows[::-1], "another order"),
        (lambda rows: rows[1:], "has 5 predictions, but there are 6"),
        (lambda rows: [{"label": "0"} for _ in rows], "line 1: expected a choice from 0"),
    ],
)
def test_misplaced_choices_are_refused(score, tmp_path, change, cause):
    path = shutil.copytree(CASES / "xtreme_r", tmp_path / "case") / "predictions/xcopa/test-et.jsonl"
    write_records(path, change(list(map(json.loads, path.read_text().splitlines()))))
    assert cause in score(tmp_path / "case", status=2)


def test_average_precision_is_scikit_learns_when_all_are_ranked():
    rng = random.Random(0)
    for _ in range(30):
        ranked = rng.sample("abcdefghijklmnopqrst", 20)
        relevant = rng.sample(ranked, rng.randint(1, 11))
        expected = average_precision_score([key in relevant for key in ranked], range(20, 0, -1))
        assert average_precision(ranked, relevant) == pytest.approx(expected)
    assert average_precision(["a", "a", "x"], ["a", "b"]) == 0.5
    many = list(map(str, range(30)))
    assert average_precision(many, many) == 1


def sharing(task, number, passage):
    key, text = f"{number:04}", f"passage {passage}"
    return {
        "belebele": (ChoiceQuestion(key, "", text, ("a", "b", "c", "d"), number % 4), number % 4, (number + 1) % 4),
        "americasnli": (
            TextExample(key, "", text, key, ("neutral", "entailment")[number % 2]),
            ("neutral", "entailment")[number % 2],
            "contradiction",
        ),
        "lareqa": (Query(key, "", key, (Candidate(key, "", ""),), passage), [key], []),
    }[task]


@pytest.mark.parametrize("name", ["belebele", "americasnli", "lareqa"])
def test_items_of_one_passage_are_resampled_together(tmp_path, name):
    """Nine items that are right or wrong together are worth one, so the interval is three times as wide."""
    task, widths = TASKS[name], []
    for size in (9, 1):
        root, code = tmp_path / str(size), task.languages[0]
        items = [sharing(name, number, number // size) for number in range(900)]
        values = [item[1 + number // 9 % 2] for number, item in enumerate(items)]
        values = {item[0].id: own for item, own in zip(items, values, strict=True)} if name == "lareqa" else values
        write_labels(label_texts(root / "labels", task, {code: [item[0] for item in items]}, []))
        write_predictions(root / "predictions", task, code, values)
        scores = score_folder(root / "predictions", root / "labels", tasks=[name])
        assert scores[name]["avg_metric"] == 50
        widths.append(np.ptp(scores["intervals"][name]["avg_metric"]))
    assert widths[0] / widths[1] == pytest.approx(3, rel=0.15)


def test_slot_f1_is_seqevals_on_runs_of_one_slot():
    rng = random.Random(0)
    lengths = [rng.randint(1, 6) for _ in range(200)]
    predicted, gold = (
        [{"intent": rng.choice("ab"), "slots": rng.choices(["O", "O", "time", "date"], k=k)} for k in lengths]
        for _ in range(2)
    )
    tags = [[[s if s == "O" else f"I-{s}" for s in one["slots"]] for one in side] for side in (gold, predicted)]
    assert IntentsAndSlots().score(predicted, gold, "en") == pytest.approx(
        {
            "slot_f1": 100 * f1_score(*tags),
            "intent_accuracy": sum(a["intent"] == b["intent"] for a, b in zip(predicted, gold, strict=True)) / 2,
            "exact_match": sum(a == b for a, b in zip(predicted, gold, strict=True)) / 2,
        }
    )


@pytest.mark.parametrize(
    ("words", "between", "tokenizer"), [(["a", "bb", "Cc", "dd,", "e.", "ff"], " ", "13a"), ("北京是中国", "", "zh")]
)
def test_written_texts_get_sacrebleus_scores(words, between, tokenizer):
    rng = random.Random(0)
    gold = [between.join(rng.choices(words, k=rng.randint(8, 12))) for _ in range(40)]
    predicted = ["", *(text[: rng.randint(3, len(text))] + between + rng.choice(words) for text in gold[1:])]
    scores = TextOverlap().score(predicted, gold, "")
    assert scores["chrf"] == pytest.approx(sacrebleu.corpus_chrf(predicted, [gold]).score)
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(predicted, [gold], tokenize=tokenizer).score)
    assert TextOverlap().score(gold, gold, "") == pytest.approx(dict.fromkeys(scores, 100))


def test_rouge_is_the_mean_of_the_items_f1():
    scores = TextOverlap().score(["the cat sat", "no"], ["the sat cat down", "yes"], "en")
    assert [scores[name] for name in ("rouge1", "rouge2", "rougeL")] == pytest.approx([300 / 7, 0, 200 / 7])


@pytest.mark.parametrize(
    ("task", "name", "text", "cause"),
    [
        ("mewslix", "a.json", '{"m": "Q1"}', "not a list of quoted ids"),
        ("massive", "a.jsonl", '{"intent": "a"}', "line 1: expected an intent"),
        ("custom_text_to_text", "a.jsonl", '"a"\n{"b": 1}', "line 2: expected a text"),
    ],
)
def test_predictions_of_another_shape_are_refused(tmp_path, task, name, text, cause):
    with pytest.raises(UserError, match=cause):
        TASKS[task].scorer.read(write(tmp_path / name, text))
