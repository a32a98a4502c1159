"""Scores a folder of predictions against a folder of labels. Imports neither JAX nor TensorFlow."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax import files
from xflax.config import Experiment
from xflax.errors import UserError, abridged, excerpt
from xflax.formats.examples import is_labelled
from xflax.formats.text import join_lines, read_text
from xflax.languages import only_spelling
from xflax.progress import log
from xflax.tasks.averages import ScoredTask, map_leaves, with_overall
from xflax.tasks.bounds import resampled, task_bounds
from xflax.tasks.registry import BENCHMARKS, SCORERS, TASKS, counted_in, find_task, is_built_in
from xflax.tasks.resampling import LEVEL, RESAMPLES, SEED, bootstrap, interval
from xflax.tasks.scorers import Alignment, MinedPairs, Scorer, Scores, scorer_name
from xflax.tasks.task import Task
from xflax.user_code import reporting

# In labels/<task>/, says why these labels are not the whole test set.
PARTIAL_NOTE = "partial.txt"
# There too, names the language that was trained on, unless it is English.
SOURCE_NOTE = "source.txt"
# How the reason that --limit gives begins.
LIMITED = "only the first"
# Real test sets are balanced: this many equal labels in a row do not come about by chance.
_CONSTANT_LABELS_IN_FILE = 50
_CONSTANT_LABELS_IN_TASK = 10


# From a task's name to the context that its scorer must run in.
Within = Callable[[str], AbstractContextManager[Any]]


def language_file(root: Path, task: Task, language: str, *, gold: bool = False) -> Path:
    return root / task.scorer.file(task.name, language, gold=gold)


def write_predictions(root: Path, task: Task, language: str, predictions: Any) -> None:
    path = language_file(root, task, language)
    for suffix, text in task.scorer.companions(predictions):
        files.write_text(path.with_suffix(f".{suffix}"), text)
    files.write_text(path, task.scorer.format(predictions))


def label_texts(
    root: Path, task: Task, test: Mapping[str, Any], partial_reasons: Sequence[str], source: str | None = None
) -> dict[Path, str]:
    """The files that `xflax score` needs for just these examples. An empty text stands for a file that must go."""
    texts = {root / task.name / PARTIAL_NOTE: join_lines(partial_reasons)}
    texts[root / task.name / SOURCE_NOTE] = "" if source in (None, task.source_language) else f"{source}\n"
    golds = [task.scorer.gold(examples) for examples in test.values() if is_labelled(examples)]
    texts |= {root / task.name / name: text for name, text in task.scorer.option_files(golds).items()}
    for code in dict.fromkeys([*test, *languages_in(root, task, gold=True)]):
        is_known = code in test and is_labelled(test[code])
        texts[language_file(root, task, code, gold=True)] = task.scorer.format_gold(test[code]) if is_known else ""
    return texts


def write_labels(texts: Mapping[Path, str]) -> None:
    for path, text in texts.items():
        if text:
            files.write_text(path, text)
        else:
            path.unlink(missing_ok=True)


def languages_in(root: Path, task: Task, *, gold: bool = False) -> tuple[str, ...]:
    """The task's languages. A task that lists none, as with users' own data, has those of its files in `root`."""
    if task.languages:
        return task.languages
    pattern = language_file(root, task, "*", gold=gold)
    before, _, after = pattern.name.partition("*")
    names = (path.name for path in pattern.parent.iterdir()) if pattern.parent.is_dir() else ()
    found = (name[len(before) : -len(after)] for name in names if name.startswith(before) and name.endswith(after))
    return tuple(sorted(filter(None, found)))


class Outputs:
    """A folder of predictions in their scorers' own formats, as a run writes it."""

    def __init__(self, root: Path, *, is_quiet: bool = False) -> None:
        self.root, self._is_quiet = root, is_quiet
        self.warnings: list[str] = []

    def warn(self, text: str, *, kept: str | None = None) -> None:
        """`kept` stands for it in results and pages, where `text` quotes what may be private."""
        if (kept or text) not in self.warnings:
            self.warnings.append(kept or text)
            if not self._is_quiet:
                log.warning(text)

    def files(self, task: Task, known: Sequence[str]) -> dict[str, Path]:
        """By language. `known` are the languages that the task or its labels have."""
        codes = (*languages_in(self.root, task), *known)
        paths = {code: task.scorer.locate(self.root, task.name, code, gold=False) for code in codes}
        return {code: path for code, path in paths.items() if path.exists()}

    def read(self, task: Task, language: str, path: Path, gold: Mapping[str, Any]) -> Any:
        """Predictions that line up with the language's labels. `gold` has all languages'."""
        values = task.scorer.read(path)
        task.scorer.check(values, gold[language], path)
        return values


def as_in_paper(task: Task) -> Task:
    return replace(task, scorer=task.paper_era_scorer) if task.paper_era_scorer else task


def score_folder(
    predictions: Path | Outputs,
    labels: Path,
    *,
    tasks: Sequence[str] | None = None,
    leave_out: Collection[str] = (),
    edition: str | None = None,
    paper_era_udpos: bool = False,
    within: Within = nullcontext,
    experiments: Sequence[Experiment] = (),
    done: Mapping[str, ScoredTask] | None = None,
) -> dict[str, Any]:
    """Scores by task and group, and their `intervals`. `tasks` are those expected: by default whole benchmarks'.

    `edition` is Run.edition. None goes by the files. A task's scorer gets the settings of its one of `experiments`.
    The tasks that are `done` are not scored again.
    """
    outputs = predictions if isinstance(predictions, Outputs) else Outputs(predictions)
    if tasks is None:
        tasks, edition = expected_tasks(outputs.root, edition)
        if not labels.is_dir():
            raise UserError(f"{labels}: no such folder.")

    scored, reasons, settings = {}, [], {experiment.task: experiment for experiment in experiments}
    for name in tasks:
        task = find_task(name, edition)
        task = as_in_paper(task) if paper_era_udpos else task
        if name in leave_out:
            reasons.append(f"{name}: failed")
            continue
        with within(name):
            task = replace(task, scorer=task.scorer.for_settings(settings[name])) if name in settings else task
            found = (done or {}).get(name) or read_and_score(task, outputs, labels)
        if found:
            scored[name] = found
            reasons += [f"{name}: {reason}" for reason in found.partial_reasons]
        else:
            has_predictions = outputs.files(task, languages_in(labels, task, gold=True))
            reasons.append(f"{name}: {'no labels' if has_predictions else 'no predictions'}")
    by_task = {
        name: found.summary()
        | _partial(found.partial_reasons)
        | ({"source_language": found.source} if found.source else {})
        | ({"edition": found.task.edition} if found.task.edition else {})
        | ({"scoring": "paper-era"} if found.task.scorer is TASKS[name].paper_era_scorer else {})
        | ({"scoring": scorer_name(SCORERS[name])} if name in SCORERS else {})
        for name, found in scored.items()
    }
    scores = _partial(reasons) | with_overall(by_task, scored, partial=bool(reasons))
    bounds = intervals(scored, partial=bool(reasons), within=within)
    return scores | ({"intervals": bounds} if bounds else {})


def expected_tasks(predictions: Path, edition: str | None) -> tuple[list[str], str]:
    """Those of the benchmarks that a folder has files of, and the edition."""
    if not predictions.is_dir():
        raise UserError(f"{predictions}: no such folder.")
    edition = edition or _edition_in(predictions)
    if not (tasks := _tasks_in(predictions, edition)):
        raise UserError(
            f"{predictions}: holds no task's folder. Expected files such as xnli/test-en.tsv, or --task to name the "
            "task. A task of your own needs --import."
        )
    return tasks, edition


def _edition_in(predictions: Path) -> str:
    """XTREME-R's, if there are files that only it has, and no task that it dropped."""
    first, revised = BENCHMARKS["XTREME"], BENCHMARKS["XTREME-R"]
    has_added = revised.tasks_in(predictions) or any(
        language_file(predictions, task, code).exists()
        for task in revised.shared_tasks
        for code in set(task.languages) - set(TASKS[task.name].languages)
    )
    has_dropped = set(first.tasks_in(predictions)) - {task.name for task in revised.shared_tasks}
    if has_added and has_dropped:
        log.warning(f"{predictions} has files of both editions, and is scored as XTREME. --edition chooses.")
    return "xtreme-r" if has_added and not has_dropped else "xtreme"


def _tasks_in(predictions: Path, edition: str) -> list[str]:
    """With those that their benchmarks' overall scores need too."""
    expected: list[str] = []
    for name in (name for benchmark in BENCHMARKS.values() for name in benchmark.tasks_in(predictions)):
        benchmark = counted_in(find_task(name, edition))
        if benchmark.name in ("XTREME", "XTREME-R") and benchmark.name != edition.upper():
            flag = f"--xtreme_version {benchmark.name.lower()}"
            log.warning(f"{name} is no task of {edition.upper()}, and is left out. {flag} scores it.")
        else:
            expected += [*benchmark.groups.get(benchmark.overall or "", ()), name]
    return list(dict.fromkeys(expected))


def intervals(
    scored: Mapping[str, ScoredTask],
    *,
    partial: bool = False,
    draws: int = RESAMPLES,
    seed: int = SEED,
    within: Within = nullcontext,
) -> dict[str, Any]:
    """[low, high] at each place where the scores have a number, unless it would mislead."""
    by_task, bounds = {}, {}
    for name, found in scored.items():
        if found.tallies:
            with within(name):
                by_task[name] = resampled(found, bootstrap(found.tallies, name, draws=draws, seed=seed))
                bounds[name] = task_bounds(found, by_task[name])
    if not by_task:
        return {}
    method = {"name": "percentile bootstrap", "level": LEVEL, "resamples": draws, "seed": seed}
    groups = {key: own for key, own in with_overall(by_task, scored, partial=partial).items() if key not in by_task}
    return {"method": method} | map_leaves(interval, groups) | bounds


def score_values(task: Task, predictions: Mapping[str, Any], gold: dict[str, Any]) -> ScoredTask:
    """Of predictions and labels by language, as the scorer reads them."""
    scorer, by_language, tallies = task.scorer, {}, {}
    has_own_score = type(scorer).score is not Scorer.score
    for code, values in predictions.items():
        with nullcontext() if is_built_in(task) else reporting(f"Scoring {task.name} {code}"):
            rows = scorer.tally(values, gold[code], code)
            tallied = None if rows is None else scorer.score_tally(rows)
            scores = scorer.score(values, gold[code], code) if has_own_score or not tallied else tallied
            by_language[code] = scores = {metric: float(value) for metric, value in scores.items()}
        if not (scores.keys() >= set(scorer.headline) and all(map(math.isfinite, scores.values()))):
            wanted = f"finite numbers, {' and '.join(scorer.headline)} among them"
            raise UserError(f"{task.name} {code}: its scorer must give {wanted}, but gives {scores}.")
        # A subclass with a score of its own may have inherited a tally that counts something else.
        if rows is not None and tallied and _agree(tallied, by_language[code]):
            tallies[code] = scorer.as_tally(rows, scorer.item_ids(values, gold[code]))
    benchmark, tallies = counted_in(task), tallies if len(tallies) == len(by_language) else {}
    return ScoredTask(task, by_language, tallies, gold, [], benchmark.groups, benchmark.overall)


def _agree(first: Scores, second: Scores) -> bool:
    return first.keys() == second.keys() and all(math.isclose(first[key], second[key]) for key in first)


def _partial(reasons: list[str]) -> dict[str, Any]:
    return {"partial": True, "partial_reasons": reasons} if reasons else {}


def read_and_score(task: Task, predictions: Path | Outputs, labels: Path) -> ScoredTask | None:
    """None if no language has both predictions and labels."""
    outputs = predictions if isinstance(predictions, Outputs) else Outputs(predictions, is_quiet=True)
    known = languages_in(labels, task, gold=True)
    paths = outputs.files(task, known)
    languages = task.languages or tuple(dict.fromkeys([*paths, *known]))
    predicted = [code for code in languages if code in paths]
    answers = {code: task.scorer.locate(labels, task.name, code, gold=True) for code in predicted}
    labelled = [code for code in predicted if answers[code].exists()]
    if not labelled:
        return None
    task = replace(task, scorer=task.scorer.for_labels_in(labels / task.name))
    gold = {code: task.scorer.read_gold(answers[code]) for code in labelled}
    note = labels / task.name / PARTIAL_NOTE
    reasons = read_text(note).splitlines() if note.exists() else []
    # A run checks whole test sets before it cuts them; a few first labels may well be equal.
    if fault := find_placeholders(task, gold, may_be_equal=any(reason.startswith(LIMITED) for reason in reasons)):
        language, cause = fault
        raise UserError(
            f"{answers[language]}: {cause}, so these are placeholders and a score "
            "would mean nothing. Use gold labels: `xflax data get` writes XTREME's to <data folder>/labels, and "
            "`xflax cloze build` makes a cloze set that has some."
        )
    if task.name in SCORERS and task.languages:
        reasons.append(f"scored by {type(task.scorer).__name__}, not as its benchmark scores it")
    by_language = {}
    for language in labelled:
        reasons += task.scorer.caveats(gold[language], answers[language], language)
        values = outputs.read(task, language, paths[language], gold)
        reasons += task.scorer.doubts(values, gold[language], language)
        for text in task.scorer.warnings(values, gold[language], language):
            outputs.warn(f"{task.name} {language}: {text}.")
        if task.scorer.pools_examples and len(values) > len(gold[language]):
            reasons.append(f"answers for only {len(gold[language])} of the {len(values)} {language} predictions")
        by_language[language] = values
    for what, codes in (
        ("no predictions", [code for code in languages if code not in predicted]),
        ("no labels", [code for code in predicted if code not in labelled]),
    ):
        if codes:
            reasons.append(f"{what} for {abridged(codes)}")
    source = _source_among(labelled, labels / task.name / SOURCE_NOTE)
    return replace(score_values(task, by_language, gold), partial_reasons=list(dict.fromkeys(reasons)), source=source)


def _source_among(codes: Sequence[str], note: Path) -> str | None:
    named = read_text(note).strip() if note.exists() else None
    return only_spelling(named or "en", codes) or named


def find_placeholders(task: Task, gold: dict[str, Any], *, may_be_equal: bool = False) -> tuple[str, str] | None:
    """(language, cause) if some labels are what XTREME leaves in place of hidden ones."""
    everywhere: list[str] = []
    for language, values in gold.items():
        if not values:
            return language, "it holds no labels or answers"
        if not task.languages:  # Users' own labels may be anything, even all alike.
            continue
        classes = task.scorer.classes(values)
        strangers = list(_not_labels(task, values))
        if len(strangers) > len(classes or values) / 2:
            return language, f"it holds text such as {excerpt(strangers[0])} instead of {task.name} labels"
        if may_be_equal:
            continue
        if len(classes) >= _CONSTANT_LABELS_IN_FILE and len(set(classes)) == 1:
            return language, f"every label is {classes[0]!r}"
        everywhere += classes
    if len(everywhere) >= _CONSTANT_LABELS_IN_TASK and len(set(everywhere)) == 1:
        return next(iter(gold)), f"every label is {everywhere[0]!r}"
    return None


def _not_labels(task: Task, values: Any) -> Iterable[str]:
    if isinstance(task.scorer, Alignment):
        return (line for line in values if not line.replace(" ", "").isdecimal())
    if isinstance(task.scorer, MinedPairs):
        return (line for line in values if len(line.split()) != 2)
    return (label for label in task.scorer.classes(values) if task.labels and label not in task.labels)
