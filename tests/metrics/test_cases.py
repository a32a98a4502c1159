"""Results recorded from evaluate, and for gleu from its authors' script."""

import functools
import json
from pathlib import Path

import pytest

from tests.metrics.checks import assert_same, needs_wordnet
from tests.sandbox_helpers import needs_bubblewrap
from xflax import metrics
from xflax.metrics.interface import keyed

pytestmark = pytest.mark.filterwarnings("ignore::xflax.metrics.MetricWarning")

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_bytes().splitlines()]
AS_ENCODED = {"recode_accents": False}
AT_SPACES = {"split_unspaced": False}
# By case number: the options that give evaluate's value where its default is wrong. All others need none.
OPTIONS = {
    **dict.fromkeys((8, 18, 25, 46, 169, 170), AS_ENCODED),
    **dict.fromkeys((15, 82), AS_ENCODED | {"tokenizer": "13a"}),
    16: {"tokenizer": "13a"},
    **{number: {"curve_of_questions": True} for number in (42, 43, 45)},
    44: AT_SPACES | {"curve_of_questions": True},
    **{number: {"ascii_only": True} for number in (48, 49)},
    **dict.fromkeys((126, 222, 224), AS_ENCODED | AT_SPACES),
    161: AS_ENCODED | {"tokenizer": "ascii"},
    **dict.fromkeys((197, 202), AT_SPACES),
    226: {"spaces_only": True},
    **dict.fromkeys((241, 242), AS_ENCODED | {"wer_kwargs": AT_SPACES}),
    244: {"wer_kwargs": {"spaces_only": True}},
}
# Neighbouring cases share a model, and no more than one is kept.
load = functools.lru_cache(1)(metrics.load)


def has_model(case):
    return bool(case["inputs"].keys() & {"model_type", "model_id", "featurize_model_name"})


@pytest.mark.parametrize(
    ("case", "options"),
    [
        pytest.param(
            case,
            OPTIONS.get(number, {}),
            id=f"{case['metric']}-{number}",
            marks=[pytest.mark.hub] if has_model(case) else [],
        )
        for number, case in enumerate(CASES)
    ],
)
def test_equals_evaluate(case, options, monkeypatch):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", "1")
    name = case["metric"]
    if name == "meteor":
        needs_wordnet()
    if name == "code_eval":
        needs_bubblewrap()
    result = keyed(name, load(name, case["config"]).compute(**case["inputs"] | options))
    unrecorded = ("hashcode", "p_hist", "q_hist", "divergence_curve")
    found = {key: value for key, value in result.items() if key not in unrecorded}
    # evaluate's serial float32 sum rounds the rarest words away, which lowers these perplexities by up to 1.7e-4.
    tolerance = 3e-4 if name == "perplexity" else 1e-4 if has_model(case) else 1e-5
    assert_same(found, case["expected"], tolerance)


def test_every_metric_with_a_public_oracle_has_cases():
    load.cache_clear()
    assert len(CASES) == 247
    assert len(metrics.names()) == 43
    uncovered = set(metrics.names()) - {case["metric"] for case in CASES}
    assert uncovered == {"bleurt", "comet", "frugalscore", "conala_bleu"}
