import os
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from xflax.errors import UserError
from xflax.metrics import load

RIGHT, WRONG = "def double(x): return 2 * x", "def double(x): return x"
UNIT = "import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(double(2), 4)\n"
GUARD = "if __name__ == '__main__':\n "
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit or its adoption of orphans")


@pytest.fixture(autouse=True)
def allowed(monkeypatch):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", "1")


def verdicts(programs, tests, **options):
    options = {"num_workers": 1, "timeout": 30, **options}
    _, details = load("code_eval").compute(predictions=[programs], references=[tests], **options)
    return [run["result"] for _, run in details[0]]


def passes(programs, tests, **options):
    return [verdict == "passed" for verdict in verdicts(programs, tests, **options)]


@pytest.mark.parametrize("value", ["", "0", "true"])
def test_runs_nothing_unless_allowed(value, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ALLOW_CODE_EVAL", value)
    with pytest.raises(UserError, match="no sandbox"):
        verdicts([f"open({str(tmp_path / 'ran')!r}, 'w')"], "")
    assert not os.listdir(tmp_path)


@on_linux
def test_limits(monkeypatch):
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
    assert verdicts(list(expected), "", timeout=1, memory_limit=1 << 28, output_limit=10000) == list(expected.values())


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


def leaves_a_child(note):
    return (
        "import os, subprocess\nchild = subprocess.Popen(['sleep', '60'], start_new_session=True)\n"
        f"with open('ids', 'w') as file: print(os.getpid(), child.pid, file=file)\nos.rename('ids', {str(note)!r})\n"
    )


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@on_linux
def test_a_child_in_a_new_session_ends_with_its_program(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert passes([leaves_a_child(tmp_path / "ids")], "") == [True]
    assert not any(psutil.pid_exists(int(word)) for word in (tmp_path / "ids").read_text().split())


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_a_signal_to_the_caller_leaves_nothing(ending, tmp_path):
    note = tmp_path / "ids"
    script = (
        "import signal, sys; from xflax.metrics import load\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"
        "load('code_eval').compute(predictions=[sys.argv[1:]], references=['child.wait()'], timeout=60)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script, leaves_a_child(note)], env=environment) as caller:
        wait_for(note.exists)
        caller.send_signal(ending)
        wait_for(lambda: os.listdir(tmp_path) == ["ids"])
    assert not any(psutil.pid_exists(int(word)) for word in note.read_text().split())
