"""Outages and hierarchical namespace, through the real gcsfs in this process."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.experiment.bucket_emulator import Emulator, StorageControl
from xflax import files
from xflax.errors import outcome_of
from xflax.experiment.lock import Lock
from xflax.formats.text import read_json


@pytest.fixture
def bucket(request, monkeypatch):
    import fsspec
    from gcsfs import extended_gcsfs, retry

    with Emulator(is_hierarchical=getattr(request, "param", False)) as emulator:
        for name, value in emulator.environment().items():
            monkeypatch.setenv(name, value)

        async def control(self):
            return StorageControl(emulator)

        kind = extended_gcsfs.ExtendedGcsFileSystem
        monkeypatch.setattr(kind, "_get_control_plane_client", control)
        monkeypatch.setattr(kind, "_serves_control_api", lambda self: True)
        monkeypatch.setattr(retry, "asyncio", SimpleNamespace(sleep=lambda seconds: asyncio.sleep(0)))
        address = os.environ["STORAGE_EMULATOR_HOST"]
        emulator.client = kind(token="anon", endpoint_url=address, use_listings_cache=False, skip_instance_cache=True)
        monkeypatch.setattr(fsspec, "filesystem", lambda *names, **options: emulator.client)
        monkeypatch.setattr(files, "_uses_buckets", True)  # So that both are undone afterwards.
        monkeypatch.setenv("EPATH_USE_TF", "0")
        path = files.as_path("gs://bucket")
        from etils.epath import backend

        monkeypatch.setattr(type(path), "_backend", backend.fsspec_backend)  # Even once TensorFlow is imported.
        monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda name: emulator.client)
        yield emulator
        emulator.shutdown()
    assert not emulator.strays


ACTIONS = {
    "write": lambda path: files.write_text(path, "{}"),
    "read": read_json,
    "exists": lambda path: path.exists(),
    "is_dir": lambda path: path.is_dir(),
    "lock": lambda path: Lock(path).acquire(),
}


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize(("answer", "status"), [(503, 75), (502, 75), (429, 75), (None, 75), (403, 2), (401, 2)])
def test_only_a_passing_failure_says_to_try_again(bucket, monkeypatch, action, answer, status):
    bucket.outage = answer
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if answer is None:
            monkeypatch.setattr(bucket.client, "_endpoint", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(Exception) as error:  # Each library has its own kinds.
            ACTIONS[action](files.as_path("gs://bucket/run"))
    assert outcome_of(error.value)[0] == status


# TensorStore reads its address only once in a process.
TENSORSTORE = """
import sys, tensorstore
from xflax import files
from xflax.errors import run_command

def write(_):
    context = {"gcs_request_retries": {"max_retries": 1, "initial_delay": "1ms"}}
    store = tensorstore.KvStore.open({"driver": "gcs", "bucket": "bucket", "context": context}).result()
    with files.writing("gs://bucket/steps"):
        store.write("steps", b"").result()

sys.exit(run_command(write, None))
"""


@pytest.mark.parametrize(("answer", "status"), [(503, 75), (403, 2)])
def test_so_does_tensorstores(bucket, answer, status):
    bucket.outage = answer
    done = subprocess.run([sys.executable, "-c", TENSORSTORE], capture_output=True, text=True)
    assert done.returncode == status, done.stderr


def test_a_lease_whose_reply_was_lost_is_still_ours(bucket):
    bucket.lost_replies, lock = 1, Lock(files.as_path("gs://bucket/run"))
    lock.acquire()
    assert (bucket.lost_replies, list(bucket.below("run/.lease/"))) == (0, ["1"])
    lock.release()


@pytest.mark.parametrize("bucket", [False, True], indirect=True)
def test_an_unfinished_checkpoint_leaves_no_folder_in_orbaxs_way(bucket):
    from xflax.training.checkpoints import Checkpoints

    bucket.put("run/steps/8/ocdbt.process_0/d/0", b"half")
    bucket.put("run/steps/80/manifest.json", json.dumps({"format": 1, "sizes": {}}).encode())
    with Checkpoints(steps := files.as_path("gs://bucket/run/steps"), 2) as checkpoints:
        assert checkpoints.newest == 80
    assert not (steps / "8").exists()
    assert [path.name for path in steps.iterdir()] == ["80"]


@pytest.mark.parametrize("bucket", [False, True], indirect=True)
def test_a_folders_name_is_not_a_pattern(bucket):
    for name in ("run[1]/d/a", "run1/d/a"):
        bucket.put(name, b"")
    files.remove_folder(files.as_path("gs://bucket/run[1]"))
    assert list(bucket.objects) == ["run1/d/a"]


def test_a_buckets_path_can_be_sent_to_a_worker(bucket):
    path = files.as_path("gs://bucket/run") / "steps"
    assert pickle.loads(pickle.dumps(path)) == path
