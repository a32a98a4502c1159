"""Paired tests on stored pseudo-values, beside those on the scorer's own counts."""

import json
from dataclasses import replace

import numpy as np
import pytest

from xflax.tasks.registry import TASKS
from xflax.tasks.scoring import score_values
from xflax.tasks.significance import paired_differences
from xflax.tasks.stored_items import from_items, stored_items


def both_tests(name, gold, systems):
    exact = [{name: score_values(TASKS[name], {"en": one}, {"en": gold})} for one in systems]
    stored = [{name: from_items(name, json.loads(json.dumps(stored_items(side[name]))))} for side in exact]
    return zip(paired_differences(*exact), paired_differences(*stored), strict=True)


@pytest.mark.parametrize("count", [1, 2, 150])
def test_accuracy_loses_nothing(count):
    random = np.random.default_rng(count)
    gold, *systems = (random.choice(["a", "b"], count).tolist() for _ in range(3))
    for exact, stored in both_tests("xnli", gold, systems):
        assert (stored.a, stored.b, stored.p) == (exact.a, exact.b, exact.p)
        assert stored.interval == pytest.approx(exact.interval)


@pytest.mark.parametrize("seed", range(3))
def test_f1_is_right_to_first_order(seed):
    random, tags = np.random.default_rng(seed), ["O", "O", "B-PER", "B-LOC"]
    gold = [random.choice(tags, random.integers(1, 9)).tolist() for _ in range(200)]
    systems = [
        [[tag if random.random() > wrong else str(random.choice(tags)) for tag in sentence] for sentence in gold]
        for wrong in (0.3, 0.33)
    ]
    for exact, stored in both_tests("panx", gold, systems):
        assert stored.difference == exact.difference
        # Recall is a count over a constant, so many swaps tie with it, and only the exact test sees them as ties.
        assert stored.p == pytest.approx(exact.p, abs=0.06 if "recall" in exact.path[1] else 0.015)
        assert stored.interval == pytest.approx(exact.interval, abs=0.3)


def test_the_source_language_and_its_transfer_gap_are_kept():
    gold = {"de": ["a", "b"], "sw": ["a", "b"]}
    scored = replace(score_values(TASKS["xnli"], gold | {"sw": ["a", "a"]}, gold), source="de")
    assert from_items("xnli", stored_items(scored)).summary()["transfer_gap"] == 50
