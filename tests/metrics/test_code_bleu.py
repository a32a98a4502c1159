import json
import random
from pathlib import Path

import pytest

from xflax import metrics
from xflax.metrics.code_bleu import code_tokens

# Recorded from the original scorers.
RECORDED = json.loads(Path(__file__).with_name("code_bleu_cases.json").read_text())


def every_figure(predictions, references):
    main, originals = (
        metrics.load("conala_bleu", config).compute(predictions=predictions, references=references)
        for config in (None, "originals")
    )
    assert not main.keys() & originals.keys()
    return {"code_bleu": main["score"], **main, **originals}


def assert_recorded(case, predictions, references):
    found = every_figure(predictions, references)
    for name, expected in case["expected"].items():
        assert found[name] == pytest.approx(expected, abs=1e-9), name


def load(shared, name):
    return json.loads((shared / "data/mconala" / name).read_text())


def snippets(shared, name):
    return [record["snippet"] for record in load(shared, name)]


def test_tokens():
    for case in RECORDED["tokenization"]:
        assert code_tokens(case["text"]) == case["tokens"]


@pytest.mark.parametrize("case", RECORDED["cases"], ids=lambda case: case["name"])
def test_equals_the_original_scorers(case):
    assert_recorded(case, case["hypotheses"], case["references"])


def test_equals_them_on_real_outputs(shared):
    english, systems = snippets(shared, "conala/conala-test.json"), load(shared, "conala/system_outputs/conala.json")
    spanish, japanese = (snippets(shared, f"dataset/test/{code}_test.json") for code in ("es", "ja"))
    baseline = load(shared, "conala/system_outputs/conala-baseline-output.json")["examples"]
    inputs = {
        "explainaboard_baseline": ([example["hypothesis"] for example in baseline], english),
        "ja_rotated_1": (japanese[1:] + japanese[:1], japanese),
        "es_gold_escaped": ([code.replace("\n", "\\n") for code in spanish], spanish),
        **{name: ([row[name] for row in systems], english) for name in systems[0]},
    }
    for case in RECORDED["file_cases"]:
        assert_recorded(case, *inputs[case["name"]])
    for name, published in (("best-tranx", 30.69), ("best-tranx-rerank", 32.26)):
        score = metrics.load("conala_bleu").compute(predictions=inputs[name][0], references=english)["score"]
        assert round(score, 2) == published


@pytest.mark.parametrize(("language", "kept"), [("es", (264, 267)), ("ja", (198, 198)), ("ru", (201, 205))])
def test_the_originals_drop_as_many_items_as_measured(shared, language, kept):
    gold = snippets(shared, f"dataset/test/{language}_test.json")
    found = metrics.load("conala_bleu", "originals").compute(predictions=gold, references=gold)
    assert (found["tranx_items"], found["tae_items"]) == kept


def test_only_whole_statements_parse():
    outputs = ["x = 1", "re.sub('\\d', '', s)", "", "# nothing", "print 'a'", "a\0", "(" * 5000, "'\ud800'"]
    assert every_figure(outputs, ["x"] * len(outputs))["parse_rate"] == 2 / len(outputs)


def test_equals_the_bleu_metric_given_code_tokens():
    rng = random.Random(0)

    def code():
        return "".join(rng.choices(["a", "bC", "(", ")", " ", "'", "é", "\n"], k=rng.randint(0, 25)))

    for _ in range(20):
        inputs = {"predictions": [code() for _ in range(9)], "references": [[code(), code()] for _ in range(9)]}
        expected = metrics.load("bleu").compute(**inputs, tokenizer=code_tokens, keep_empty_references=True)["bleu"]
        assert metrics.load("conala_bleu").compute(**inputs)["score"] == pytest.approx(100 * expected)
