"""Scores any model on a task, given a function from examples to predictions."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from xflax import files
from xflax.api.tasks import Location, data_at
from xflax.config import Data, Experiment, Run, Transfer
from xflax.errors import UserError
from xflax.experiment.outputs.folder import check_target, write_run
from xflax.experiment.outputs.gold import Gold
from xflax.experiment.outputs.kinds import Labels, LabelSets, Tags, kind_for
from xflax.experiment.outputs.strangers import warn_of_strangers
from xflax.formats.examples import Bitext, TextExample, is_labelled, without_labels
from xflax.tasks.ranking_scorer import RANKED
from xflax.tasks.registry import find_task, task_of
from xflax.tasks.scoring import Outputs, score_folder, write_predictions
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task

Predict = Callable[[list[Any]], Any]


def evaluate(
    task: str,
    predict: Predict,
    *,
    data: Location | Data | None = None,
    split: Literal["test", "dev"] = "test",
    languages: Sequence[str] | None = None,
    limit: int | None = None,
    out: Location | None = None,
    source: str | None = None,
    edition: Literal["xtreme", "xtreme-r"] = "xtreme",
) -> dict[str, Any]:
    """The task's scores, shaped like its entry in results.json's `scores`, and their `intervals`; empty without labels.

    `warnings` is there if something counts as wrong by its form, such as an answer outside the label set.
    `predict` gets one language's examples, without labels, and gives for each a label, its words' tags, an answer,
    a word or code, and for retrieval and search a vector.
    `out` becomes a run folder, for `xflax compare` and `xflax report`. Further tasks may be added to it.
    `data` is a folder, or the Data settings that name one. `source` is the language that the model was trained on.
    """
    found = find_task(task, Run.checked("edition", edition))
    if not found.family.prediction:
        raise UserError(f"{task} trains an adapter, and has no test set to evaluate a model on.")
    if hasattr(predict, "for_task") and not found.is_xtreme:  # What logits_predictor gives.
        predict = predict.for_task(task=task)
    run = Run(languages=Run.checked("languages", languages), limit=limit, edition=edition)
    if run.languages == ():
        raise UserError("languages is empty. Name some, or leave it out to evaluate all that are present.")
    found.check_languages(run.languages or (), "languages")
    target = None if out is None else files.as_path(out)
    if target is not None:
        check_target(target, [task])
    settings = data if isinstance(data, Data) else data_at(data)
    settings = settings if split == "test" else replace(settings, split=split)
    experiment = Experiment(task=task, run=run, data=settings, transfer=Transfer(source=source))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        gold = Gold(root / "labels")
        splits = gold.read_data(experiment)
        ranked = _rankings(predict, splits, task) if found.family.searches else {}
        outputs = Outputs(root / "predictions")
        own = task_of(experiment)
        with_classes = splits.test if own.family.has_classes else {}
        golds = {code: own.scorer.gold(examples) for code, examples in with_classes.items() if is_labelled(examples)}
        for code in splits.test:
            values = ranked.get(code) or _predictions(found, predict, splits, code, experiment)
            write_predictions(outputs.root, found, code, _counted(own, gold, golds, code, values, outputs))
        scores = score_folder(outputs, gold.labels, tasks=[task], edition=edition)
        if target is not None:
            write_run(target, root, gold, [experiment], scores, outputs.warnings)
    bounds = scores.get("intervals", {})
    extras = {"intervals": bounds.get(task), "warnings": outputs.warnings or None}
    return scores.get(task, {}) | {key: value for key, value in extras.items() if value is not None}


def _counted(task: Task, gold: Gold, golds: dict[str, Any], language: str, values: Any, outputs: Outputs) -> Any:
    """Names the answers that are outside the label set, and gives all as `xflax score` would store them."""
    if language not in golds:
        return values
    kind = kind_for(task, Path(where := f"{task.name} {language}"), gold, golds, language, is_lenient=True)
    if not isinstance(kind, Labels | LabelSets | Tags):
        return values
    values = kind.respelt(kind.settle(values if isinstance(kind, Labels) else list(map(list, values)), ()))
    if not (strangers := kind.strangers(values)):
        return values
    warn_of_strangers(outputs, task, where, kind, strangers)
    return kind.stored(values)


def _predictions(task: Task, predict: Predict, splits: Splits, language: str, experiment: Experiment) -> Any:
    where, examples = f"{task.name} {language}", splits.test[language]
    if isinstance(examples, Bitext):
        from xflax.learners.pair_finder import PairFinder
        from xflax.runtime.layout import Layout

        finder = PairFinder(task.scorer, experiment.retrieval.neighbours, Layout(), _embedding(predict, where), [0])
        return finder.predict(examples, splits.dev.get(language))[0]
    values = _one_each(predict, without_labels(examples), where)
    for example, value in zip(examples, values, strict=True):
        task.family.check_prediction(example, value, task.labels, where)
    return dict(zip((example.id for example in examples), values, strict=True)) if task.family.keyed_by_id else values


def _rankings(predict: Predict, splits: Splits, where: str) -> dict[str, dict[str, list[str]]]:
    """`predict` embeds each language's queries, and then the candidates, a part at a time."""
    from xflax.inference.neighbours import KEYS_AT_ONCE, nearest_in_parts
    from xflax.runtime.layout import Layout

    queries = np.concatenate([_vectors(predict, without_labels(part), where) for part in splits.test.values()])
    starts = range(0, len(splits.pool), KEYS_AT_ONCE)
    parts = (_vectors(predict, splits.pool[start : start + KEYS_AT_ONCE], where) for start in starts)
    best = iter(nearest_in_parts(queries, parts, RANKED, Layout()).tolist())
    return {
        code: {query.id: [splits.pool[number].id for number in next(best)] for query in part}
        for code, part in splits.test.items()
    }


def _one_each(predict: Predict, examples: list[Any], where: str) -> list[Any]:
    values = predict(examples)
    if isinstance(values, dict | str) or not hasattr(values, "__iter__"):
        raise UserError(f"{where}: predict must give a list in the examples' order, not a {type(values).__name__}.")
    values = list(np.asarray(values) if hasattr(values, "shape") else values)
    if len(values) != len(examples):
        raise UserError(f"{where}: predict gave {len(values)} predictions for {len(examples)} examples.")
    return values


def _embedding(predict: Predict, where: str) -> Callable[[Sequence[str], str], np.ndarray]:
    def embed(sentences: Sequence[str], language: str) -> np.ndarray:
        examples = [TextExample(str(index), language, text) for index, text in enumerate(sentences)]
        return _vectors(predict, examples, where)[:, None]

    return embed


def _vectors(predict: Predict, examples: list[Any], where: str) -> np.ndarray:
    """At unit length."""
    vectors = np.asarray(_one_each(predict, examples, where))
    if vectors.ndim != 2 or vectors.dtype.kind in "OSU" or not np.isfinite(vectors.astype(np.float32)).all():
        raise UserError(f"{where}: for retrieval, predict must give a vector of finite numbers for each sentence.")
    vectors = vectors.astype(np.float32)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
