"""Signals, in processes that do not import JAX."""

import os
import signal
import subprocess
import sys

import pytest

# Stands in for training, and then for a save that lasts until stdin has a line.
COMMAND = """
import sys, time
from xflax.errors import Preempted, run_command
from xflax.progress import log
from xflax.runtime import preemption

def run(_):
    with preemption.handling_sigterm(), preemption.deferred():
        try:
            print("training", flush=True)
            while True:
                preemption.Votes(None).stop_if_asked()
                time.sleep(0.01)
        except Preempted:
            log.info("A note.")
            print("saving", flush=True)
            sys.stdin.readline()
            print("saved", flush=True)
            raise Preempted("It is saved.") from None

sys.exit(run_command(run, None))
"""


def start(sighup="SIG_DFL", stderr=subprocess.PIPE):
    setup = f"from signal import *; signal(SIGINT, default_int_handler); signal(SIGHUP, {sighup})"
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [sys.executable, "-c", setup + COMMAND], stdin=pipe, stdout=pipe, stderr=stderr, text=True
    )
    assert process.stdout.readline() == "training\n"
    return process


@pytest.mark.parametrize(
    ("numbers", "status", "message"),
    [
        ([signal.SIGINT], 130, "Interrupted. It is saved."),
        ([signal.SIGHUP, signal.SIGHUP], 129, "Stopped by SIGHUP. It is saved."),
        ([signal.SIGTERM, signal.SIGHUP, signal.SIGINT], 143, "Stopped by SIGTERM. It is saved."),
    ],
)
def test_the_first_signal_gives_the_status_and_later_ones_spare_the_save(numbers, status, message):
    process = start()
    process.send_signal(numbers[0])
    assert process.stdout.readline() == "saving\n"
    for number in numbers[1:]:
        process.send_signal(number)
    out, said = process.communicate("\n", timeout=60)
    assert (process.returncode, out, said.splitlines()[-1]) == (status, "saved\n", message)


def test_a_second_ctrl_c_does_not_wait_for_the_save():
    with start() as process:
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "saving\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stdout.read()) == (130, "")


def test_nohup_is_respected():
    process = start("SIG_IGN")
    process.send_signal(signal.SIGHUP)
    process.send_signal(signal.SIGTERM)
    process.communicate("\n", timeout=60)
    assert process.returncode == 143


@pytest.mark.parametrize("open_ends", [os.openpty, os.pipe])
def test_the_save_needs_no_terminal(open_ends):
    ours, theirs = open_ends()
    process = start(stderr=theirs)
    os.close(ours)
    os.close(theirs)
    process.send_signal(signal.SIGHUP)
    assert (process.communicate("\n", timeout=60)[0], process.returncode) == ("saving\nsaved\n", 129)
