"""ODEX's problems: their files, and the program that tests an answer to one."""

import ast
import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from xflax.data.folder import DataFolder
from xflax.errors import UserError, excerpt
from xflax.formats.code_pairs import text_field
from xflax.formats.python_code import parse_code, print_code
from xflax.formats.text import join_lines, read_records
from xflax.metrics.programs import Program

COUNTS = {"en": 439, "es": 90, "ja": 164, "ru": 252}
ARCHIVES = ("odex*.zip", "odex*.tar.gz")

_TEXTS = ("intent", "prompt", "suffix", "canonical_solution", "test_start", "entry_point")
# The authors cut a completion at the first of these.
_STOPS = ("\nclass", "\ndef", "\n#", "\nif", "\nprint")
# Problems import only urllib and use its parts, which the authors' scorer has loaded before it forks.
_URLLIB = "import urllib.error, urllib.parse, urllib.request"


@dataclass(frozen=True)
class Problem:
    # That of its question on Stack Overflow, which several problems may share.
    task_id: int | str
    intent: str
    prompt: str
    suffix: str
    canonical_solution: str
    test_start: str
    entry_point: str
    test: tuple[str, ...]

    def program(self, completion: str) -> Program:
        """With all the tests. The authors' standalone scorer draws one."""
        tests = f"{self.test_start}\n{''.join(self.test)}\n\ncheck({self.entry_point})"
        if "import urllib" in self.test_start:
            tests = f"{_URLLIB}\n{tests}"
        return f"{self.prompt}{completion}{self.suffix}".replace("\t", "    "), tests

    def program_around(self, snippet: str) -> Program:
        """Of code that stands alone. Only an expression can follow a prompt's `return`."""
        if self.prompt.endswith("return "):
            with contextlib.suppress(SyntaxError):
                body = as_completion(_returning(snippet.strip()))
                return replace(self, prompt=self.prompt.removesuffix("return ")).program(body)
        return self.program(as_completion(snippet))


class Solution(str):
    """A label. It reads as the reference's code wherever labels are shown, and brings its problem to the scorer."""

    problem: Problem


def problem_id(language: str, place: int) -> str:
    return f"{language}-{place}"


def cut(completion: str) -> str:
    for stop in _STOPS:
        completion = completion.partition(stop)[0]
    return completion


def as_completion(snippet: str) -> str:
    """Code that stands alone, as CoNaLa's does, indented to be the function's body."""
    snippet, in_strings = snippet.strip(), set[int]()
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(parse_code(snippet)):
            if isinstance(node, ast.Constant | ast.JoinedStr):
                in_strings.update(range(node.lineno, node.end_lineno or 0))
    lines = enumerate(snippet.split("\n"))
    return "\n".join(line if number == 0 or number in in_strings else f"\t{line}" for number, line in lines)


def _returning(snippet: str) -> str:
    """It returns its last expression, or what it assigns last."""
    match (tree := parse_code(snippet)).body:
        case [ast.Expr(lineno=1)]:
            return f"return {snippet}"
        case [*_, ast.Expr(value=value)]:
            tree.body[-1] = ast.Return(value)
        case [*_, ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target) | ast.AnnAssign(target=target)]:
            tree.body.append(ast.Return(target))
        case []:
            return "return"
    return print_code(tree)


def find_file(folder: DataFolder, language: str) -> Path | None:
    return folder.find(f"{language}_test.jsonl")


def read_solutions(path: Path) -> list[Solution]:
    solutions = []
    for place, record in read_records(path):
        problem = _problem(f"{path}, {place}", record)
        solutions.append(Solution(problem.canonical_solution))
        solutions[-1].problem = problem
    if not solutions:
        raise UserError(f"{path}: holds no problems.")
    return solutions


def format_solutions(solutions: Sequence[Solution]) -> str:
    return join_lines(json.dumps(asdict(solution.problem)) for solution in solutions)


def _problem(where: str, record: Any) -> Problem:
    texts = {key: text_field(where, record, key) for key in _TEXTS}
    task_id, tests = record.get("task_id"), record.get("test")
    if type(task_id) not in (int, str):
        raise UserError(f"{where}: task_id must be a number or a string, not {excerpt(json.dumps(task_id))}.")
    if not (isinstance(tests, list) and tests and all(isinstance(test, str) and test.strip() for test in tests)):
        raise UserError(f"{where}: test must be a list of one or more tests, not {excerpt(json.dumps(tests))}.")
    return Problem(task_id=task_id, test=tuple(tests), **texts)
