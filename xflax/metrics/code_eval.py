"""pass@k of candidates against tests, with evaluate's inputs and outputs."""

import ast
import os
from collections.abc import Sequence
from typing import Any

from xflax.errors import UserError
from xflax.formats.python_code import parse_code
from xflax.metrics.programs import PASSED, Runner, pass_at


def code_eval(
    predictions: Sequence[Sequence[str]],
    references: Sequence[str],
    *,
    k: Sequence[int],
    num_workers: int,
    **settings: Any,
) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
    if os.environ.get("HF_ALLOW_CODE_EVAL") != "1":
        raise UserError("it runs the given programs. Set HF_ALLOW_CODE_EVAL=1 to allow that.")
    for task, tests in enumerate(references if settings["tests_as_main"] else ()):
        if name := _never_run(tests):
            raise UserError(
                f"references[{task}] defines {name} and runs nothing, so a wrong program would pass. "
                "End it with a call, such as check(solution) or unittest.main()."
            )
    runner = Runner(**settings)
    runner.check("isolation='none'")
    runs = [(task, number) for task, programs in enumerate(predictions) for number in range(len(programs))]
    verdicts = runner.verdicts([(predictions[task][number], references[task]) for task, number in runs], num_workers)
    details: dict[int, list[tuple[int, dict[str, Any]]]] = {}
    for (task, number), verdict in zip(runs, list(verdicts), strict=True):
        run = {"task_id": task, "passed": verdict == PASSED, "result": verdict, "completion_id": number}
        details.setdefault(task, []).append((number, run))
    counts = [(len(task), sum(run["passed"] for _, run in task)) for task in details.values()]
    scores = {
        f"pass@{size}": sum(pass_at(size, *count) for count in counts) / len(counts)
        for size in k
        if size <= min(counts)[0]
    }
    return scores, details


def _never_run(tests: str) -> str | None:
    """The last function or class of tests that only define things, as HumanEval's do until a call is added."""
    try:
        statements = parse_code(tests).body
    except SyntaxError:
        return None
    name = None
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            name = statement.name
        elif any(isinstance(node, ast.Call | ast.Assert | ast.Raise) for node in ast.walk(statement)):
            return None
    return name
