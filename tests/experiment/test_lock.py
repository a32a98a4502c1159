import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import write
from xflax.errors import StorageError, UserError
from xflax.experiment import lock
from xflax.experiment.lock import Lock
from xflax.experiment.run_folder import RunFolder
from xflax.gin_files import load_experiments


@pytest.fixture
def without_flock(monkeypatch):
    """As on a file system whose locks do not reach other machines."""

    def unsupported(file, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock.fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.05)


def try_to_take(root, barrier=None):
    taken = Lock(root)
    if barrier:
        barrier.wait()
    try:
        taken.acquire()
    except UserError as error:
        assert "Another run" in str(error)
        return None
    return taken


@pytest.mark.parametrize("left_behind", [None, "", json.dumps({"run": "dead", "flock": "elsewhere"})])
def test_of_many_runs_that_start_at_once_one_gets_the_folder(tmp_path, without_flock, monkeypatch, left_behind):
    if left_behind is not None:
        monkeypatch.setattr(lock, "EXPIRY_SECONDS", 1.5)
        write(tmp_path / ".lease/7", left_behind)
    barrier = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(lambda _: try_to_take(tmp_path, barrier), range(8)))
    winner.check()
    assert try_to_take(tmp_path) is None
    winner.release()
    assert not list((tmp_path / ".lease").iterdir())


def test_a_run_that_stalled_and_lost_its_lease_writes_nothing(tmp_path, without_flock, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0.2)
    folder = RunFolder(tmp_path)
    with monkeypatch.context() as stalled:
        stalled.setattr(Lock, "_renew", lambda self: None)
        folder.lock = try_to_take(tmp_path)
    successor = try_to_take(tmp_path)
    with pytest.raises(StorageError, match="taken over"):
        folder.write_record("xnli", {})
    assert not (tmp_path / "records").exists()
    folder.lock.release()
    successor.check()
    successor.release()


def test_claiming_a_folder_removes_what_killed_runs_left_half_written(tmp_path):
    names = (".results.json.12.partial", "predictions/xnli/.test-en.tsv.9.partial", "records/.xnli.json.3.partial")
    experiments = load_experiments(["configs/xtreme/xnli.gin"])
    with RunFolder(tmp_path).claim(experiments):
        for name in (*names, "checkpoints/xnli/.model.77.partial/model.safetensors", "notes.partial"):
            write(tmp_path / name, "half")
    with RunFolder(tmp_path).claim(experiments):
        assert [path.name for path in tmp_path.rglob("*.partial")] == ["notes.partial"]
