import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid

import psutil
import pytest

from tests.sandbox_helpers import needs_bubblewrap
from xflax.errors import UserError
from xflax.metrics import load

RIGHT, WRONG = "def double(x): return 2 * x", "def double(x): return x"
UNIT = "import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(double(2), 4)\n"
GUARD = "if __name__ == '__main__':\n "
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit or its adoption of orphans")
either_way = pytest.mark.parametrize("isolation", ["bubblewrap", "none"])


@pytest.fixture(autouse=True)
def allowed(monkeypatch):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", "1")


def verdicts(programs, tests, **options):
    options = {"num_workers": 2, "timeout": 30, "isolation": "none", **options}
    if options["isolation"] != "none":
        needs_bubblewrap()
    _, details = load("code_eval").compute(predictions=[programs], references=[tests], **options)
    return [run["result"] for _, run in details[0]]


def passes(programs, tests, **options):
    return [verdict == "passed" for verdict in verdicts(programs, tests, **options)]


@pytest.mark.parametrize("value", ["", "0", "true"])
def test_runs_nothing_unless_allowed(value, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", value)
    with pytest.raises(UserError, match="Set HF_ALLOW_CODE_EVAL=1"):
        verdicts([f"open({str(tmp_path / 'ran')!r}, 'w')"], "")
    assert not os.listdir(tmp_path)


@on_linux
@either_way
def test_limits(isolation, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "invented")
    expected = {
        "import os; os._exit(0)": "failed: exited with status 0",
        "input()": "failed: EOF when reading a line",
        "x = bytearray(1 << 29)": "failed: out of memory",
        "while True: print('x' * 1000)": "failed: wrote more than 10000 bytes",
        "import time\nwhile True:\n try: time.sleep(9)\n except BaseException: pass": "timed out",
        "import os, json; json.left = open('left', 'w'); assert os.environ['HOME'] == os.getcwd()": "passed",
        "import os, json; assert not ('A_TOKEN' in os.environ or os.listdir() or hasattr(json, 'left'))": "passed",
    }
    limits = {"timeout": 1, "memory_limit": 1 << 28, "output_limit": 10000}
    assert verdicts(list(expected), "", isolation=isolation, **limits) == list(expected.values())


@pytest.mark.parametrize(
    "tests",
    [
        f"{GUARD}assert double(2) == 4",
        f"import sys\ndef main(): return int(double(2) != 4)\n{GUARD}sys.exit(main())",
        f"{UNIT}{GUARD}unittest.main()",
        f"{UNIT}unittest.main(exit=False)",
    ],
)
def test_tests_run_as_the_script_and_the_candidate_as_a_module(tests):
    assert passes([WRONG, RIGHT, f"{RIGHT}\r\n{GUARD}print(double(input()))\n"], tests) == [False, True, True]


def test_a_program_may_hold_its_own_tests():
    endings = (f"{GUARD}assert double(2) == 4", f"{UNIT}{GUARD}unittest.main()")
    assert passes([f"{code}\n{end}" for end in endings for code in (WRONG, RIGHT)], "") == [False, True] * 2


def test_evaluates_way_skips_guarded_tests():
    assert passes([WRONG], f"{GUARD}assert double(2) == 4", tests_as_main=False) == [True]


def test_tests_that_are_never_called_are_refused():
    with pytest.raises(UserError, match=r"references\[0\] defines check and runs nothing"):
        verdicts([WRONG], "METADATA = {}\ndef check(candidate):\n assert candidate(2) == 4")


@pytest.mark.parametrize("tests", ["assert double(2) == 4", f"{UNIT}unittest.main()"])
def test_leaving_early_fails_and_closing_output_does_not(tests):
    leaving = [
        f"import os, sys\n{where}{how}(0)" for where in ("", "def double(x): ") for how in ("sys.exit", "os._exit")
    ]
    closing = [f"import os, sys\nprint(1)\n{how}\n{RIGHT}" for how in ("sys.stdout.close()", "os.closerange(3, 99)")]
    assert passes(leaving + closing, tests) == [False] * 4 + [True] * 2


def test_without_bubblewrap_nothing_runs_unless_the_user_names_none(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    program = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(UserError, match=r"there is no program bwrap.*isolation='none'"):
        load("code_eval").compute(predictions=[[program]], references=[""])
    assert not os.listdir(tmp_path)
    assert passes([program], "", isolation="none") == [True]


def test_a_bubblewrap_that_fails_gives_no_score(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="bwrap: no namespaces"):
        load("code_eval").compute(predictions=[[RIGHT]], references=[""])


def test_an_isolated_program_reaches_no_file_or_server_of_the_users(tmp_path):
    (tmp_path / "secret").write_text("invented")
    with socket.create_server(("127.0.0.1", 0)) as server:
        programs = [
            f"open({str(tmp_path / 'escaped')!r}, 'w')",
            "open('../escaped', 'w')",
            "open('/tmp/escaped', 'w')",
            f"open({str(tmp_path / 'secret')!r}).read()",
            f"open({__file__!r}).read()",
            f"import socket; socket.create_connection({server.getsockname()!r})",
            "import os; assert os.getuid() == 0 or os.access(os.__file__, os.W_OK)",
            "import psutil; open('kept inside', 'w').write('x')",
        ]
        assert passes(programs, "", isolation="bubblewrap") == [False] * 7 + [True]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert os.listdir(tmp_path) == ["secret"]


def test_an_isolated_programs_processes_and_files_are_limited_together():
    expected = {
        "import subprocess\nfor one in [subprocess.Popen(['sleep', '9']) for _ in range(12)]: one.wait()": (
            "failed: more than 8 processes and threads"
        ),
        "import time\nfor name in range(80): open(str(name), 'wb').write(bytes(1 << 20))\ntime.sleep(9)": (
            "failed: out of memory"
        ),
        "import subprocess; subprocess.Popen(['true'])": "passed",
    }
    limits = {"process_limit": 8, "memory_limit": 64 << 20}
    assert verdicts(list(expected), "", isolation="bubblewrap", **limits) == list(expected.values())


def with_a_child():
    """A program, and a function that says whether its child is alive. Ids differ inside a sandbox."""
    command = ["sleep", f"60.{uuid.uuid4().int % 10**12}"]
    return (
        f"import subprocess\nchild = subprocess.Popen({command}, start_new_session=True)",
        lambda: any(process.info["cmdline"] == command for process in psutil.process_iter(["cmdline"])),
    )


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@on_linux
@either_way
def test_a_child_that_is_left_behind_fails_its_program_and_ends(isolation, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    program, is_alive = with_a_child()
    assert verdicts([program], "", isolation=isolation) == ["failed: left a process running"]
    assert not is_alive() and not os.listdir(tmp_path)


@on_linux
@pytest.mark.parametrize(
    ("isolation", "ending"),
    [
        *(("none", ending) for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGKILL)),
        *(("bubblewrap", ending) for ending in (signal.SIGINT, signal.SIGKILL)),
    ],
)
def test_a_signal_to_the_caller_leaves_nothing(isolation, ending, tmp_path):
    if isolation != "none":
        needs_bubblewrap()
    program, is_alive = with_a_child()
    script = (
        "import signal, sys; from xflax.metrics import load\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        f"options = dict(timeout=60, isolation={isolation!r})\n"
        "load('code_eval').compute(predictions=[sys.argv[1:]], references=['child.wait()'], **options)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, program], env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as caller:
        wait_for(is_alive)
        caller.send_signal(ending)
        wait_for(lambda: not is_alive() and not os.listdir(tmp_path))
