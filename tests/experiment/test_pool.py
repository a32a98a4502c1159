"""Real worker processes, with jobs that need no model."""

import os
import signal
import time
from functools import partial

import psutil
import pytest

from xflax.config import Mesh
from xflax.errors import BucketOutage, Outage, StorageError, UserError
from xflax.experiment import pool
from xflax.experiment.device_groups import Devices, Group, divide
from xflax.experiment.pool import Failure, Job, Pool, groups_for, in_turn
from xflax.progress import log, progress_bar

GROUPS = divide(Devices("cpu", 4), 2, {})


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def fail(error):
    raise error


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def meet(folder, name):
    """Returns only if another job runs at the same time."""
    (folder / name).touch()
    deadline = time.monotonic() + 200
    while len(list(folder.iterdir())) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    log.warning("met\nthe other")
    with progress_bar("waiting", 2, "turn", delay=0) as bar:
        bar.update(2)
    return Devices.found().count


def test_jobs_run_together_and_a_failure_or_a_death_costs_only_its_own(tmp_path, capfd):
    jobs = [Job(name, partial(meet, tmp_path, name)) for name in "ab"]
    jobs += [Job("killed", die), Job("later", os.getpid, after="bug"), Job("mistake", partial(fail, UserError("no")))]
    jobs.insert(3, Job("bug", partial(fail, KeyError("x"))))
    with Pool(GROUPS) as workers:
        outcomes = dict(workers.run(jobs))
    assert outcomes["a"] == outcomes["b"] == 2
    assert "was killed" in outcomes["killed"].cause
    assert outcomes["bug"].cause == "KeyError('x')" and "in fail" in outcomes["bug"].trace
    assert outcomes["mistake"] == Failure("no")
    assert isinstance(outcomes["later"], int) and list(outcomes).index("later") > list(outcomes).index("bug")
    said = capfd.readouterr().err
    assert "[a] warning: met\n[a] the other\n" in said and "[b] waiting: 100% 2/2" in said and "\r" not in said


def test_a_full_disk_stops_all():
    jobs = [Job("long", partial(time.sleep, 1000)), Job("full", partial(fail, StorageError("no room")))]
    with pytest.raises(StorageError, match="no room"), Pool(GROUPS) as workers:
        list(workers.run(jobs))


def reword(error):
    try:
        raise error
    except OSError:
        raise UserError("cannot be read") from None


@pytest.mark.parametrize("in_parallel", [False, True])
def test_an_outage_is_no_jobs_failure_and_a_buckets_stops_all(in_parallel):
    with Pool([None]) as workers:
        run = workers.run if in_parallel else in_turn
        for outage, expected in ((Outage("down"), {"next": 1}), (BucketOutage("down"), {})):
            outcomes = {}
            with pytest.raises(type(outage), match="down"):
                outcomes.update(run([Job("first", partial(reword, outage)), Job("next", partial(abs, -1), "first")]))
            assert outcomes == expected


def test_a_worker_without_its_accelerator_does_no_work():
    message = r"given 1 cuda device\(s\), but finds \d+ cpu"
    with pytest.raises(UserError, match=message), Pool([Group(Devices("cuda", 1), {})]) as workers:
        list(workers.run([Job("job", os.getpid)]))


@pytest.mark.parametrize(
    ("devices", "environment", "message"),
    [
        (Devices("cuda", 4), {}, r"leaves each run 2 cuda device\(s\). .* Mesh.tensor = 4 do not fit"),
        (Devices("tpu", 8), {"TPU_WORKER_HOSTNAMES": "localhost,localhost", "TPU_WORKER_ID": "0"}, "has several"),
        (Devices("tpu", 8, hosts=2), {"XFLAX_COORDINATOR": "auto"}, "has several"),
        (Devices("cuda", 8), {"XFLAX_COORDINATOR": "auto"}, "has several"),
    ],
)
def test_several_hosts_and_a_mesh_too_large_are_refused(monkeypatch, devices, environment, message):
    monkeypatch.setattr(pool, "_find_devices", lambda: devices)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        groups_for(2, [Mesh(), Mesh(tensor=4)])


def test_a_lone_tpu_host_may_be_started_as_the_launch_scripts_do(monkeypatch):
    monkeypatch.setattr(pool, "_find_devices", lambda: Devices("tpu", 8))
    monkeypatch.setenv("XFLAX_COORDINATOR", "auto")
    assert [group.devices.count for group in groups_for(2, [Mesh()])] == [4, 4]
