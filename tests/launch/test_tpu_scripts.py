import os
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT, write

RUN = ["--config", "configs/a.gin", "--out", "gs://bucket/run"]


@pytest.fixture
def ready(cloud):
    assert cloud.run("create") == 0
    assert cloud.run("setup") == 0, cloud.output
    return cloud


def wait_for_both_workers(process):
    assert {process.stdout.readline(), process.stdout.readline()} == {"output of 0\n", "output of 1\n"}


def test_scripts_pass_shellcheck():
    shellcheck = shutil.which("shellcheck", path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    assert shellcheck, "shellcheck comes with the test extra"
    checked = subprocess.run([shellcheck, "-x", *ROOT.glob("launch/*.sh")], cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.parametrize(
    ("script", "arguments", "verbs"),
    [
        ("create", [], "create"),
        ("setup", [], "scp ssh"),
        ("run", RUN, "ssh"),
        ("stop", [], "ssh"),
        ("delete", [], "delete"),
        ("keep_running", RUN, "create scp ssh ssh delete"),
    ],
)
def test_a_dry_run_prints_the_commands_and_runs_none(cloud, script, arguments, verbs):
    assert cloud.run(script, "--dry-run", *arguments) == 0
    assert [shlex.split(line)[4] for line in cloud.output.splitlines()] == verbs.split()
    assert cloud.run(script, "--help") == 0
    assert cloud.output.startswith(f"Usage: launch/{script}.sh")
    assert cloud.calls("gcloud") == []


def test_create_asks_for_what_the_dry_run_shows(cloud):
    variables = {"XFLAX_TPU_PROJECT": "mine", "XFLAX_TPU_SERVICE_ACCOUNT": "tpu@example.com"}
    cloud.run("create", "--dry-run", **variables)
    shown = shlex.split(cloud.output)
    assert cloud.run("create", **variables) == 0
    assert cloud.calls("gcloud") == [shown[1:]]
    flags = "--accelerator-type=v5litepod-16 --version=v2-alpha-tpuv5-lite --spot --service-account=tpu@example.com"
    assert shown[4:] == ["create", "pod", *flags.split(), "--zone=us-west4-a", "--project=mine", "--quiet"]
    cloud.run("create", "--dry-run", XFLAX_TPU_SPOT="0", XFLAX_TPU_TYPE="v4-8")
    assert "--version=tpu-ubuntu2204-base --zone" in cloud.output


@pytest.mark.parametrize(
    ("script", "arguments", "variables", "message"),
    [
        ("delete", [], {"XFLAX_TPU_NAME": ""}, "Set XFLAX_TPU_NAME"),
        ("delete", [], {"XFLAX_TPU_NAME": "--all"}, "Set XFLAX_TPU_NAME"),
        ("delete", ["--dryrun"], {}, "Unknown argument"),
        ("create", [], {"XFLAX_TPU_ZONE": ""}, "Set XFLAX_TPU_ZONE"),
        ("create", [], {"XFLAX_TPU_TYPE": "v5e:2x4"}, "XFLAX_TPU_RUNTIME"),
        ("create", [], {"XFLAX_TPU_SPOT": "no"}, "1 or 0"),
        ("create", [], {"XFLAX_TPU_TYPE": "tpu7x-8", "XFLAX_TPU_RUNTIME": "any"}, "Compute Engine or GKE"),
        ("create", [], {"XFLAX_TPU_AUTOCHECKPOINT": "yes"}, "1 or 0"),
        ("run", [], {}, "Give the arguments"),
        ("keep_running", [*RUN, "--dry-run"], {}, "first argument"),
        ("keep_running", [*RUN, "--out=runs/here"], {}, "--out gs://"),
        ("keep_running", RUN, {"XFLAX_TPU_ATTEMPTS": "many"}, "whole numbers"),
    ],
)
def test_mistakes_stop_before_gcloud(cloud, script, arguments, variables, message):
    assert cloud.run(script, *arguments, **variables) == 2
    assert message in cloud.output
    assert cloud.calls("gcloud") == []


def test_setup_ships_only_the_project_and_installs_again_only_after_a_change(ready):
    def installs():
        return [call[-4:] for call in ready.calls("uv") if call[0] == "pip"]

    code = ready.root / "workers/1/xflax-launch/code"
    assert installs() == [["--requirement", "requirements.txt", "--editable", ".[tpu]"]] * 2
    assert not (code / ".env").exists()
    assert not (code / "xflax/__pycache__").exists()
    assert ready.run("setup") == 0
    assert len(installs()) == 2
    results = write(code / "runs/a/results.json", "{}")
    (ready.checkout / "configs/a.gin").rename(ready.checkout / "configs/c.gin")
    assert ready.run("setup") == 0
    assert len(installs()) == 4
    assert [path.name for path in (code / "configs").iterdir()] == ["c.gin"]
    assert results.exists()


def test_arguments_reach_every_worker_unchanged(ready, awkward_arguments):
    assert ready.run("run", *awkward_arguments) == 0
    assert ready.calls("python") == [["-m", "xflax.launch", *awkward_arguments]] * 2
    assert ready.calls("python", "coordinator") == ["auto"] * 2
    assert sorted(ready.output.splitlines()) == ["output of 0", "output of 1"]
    assert not list(ready.root.rglob("ran"))


def test_a_command_that_gcloud_repeats_runs_once_and_keeps_its_status(ready):
    ready.line_up(run1="2", connection="drops")
    assert ready.run("run", *RUN) == 2
    assert len(ready.calls("python")) == 2
    assert ready.run("run", *RUN) == 0
    assert len(ready.calls("python")) == 4


def test_a_run_outlives_its_connection_and_keeps_others_out_until_stopped(ready):
    ready.line_up(run0="lasts", run1="lasts")
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the script too would ignore the signal.
    first = ready.start("run", *RUN)
    signal.signal(signal.SIGHUP, before)
    wait_for_both_workers(first)
    os.killpg(first.pid, signal.SIGHUP)
    first.communicate()

    assert ready.run("run", *RUN, "--limit=1") == 2
    assert "Another run is going on" in ready.output
    write(ready.checkout / "configs/a.gin", "Train.epochs = 1")
    assert ready.run("setup") == 2
    assert "A run is using other code" in ready.output

    again = ready.start("run", *RUN)
    wait_for_both_workers(again)
    assert ready.run("stop") == 0
    again.communicate(timeout=30)
    assert again.returncode == 143
    assert len(ready.calls("python")) == 2


def test_a_preempted_tpu_is_replaced_until_the_run_ends(cloud, awkward_arguments):
    cloud.line_up(run0="preempted 143 0", create="ok fails", list="ok ok fails")
    assert cloud.run("keep_running", *awkward_arguments) == 0, cloud.output
    assert cloud.changes() == ["create", "delete", "create", "create", "delete"]
    assert cloud.calls("python") == [["-m", "xflax.launch", *awkward_arguments]] * 6


@pytest.mark.parametrize(("events", "status", "runs"), [("2", 2, 1), ("1 1 1", 1, 3), ("1 0", 0, 2)])
def test_a_faulty_run_is_not_restarted_for_ever(cloud, events, status, runs):
    cloud.line_up(run0=events)
    assert cloud.run("keep_running", *RUN) == status
    assert len(cloud.calls("python")) == 2 * runs
    assert cloud.changes() == ["create", "delete"]


def test_a_failed_install_is_tried_again(cloud):
    cloud.line_up(install1="fails")
    assert cloud.run("keep_running", *RUN) == 0
    assert len(cloud.calls("python")) == 2


def test_a_tpu_that_was_there_is_waited_for_and_kept(ready):
    ready.line_up(seen="REPAIRING CREATING")
    assert ready.run("keep_running", *RUN) == 0
    assert "may still exist and be billed" in ready.output
    ready.line_up(seen="STOPPED")
    assert ready.run("keep_running", *RUN) == 2
    assert ready.changes() == ["create"]


def test_attempts_are_bounded(cloud):
    cloud.line_up(create="fails " * 9)
    assert cloud.run("keep_running", *RUN, XFLAX_TPU_ATTEMPTS="2") == 1
    assert cloud.changes() == ["create", "create"]


def test_an_outage_is_waited_out_on_the_same_tpu(cloud):
    cloud.line_up(run0="75 75 75 0")
    assert cloud.run("keep_running", *RUN) == 0
    assert (len(cloud.calls("python")), cloud.changes()) == (8, ["create", "delete"])


def test_a_tpu_whose_repair_failed_is_replaced(cloud):
    cloud.line_up(run0="unrepaired")
    assert cloud.run("keep_running", *RUN, XFLAX_TPU_ATTEMPTS="2") == 0
    assert cloud.changes() == ["create", "delete", "create", "delete"]


def test_a_run_lives_through_the_sighup_of_a_shutdown(ready):
    ready.line_up(run0="shutdown")
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        assert ready.run("run", *RUN) == 143
    finally:
        signal.signal(signal.SIGHUP, before)


def test_an_image_with_a_managed_python_is_set_up_and_told_of_maintenance(cloud):
    variables = {"XFLAX_TPU_RUNTIME": "v6e-ubuntu-2404", "XFLAX_TPU_AUTOCHECKPOINT": "1", "XFLAX_TPU_ATTEMPTS": "1"}
    assert cloud.run("keep_running", *RUN, **variables) == 0, cloud.output
    (alpha,) = (call for call in cloud.calls("gcloud") if call[0] == "alpha")
    assert {"create", "--autocheckpoint-enabled"} < set(alpha)
