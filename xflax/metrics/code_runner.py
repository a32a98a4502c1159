"""A script for code_eval: reads a job from each line of stdin, and answers each with a verdict on stdout.

Each program runs in a fork. Stdin closes however the caller ends, so this process always cleans up after it.
"""

import ast
import contextlib
import ctypes
import json
import mmap
import os
import resource
import select
import signal
import sys
import tempfile
import time
import traceback
import types
from typing import Any, NamedTuple, NoReturn

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_LONGEST_VERDICT = 1000
_POLL_SECONDS = 0.002
_FILE_NAME = "<program>"


class Job(NamedTuple):
    candidate: str
    tests: str
    tests_as_main: bool
    timeout: float
    memory_limit: int
    output_limit: int


def main() -> None:
    if sys.platform == "linux":
        # Orphans become children of this process, even from a session of their own.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for number in _ENDING_SIGNALS:
        # A scheduler signals every process of a job, and this one must outlive the caller.
        signal.signal(number, lambda *_: None)
    with contextlib.suppress(BrokenPipeError):
        while (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            os.write(1, json.dumps(_supervise(Job(**json.loads(line)))).encode() + b"\n")


def _supervise(job: Job) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="xflax-code-", ignore_cleanup_errors=True) as folder,
        # Shared memory, since a program may close every descriptor.
        mmap.mmap(-1, _LONGEST_VERDICT) as verdict,
    ):
        if not (child := os.fork()):
            _run_and_exit(job, folder, verdict)
        try:
            status = _wait(child, job.timeout)
        finally:
            _end_descendants(child)
        if status is None:
            return "timed out"
        if status == -signal.SIGXFSZ:
            return f"failed: wrote more than {job.output_limit} bytes"
        # An exit status of 0 proves nothing: the program may have left before its tests.
        return verdict[:].rstrip(b"\0").decode(errors="replace") or f"failed: exited with status {status}"


def _wait(child: int, seconds: float) -> int | None:
    """The exit status, unless the time runs out or the caller goes away."""
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if time.monotonic() > deadline or select.select([0], [], [], _POLL_SECONDS)[0]:
            return None
    return os.waitstatus_to_exitcode(ended[1])


def _end_descendants(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                os.wait()


def _run_and_exit(job: Job, folder: str, verdict: mmap.mmap) -> NoReturn:
    # The program may replace anything in the modules that it shares with this script.
    leave, process_id, flush = os._exit, os.getpid, sys.stdout.flush
    own_id = process_id()
    try:
        try:
            _confine(job, folder)
            _execute(job)
            with contextlib.suppress(OSError, ValueError):  # It may have closed its output.
                flush()
            outcome = "passed"
        except BaseException as error:
            outcome = "failed: out of memory" if isinstance(error, MemoryError) else f"failed: {error}"
        if process_id() == own_id:
            verdict.write(outcome.encode(errors="replace")[:_LONGEST_VERDICT])
    finally:
        leave(0)


def _confine(job: Job, folder: str) -> None:
    os.setsid()
    with open(os.devnull) as nothing, tempfile.TemporaryFile() as output:
        for descriptor, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = folder
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_FSIZE, job.output_limit)
    if sys.platform != "darwin":  # macOS does not enforce it.
        _limit(resource.RLIMIT_AS, job.memory_limit)
    # SIGXFSZ ends the process, so the program cannot catch it as an exception.
    for number in (*_ENDING_SIGNALS, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _limit(kind: int, most: int) -> None:
    _, ceiling = resource.getrlimit(kind)
    most = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
    resource.setrlimit(kind, (most, most))


def _execute(job: Job) -> None:
    """The candidate runs as if imported, and its tests as the script. With no tests apart, it holds its own."""
    source = f"{job.candidate}\n{job.tests}"
    if not job.tests_as_main:
        exec(source, {})
        return
    has_tests = bool(job.tests.strip())
    candidate_lines = len(f"{job.candidate}\n".encode().splitlines())
    module = types.ModuleType("candidate" if has_tests else "__main__")
    sys.modules["__main__"] = sys.modules[module.__name__] = module
    tree = ast.parse(source, _FILE_NAME)
    for place, statement in enumerate(tree.body):
        # Nothing may come before an import from __future__.
        if statement.lineno > candidate_lines and not isinstance(statement, ast.ImportFrom):
            tree.body.insert(place, ast.parse("__name__ = '__main__'").body[0])
            break
    suites = _watch_unittest() if "unittest" in (job.tests if has_tests else source) else []
    try:
        exec(compile(tree, _FILE_NAME, "exec"), vars(module))
    except SystemExit as ending:
        frames = traceback.walk_tb(ending.__traceback__)
        by_candidate = any(frame.f_code.co_filename == _FILE_NAME and line <= candidate_lines for frame, line in frames)
        # Tests may end by exiting, as unittest.main does.
        if ending.code not in (None, 0) or (by_candidate and (has_tests or not suites)):
            raise
    if not all(suite.wasSuccessful() and suite.testsRun for suite in suites):
        raise AssertionError("unittest found a failure, or no test")


def _watch_unittest() -> list[Any]:
    """The results of unittest's runs to come, which raise nothing when they fail."""
    import unittest

    suites, run = [], unittest.TextTestRunner.run

    def run_and_keep(runner: Any, test: Any) -> Any:
        suites.append(run(runner, test))
        return suites[-1]

    unittest.TextTestRunner.run = run_and_keep  # type: ignore[assignment, method-assign]
    return suites


if __name__ == "__main__":
    main()
