"""Submission files, their lossless companions, and code BLEU on every item."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from xflax.errors import UserError, error_at
from xflax.formats.code_lines import format_snippets, from_line, read_snippets, to_line
from xflax.formats.examples import TextExample
from xflax.formats.text import join_lines, read_lines
from xflax.metrics.code_bleu import bleu_of, is_exact, item_counts, parses
from xflax.progress import log
from xflax.tasks.scorers import ScoreArrays, Scorer, percent

LOSSLESS = "jsonl"


class _Guessed(list[str]):
    """Code that was read from a submission file alone."""


@dataclass(frozen=True)
class CodeBleu(Scorer):
    """One snippet per line, and beside it the same snippets as JSON Lines, which are what is scored."""

    suffix = "txt"
    headline = ("bleu",)

    def file(self, task: str, language: str, *, gold: bool) -> str:
        return f"{task}/test-{language}.{LOSSLESS if gold else self.suffix}"

    def locate(self, root: Path, task: str, language: str, *, gold: bool) -> Path:
        path = root / self.file(task, language, gold=gold)
        return lossless if not path.exists() and (lossless := path.with_suffix(f".{LOSSLESS}")).exists() else path

    def format(self, predictions: Sequence[str]) -> str:
        return join_lines(map(to_line, predictions))

    def companions(self, predictions: Sequence[str]) -> list[tuple[str, str]]:
        return [(LOSSLESS, format_snippets(predictions))]

    def read(self, path: Path) -> list[str]:
        lossless = path.with_suffix(f".{LOSSLESS}")
        if path == lossless:
            return read_snippets(path)
        # An empty line is an empty output, even at the end.
        lines = read_lines(path, keep_closing_blanks=True)
        if not lossless.exists():
            unsure = sum("\\n" in line for line in lines)
            log.warning(
                f"{path}: there is no {lossless.name} beside it, so this lossy file is scored. "
                + (f"In {unsure} lines, \\n outside a string is read as a line feed." if unsure else "It holds no \\n.")
            )
            return _Guessed(map(from_line, lines))
        snippets = read_snippets(lossless)
        remedy = "The two must hold the same outputs: remove the one that is out of date."
        if len(lines := _without_spare_blanks(lines, len(snippets))) != len(snippets):
            raise UserError(f"{path}: has {len(lines)} lines, but {lossless.name} has {len(snippets)}. {remedy}")
        for number, (line, snippet) in enumerate(zip(lines, snippets, strict=True), 1):
            if line.rstrip() != to_line(snippet).rstrip():
                raise error_at(path, number, f"differs from item {number} of {lossless.name}. {remedy}")
        return snippets

    def format_gold(self, examples: Sequence[TextExample]) -> str:
        return format_snippets(self.gold(examples))

    def read_gold(self, path: Path) -> list[str]:
        return read_snippets(path)

    def check(self, predictions: Sequence[str], gold: Sequence[str], path: Path) -> None:
        if (count := len(_aligned(predictions, gold))) != len(gold):
            raise UserError(
                f"{path}: has {count} outputs, but the test set has {len(gold)} items. Give one line for each, in "
                "order, with \\n for a line feed and an empty line for no output. The labels of a run with --limit "
                "are in its own labels folder."
            )

    def tally(self, predictions: Sequence[str], gold: Sequence[str], language: str) -> np.ndarray:
        """By item: BLEU's counts, whether it is exact, whether it parses, and 1."""
        pairs = zip(_aligned(predictions, gold), gold, strict=True)
        return np.array([[*item_counts(code, [gold]), is_exact(code, [gold]), parses(code), 1] for code, gold in pairs])

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        exact, parsed, items = totals[-3:]
        bleu = np.array([bleu_of(counts) for counts in totals[:-3].T.tolist()])
        return {"bleu": bleu, "exact_match": percent(exact, items), "parse_rate": percent(parsed, items)}


def _without_spare_blanks(lines: Sequence[str], count: int) -> list[str]:
    return list(lines if "".join(lines[count:]).strip() else lines[:count])


def _aligned(predictions: Sequence[str], gold: Sequence[str]) -> Sequence[str]:
    """A line that is just how its reference would be written is read as the reference."""
    if not isinstance(predictions, _Guessed):
        return predictions
    if len(guesses := _without_spare_blanks(predictions, len(gold))) != len(gold):
        return guesses
    return [
        snippet if to_line(snippet) == to_line(guess) else guess for guess, snippet in zip(guesses, gold, strict=True)
    ]
