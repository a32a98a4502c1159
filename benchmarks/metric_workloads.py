"""Seeded, invented inputs for every metric, for benchmarks/metrics.py."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Inputs = dict[str, Any]

_WORDS = """the of and to a in is was for on that with as by at from it an were are which this be has had first their
after new two been other city year state school river people world house water music village station company church
team game film history family language government market bridge island mountain road car automobile large big small
old early national local built opened moved played called found running walking wrote won lost began ended crosses
leaves carries 1905 42 3.5 Paris Anna, north-east (later) don't"""
WORDS = _WORDS.split()
_FREQUENCIES = list(itertools.accumulate(1 / (rank + 5) for rank in range(len(WORDS))))


@dataclass(frozen=True)
class Workload:
    name: str
    size: int
    make: Callable[[random.Random, int], Inputs]
    config: str | None = None
    options: Inputs = field(default_factory=dict)
    # The speed-up to reach. 1 asks only that xflax be no slower.
    target: int = 1
    tolerance: float = 1e-5


def _pairs(predictions: Any, references: Any) -> Inputs:
    return {"predictions": predictions, "references": references}


def _numpy(rng: random.Random) -> np.random.Generator:
    return np.random.default_rng(rng.getrandbits(32))


def _words(rng: random.Random, least: int = 10, most: int = 30) -> list[str]:
    return rng.choices(WORDS, cum_weights=_FREQUENCIES, k=rng.randint(least, most))


def _altered(rng: random.Random, words: list[str]) -> str:
    return " ".join(word if rng.random() < 0.8 else rng.choice(WORDS) for word in words if rng.random() < 0.95) or "it"


def labels(rng: random.Random, size: int, classes: int = 10) -> Inputs:
    numbers = _numpy(rng)
    gold, guesses = numbers.integers(classes, size=(2, size))
    return _pairs(np.where(numbers.random(size) < 0.7, gold, guesses).tolist(), gold.tolist())


def binary(rng: random.Random, size: int) -> Inputs:
    return labels(rng, size, 2)


def numbers(rng: random.Random, size: int) -> Inputs:
    gold, noise = _numpy(rng).normal(size=(2, size))
    return _pairs((gold + noise).tolist(), gold.tolist())


def points(rng: random.Random, size: int) -> Inputs:
    # Centred, so that evaluate's one mean of all entries is each column's too.
    sample, cloud = _numpy(rng).normal(size=(2, size, 16))
    return {"X": sample.tolist(), "reference_distribution": (cloud - cloud.mean(axis=0)).tolist()}


def maps(rng: random.Random, size: int) -> Inputs:
    return _pairs(*map(list, _numpy(rng).integers(20, size=(2, size, 256, 256), dtype=np.uint8)))


def texts(rng: random.Random, size: int) -> Inputs:
    originals = [_words(rng) for _ in range(size)]
    return _pairs([_altered(rng, words) for words in originals], [" ".join(words) for words in originals])


def two_references(rng: random.Random, size: int) -> Inputs:
    originals = [_words(rng) for _ in range(size)]
    references = [[" ".join(words), _altered(rng, words)] for words in originals]
    return _pairs([_altered(rng, words) for words in originals], references)


def with_sources(rng: random.Random, size: int) -> Inputs:
    inputs = two_references(rng, size)
    return inputs | {"sources": [_altered(rng, golds[0].split()) for golds in inputs["references"]]}


def prompts(rng: random.Random, size: int) -> Inputs:
    return {"predictions": texts(rng, size)["predictions"]}


def latex(rng: random.Random, size: int) -> Inputs:
    forms = ("{0}/{1}", r"\frac{0}{1}", r"\dfrac{{{0}}}{{{1}}}", r"x = \sqrt{0}", r"{0}\text{{ cm}}", r"{0}^\circ")
    digits = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(size)]
    return _pairs(*([rng.choice(forms).format(*pair) for pair in digits] for _ in range(2)))


def programs(rng: random.Random, size: int) -> Inputs:
    candidates = [[f"def f(x): return x + {rng.randint(0, 2)}" for _ in range(5)] for _ in range(size)]
    return _pairs(candidates, ["assert f(1) == 2"] * size)


def tags(rng: random.Random, size: int) -> Inputs:
    choices = ["O"] * 12 + [f"{marker}-{kind}" for marker in "BI" for kind in ("PER", "LOC", "ORG")]
    gold = [rng.choices(choices, k=rng.randint(5, 25)) for _ in range(size)]
    return _pairs([[tag if rng.random() < 0.9 else rng.choice(choices) for tag in row] for row in gold], gold)


def answers(rng: random.Random, size: int) -> Inputs:
    """Three gold answers each, as in SQuAD's development set."""
    predictions, references = [], []
    for number in range(size):
        words = _words(rng, 1, 6)
        golds = [_altered(rng, words) for _ in range(3)]
        predictions.append({"id": str(number), "prediction_text": _altered(rng, words)})
        references.append({"id": str(number), "answers": {"text": golds, "answer_start": [0] * 3}})
    return _pairs(predictions, references)


def doubtful_answers(rng: random.Random, size: int) -> Inputs:
    inputs = answers(rng, size)
    for prediction, reference in zip(inputs["predictions"], inputs["references"], strict=True):
        prediction["no_answer_probability"] = rng.random()
        if rng.random() < 0.3:
            reference["answers"] = {"text": [], "answer_start": []}
    return inputs


def clauses(rng: random.Random, size: int) -> Inputs:
    inputs = answers(rng, size)
    for prediction in inputs["predictions"]:
        prediction["prediction_text"] = [prediction["prediction_text"], " ".join(_words(rng, 2, 6))]
    return inputs


def chains(rng: random.Random, size: int) -> Inputs:
    def sentence(entities: list[int]) -> list[str]:
        marks = [f"({entities[0]}", f"{entities[0]})", "-", f"({entities[1]})", "-", "-", f"({entities[2]})", "-"]
        return [f"doc 0 {place} {rng.choice(WORDS)} NN * - - - - * {mark}" for place, mark in enumerate(marks)]

    gold = [rng.choices(range(size), k=3) for _ in range(size)]
    guessed = [[entity if rng.random() < 0.8 else rng.randrange(size) for entity in row] for row in gold]
    return _pairs(list(map(sentence, guessed)), list(map(sentence, gold)))


def topics(rng: random.Random, size: int) -> Inputs:
    """Texts with one of two endings, which any sound k-means tells apart."""

    def side(share: float) -> list[str]:
        return [" ".join(_words(rng)) + (" in Paris." if rng.random() < share else " and the") for _ in range(size)]

    return _pairs(side(0.3), side(0.6))


_MACRO = {"average": "macro"}
_GPT2 = "distilbert/distilgpt2"
_ENCODER = {"model_type": "distilbert/distilbert-base-multilingual-cased", "num_layers": 5}

WORKLOADS = (
    Workload("accuracy", 1_000_000, labels, target=10),
    Workload("f1", 1_000_000, labels, options=_MACRO, target=10),
    Workload("seqeval", 100_000, tags, target=10),
    Workload("squad", 10_000, answers, target=3),
    Workload("precision", 100_000, labels, options=_MACRO),
    Workload("recall", 100_000, labels, options=_MACRO),
    Workload("matthews_correlation", 100_000, labels),
    *(Workload(name, 100_000, numbers) for name in ("mae", "mse", "pearsonr", "spearmanr")),
    Workload("mahalanobis", 2_000, points),
    Workload("mean_iou", 50, maps, options={"num_labels": 19, "ignore_index": 19}),
    *(Workload(name, 2_000, two_references) for name in ("bleu", "sacrebleu", "google_bleu")),
    Workload("chrf", 500, two_references),
    Workload("ter", 100, two_references),
    # evaluate's aggregate is random, so the examples' own scores are compared.
    Workload("rouge", 1_000, two_references, options={"use_aggregator": False}),
    Workload("meteor", 1_000, two_references),
    *(Workload(name, 5_000, texts) for name in ("wer", "cer")),
    *(Workload(name, 1_000, with_sources) for name in ("sari", "wiki_split")),
    Workload("exact_match", 20_000, texts, options={"ignore_case": True, "ignore_punctuation": True}),
    Workload("competition_math", 20_000, latex),
    Workload("code_eval", 8, programs, options={"k": [1, 5], "timeout": 30}),
    Workload("squad_v2", 10_000, doubtful_answers),
    Workload("cuad", 2_000, clauses),
    Workload("coval", 300, chains),
    Workload("glue", 100_000, binary, "mrpc"),
    Workload("super_glue", 100_000, labels, "cb"),
    Workload("indic_glue", 100_000, labels, "sna"),
    Workload("xnli", 100_000, labels),
    Workload("xtreme_s", 2_000, texts, "mls"),
    Workload("bertscore", 100, texts, options=_ENCODER, tolerance=1e-4),
    Workload("perplexity", 100, prompts, options={"model_id": _GPT2}, tolerance=3e-4),
    Workload("mauve", 50, topics, options={"featurize_model_name": _GPT2, "num_buckets": 2, "verbose": False}),
)
NO_PEER = {
    "gleu": "evaluate has no working module",
    "bleurt": "needs a published checkpoint",
    "comet": "needs a published checkpoint",
    "frugalscore": "needs a published checkpoint",
}
