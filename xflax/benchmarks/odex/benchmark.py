"""ODEX as a benchmark. It has only test sets, so our generators come to it trained on CoNaLa."""

from typing import Any

from xflax.benchmarks.mconala.parts import Part
from xflax.benchmarks.mconala.supply import CodeSupply
from xflax.benchmarks.mconala.tasks import CONALA
from xflax.benchmarks.odex.problems import ARCHIVES, COUNTS, find_file, problem_id, read_solutions
from xflax.benchmarks.odex.scorer import PassAtK
from xflax.benchmarks.odex.verdicts import check_execution
from xflax.config import Experiment
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.examples import TextExample
from xflax.metrics.programs import PASSED
from xflax.progress import log
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families.base import Item, Ranked, error
from xflax.tasks.families.generate import Generate, auto_encodes, refuse
from xflax.tasks.scorers import Scorer
from xflax.tasks.splits import Splits, trains
from xflax.tasks.task import Task


class _Tested(Generate):
    """Code is wrong if it fails its tests, however like the reference it is."""

    error_order = "in the test set's order"

    def check_settings(self, task: str, experiment: Experiment) -> None:
        refuse(task, experiment, {})

    def errors(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> Ranked:
        if not isinstance(scorer, PassAtK):  # The user has registered another.
            yield from super().errors(scorer, examples, predictions, language)
            return
        for place, verdicts in scorer.verdicts(predictions, scorer.gold(examples), language).items():
            example, answer = examples[place], predictions[place]
            if failed := [number for number, verdict in enumerate(verdicts) if verdict != PASSED]:
                code = answer if isinstance(answer, str) else answer[failed[0]]
                yield place, error(example.id, str(example.label), code, intent=example.text)

    def items(self, scorer: Scorer, examples: Any, predictions: Any, language: str) -> list[Item]:
        items = super().items(scorer, examples, predictions, language)
        if results := scorer.item_results(predictions, scorer.gold(examples), language):
            return [item | result for item, result in zip(items, results, strict=True)]
        return items


class Odex(Benchmark):
    is_public = True

    def check(self, task: Task, experiment: Experiment) -> None:
        if trains(task, experiment):
            raise UserError(
                "odex has no training data. Set odex/Train.epochs = 0 after any other Train.epochs or Train.steps. "
                "Then give --model a trained generator, or set odex/Transfer.after = 'conala' as configs/odex does."
            )
        if experiment.transfer.setting != "zero-shot" or experiment.transfer.shots or experiment.data.split != "test":
            raise UserError("odex has only test sets, and no translations: it is tested zero-shot, with no shots.")
        super().check(task, experiment)
        # Now, rather than after hours of training.
        check_execution(experiment.execution)

    def splits(self, task: Task, experiment: Experiment) -> Splits:
        splits = super().splits(task, experiment)
        if experiment.after == CONALA.name:
            splits.notes += _overlap(splits, experiment)
        return splits


def _overlap(splits: Splits, experiment: Experiment) -> list[str]:
    """The problems were drawn from CoNaLa and MCoNaLa. They stay in, as for the published scores."""
    supply, notes = CodeSupply(CONALA, experiment.data), []
    corpora = [*experiment.generate.data, *experiment.pretrain.data, *["mined"] * auto_encodes(experiment)]
    for corpus in dict.fromkeys(corpora):
        supply.parts([Part(corpus, "en")], "to look for ODEX's problems in", all_needed=True)
        pairs = supply.read(corpus, "en")[: experiment.generate.mined_limit if corpus == "mined" else None]
        for what, field, seen in (
            ("reference solution", "label", {_plain(pair.snippet) for pair in pairs}),
            ("intent", "text", {_plain(pair.intent) for pair in pairs}),
        ):
            counts = {
                code: sum(_plain(getattr(one, field)) in seen for one in own) for code, own in splits.test.items()
            }
            if listed := ", ".join(f"{count} {code}" for code, count in counts.items() if count):
                notes.append(f"CoNaLa's {corpus} pairs have the {what} of some problems ({listed}), which are kept")
                log.warning(f"odex: {notes[-1]}.")
    return notes


def _plain(text: str) -> str:
    return "".join(text.split()).replace('"', "'")


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if split != "test" or not (path := find_file(folder, language)):
        return None
    solutions = enumerate(read_solutions(path))
    return [
        TextExample(problem_id(language, place), language, one.problem.intent, label=one) for place, one in solutions
    ]


_TASK = Task(
    "odex",
    _Tested(),
    tuple(COUNTS),
    _read,
    PassAtK(),
    archives=ARCHIVES,
    expected_files="<language>_test.jsonl, as in data/ of github.com/zorazrw/odex",
)
BENCHMARK = Odex("ODEX", [_TASK], counts={("odex", "test"): COUNTS})
