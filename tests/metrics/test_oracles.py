"""Random inputs and options, scored by us and by the libraries that evaluate wraps."""

import math
import random

import jiwer
import numpy as np
import pytest
import sacrebleu
import scipy.spatial
import scipy.stats
import seqeval.metrics
import seqeval.scheme
import sklearn.metrics
from nltk import word_tokenize
from nltk.translate import bleu_score, gleu_score, meteor_score
from rouge_score.rouge_scorer import RougeScorer

from tests.metrics.checks import assert_same, needs_wordnet
from xflax.errors import UserError
from xflax.metrics import load

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = "the a cat cats Cat car auto big large run running runs go move 42 é 猫 , . don't".split()  # noqa: SIM905


def trials(count):
    return (random.Random(seed) for seed in range(count))


def sentence(rng, most=12, blanks=" "):
    return "".join(rng.choice(WORDS) + rng.choice(blanks) for _ in range(rng.randint(0, most)))


def corpus(rng, blanks=" ", references=None):
    count = rng.randint(1, 5)
    golds = [[sentence(rng, 14, blanks) for _ in range(references or rng.randint(1, 3))] for _ in range(count)]
    return [sentence(rng, 14, blanks) for _ in range(count)], golds


def weights(rng, count):
    return rng.choice([None, [1.5, *(rng.choice([0, 0.3, 1, 2]) for _ in range(count - 1))]])


def labelled(rng):
    """A config, predictions, references and the classes that they are drawn from."""
    count = rng.randint(1, 12)
    if rng.random() < 0.3:
        width = rng.randint(2, 4)
        sides = ([[rng.randint(0, 1) for _ in range(width)] for _ in range(count)] for _ in range(2))
        return "multilabel", *sides, list(range(width))
    classes = rng.choice([[0, 1], [0, 1], [1, 2], [0, 1, 2, 5], [-100, 3, 10**9], ["no", "yes"], ["a", "bb", "c"]])
    return None, rng.choices(classes, k=count), rng.choices(classes, k=count), classes


@pytest.mark.parametrize("name", ["f1", "precision", "recall"])
def test_class_scores_equal_scikit_learn(name):
    compared = 0
    for rng in trials(300):
        config, predictions, references, classes = labelled(rng)
        options = {
            "average": rng.choice(["binary", "micro", "macro", "weighted", "samples", None]),
            "labels": rng.choice([None, rng.sample(classes, rng.randint(1, len(classes)))]),
            "pos_label": rng.choice(classes),
            "sample_weight": weights(rng, len(references)),
            "zero_division": rng.choice(["warn", 0, 1, math.nan]),
        }
        metric = load(name, config)
        try:
            expected = getattr(sklearn.metrics, f"{name}_score")(references, predictions, **options)
        except ValueError:
            with pytest.raises(UserError):
                metric.compute(predictions=predictions, references=references, **options)
        else:
            compared += 1
            found = metric.compute(predictions=predictions, references=references, **options)[name]
            assert_same(np.ravel(found), np.ravel(expected))
    assert compared > 180


def test_accuracy_and_matthews_equal_scikit_learn():
    for rng in trials(150):
        config, predictions, references, _ = labelled(rng)
        inputs = {"predictions": predictions, "references": references}
        options = {"sample_weight": weights(rng, len(references)), "normalize": rng.random() < 0.5}
        expected = sklearn.metrics.accuracy_score(references, predictions, **options)
        assert_same(load("accuracy", config).compute(**inputs, **options), {"accuracy": expected})
        del options["normalize"]
        columns = [np.reshape(side, (len(side), -1)).T for side in (references, predictions)]
        expected = [sklearn.metrics.matthews_corrcoef(*pair, **options) for pair in zip(*columns, strict=True)]
        found = load("matthews_correlation", config).compute(**inputs, **options)["matthews_correlation"]
        assert np.ravel(found) == pytest.approx(expected, abs=1e-7)


def test_errors_equal_scikit_learn():
    oracles = (
        ("mae", {}, sklearn.metrics.mean_absolute_error),
        ("mse", {}, sklearn.metrics.mean_squared_error),
        ("mse", {"squared": False}, sklearn.metrics.root_mean_squared_error),
    )
    for seed, rng in enumerate(trials(60)):
        count, width = rng.randint(1, 9), rng.choice([0, 2, 3])
        predictions, references = np.random.default_rng(seed).normal(size=(2, count, width) if width else (2, count))
        multioutput = rng.choice(["uniform_average", "raw_values", *([[1, 2, 3][:width]] if width else [])])
        options = {"multioutput": multioutput, "sample_weight": weights(rng, count)}
        for name, own, oracle in oracles:
            metric = load(name, "multilist" if width else None)
            found = metric.compute(predictions=predictions, references=references, **options, **own)
            assert_same(found, {name: oracle(references, predictions, **options)}, 1e-4)


@pytest.mark.parametrize(("name", "p_key"), [("pearsonr", "p-value"), ("spearmanr", "spearmanr_pvalue")])
def test_correlations_equal_scipy(name, p_key):
    for rng in trials(150):
        count = rng.randint(2, 15)
        x, y = ([rng.randint(-4, 4) / 4 for _ in range(count)] for _ in range(2))
        found = load(name).compute(predictions=x, references=y, return_pvalue=True)
        expected = getattr(scipy.stats, name)(x, y)
        assert [found[name], found[p_key]] == pytest.approx(list(expected), abs=1e-7, nan_ok=True)


def test_mahalanobis_equals_scipy():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        cloud, points = (np.float32(rng.normal(5, size=(count, 3)) * [1e-4, 1, 1e4]) for count in (9, 4))
        inverse = np.linalg.inv(np.cov(cloud.T))
        expected = [scipy.spatial.distance.mahalanobis(p, cloud.mean(0, np.float64), inverse) ** 2 for p in points]
        assert_same(load("mahalanobis").compute(X=points, reference_distribution=cloud), {"mahalanobis": expected})


def test_mean_iou_equals_scikit_learn():
    for seed in range(20):
        predictions, references = np.random.default_rng(seed).integers(0, 5, (2, 3, 6, 7), np.uint8)
        found = load("mean_iou").compute(predictions=predictions, references=references, num_labels=5, ignore_index=4)
        kept = references != 4
        expected = sklearn.metrics.jaccard_score(references[kept], predictions[kept], average=None, labels=range(5))
        assert_same(found["per_category_iou"], expected)


@pytest.mark.parametrize("scheme", [None, "IOB1", "IOB2", "IOE1", "IOE2", "IOBES", "BILOU"])
def test_seqeval_equals_seqeval(scheme):
    markers = scheme.rstrip("12").replace("O", "") if scheme else "BIIESUN"
    for rng in trials(60):
        suffix = rng.random() < 0.3
        kinds = ("PER", "PER", "A-B", "")
        tags = ["O", "O", *("-".join(filter(None, (m, k)[:: -1 if suffix else 1])) for m in markers for k in kinds)]
        references = [rng.choices(tags, k=rng.randint(0 if row else 1, 9)) for row in range(rng.randint(1, 4))]
        predictions = [[tag if rng.random() < 0.8 else rng.choice(tags) for tag in row] for row in references]
        options = {"suffix": suffix, "mode": scheme and "strict", "zero_division": rng.choice(["warn", 0, 1])}
        named = scheme if rng.random() < 0.8 else None
        inputs = {"predictions": predictions, "references": references, "scheme": named, "raw_tags": True}
        try:
            report = seqeval.metrics.classification_report(
                references, predictions, output_dict=True, scheme=named and getattr(seqeval.scheme, named), **options
            )
        except ValueError:
            with pytest.raises(UserError):
                load("seqeval").compute(**inputs, **options)
            continue
        keys = ("precision", "recall", "f1", "number")
        rows = {name: dict(zip(keys, row.values(), strict=True)) for name, row in report.items()}
        expected = {name: row for name, row in rows.items() if not name.endswith(" avg")}
        expected |= {f"overall_{key}": rows["micro avg"][key] for key in keys[:3]}
        expected["overall_accuracy"] = seqeval.metrics.accuracy_score(references, predictions)
        assert_same(load("seqeval").compute(**inputs, **options), expected)


@pytest.mark.parametrize("name", ["wer", "cer"])
def test_error_rates_equal_jiwer(name):
    for rng in trials(200):
        predictions, golds = corpus(rng, [" ", " ", " ", "  ", "\t", "\xa0", " \n"])
        references = [texts[0] for texts in golds]
        if not "".join(references):
            continue
        options = {"spaces_only": True, "split_unspaced": False} if name == "wer" else {}
        found = load(name).compute(predictions=predictions, references=references, **options)
        assert_same(found, getattr(jiwer, name)(references, predictions))


def test_rouge_equals_rouge_score():
    class Spaces:
        tokenize = staticmethod(str.split)

    for rng in trials(200):
        predictions, references = corpus(rng, rng.choice([" ", "    \n"]))
        types = rng.sample(["rouge1", "rouge2", "rouge3", "rougeL", "rougeLsum"], 4)
        stem, own = rng.random() < 0.5, rng.random() < 0.3
        scorer = RougeScorer(types, use_stemmer=stem, tokenizer=Spaces() if own else None)
        scores = [scorer.score_multi(*pair) for pair in zip(references, predictions, strict=True)]
        found = load("rouge").compute(
            predictions=predictions,
            references=references,
            rouge_types=types,
            use_stemmer=stem,
            use_aggregator=False,
            tokenizer=str.split if own else "ascii",
        )
        assert_same(found, {name: [score[name].fmeasure for score in scores] for name in types})


def test_bleu_and_google_bleu_equal_nltk():
    for rng in trials(150):
        predictions, references = corpus(rng)
        found, wanted = [text.split() for text in predictions], [[t.split() for t in texts] for texts in references]
        inputs = {"predictions": predictions, "references": references, "tokenizer": str.split}
        orders = dict(zip(("min_len", "max_len"), sorted(rng.choices(range(1, 5), k=2)), strict=True))
        expected = gleu_score.corpus_gleu(wanted, found, **orders)
        assert_same(load("google_bleu").compute(**inputs, **orders), {"google_bleu": expected})
        # NLTK's brevity penalty is another, so the matches are compared.
        for order, precision in enumerate(
            load("bleu").compute(**inputs, max_order=3, keep_empty_references=True)["precisions"], 1
        ):
            counts = [bleu_score.modified_precision(*pair, order) for pair in zip(wanted, found, strict=True)]
            total = sum(max(len(tokens) - order + 1, 0) for tokens in found)
            assert_same(precision * total, sum(count.numerator for count in counts))


def test_bleu_with_one_reference_equals_unsmoothed_sacrebleu():
    for rng in trials(50):
        predictions, references = corpus(rng, references=1)
        oracle = sacrebleu.BLEU(smooth_method="none", max_ngram_order=2)
        expected = oracle.corpus_score(predictions, [[texts[0] for texts in references]]).score / 100
        assert_same(
            load("bleu").compute(predictions=predictions, references=references, max_order=2, tokenizer="13a")["bleu"],
            expected,
        )


def test_meteor_equals_nltk():
    needs_wordnet()
    for rng in trials(100):
        predictions, references = corpus(rng)
        options = {"alpha": rng.random(), "beta": 4 * rng.random(), "gamma": rng.random()}
        scores = [
            meteor_score.meteor_score([word_tokenize(text) for text in golds], word_tokenize(prediction), **options)
            for prediction, golds in zip(predictions, references, strict=True)
        ]
        found = load("meteor").compute(predictions=predictions, references=references, split_unspaced=False, **options)
        assert_same(found, {"meteor": np.mean(scores)})


def test_multirc_and_retrieval_equal_scikit_learn_and_scipy():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        questions, (labels, gold) = rng.integers(0, 6, 20), rng.integers(0, 2, (2, 20))
        predictions = [
            {"idx": {"paragraph": q // 2, "question": q % 2, "answer": 0}, "prediction": label}
            for q, label in zip(questions, labels, strict=True)
        ]
        each = [
            sklearn.metrics.f1_score(gold[questions == q], labels[questions == q], average="macro")
            for q in set(questions)
        ]
        assert_same(
            load("super_glue", "multirc").compute(predictions=predictions, references=gold)["f1_m"], np.mean(each)
        )

        queries, keys = rng.normal(1, size=(2, 40, 3))
        nearest = scipy.spatial.distance.cdist(queries - queries.mean(0), keys - keys.mean(0), "cosine").argsort()[
            :, :10
        ]
        found = load("indic_glue", "cvit-mkb-clsr").compute(predictions=queries, references=keys)
        assert_same(found, {"precision@10": (nearest == np.arange(40)[:, None]).any(axis=1).mean()})
