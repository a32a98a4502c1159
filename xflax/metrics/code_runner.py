"""A script: reads one job from stdin, runs its program in a fork, and writes the verdict to stdout.

Stdin closes however the caller ends, so this process always cleans up. It runs in any Python from 3.9, with no library.
"""

from __future__ import annotations

import ast
import atexit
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
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_LONGEST_VERDICT = 1000
_POLL_SECONDS = 0.005
# For a child that was not waited for, but is about to end.
_GRACE_SECONDS = 1.0
_NOBODY = 65534
# The kernel may count the user's other processes too, so its limit only stops what outruns the polling.
_OTHER_PROCESSES = 4096
_FILE_NAME = "<program>"


class Job(NamedTuple):
    candidate: str
    tests: str
    tests_as_main: bool
    isolation: str
    timeout: float
    memory_limit: int
    process_limit: int
    output_limit: int

    @property
    def is_isolated(self) -> bool:
        return self.isolation != "none"


def main() -> None:
    del sys.path[0]  # This script's neighbours are not for programs to import.
    # Orphans become children of this process, even from a session of their own, and none can trace it.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    _prctl(_PR_SET_DUMPABLE, 0)
    for number in _ENDING_SIGNALS:
        # A scheduler signals every process of a job, and this one must outlive the caller.
        signal.signal(number, lambda *_: None)
    with contextlib.suppress(BrokenPipeError):
        if (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            os.write(1, b"\n" + json.dumps(_supervise(Job(**json.loads(line)))).encode())


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _supervise(job: Job) -> str:
    # Shared memory, since a program may close every descriptor.
    with _scratch(job) as folder, mmap.mmap(-1, _LONGEST_VERDICT) as verdict:
        if not (child := os.fork()):
            _run_and_exit(job, folder, verdict)
        try:
            return _watch(job, child, verdict)
        finally:
            if not job.is_isolated:  # Otherwise the kernel ends them all when this process does.
                _end_descendants(child)


@contextlib.contextmanager
def _scratch(job: Job) -> Iterator[str]:
    if job.is_isolated:
        for folder in (".", "/dev/shm"):
            os.chmod(folder, 0o777)
        yield os.getcwd()
        return
    made = tempfile.TemporaryDirectory(prefix="xflax-code-")
    try:
        yield made.name
    finally:
        with contextlib.suppress(OSError):
            made.cleanup()


def _watch(job: Job, child: int, verdict: mmap.mmap) -> str:
    deadline, outcome = time.monotonic() + job.timeout, None
    while True:
        try:
            ended, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return str(outcome)
        if job.is_isolated and (excess := _excess(job)):
            return f"failed: {excess}"
        if ended == child:
            deadline, outcome = time.monotonic() + _GRACE_SECONDS, _outcome(job, status, verdict)
            if outcome != "passed":
                return outcome
        if time.monotonic() > deadline or select.select([0], [], [], 0 if ended else _POLL_SECONDS)[0]:
            return "failed: left a process running" if outcome else "timed out"


def _outcome(job: Job, status: int, verdict: mmap.mmap) -> str:
    if (code := os.waitstatus_to_exitcode(status)) == -signal.SIGXFSZ:
        return f"failed: wrote more than {job.output_limit} bytes"
    # An exit status of 0 proves nothing: the program may have left before its tests.
    return verdict[:].rstrip(b"\0").decode(errors="replace") or f"failed: exited with status {code}"


def _excess(job: Job) -> str | None:
    """The limit that the sandbox's processes break together. Its files lie in memory too."""
    others = [fields for number, fields in _processes() if number != os.getpid()]
    if sum(int(fields[17]) for fields in others) > job.process_limit:
        return f"more than {job.process_limit} processes and threads"
    stored = sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in map(os.statvfs, (".", "/dev/shm")))
    resident = sum(int(fields[21]) for fields in others) * mmap.PAGESIZE
    return "out of memory" if stored + resident > job.memory_limit else None


def _processes() -> Iterator[tuple[int, list[bytes]]]:
    """Each one's id, and the fields after its name: 1 is its parent, 17 its threads and 21 its resident pages."""
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:
            if fields := file.read().rpartition(b")")[2].split():
                yield int(name), fields


def _end_descendants(leader: int) -> None:
    for kill in (os.killpg, os.kill) if sys.platform != "linux" else ():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(leader, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                # Their own children are adopted, and go in a later round.
                for number in [number for number, fields in _processes() if int(fields[1]) == os.getpid()]:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(number, signal.SIGKILL)
                    os.kill(number, signal.SIGKILL)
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
            atexit._run_exitfuncs()  # This is how multiprocessing ends a pool that was left open.
    finally:
        leave(0)


def _confine(job: Job, folder: str) -> None:
    os.setsid()
    atexit._clear()
    if job.is_isolated:
        if os.getuid() == 0:
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)
        _limit(resource.RLIMIT_NPROC, job.process_limit + _OTHER_PROCESSES)
    _prctl(_PR_SET_DUMPABLE, 1)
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
        exec(compile(source, "<string>", "exec", dont_inherit=True), {})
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
        exec(compile(tree, _FILE_NAME, "exec", dont_inherit=True), vars(module))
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
