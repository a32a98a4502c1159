"""Correlations and multi-label F1, with their intervals and paired tests, beside scipy's and scikit-learn's."""

import itertools

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import f1_score

from tests.helpers import write
from xflax.errors import UserError
from xflax.tasks import resampling
from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import intervals, score_folder, score_values
from xflax.tasks.significance import paired_differences
from xflax.tasks.stored_items import from_items, stored_items

REGRESS, MULTILABEL = "custom_regress", "custom_multilabel"


def scored(task, predictions, gold):
    return {task: score_values(TASKS[task], {"en": list(predictions)}, {"en": list(gold)})}


def correlations(predicted, gold):
    return [100 * function(predicted, gold).statistic for function in (scipy.stats.pearsonr, scipy.stats.spearmanr)]


def f1s(predicted, gold):
    return [100 * f1_score(gold, predicted, average=kind, zero_division=np.nan) for kind in ("macro", "micro")]


def named(marks):
    return [tuple(f"label {number}" for number in np.flatnonzero(row)) for row in marks]


def noisy_scores(rng, count, systems=1):
    gold = rng.integers(11, size=count) / 2
    return *(np.round(gold + rng.normal(size=(systems, count)) * 2, 1)), gold


def noisy_marks(rng, count, systems=1):
    gold = rng.random((count, 6)) < [0.5, 0.3, 0.1, 0.05, 0, 0]
    return *(gold ^ (rng.random((systems, count, 6)) < [0.2, 0.2, 0.1, 0.1, 0.05, 0])), gold


KINDS = pytest.mark.parametrize(
    ("task", "draw", "form", "oracle"),
    [(REGRESS, noisy_scores, list, correlations), (MULTILABEL, noisy_marks, named, f1s)],
)


@KINDS
def test_scores_and_every_resample_are_the_oracles(task, draw, form, oracle):
    rng = np.random.default_rng(0)
    for count in rng.integers(8, 80, size=20):
        predicted, gold = draw(rng, count)
        found = scored(task, form(predicted), form(gold))[task]
        assert list(found.by_language["en"].values()) == pytest.approx(oracle(predicted, gold), abs=1e-9)
        chosen, tally = rng.integers(count, size=count), found.tallies["en"]
        drawn = tally.measure(tally.rows)(np.bincount(chosen, minlength=count)[None].astype(float))
        assert drawn[:, 0] == pytest.approx(oracle(predicted[chosen], gold[chosen]), abs=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e9), (-1, 0)])
def test_correlations_hold_at_any_scale(scale, shift):
    predicted, gold = noisy_scores(np.random.default_rng(0), 50)
    found = scored(REGRESS, predicted * scale + shift, gold)[REGRESS].by_language["en"]
    assert list(found.values()) == pytest.approx(np.sign(scale) * np.array(correlations(predicted, gold)), abs=1e-5)


def test_spearmans_interval_is_scipys():
    def spearman(*sides, axis):
        return 100 * scipy.stats.pearsonr(*(scipy.stats.rankdata(one, axis=axis) for one in sides), axis=axis).statistic

    sides = noisy_scores(rng := np.random.default_rng(0), 100)
    expected = scipy.stats.bootstrap(sides, spearman, paired=True, method="percentile", random_state=rng)
    found = intervals(scored(REGRESS, *sides), draws=10_000)[REGRESS]["spearman"]["en"]
    assert found == pytest.approx(expected.confidence_interval, abs=0.7)


def test_a_paired_test_of_label_sets_is_the_exact_one():
    a, b, gold = noisy_marks(np.random.default_rng(1), 6, systems=2)
    coins = np.array(list(itertools.product([False, True], repeat=6)))[..., None]
    scores = np.array([f1s(np.where(coin, b, a), gold) for coin in coins])
    exact = (abs(scores[::-1] - scores) >= abs(scores[-1] - scores[0]) - 1e-9).mean(0)
    found = paired_differences(*(scored(MULTILABEL, named(side), named(gold)) for side in (a, b)))
    assert [one.p for one in found[:2]] == pytest.approx(exact, abs=0.02)
    assert [one.difference for one in found[:2]] == pytest.approx(scores[-1] - scores[0])


def test_a_paired_test_of_correlations_keeps_its_level_whatever_the_systems_scales():
    rng, options, p_values = np.random.default_rng(0), {"resamples": 50, "permutations": 199}, []
    for _ in range(150):
        a, b, gold = noisy_scores(rng, 60, systems=2)
        found = paired_differences(scored(REGRESS, a, gold), scored(REGRESS, b / 64 + 8, gold), **options)
        p_values.append([one.p for one in found[:2]])
    assert np.mean(np.array(p_values) <= 0.2, axis=0) == pytest.approx([0.2, 0.2], abs=0.09)
    better = paired_differences(scored(REGRESS, a, gold), scored(REGRESS, gold / 64 + 8, gold), **options)
    assert all(one.p < 0.02 and one.interval[0] > 0 for one in better)


@pytest.mark.parametrize("most", [2000, 100])
def test_stored_items_give_about_the_same_interval(monkeypatch, most):
    monkeypatch.setattr(resampling, "_MOST_LEFT_OUT", most)
    exact = scored(REGRESS, *noisy_scores(np.random.default_rng(0), 300))
    stored = {REGRESS: from_items(REGRESS, stored_items(exact[REGRESS]))}
    assert intervals(stored)[REGRESS]["avg_metric"] == pytest.approx(intervals(exact)[REGRESS]["avg_metric"], abs=1.5)


@pytest.fixture
def score(tmp_path):
    def of(task, predictions, gold):
        for side, text in (("predictions", predictions), ("labels", gold)):
            write(tmp_path / side / task / f"test-en.{TASKS[task].scorer.suffix}", text)
        return score_folder(tmp_path / "predictions", tmp_path / "labels")

    return of


def test_constant_predictions_count_as_nothing_and_say_so(score):
    scores = score(REGRESS, "0.1\n" * 3, "1\n2\n4\n")
    assert (scores[REGRESS]["avg_metric"], scores["intervals"][REGRESS]["avg_metric"]) == (0, [0, 0])
    assert "every en prediction is 0.1" in scores[REGRESS]["partial_reasons"][0]
    assert score(MULTILABEL, "[]\n[]\n", '["a"]\n[]\n')[MULTILABEL]["avg_metric"] == 0


def test_files_that_other_programs_wrote(score):
    assert score(REGRESS, "prediction\r\n3,5\r\n2\r\n0,5\r\n", "1\n2\n3\n")[REGRESS]["avg_metric"] == pytest.approx(
        -100
    )
    assert score(MULTILABEL, "[0, 1, 1]\n[0, 0, 0]\n", "['2', '1']\n[]\n")[MULTILABEL]["avg_metric"] == 100


@pytest.mark.parametrize(
    ("task", "predictions", "gold", "cause"),
    [
        (REGRESS, "1\n2\n", "-1\n-1\n", "every label is -1"),
        (REGRESS, "1\nnan\n", "1\n2\n", "line 2: 'nan' is not a number"),
        (REGRESS, "1\n", "1\n2\n", "has 1 predictions, but there are 2"),
        (MULTILABEL, '["a"]\n', "[]\n", "no example has a label"),
        (MULTILABEL, '\n["a"]\n', '[]\n["a"]\n', "line 1: expected a list"),
        (MULTILABEL, "[0, 1, 1]\n", '["a"]\n', "holds numbers"),
        (MULTILABEL, "[0.2, 0.9]\n", '["1"]\n', "holds numbers"),
        (MULTILABEL, '["A"]\n', '["a"]\n', "spelt unlike the labels"),
    ],
)
def test_what_has_no_score_is_refused(score, task, predictions, gold, cause):
    with pytest.raises(UserError, match=cause):
        score(task, predictions, gold)
