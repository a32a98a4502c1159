"""SQuAD, SQuAD 2.0 and CUAD. A prediction is (id, answer, ...), and a reference is (id, gold answers)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xflax.errors import UserError
from xflax.metrics.answers import AnswerTokenizer, any_script_tokens, score_answer, squad_tokens, token_f1
from xflax.metrics.schema import warn
from xflax.metrics.spans import precision_recall_f1
from xflax.metrics.unspaced import suited_tokenizer, texts_of

Examples = Sequence[tuple[Any, ...]]
# The area under it, and each (recall, precision).
Curve = tuple[float, list[tuple[float, float]]]

_CUAD_SPELLING = str.maketrans("/", " ", ".,;:")


def _last_by_id(argument: str, examples: Examples, allow_repeats: bool) -> dict[Any, tuple[Any, ...]]:
    """A mere copy, as distributed prediction makes to fill a batch, leaves no doubt."""
    last = {example[0]: example for example in examples}
    for index, example in enumerate(examples if len(last) < len(examples) and not allow_repeats else ()):
        if example != last[example[0]]:
            raise UserError(
                f"{argument}[{index}]: a later entry has the same id, {example[0]!r}, and differs. Give each question "
                "its own id, or set allow_repeated_ids=True to score as evaluate does."
            )
    return last


def _by_id(
    predictions: Examples, references: Examples, allow_repeats: bool, *, all_needed: bool = False
) -> dict[Any, tuple[Any, ...]]:
    found = _last_by_id("predictions", predictions, allow_repeats)
    asked = _last_by_id("references", references, allow_repeats)
    unanswered = [index for index, (question, _) in enumerate(references) if question not in found]
    if unanswered:
        first = f"references[{unanswered[0]}], with the id {references[unanswered[0]][0]!r}"
        if all_needed or len(unanswered) == len(references):
            raise UserError(f"{len(unanswered)} question(s) have no prediction. The first is {first}.")
        warn(f"{len(unanswered)} question(s) have no prediction, and score 0. The first is {first}.")
    if strays := len(found.keys() - asked.keys()):
        warn(f"{strays} prediction(s) have an id that no reference has, and are not scored.")
    return found


def _splitting(split: bool | None, predictions: Examples, references: Examples) -> dict[str, str]:
    """What the result states if characters are counted, and nothing otherwise."""
    if split is None:
        texts = (texts_of([example[1] for example in side]) for side in (predictions, references))
        split = suited_tokenizer(*texts) is not None
    return {"tokenizer": "unspaced"} if split else {}


def squad(
    predictions: Examples, references: Examples, *, split_unspaced: bool | None, allow_repeated_ids: bool
) -> dict[str, Any]:
    found = _by_id(predictions, references, allow_repeated_ids)
    stated = _splitting(split_unspaced, predictions, references)
    tokenize, scores = any_script_tokens if stated else squad_tokens, []
    for index, (question, answers) in enumerate(references):
        if not answers:
            raise UserError(f"references[{index}] has no gold answer. For unanswerable questions use squad_v2.")
        if question in found:
            scores.append(score_answer(found[question][1], answers, tokenize))
    return {
        "exact_match": 100 * sum(exact for exact, _ in scores) / len(references),
        "f1": 100 * sum(f1 for _, f1 in scores) / len(references),
        **stated,
    }


def squad_v2(
    predictions: Examples,
    references: Examples,
    *,
    no_answer_threshold: float,
    split_unspaced: bool | None,
    allow_repeated_ids: bool,
) -> dict[str, Any]:
    found = _by_id(predictions, references, allow_repeated_ids, all_needed=True)
    stated = _splitting(split_unspaced, predictions, references)
    tokenize = any_script_tokens if stated else squad_tokens
    golds: dict[str, Sequence[str]] = dict(references)
    # In the order of the predictions, which breaks ties between thresholds.
    questions, texts, doubts = zip(*(found[question] for question in found if question in golds), strict=True)
    answerable = np.array([bool(golds[question]) for question in questions])
    doubt = np.array(doubts)
    raw = np.array([_score_or_abstain(found[question][1], golds[question], tokenize) for question in questions])
    scores = np.where((doubt > no_answer_threshold)[:, None], ~answerable[:, None], raw)
    result: dict[str, Any] = {}
    for prefix, part in (("", scores), ("HasAns_", scores[answerable]), ("NoAns_", scores[~answerable])):
        if len(part):
            exact, f1 = (100 * part.mean(axis=0)).tolist()
            result |= {f"{prefix}exact": exact, f"{prefix}f1": f1, f"{prefix}total": len(part)}
    # Start by abstaining everywhere, then answer one question at a time, the surest first.
    order = np.argsort(doubt, kind="stable")
    wrongly_answered = np.array([bool(text) for text in texts], float)
    for name, column in zip(("exact", "f1"), raw.T, strict=True):
        totals = np.cumsum(np.append((~answerable).sum(), np.where(answerable, column, -wrongly_answered)[order]))
        best = int(totals.argmax())
        result[f"best_{name}"] = float(100 * totals[best] / len(questions))
        result[f"best_{name}_thresh"] = float(doubt[order[best - 1]]) if best else 0.0
    return result | stated


def _score_or_abstain(prediction: str, answers: Sequence[str], tokenize: AnswerTokenizer) -> tuple[float, float]:
    predicted = tokenize(prediction)
    golds = [tokens for tokens in map(tokenize, set(answers)) if tokens] or [[]]
    return (1.0, 1.0) if predicted in golds else (0.0, max(token_f1(predicted, gold) for gold in golds))


def cuad(
    predictions: Examples,
    references: Examples,
    *,
    curve_of_questions: bool,
    split_unspaced: bool | None,
    allow_repeated_ids: bool,
) -> dict[str, Any]:
    found = _by_id(predictions, references, allow_repeated_ids)
    stated = _splitting(split_unspaced, predictions, references)
    tokenize = any_script_tokens if stated else squad_tokens
    counts, exact, f1 = [], 0, 0.0
    for index, (question, answers) in enumerate(references):
        if "" in answers:
            raise UserError(f"references[{index}]: an answer is empty. A question with no answer has an empty list.")
        if question not in found:
            counts += [] if curve_of_questions else [(0, 0, len(answers))]
            continue
        texts, golds = found[question][1], list(map(tokenize, answers))
        right, claimed = _match_clauses(texts, answers, tokenize if stated else _clause_words, "Parties" in question)
        counts.append((right, claimed, len(answers)))
        exact += any(tokenize(text) in golds for text in texts)
        if curve_of_questions and not (texts and answers):
            f1 = math.nan
        elif texts or answers:
            f1 += 2 * right / (claimed + len(answers))
        else:
            exact, f1 = exact + 1, f1 + 1
    area, curve = (_curve_of_questions if curve_of_questions else _one_point)(counts)

    def precision_at(least: float) -> float:
        return next((precision for recall, precision in curve if recall >= least), 0.0)

    return {
        "exact_match": 100 * exact / len(references),
        "f1": 100 * f1 / len(references),
        "aupr": area,
        "prec_at_80_recall": precision_at(0.8),
        "prec_at_90_recall": precision_at(0.9),
        **stated,
    }


def _one_point(counts: Sequence[tuple[int, int, int]]) -> Curve:
    precision, recall, _ = precision_recall_f1(*map(sum, zip(*counts, strict=True)))
    return precision * recall, [(recall, precision)]


def _curve_of_questions(counts: Sequence[tuple[int, int, int]]) -> Curve:
    points = [
        (right / gold if gold else math.nan, right / claimed if claimed else math.nan)
        for right, claimed, gold in counts
    ]
    # Sorted apart, as evaluate does: with NaN among them the two orders can differ.
    recalls, precisions = sorted(recall for recall, _ in points), [precision for _, precision in sorted(points)]
    envelope = list(itertools.accumulate(reversed(precisions), max))[::-1]
    return float(np.nan_to_num(np.trapezoid(envelope, recalls))), list(zip(recalls, envelope, strict=True))


def _clause_words(text: str) -> list[str]:
    return text.translate(_CUAD_SPELLING).lower().split(" ")


def _match_clauses(
    texts: Sequence[str], answers: Sequence[str], split: AnswerTokenizer, by_containment: bool
) -> tuple[int, int]:
    """How many answers are found, and that plus the wrong texts."""
    words = {text: set(split(text)) for text in (*texts, *answers)}
    matches = [
        (text, answer)
        for text in texts
        for answer in answers
        if 2 * len(words[text] & words[answer]) >= len(words[text] | words[answer])
        or (by_containment and answer in text)
    ]
    right_texts, found_answers = {text for text, _ in matches}, {answer for _, answer in matches}
    found = sum(answer in found_answers for answer in answers)
    return found, found + sum(text not in right_texts for text in texts)
