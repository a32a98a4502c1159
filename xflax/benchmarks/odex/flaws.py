"""Completions that fail by their form, such as a chat model's. They are counted, and never repaired."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from xflax.benchmarks.odex.answers import NO_ANSWER, WAY_OUT, Answer, count_of, programs_of
from xflax.benchmarks.odex.problems import Problem, Solution, cut, problem_id
from xflax.errors import UserError
from xflax.formats.python_code import parse_code

_MISSING, _BROKEN = "are missing, and count as wrong", "do not compile"
_FENCED, _ECHOED = "are in Markdown code fences", "repeat the prompt's `def`"
# What stands above a whole function, and is all that the cut leaves of it.
_PREAMBLE = re.compile(r"\s*((import|from) .*|#.*)?")
_NAMED = 5


def describe_flaws(answers: Sequence[Answer], gold: Sequence[Solution], language: str) -> list[str]:
    total = sum(map(count_of, answers))
    return [
        f"{len(places)} of {total} completions {flaw} ({some_problems(places, language)})"
        + ", and are run as they are" * (flaw in (_FENCED, _ECHOED))
        for flaw, places in _flaws(answers, gold).items()
    ]


def check_are_completions(answers: Sequence[Answer], gold: Sequence[Solution], path: Path) -> None:
    found, total = _flaws(answers, gold), sum(map(count_of, answers))
    counts = {flaw: len(found[flaw]) for flaw in (_FENCED, _ECHOED) if flaw in found}
    if sum(counts.values()) > total / 2:
        causes = " and ".join(f"{count} {flaw}" for flaw, count in counts.items())
        raise UserError(
            f"{path}: of {total} completions, {causes}. A completion is only the code that continues the problem's "
            f"prompt, so cut each down to that. {WAY_OUT} runs them as they are."
        )


def some_problems(places: Sequence[int], language: str) -> str:
    ids = [problem_id(language, place) for place in dict.fromkeys(places)]
    return " ".join(ids[:_NAMED]) + " …" * (len(ids) > _NAMED)


def _flaws(answers: Sequence[Answer], gold: Sequence[Solution]) -> dict[str, list[int]]:
    """For each flaw, the problem's place of every completion that has it."""
    found = defaultdict(list)
    for place, (answer, solution) in enumerate(zip(answers, gold, strict=True)):
        texts = [answer] if isinstance(answer, str) else answer
        for text, (code, _) in zip(texts, programs_of(answer, solution.problem), strict=True):
            kept = text if isinstance(answer, str) else cut(text)
            for flaw in _flaws_of(text, kept, code, solution.problem):
                found[flaw].append(place)
    return dict(found)


def _flaws_of(text: str, kept: str, code: str, problem: Problem) -> list[str]:
    if text == NO_ANSWER:
        return [_MISSING]
    flaws = []
    try:
        parse_code(code)
    except SyntaxError:
        flaws.append(_BROKEN)
    # Beyond the cut, a base model may write anything after a sound answer.
    is_sound = not flaws and not all(map(_PREAMBLE.fullmatch, kept.split("\n")))
    if "```" in text and not is_sound:
        flaws.append(_FENCED)
    elif re.search(rf"\bdef +{re.escape(problem.entry_point)}\b", kept if is_sound else text):
        flaws.append(_ECHOED)
    return flaws
