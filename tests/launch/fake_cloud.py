"""Stands in for gcloud, Slurm and the workers' Pythons: `fake_cloud.py PROGRAM ARGUMENTS...`.

A worker is a home folder, and ssh runs a command there in bash. Its state lies in $FAKE_CLOUD.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

CLOUD = Path(os.environ["FAKE_CLOUD"])
STATE = CLOUD / "state"
HOMES = [CLOUD / "workers" / name for name in "01"]


def next_of(queue, default):
    """A test lines up events as words in a file."""
    path = CLOUD / queue
    words = path.read_text().split() if path.exists() else []
    path.write_text(" ".join(words[1:]))
    return words[0] if words else default


def gcloud(arguments):
    if arguments[0] == "alpha":
        arguments = arguments[1:]
    elif "--autocheckpoint-enabled" in arguments:
        return 2  # An unrecognised argument.
    assert arguments[:3] == ["compute", "tpus", "tpu-vm"]
    verb, *names = [argument for argument in arguments[3:] if not argument.startswith("--")]
    flags = dict(argument.partition("=")[::2] for argument in arguments if argument.startswith("--"))
    assert flags["--zone"]
    state = STATE.read_text() if STATE.exists() else None
    if next_of(verb, "ok") == "fails":
        return 1
    if verb == "list":
        print("pod-2\tPREEMPTED" + (f"\npod\t{next_of('seen', state)}" if state else ""))
    elif verb == "create" and state is None:
        STATE.write_text("READY")
        (CLOUD / "image").write_text(flags["--version"])
        for home in HOMES:
            home.mkdir(parents=True)
    elif verb == "delete" and state:
        STATE.unlink()
        shutil.rmtree(CLOUD / "workers")
    elif verb == "scp" and state == "READY" and flags["--worker"] == "all":
        for home in HOMES:
            shutil.copy(names[0], home / names[1].partition(":")[2])
    elif verb == "ssh" and state == "READY" and flags["--worker"] == "all":
        status = ssh(flags["--command"])
        # The real one sends the command again when a connection drops.
        return ssh(flags["--command"]) if next_of("connection", "holds") == "drops" else status
    else:
        return 1
    return 0


def ssh(command):
    sessions = [subprocess.Popen(["bash", "-c", command], cwd=home, env={**os.environ, "HOME": home}) for home in HOMES]
    statuses = [session.wait() for session in sessions]
    return next(filter(None, statuses), 0)


def python3(arguments):
    assert arguments[:3] == ["-m", "pip", "install"]
    if "--target" not in arguments:
        return int("2404" in (CLOUD / "image").read_text())  # Its Python is externally managed.
    programs = Path(arguments[arguments.index("--target") + 1], "bin")
    programs.mkdir(parents=True, exist_ok=True)
    shutil.copy(CLOUD / "uv", programs)
    return 0


def uv(arguments):
    if arguments[0] == "venv":
        Path(arguments[-1], "bin").mkdir(parents=True)
        Path(arguments[-1], "bin/python").symlink_to(shutil.which("python"))
    return 2 if arguments[0] == "pip" and next_of(f"install{Path.home().name}", "ok") == "fails" else 0


def python(arguments):
    event = next_of(f"run{os.getenv('SLURM_PROCID', Path.home().name)}", "0")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    print(f"output of {Path.home().name}", flush=True)
    if event == "preempted":
        STATE.write_text("PREEMPTED")
        return 2  # What a run makes of a failing disk or network.
    if event == "unrepaired":
        STATE.write_text("UNKNOWN")
        return 1
    if event == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if event == "shutdown":
        # systemd signals every process of the session. This one is still saving when SIGHUP comes.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
        os.killpg(0, signal.SIGHUP)
        return 143
    if event == "lasts":
        time.sleep(60)
    return int(event)


def sbatch(arguments):
    script = next(index for index, argument in enumerate(arguments) if argument.endswith("slurm.sh"))
    spooled = shutil.copy(arguments[script], CLOUD / "slurm_script")
    options = dict(argument.partition("=")[::2] for argument in arguments[:script])
    tasks = int(options.get("--nodes", 1)) * int(options["--ntasks-per-node"])
    job = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": str(tasks)}
    job |= {"SLURM_CPUS_PER_TASK": options["--cpus-per-task"]} if "--cpus-per-task" in options else {}
    subprocess.run(["bash", spooled, *arguments[script + 1 :]], env=os.environ | job)
    return 0


def srun(arguments):
    """As in Slurm 23.02, whose tasks get their CPUs only from SRUN_CPUS_PER_TASK."""
    if (event := next_of("job", "runs")) == "cancelled":
        os.kill(os.getppid(), signal.SIGTERM)
    step = os.environ | {"SLURM_CPUS_PER_TASK": os.getenv("SRUN_CPUS_PER_TASK", "1")}
    tasks = range(int(os.environ["SLURM_NTASKS"]))
    statuses = [subprocess.run(arguments, env=step | {"SLURM_PROCID": str(task)}).returncode for task in tasks]
    return 253 if event == "out_of_memory" else max(128 - status if status < 0 else status for status in statuses)


def scontrol(arguments):
    return 0


if __name__ == "__main__":
    program, *arguments = sys.argv[1:]
    call = {"program": program, "arguments": arguments, "coordinator": os.getenv("XFLAX_COORDINATOR")}
    call["cpus"] = os.getenv("SLURM_CPUS_PER_TASK")
    with (CLOUD / "calls").open("a") as calls:
        calls.write(json.dumps(call) + "\n")
    sys.exit(globals()[program](arguments))
