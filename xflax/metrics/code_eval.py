"""pass@k. Each program runs in a process of its own with limits, which is no sandbox."""

import ast
import contextlib
import json
import math
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from xflax.errors import UserError
from xflax.formats.python_code import parse_code

_RUNNER = Path(__file__).with_name("code_runner.py")
# Tokens and keys in the caller's environment are not passed on.
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "HOME")


def code_eval(
    predictions: Sequence[Sequence[str]],
    references: Sequence[str],
    *,
    k: Sequence[int],
    num_workers: int,
    **settings: Any,
) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
    if os.environ.get("HF_ALLOW_CODE_EVAL") != "1":
        raise UserError(
            "it runs the given programs with your own permissions, and is no sandbox. "
            "Set HF_ALLOW_CODE_EVAL=1 to allow that, preferably in a container that you can throw away."
        )
    if os.name != "posix":
        raise UserError("its limits need Linux or macOS.")
    for task, tests in enumerate(references if settings["tests_as_main"] else ()):
        if name := _never_run(tests):
            raise UserError(
                f"references[{task}] defines {name} and runs nothing, so a wrong program would pass. "
                "End it with a call, such as check(solution) or unittest.main()."
            )
    runs = [(task, number) for task, programs in enumerate(predictions) for number in range(len(programs))]
    jobs = [{"candidate": predictions[task][number], "tests": references[task], **settings} for task, number in runs]
    details: dict[int, list[tuple[int, dict[str, Any]]]] = {}
    for (task, number), verdict in zip(runs, _verdicts(jobs, num_workers), strict=True):
        run = {"task_id": task, "passed": verdict == "passed", "result": verdict, "completion_id": number}
        details.setdefault(task, []).append((number, run))
    counts = [(len(task), sum(not run["passed"] for _, run in task)) for task in details.values()]
    scores = {
        f"pass@{size}": sum(1 - math.comb(failed, size) / math.comb(total, size) for total, failed in counts)
        / len(counts)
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


def _verdicts(jobs: Sequence[dict[str, Any]], workers: int) -> list[str]:
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask(job: dict[str, Any]) -> str:
        runner = idle.get()
        try:
            print(json.dumps(job), file=runner.stdin, flush=True)
            if not (reply := runner.stdout.readline()):
                raise OSError(f"code_eval: the process that runs the programs ended with status {runner.wait()}.")
            return json.loads(reply)
        finally:
            idle.put(runner)

    # The runners close first, so that Ctrl-C need not wait for the programs.
    with ThreadPoolExecutor(workers) as pool, contextlib.ExitStack() as runners:
        for _ in range(min(workers, len(jobs))):
            idle.put(runners.enter_context(_runner()))
        return list(pool.map(ask, jobs))


@contextlib.contextmanager
def _runner() -> Iterator[subprocess.Popen[str]]:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    environment |= {"TMPDIR": tempfile.gettempdir(), "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    process: Any = subprocess.Popen(
        [sys.executable, "-P", "-B", "-X", "utf8", _RUNNER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.wait()
        process.stdout.close()
