"""Runs generated programs against their tests, each in a sandbox of its own, and gives the verdicts."""

import contextlib
import hashlib
import json
import math
import os
import select
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from xflax.errors import UserError
from xflax.metrics import sandbox

PASSED, TIMED_OUT = "passed", "timed out"

_RUNNER = Path(__file__).with_name("code_runner.py")
_OPTIONS = ("-B", "-X", "utf8")
# Tokens and keys in the caller's environment are never passed on.
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "LANG", "HOME")
_FIXED = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0", "MPLBACKEND": "agg"}
_POLL_SECONDS = 0.1

# A candidate, and its tests.
Program = tuple[str, str]


class _NoVerdict(OSError):
    pass


@dataclass(frozen=True, kw_only=True)
class Runner:
    isolation: str = "bubblewrap"
    python: str = sys.executable
    timeout: float = 10.0
    memory_limit: int = 4 << 30
    process_limit: int = 64
    output_limit: int = 16 << 20
    tests_as_main: bool = False

    def check(self, how_to_do_without: str) -> None:
        """Refuses to go on unless a program that does nothing passes, since otherwise every score would be 0."""
        if os.name != "posix":
            raise UserError("running programs needs Linux or macOS.")
        trial = replace(self, timeout=60, memory_limit=Runner.memory_limit, output_limit=Runner.output_limit)
        try:
            verdict = trial._verdict(("import colorsys", ""), threading.Event())
        except _NoVerdict as error:
            verdict = str(error)
        if verdict == PASSED:
            return
        if self.isolation == "none":
            raise UserError(f"{self.python} cannot run programs: {verdict}.")
        raise UserError(
            f"generated programs run only inside bubblewrap, which does not work here: {verdict}. It needs Linux, the "
            "package bubblewrap and the right to make namespaces. To run them with all your rights, files and "
            f"network, on a machine that you can throw away, set {how_to_do_without}."
        )

    def verdicts(self, programs: Sequence[Program], workers: int) -> Generator[str, None, None]:
        """In order: "passed", "timed out", or "failed: " and why."""
        stop, pool = threading.Event(), ThreadPoolExecutor(workers)
        try:
            yield from pool.map(lambda program: self._verdict(program, stop), programs)
        finally:
            # Ctrl-C need not wait for the programs.
            stop.set()
            pool.shutdown(cancel_futures=True)

    def digest(self) -> str:
        """Of what decides a verdict beside the program: the limits, the Python, its libraries and this code."""
        python = sandbox.find_python(self.python)
        # An installed package's folder of metadata has the version in its name.
        installed = [sorted(set(os.listdir(folder)) - {"__pycache__"}) for folder in python.libraries]
        code = [Path(path).read_text("utf-8") for path in (_RUNNER, __file__, sandbox.__file__)]
        facts = [asdict(self) | {"python": python.executable}, python.version, installed, code]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def _start(self) -> tuple[list[str], dict[str, str]]:
        """The command and its environment."""
        python = sandbox.find_python(self.python)
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        if self.isolation == "none":
            return [python.executable, *_OPTIONS, str(_RUNNER)], inherited | _FIXED | {"TMPDIR": tempfile.gettempdir()}
        if not (command := sandbox.isolated(python, _RUNNER, *_OPTIONS)):
            raise _NoVerdict("there is no program bwrap")
        return command, _FIXED | {
            "PATH": f"{os.path.dirname(python.executable)}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": sandbox.SCRATCH,
            "PYTHONUSERBASE": python.user_base,
            **{name: value for name, value in inherited.items() if name == "LD_LIBRARY_PATH"},
        }

    def _verdict(self, program: Program, stop: threading.Event) -> str:
        job = asdict(self) | {"candidate": program[0], "tests": program[1]}
        del job["python"]
        (command, environment), pipe = self._start(), subprocess.PIPE
        # Leaving this block closes the script's input, which makes it end the program and clean up.
        with subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        ) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError), open(process.stdin.fileno(), "w", closefd=False) as stdin:
                print(json.dumps(job), file=stdin)
            waiting = select.poll()
            waiting.register(process.stdout, select.POLLIN)
            while not waiting.poll(1000 * _POLL_SECONDS):
                if stop.is_set():
                    return TIMED_OUT
            last = process.stdout.read().decode(errors="replace").strip().rpartition("\n")[2]
        if process.returncode or not last.startswith('"'):
            raise _NoVerdict(f"the process that runs a program ended with status {process.returncode} ({last})")
        return str(json.loads(last))


def pass_at(k: int, total: int, passed: int) -> float:
    """The chance that k of the programs, drawn without replacement, include one that passed."""
    return 1 - math.comb(total - passed, k) / math.comb(total, k)
