"""Where evaluate crashes, is wrong or is silent, and options that no recorded case has."""

import math
import subprocess
import sys

import pytest
import sacrebleu

from tests.metrics.checks import assert_same
from xflax.errors import UserError
from xflax.metrics import MetricWarning, load


def compute(name, predictions, references, config=None, **options):
    return load(name, config).compute(predictions=predictions, references=references, **options)


def test_mahalanobis_centres_each_column():
    cloud = [[0, 10], [2, 10], [0, 12], [2, 12]]
    assert load("mahalanobis").compute(X=[[1, 11]], reference_distribution=cloud)["mahalanobis"] == [0]


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(("prediction", "reference"), [("", "a b"), ("a b", ""), ("", "")])
def test_bleu_of_an_empty_side_is_zero(prediction, reference, smooth):
    assert compute("bleu", [prediction], [reference], smooth=smooth)["bleu"] == 0


def test_a_tokenizer_must_give_tokens():
    with pytest.raises(UserError, match="list of tokens"):
        compute("bleu", ["a"], ["a"], tokenizer=str.lower)


def test_error_rate_of_empty_references():
    for name in ("wer", "cer"):
        with pytest.raises(UserError, match="references is empty"):
            compute(name, ["a b", ""], ["", ""])
    found = compute("xtreme_s", ["a b"], ["a c"], "mls", wer_kwargs={"concatenate_texts": True})
    assert_same(found, {"wer": 1 / 2, "cer": 1 / 3})


def answered(*pairs):
    return [{"id": key, "prediction_text": text, "no_answer_probability": 0} for key, text in pairs]


def asked(*pairs):
    return [{"id": key, "answers": {"text": texts}} for key, texts in pairs]


def test_squad_says_what_it_cannot_score():
    predictions = answered(("right", "x"), ("right", "x"), ("stray", "x"))
    with pytest.warns(MetricWarning) as caught:
        found = compute("squad", predictions, asked(("right", ["x"]), ("unanswered", ["y"])))
    assert found == {"exact_match": 50, "f1": 50}
    said = " ".join(str(warning.message) for warning in caught)
    assert all(part in said for part in ("1 question(s) have no prediction", "no reference"))
    assert {warning.filename for warning in caught} == {__file__}
    for references, message in ((asked(("right", [])), "use squad_v2"), (asked(("other", ["x"])), "no prediction")):
        with pytest.raises(UserError, match=message):
            compute("squad", predictions[:1], references)


@pytest.mark.parametrize("name", ["squad", "squad_v2", "cuad"])
def test_an_id_with_two_different_entries_is_refused(name):
    predictions = answered(*(("q", [text] if name == "cuad" else text) for text in "xy"))
    references = asked(("q", ["x"]), ("q", ["y"]))
    with pytest.raises(UserError, match=r"predictions\[0\].*'q'.*allow_repeated_ids"):
        compute(name, predictions, references[1:])
    with pytest.raises(UserError, match=r"references\[0\].*'q'.*allow_repeated_ids"):
        compute(name, predictions[1:], references)
    assert compute(name, predictions, references[1:], allow_repeated_ids=True)["f1"] == 100


def test_cuad_scores_perfect_output_and_questions_with_no_answer():
    golds = ("a", ["five years"]), ("b", []), ("c", ["Ohio", "Delaware"])
    perfect = {"exact_match": 100, "f1": 100, "aupr": 1, "prec_at_80_recall": 1, "prec_at_90_recall": 1}
    assert compute("cuad", answered(*golds), asked(*golds)) == perfect
    found = compute("cuad", answered(("a", []), ("b", ["Ohio"]), ("c", ["Ohio"])), asked(*golds))
    assert_same(found, dict.fromkeys(perfect, 0) | {"exact_match": 100 / 3, "f1": 200 / 9, "aupr": 1 / 2 * 1 / 3})


def test_label_map_swaps_at_once_and_strays_are_counted():
    options = {"num_labels": 2, "ignore_index": 255}
    assert compute("mean_iou", [[[1, 0]]], [[[0, 1]]], label_map={0: 1, 1: 0}, **options)["mean_iou"] == 1
    with pytest.warns(MetricWarning, match="1 predicted and 0 reference pixels"):
        compute("mean_iou", [[[7, 0]]], [[[0, 1]]], **options)
    with pytest.raises(UserError, match=r"references\[0\] has the label 7"):
        compute("mean_iou", [[[0, 0]]], [[[0, 7]]], **options)


@pytest.mark.parametrize("name", ["sacrebleu", "chrf", "ter"])
def test_none_stands_for_a_missing_reference(name):
    predictions, first, second = ["a b c d", "e f g h"], ["a b c d x", "e f g h i j k l m"], ["a b c", None]
    oracle = getattr(sacrebleu, f"corpus_{name.removeprefix('sacre')}")(predictions, [first, second])
    assert compute(name, predictions, list(zip(first, second, strict=True)))["score"] == oracle.score
    with pytest.warns(MetricWarning, match="padding"):
        compute(name, predictions, [["a", "b"], ["c", ""]])


@pytest.mark.parametrize(("name", "key"), [("bleu", "bleu"), ("sacrebleu", "score"), ("wiki_split", "sacrebleu")])
def test_an_empty_reference_does_not_lift_the_brevity_penalty(name, key):
    short, gold = ["a b c d"], "a b c d e f g h i j"
    sources = {"sources": short} if name == "wiki_split" else {}
    alone = compute(name, short, [[gold]], **sources)[key]
    with pytest.warns(MetricWarning, match="padding"):
        assert compute(name, short, [[gold, ""]], **sources)[key] == alone
    assert compute(name, short, [[gold, ""]], keep_empty_references=True, **sources)[key] > 4 * alone


def test_any_blank_parts_words():
    assert compute("wer", ["a\tb\xa0c"], ["a b c"]) == 0


def test_exact_match_ignores_the_punctuation_and_digits_of_any_script():
    texts = ["你好。", "it’s $", "غرفة ١٢"], ["你好", "it's ", "غرفة ٩"]
    assert compute("exact_match", *texts, ignore_punctuation=True, ignore_numbers=True) == {"exact_match": 1}
    assert compute("exact_match", *texts, ignore_numbers=True) == {"exact_match": 1 / 3}


@pytest.mark.parametrize("mode", [None, "strict"])
@pytest.mark.parametrize("suffix", [False, True])
@pytest.mark.parametrize(("gold", "predicted"), [("U U B I L", "U U B L U"), ("S S B M E", "S S B E S")])
def test_seqeval_reads_bilou_and_bmes(gold, predicted, suffix, mode):
    sides = ([[f"X-{marker}" if suffix else f"{marker}-X" for marker in side.split()]] for side in (predicted, gold))
    found = compute("seqeval", *sides, suffix=suffix, mode=mode)["X"]
    assert_same(found, {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "number": 3})


@pytest.mark.parametrize(
    ("tag", "remedy"), [("3", "names"), ("-100", "names"), ("ORG", "accuracy"), ("X-B", "suffix=True")]
)
def test_seqeval_refuses_tags_with_no_marker(tag, remedy):
    with pytest.raises(UserError, match=rf"references\[0\]\[1\].*{remedy}"):
        compute("seqeval", [["O", "O"]], [["O", tag]])
    assert compute("seqeval", [["O", "O"]], [["O", tag]], raw_tags=True, zero_division=0)["overall_accuracy"] == 1 / 2


def test_meteor_says_how_to_get_wordnet(tmp_path):
    script = "import nltk; nltk.data.path[:] = ['.']; import xflax.cli; xflax.cli.main(%r)"
    (tmp_path / "a").write_text("a\n")
    command = [sys.executable, "-c", script % ["metric", "meteor", "--predictions=a", "--references=a"]]
    said = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    assert said.startswith("error: meteor") and "python -m nltk.downloader wordnet" in said


def conll(chains):
    words = (
        "The/DT/(TOP(S(NP(NP* man/NN/*) in/IN/(PP* red/NN/(NP*))) said/VBD/(VP* he/PRP/(SBAR(S(NP*) left/VBD/(VP*))))))"
    )
    rows = zip(words.split(), chains.split(), strict=True)
    return [[f"doc 0 {n} {word.replace('/', ' ')} - {chain}" for n, (word, chain) in enumerate(rows)]]


def test_coval_min_span_forgives_a_missing_modifier():
    sides = conll("(1 1) - - - (1) -"), conll("(1 - - 1) - (1) -")
    assert compute("coval", *sides)["muc/f1"] == 0
    assert compute("coval", *sides, min_span=True)["conll_score"] == 100
    assert compute("coval", conll("- - - (1) - (1) -"), sides[1], min_span=True)["mentions/recall"] == 0.5


def test_coval_np_only_drops_verbs():
    sides = conll("(1 - - 1) - (1) -"), conll("(1 - - 1) (2) (1) (2)")
    assert compute("coval", *sides)["mentions/recall"] == 0.5
    assert compute("coval", *sides, NP_only=True)["conll_score"] == 100


def test_a_constant_side_has_no_correlation():
    with pytest.warns(MetricWarning, match="undefined"):
        assert math.isnan(compute("pearsonr", [0.1] * 3, [1, 2, 3])["pearsonr"])
