"""How often xflax's intervals hold the true score, and how often its paired test finds a difference.

    python scripts/simulate_statistics.py [--trials 1000] [--seed 0] [--part intervals|pairs|seeds]

Each trial draws a new test set from an invented system, and hands its tallies to the code behind `xflax score` and
`xflax compare`. A true score is that of a test set of 300,000 items or more.
"""

import argparse
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from xflax.reporting.export import export
from xflax.reporting.tables import Cell, Number, Table
from xflax.tasks.averages import ScoredTask, at
from xflax.tasks.registry import TASKS
from xflax.tasks.resampling import RESAMPLES, Tally
from xflax.tasks.scoring import intervals
from xflax.tasks.significance import Difference, differences_over_seeds, paired_differences

Generator = np.random.Generator
TestSet = dict[str, Tally]
# (generator, items) to the tallies of one system, or of two on the same items.
System = Callable[[Generator, int], TestSet]
Pair = Callable[[Generator, int], tuple[TestSet, TestSet]]
# The same for two methods, each with the tallies of its seeds.
Methods = Callable[[Generator, int], tuple[list[TestSet], list[TestSet]]]

_TRUTH_ITEMS, _TRUTH_FACTOR = 300_000, 300
# Fewer than `xflax compare` draws, which saves time and leaves the test's level alone.
_PERMUTATIONS = 1999
LANGUAGES = ("en", *(code for code in TASKS["xnli"].languages if code != "en"))


def _is_right(rng: Generator, difficulty: np.ndarray, accuracy: float, shared: float) -> np.ndarray:
    """`shared` of the variance behind an error comes from the item's difficulty, and the rest is chance."""
    noise = rng.normal(size=difficulty.shape)
    return math.sqrt(shared) * difficulty + math.sqrt(1 - shared) * noise < ndtri(accuracy)


def _counted(*columns: np.ndarray) -> np.ndarray:
    return np.column_stack([*columns, np.ones(len(columns[0]))])


def classifiers(rng: Generator, items: int, accuracies: tuple[float, ...], languages: int = 1) -> list[TestSet]:
    """The languages are translations of one another."""
    difficulty = rng.normal(size=items)
    return [
        {code: Tally(_counted(_is_right(rng, difficulty, accuracy, 0.7))) for code in LANGUAGES[:languages]}
        for accuracy in accuracies
    ]


def classifier(accuracy: float, languages: int = 1) -> System:
    return lambda rng, items: classifiers(rng, items, (accuracy,), languages)[0]


def unevenly_cut(rng: Generator, items: int) -> TestSet:
    """Each language lacks a different number of the last items, so nothing shows that they are parallel."""
    whole = classifier(0.75, 15)(rng, items)
    return {code: Tally(tally.rows[: items - index]) for index, (code, tally) in enumerate(whole.items())}


def taggers(rng: Generator, items: int, qualities: tuple[tuple[float, float], ...]) -> list[TestSet]:
    """For each (precision, recall). The spans of a hard sentence tend to fail together."""
    gold, ease, systems = rng.poisson(1.5, items), rng.uniform(-1, 1, items), []
    for precision, recall in qualities:
        correct = rng.binomial(gold, recall + ease * min(recall, 1 - recall))
        spurious = rng.poisson(1.5 * recall * (1 / precision - 1) * (1 - ease))
        systems.append({"en": Tally(np.column_stack([correct, correct + spurious, gold]))})
    return systems


def tagger(rng: Generator, items: int) -> TestSet:
    return taggers(rng, items, ((0.7, 0.7),))[0]


def _answers(rng: Generator, difficulty: np.ndarray, shared: float) -> np.ndarray:
    exact = _is_right(rng, difficulty, 0.55, shared)
    return _counted(exact, np.where(exact, 1, rng.uniform(-1, 1, len(exact)).clip(0)))


def reader(per_paragraph: int, *, by_paragraph: bool = False) -> System:
    def system(rng: Generator, items: int) -> TestSet:
        paragraphs = np.arange(items // per_paragraph).repeat(per_paragraph)
        rows = _answers(rng, rng.normal(size=items // per_paragraph)[paragraphs], 0.2)
        return {"en": Tally(rows, paragraphs.astype(str).tolist() if by_paragraph else None)}

    return system


def partly_parallel(rng: Generator, items: int) -> TestSet:
    """As in MLQA, a question is in English and in about half of the other languages."""
    difficulty, tallies = rng.normal(size=items), {}
    for code in LANGUAGES[:7]:
        kept = np.flatnonzero(rng.random(items) < (1 if code == "en" else 0.5))
        tallies[code] = Tally(_answers(rng, difficulty[kept], 0.7), kept.astype(str).tolist())
    return tallies


def miner(rng: Generator, items: int) -> TestSet:
    """3% of the sentences have a translation. Only those in a gold or mined pair have a row."""
    gold = rng.random(items) < 0.03
    correct = gold & (rng.random(items) < 0.6)
    rows = np.column_stack([correct, correct | (rng.random(items) < 0.01), gold])
    return {"de": Tally(rows[rows.any(axis=1)].astype(int))}


@functools.cache
def _snippet_pool(kept: float) -> np.ndarray:
    """Rows for random code, of which each prediction keeps a share of the tokens that is `kept` on average."""
    rng, predictions, gold = np.random.default_rng(0), [], []
    for _ in range(4000):
        tokens, others = rng.zipf(1.3, (2, rng.integers(5, 30))) % 500
        mixed = np.where(rng.random(len(tokens)) < rng.beta(3 * kept, 3 * (1 - kept)), tokens, others)
        gold.append(" ".join(f"t{token}" for token in tokens))
        predictions.append(" ".join(f"t{token}" for token in mixed[: rng.integers(len(mixed) // 2, len(mixed) + 1)]))
    rows = TASKS["conala"].scorer.tally(predictions, gold, "en")
    assert rows is not None
    return rows


def coder(kept: float) -> System:
    return lambda rng, items: {"en": Tally(rng.choice(_snippet_pool(kept), items))}


def scored(task: str, test_set: TestSet) -> dict[str, ScoredTask]:
    by_language = {code: TASKS[task].scorer.score_tally(tally.rows) for code, tally in test_set.items()}
    return {task: ScoredTask(TASKS[task], by_language, test_set, source="en")}


@dataclass(frozen=True)
class Coverage:
    name: str
    task: str
    system: System
    items: int
    path: tuple[str, ...] = ("avg_metric",)

    def truth(self, rng: Generator) -> float:
        large = scored(self.task, self.system(rng, max(_TRUTH_ITEMS, _TRUTH_FACTOR * self.items)))
        return at(large[self.task].summary(), self.path)

    def measure(self, trials: int, seed: int, resamples: int = RESAMPLES) -> tuple[float, float, float]:
        """The true score, the share of trials whose interval does not miss it, and the share that get an interval."""
        rng = np.random.default_rng(seed)
        truth, missed, given = self.truth(rng), 0, 0
        for trial in range(trials):
            found = intervals(scored(self.task, self.system(rng, self.items)), draws=resamples, seed=trial)
            if bounds := found[self.task].get(self.path[0]):
                given += 1
                missed += not bounds[0] <= truth <= bounds[1]
        return truth, 1 - missed / trials, given / trials


@dataclass(frozen=True)
class Findings:
    name: str
    task: str
    pair: Pair | Methods
    items: int
    # B's true score less A's.
    truth: float = 0

    def measure(
        self, trials: int, seed: int, resamples: int = RESAMPLES, permutations: int = _PERMUTATIONS
    ) -> dict[str, float]:
        """Shares of the trials."""
        rng, outcomes = np.random.default_rng(seed), []
        for trial in range(trials):
            sides = (side if isinstance(side, list) else [side] for side in self.pair(rng, self.items))
            a, b = ([scored(self.task, run) for run in side] for side in sides)
            if len(a) + len(b) > 2:
                found = differences_over_seeds(a, b, resamples=resamples, seed=trial)
            else:
                found = paired_differences(a[0], b[0], resamples=resamples, permutations=permutations, seed=trial)
            outcomes.append(self._outcome(found))
        return {name: sum(outcome[name] for outcome in outcomes) / trials for name in outcomes[0]}

    def _outcome(self, found: list[Difference]) -> dict[str, bool]:
        average = next(one for one in found if one.path[1:] == ("avg_metric",))
        languages = [one for one in found if one.path[1] == TASKS[self.task].scorer.headline[0]]
        return {
            "average": average.p < 0.05,
            "some language, Holm": any(one.p_adjusted < 0.05 for one in languages),
            "some language, uncorrected": any(one.p < 0.05 for one in languages),
            "interval holds the truth": average.interval[0] <= self.truth <= average.interval[1],
        }


def two_classifiers(gain: float = 0, languages: int = 1, between_seeds: float = 0) -> Pair:
    def pair(rng: Generator, items: int) -> tuple[TestSet, TestSet]:
        a, b = classifiers(rng, items, tuple(rng.normal([0.75, 0.75 + gain], between_seeds)), languages)
        return a, b

    return pair


def two_methods(
    seeds: tuple[int, int], spreads: tuple[float, float], gain: float = 0, languages: int = 1, taste: float = 0.3
) -> Methods:
    """`taste` of an item's difficulty is a method's own, and is shared by its seeds."""

    def pair(rng: Generator, items: int) -> tuple[list[TestSet], list[TestSet]]:
        common = rng.normal(size=items)

        def method(count: int, accuracy: float, spread: float) -> list[TestSet]:
            difficulty = math.sqrt(1 - taste) * common + math.sqrt(taste) * rng.normal(size=items)
            return [
                {code: Tally(_counted(_is_right(rng, difficulty, own, 0.7))) for code in LANGUAGES[:languages]}
                for own in rng.normal(accuracy, spread, count)
            ]

        return method(seeds[0], 0.75, spreads[0]), method(seeds[1], 0.75 + gain, spreads[1])

    return pair


def two_tagging_methods(rng: Generator, items: int) -> tuple[list[TestSet], list[TestSet]]:
    runs = taggers(rng, items, tuple((quality, quality) for quality in rng.normal(0.7, 0.02, 6)))
    return runs[:3], runs[3:]


def two_taggers(first: tuple[float, float], second: tuple[float, float]) -> Pair:
    def pair(rng: Generator, items: int) -> tuple[TestSet, TestSet]:
        a, b = taggers(rng, items, (first, second))
        return a, b

    return pair


COVERAGE = (
    Coverage("accuracy", "xnli", classifier(0.75), 1000),
    Coverage("accuracy", "xnli", classifier(0.75), 100),
    Coverage("span F1", "panx", tagger, 1000),
    Coverage("span F1", "panx", tagger, 100),
    Coverage("answer F1", "xquad", reader(1), 1190, ("avg_f1",)),
    Coverage("mined pairs' F1", "bucc2018", miner, 9000),
    Coverage("code BLEU", "conala", coder(0.5), 500),
    Coverage("mean of 15 parallel languages", "xnli", classifier(0.75, 15), 500),
    Coverage("their transfer gap", "xnli", classifier(0.75, 15), 500, ("transfer_gap",)),
    Coverage("mean of 7 languages that share some ids", "mlqa", partly_parallel, 500),
    Coverage("few items", "xnli", classifier(0.9), 20),
    Coverage("few errors", "xnli", classifier(0.98), 100),
    Coverage("very low code BLEU", "conala", coder(0.04), 210),
    Coverage("weak: items related in fives, unknown to xflax", "xquad", reader(5), 1190, ("avg_f1",)),
    Coverage("mean of 15 parallel languages of unequal length", "custom_classify", unevenly_cut, 100),
    Coverage("answer F1, 5 related questions a paragraph", "xquad", reader(5, by_paragraph=True), 1190, ("avg_f1",)),
    Coverage("few items", "xnli", classifier(0.6), 20),
    Coverage("span F1 of few items", "panx", tagger, 20),
    Coverage("low code BLEU", "conala", coder(0.12), 210),
    Coverage("low code BLEU", "conala", coder(0.2), 210),
)
FINDINGS = (
    Findings("equal accuracy", "xnli", two_classifiers(), 1000),
    Findings("equal accuracy", "xnli", two_classifiers(), 40),
    Findings("equal in 15 parallel languages", "xnli", two_classifiers(languages=15), 500),
    Findings("equal span F1", "panx", two_taggers((0.7, 0.7), (0.7, 0.7)), 500),
    Findings("equal span F1, by precision or by recall", "panx", two_taggers((0.9, 0.6), (0.6, 0.9)), 500),
    Findings("equal code BLEU", "conala", lambda rng, items: (coder(0.5)(rng, items), coder(0.5)(rng, items)), 210),
    Findings("B is 2 points better in 15 parallel languages", "xnli", two_classifiers(0.02, 15), 500, truth=2),
    Findings("weak: equal methods whose seeds spread by 1 point", "xnli", two_classifiers(0, 15, 0.01), 500),
)
OVER_SEEDS = (
    Findings("equal, 3 seeds that spread by 1 point", "xnli", two_methods((3, 3), (0.01, 0.01)), 500),
    Findings("equal, 3 seeds that spread by 3 points", "xnli", two_methods((3, 3), (0.03, 0.03)), 2000),
    Findings("equal, 3 seeds that do not spread", "xnli", two_methods((3, 3), (0, 0)), 500),
    Findings("equal, 2 seeds that spread by 2 points", "xnli", two_methods((2, 2), (0.02, 0.02)), 1000),
    Findings("equal, 5 seeds that spread by 2 points", "xnli", two_methods((5, 5), (0.02, 0.02)), 1000),
    Findings("equal, 3 seeds, by 0.5 and by 3 points", "xnli", two_methods((3, 3), (0.005, 0.03)), 1000),
    Findings("equal, 1 seed against 3, by 2 points", "xnli", two_methods((1, 3), (0.02, 0.02)), 1000),
    Findings("equal span F1, 3 seeds, by 2 points", "panx", two_tagging_methods, 500),
    Findings("equal in 15 languages, 3 seeds, by 1 point", "xnli", two_methods((3, 3), (0.01, 0.01), 0, 15), 500),
    Findings("the same, with errors alike in both", "xnli", two_methods((3, 3), (0.01, 0.01), 0, 15, 0), 500),
    Findings("B is 4 points better, 3 seeds, by 1 point", "xnli", two_methods((3, 3), (0.01, 0.01), 0.04), 2000, 4),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resamples", type=int, default=RESAMPLES)
    parser.add_argument("--part", choices=["intervals", "pairs", "seeds"], help="default: all")
    arguments = parser.parse_args()

    def percent(share: float) -> Number:
        return Number(100 * share, style=".1f")

    def show(title: str, header: list[str], rows: list[list[Cell]]) -> None:
        print(export([Table(title, header, rows)], "markdown"), end="\n\n", flush=True)

    rows: list[list[Cell]] = []
    if arguments.part in (None, "intervals"):
        for index, case in enumerate(COVERAGE):
            truth, *rates = case.measure(arguments.trials, 100 * arguments.seed + index, arguments.resamples)
            rows.append([case.name, str(case.items), Number(truth, style=".1f"), *map(percent, rates)])
        show("Intervals", ["score", "items", "true score", "not missed (%)", "given (%)"], rows)
    for part, cases in (("pairs", FINDINGS), ("seeds", OVER_SEEDS)):
        if arguments.part in (None, part):
            rows = []
            for index, pair in enumerate(cases):
                shares = pair.measure(arguments.trials, 100 * arguments.seed + index, arguments.resamples)
                rows.append([pair.name, str(pair.items), *map(percent, shares.values())])
            show(f"Trials with p below 0.05 (%): {part}", ["systems", "items", *shares], rows)


if __name__ == "__main__":
    main()
