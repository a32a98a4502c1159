"""Intervals and paired tests beside scipy's, and a quick run of scripts/simulate_statistics.py."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from scripts import simulate_statistics as simulation
from xflax.formats.examples import Answer, Question
from xflax.tasks import resampling
from xflax.tasks.averages import map_leaves
from xflax.tasks.over_seeds import Side, interval_and_p
from xflax.tasks.registry import TASKS
from xflax.tasks.resampling import Tally
from xflax.tasks.scorers import Accuracy
from xflax.tasks.scoring import intervals, score_folder, score_values
from xflax.tasks.significance import differences_over_seeds, paired_differences

CASES = Path(__file__).parent / "scoring_cases"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def f1(correct, predicted, gold, axis=-1):
    return 200 * correct.sum(axis) / (predicted.sum(axis) + gold.sum(axis))


def differences(task, a, b, **options):
    found = paired_differences(simulation.scored(task, a), simulation.scored(task, b), **options)
    return {one.path[1:]: one for one in found}


def test_every_score_has_an_interval_and_the_same_one_each_time():
    scores = score_folder(CASES / "predictions", CASES / "labels")
    assert scores == score_folder(CASES / "predictions", CASES / "labels")
    bounds, found = scores.pop("intervals"), []
    assert {
        scores[task].pop("source_language") for task in ("xnli", "pawsx", "udpos", "panx", "xquad", "mlqa", "tydiqa")
    } == {"en"}
    map_leaves(lambda score, interval: found.append(interval[0] <= interval[1]), scores, bounds)
    assert all(found)
    assert len(found) > 400
    assert bounds["all_task"][0] < scores["all_task"] < bounds["all_task"][1]
    alone = score_folder(CASES / "predictions", CASES / "labels", tasks=["panx"])
    assert alone["intervals"]["panx"] == bounds["panx"]


def test_an_interval_is_scipys(rng):
    test_set = simulation.tagger(rng, 300)
    found = intervals(simulation.scored("panx", test_set), draws=20_000)["panx"]["f1"]["en"]
    columns = tuple(test_set["en"].rows.T)
    expected = scipy.stats.bootstrap(
        columns, f1, paired=True, method="percentile", n_resamples=20_000, batch=2000, random_state=rng
    )
    assert found == pytest.approx(expected.confidence_interval, abs=0.15)


def test_sentences_are_resampled_and_not_tags():
    gold = [["NOUN", "VERB"] * 10] * 40
    scored = score_values(TASKS["udpos"], {"en": gold[:20] + [["X"] * 20] * 20}, {"en": gold})
    expected = scipy.stats.binom.ppf([0.025, 0.975], 40, 0.5) * 2.5
    assert intervals({"udpos": scored})["udpos"]["token_accuracy"]["en"] == pytest.approx(expected, abs=2.5)


@pytest.mark.parametrize(("paragraphs", "units"), [(40, 40), (10, 50)])
def test_paragraphs_are_resampled_unless_they_are_few(paragraphs, units):
    questions = [
        Question(f"{n}-{k}", "en", "?", f"yes {n}", (Answer("yes", 0),)) for n in range(paragraphs) for k in range(5)
    ]
    predictions = {question.id: "yes" for question in questions[: len(questions) // 2]}
    scored = score_values(TASKS["xquad"], {"en": predictions}, {"en": TASKS["xquad"].scorer.gold(questions)})
    expected = scipy.stats.binom.ppf([0.025, 0.975], units, 0.5) * 100 / units
    assert intervals({"xquad": scored})["xquad"]["f1"]["en"] == pytest.approx(expected, abs=2.5)
    assert len(set(scored.tallies["en"].ids)) == units


@pytest.mark.parametrize("by_id", [False, True])
def test_copies_of_a_language_do_not_narrow_the_average(rng, by_id):
    rows = simulation.classifier(0.7)(rng, 200)["en"].rows
    orders = {code: rng.permutation(200) if by_id else np.arange(200) for code in ("en", "de", "sw")}
    copies = {code: Tally(rows[order], list(map(str, order)) if by_id else None) for code, order in orders.items()}
    found = intervals(simulation.scored("xnli", copies))["xnli"]
    assert found["avg_metric"] == pytest.approx(found["accuracy"]["en"])
    assert found["transfer_gap"] == pytest.approx([0, 0], abs=1e-9)


def test_a_language_that_a_draw_misses_does_not_score_zero():
    tallies = {"en": Tally(np.ones((30, 2)), list(map(str, range(30)))), "de": Tally(np.ones((1, 2)), ["0"])}
    right, items = resampling.bootstrap(tallies, "xnli")["de"]
    assert (right == items).all() and items.min() == 1


def test_a_score_that_the_tally_does_not_give_has_no_interval():
    class Halved(Accuracy):
        def score(self, predictions, gold, language):
            return {"accuracy": super().score(predictions, gold, language)["accuracy"] / 2}

    scored = score_values(replace(TASKS["xnli"], scorer=Halved()), {"en": ["a", "b"]}, {"en": ["a", "a"]})
    assert scored.summary()["avg_metric"] == 25
    assert intervals({"xnli": scored}) == {}


def test_p_for_accuracy_is_mcnemars_exact(rng):
    for gain in (0, 0.03, 0.06):
        a, b = simulation.two_classifiers(gain)(rng, 400)
        change = b["en"].rows[:, 0] - a["en"].rows[:, 0]
        expected = scipy.stats.binomtest(int((change > 0).sum()), int((change != 0).sum())).pvalue
        assert differences("xnli", a, b)["accuracy", "en"].p == pytest.approx(expected, abs=0.015)


def test_p_and_the_interval_for_f1_are_scipys(rng):
    a, b = simulation.taggers(rng, 150, ((0.7, 0.7), (0.73, 0.73)))
    rows = np.vstack([a["en"].rows, b["en"].rows])

    def gain(first, second, axis):
        return f1(*np.moveaxis(rows[second.astype(int)], -1, 0)) - f1(*np.moveaxis(rows[first.astype(int)], -1, 0))

    sides, options = (np.arange(150), np.arange(150, 300)), {"vectorized": True, "batch": 1000, "random_state": rng}
    found = differences("panx", a, b, resamples=10_000)["f1", "en"]
    test = scipy.stats.permutation_test(sides, gain, permutation_type="samples", **options)
    assert (found.difference, found.p) == pytest.approx((test.statistic, test.pvalue), abs=0.03)
    expected = scipy.stats.bootstrap(sides, gain, paired=True, method="percentile", **options)
    assert found.interval == pytest.approx(expected.confidence_interval, abs=0.3)


def test_mined_pairs_are_matched_by_sentence_and_swapping_the_runs_only_turns_the_sign():
    gold = {"de": [f"de-{n}\ten-{n}" for n in range(30)]}
    mined = ([*gold["de"][:20], "de-90\ten-1", "de-91\ten-2"], [*gold["de"][:26], "de-80\ten-3"])
    a, b = ({"bucc2018": score_values(TASKS["bucc2018"], {"de": pairs}, gold)} for pairs in mined)
    forth, back = (
        next(one for one in paired_differences(*sides) if one.path[1] == "recall") for sides in ((a, b), (b, a))
    )
    assert forth.difference == pytest.approx(20)
    assert forth.p == back.p == pytest.approx(2 / 2**6, abs=0.006)
    assert forth.interval == pytest.approx([-back.interval[1], -back.interval[0]])


def test_holm_is_the_closed_bonferroni_test(rng):
    for _ in range(20):
        p = (rng.random(5) ** 3).round(2)
        subsets = [list(subset) for size in range(1, 6) for subset in itertools.combinations(range(5), size)]
        expected = [min(1, max(len(s) * p[s].min() for s in subsets if index in s)) for index in range(5)]
        assert resampling.holm(p.tolist()) == pytest.approx(expected)


def test_languages_are_corrected_together_and_an_only_average_is_not(rng):
    found = differences("xnli", *simulation.two_classifiers(0.05, 15)(rng, 100), permutations=999)
    languages = [found["accuracy", code] for code in simulation.LANGUAGES]
    assert [one.p_adjusted for one in languages] == resampling.holm([one.p for one in languages])
    assert found["avg_metric",].p_adjusted == found["avg_metric",].p


@pytest.mark.parametrize("index", [1, 3, 7, 9])
def test_simulated_intervals_cover_about_95_percent(index):
    case = replace(simulation.COVERAGE[index], items=100)
    _, held, _ = case.measure(trials=200, seed=index, resamples=300)
    assert 0.9 <= held <= 0.985, case.name


def test_the_simulated_test_holds_its_level_only_with_the_correction_and_has_power():
    options = {"seed": 0, "resamples": 2, "permutations": 599}
    equal = replace(simulation.FINDINGS[2], items=200).measure(trials=150, **options)
    most = scipy.stats.binom.ppf(0.99, 150, 0.05) / 150
    assert max(equal["average"], equal["some language, Holm"]) <= most
    assert equal["some language, uncorrected"] > 0.25
    assert simulation.FINDINGS[6].measure(trials=20, **options)["average"] > 0.8


def test_a_held_out_loss_has_an_interval_if_its_file_has_each_texts():
    def scored(losses):
        return {"adapter": score_values(TASKS["language_adapter"], {"text": losses}, {"text": ["a", "b"]})}

    losses = {"loss": 2.5, "loss_without_adapter": 4.0}
    by_text = {"pieces": [1, 3], "loss": [1.0, 9.0], "loss_without_adapter": [4.0, 12.0]}
    assert intervals(scored(losses)) == {}
    found = intervals(scored(losses | {"by_text": by_text}))["adapter"]
    assert found["avg_loss"][0] < 1 < 3 < found["avg_loss"][1] and found["avg_loss_without_adapter"] == [4, 4]


def test_over_seeds_the_test_is_welchs_when_the_items_add_nothing(rng):
    a, b = rng.normal(70, 1, 3), rng.normal(72, 2, 5)
    interval, p = interval_and_p(*(Side(scores, np.tile(scores[:, None], 10)) for scores in (a, b)), items=1000)
    expected = scipy.stats.ttest_ind(b, a, equal_var=False)
    assert (*interval, p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_seeds_that_are_copies_leave_the_uncertainty_of_the_items(rng):
    a, b = (simulation.scored("xnli", side) for side in simulation.two_classifiers(0.02)(rng, 1000))
    over_seeds, paired = differences_over_seeds([a] * 3, [b] * 3)[0], paired_differences(a, b)[0]
    assert over_seeds.interval == pytest.approx(paired.interval, abs=0.3)


def test_with_seed_noise_false_findings_stay_near_5_percent_and_a_true_gain_is_found():
    noisy, better = (replace(simulation.OVER_SEEDS[index], items=500) for index in (1, -1))
    assert 0.01 < noisy.measure(trials=200, seed=0, resamples=50)["average"] < 0.09
    assert better.measure(trials=40, seed=0, resamples=50)["average"] > 0.2


@pytest.mark.parametrize("right", [0, 18, 20])
def test_few_items_get_at_least_wilsons_interval(right):
    scored = score_values(TASKS["xnli"], {"en": ["a"] * right + ["b"] * (20 - right)}, {"en": ["a"] * 20})
    low, high = intervals({"xnli": scored})["xnli"]["accuracy"]["en"]
    wilson = scipy.stats.binomtest(right, 20).proportion_ci(method="wilson")
    assert 0 <= low < 100 * wilson.low + 1 and 100 * wilson.high - 1 < high <= 100


def test_a_very_low_bleu_has_no_interval(rng):
    found = intervals(simulation.scored("conala", simulation.coder(0.02)(rng, 210)), draws=100)["conala"]
    assert found["bleu"] == {} and "avg_metric" not in found and found["exact_match"]["en"]


def test_own_languages_of_nearly_equal_length_do_not_narrow_the_average(rng):
    rows = simulation.classifier(0.7)(rng, 200)["en"].rows
    cut = {code: Tally(rows[index:]) for index, code in enumerate(("en", "de", "sw", "fr"))}
    found = intervals(simulation.scored("custom_classify", cut))["custom_classify"]
    assert found["avg_metric"] == pytest.approx(found["accuracy"]["en"], abs=1)
    assert np.ptp(found["transfer_gap"]) > 10
