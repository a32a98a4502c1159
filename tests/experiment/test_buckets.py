"""gs:// paths, through the real gcsfs, Orbax and TensorStore, against an emulator on loopback."""

import json
import signal

import pytest

from tests.experiment.bucket_emulator import Emulator
from tests.experiment.forked import Forked, two_hosts
from tests.helpers import files_in, launch_arguments

SETTINGS = ("Train.steps=40", "Train.checkpoint_every=10", "Train.eval_every=15", "--languages=en,de,zh")


def without_card(exported):
    assert exported.pop("README.md").startswith(b"---")
    return exported


@pytest.fixture
def bucket(tiny_model, invented_data):
    with Emulator() as emulator:
        for prefix, folder in (("model", tiny_model()), ("data/panx", invented_data / "panx")):
            for name, content in files_in(folder).items():
                emulator.put(f"{prefix}/{name}", content)
        yield emulator
        emulator.shutdown()
    assert not emulator.strays


def anonymously(command):
    """fsspec read its settings before this process was forked."""
    import fsspec.config

    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    fsspec.config.set_conf_env(fsspec.config.conf)
    assert fsspec.config.conf["gs"]["token"] == "anon"
    return command()


def run_arguments(model="gs://bucket/model", data="gs://bucket/data", out="gs://bucket/run"):
    return ["run", *launch_arguments("panx", model, data, out, *SETTINGS)]


def saved_steps(bucket):
    names = bucket.below("run/checkpoints/panx/steps/")
    return sorted(int(name.partition("/")[0]) for name in names if name.endswith("/manifest.json"))


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_exports_and_equals_one_on_disk(bucket, tiny_model, invented_data, tmp_path):
    def start(arguments, log="log", **environment):
        return Forked(arguments, tmp_path / log, environment=bucket.environment() | environment, around=anonymously)

    first = start(run_arguments())
    assert first.until(lambda: len(saved_steps(bucket)) >= 2), first.output()
    first.send(signal.SIGKILL)
    first.status()
    older, newest = saved_steps(bucket)[-2:]
    del bucket.objects[f"run/checkpoints/panx/steps/{newest}/manifest.ocdbt"]
    start([*run_arguments(), "--profile"]).ends(0, "is damaged", f"Resuming from step {older}.")
    start(run_arguments(tiny_model(), invented_data, tmp_path / "local")).ends(0)

    model = files_in(tmp_path / "local/checkpoints/panx/model")
    assert bucket.below("run/predictions/") == files_in(tmp_path / "local/predictions")
    assert bucket.below("run/checkpoints/panx/model/")["model.safetensors"] == model["model.safetensors"]
    results = json.loads(bucket.objects["run/results.json"])
    assert results["scores"] == json.loads((tmp_path / "local/results.json").read_text())["scores"]
    assert results["model"]["name"] == "gs://bucket/model"
    assert saved_steps(bucket) == [30, 40]
    assert {name.partition("/")[0] for name in bucket.below("run/checkpoints/panx/steps/")} == {"30", "40"}
    assert not bucket.below("run/.lease/")
    logged = bucket.below("run/tensorboard/panx/")
    assert any(name.startswith("events.out.tfevents.") for name in logged)
    assert any(name.endswith(".xplane.pb") for name in logged)

    # The trained model is read back from the bucket.
    del bucket.objects["run/predictions/panx/test-de.tsv"]
    start(["run", "--config=gs://bucket/run/config.gin"]).ends(0, "using the model already trained")
    assert bucket.below("run/predictions/") == files_in(tmp_path / "local/predictions")

    start(["export", "gs://bucket/run", f"--out={tmp_path / 'exported'}"]).ends(0)
    assert without_card(files_in(tmp_path / "exported")) == bucket.below("run/checkpoints/panx/model/")
    start(["export", "gs://bucket/run", "--out=gs://bucket/copied"]).ends(0)
    assert without_card(bucket.below("copied/")) == bucket.below("run/checkpoints/panx/model/")
    start(["export", str(tmp_path / "local"), "--out=gs://bucket/uploaded"]).ends(0)
    assert without_card(bucket.below("uploaded/")) == model
    start(["export", str(tmp_path / "local"), "--out=gs://bucket/uploaded"]).ends(2, "is not an empty folder")


@pytest.mark.slow
def test_two_hosts_hold_a_bucket_against_another_machine_and_save_there(bucket, tmp_path):
    options = {"environment": bucket.environment(), "around": anonymously}
    endless = [*run_arguments(), "--set=Train.steps=100000", "--set=Train.checkpoint_every=100000"]
    hosts = two_hosts(endless, tmp_path / "host", **options)
    assert hosts[0].until(lambda: "step 15: dev" in hosts[0].output()), hosts[0].output()
    # With a cache of its own it has no flock in common with the first, so only the lease stops it.
    elsewhere = bucket.environment() | {"XFLAX_CACHE": str(tmp_path / "cache")}
    Forked(endless, tmp_path / "other", environment=elsewhere, around=anonymously).ends(2, "Another run, on ")
    hosts[1].send(signal.SIGHUP)
    for host in hosts:
        host.ends(129, "is saved")
    assert len(saved_steps(bucket)) == 1
    assert not bucket.below("run/.lease/")
    alone = Forked(endless, tmp_path / "alone", **options)
    assert alone.until(lambda: f"Resuming from step {saved_steps(bucket)[0]}." in alone.output()), alone.output()
    alone.send(signal.SIGKILL)


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"out": "gs://absent/run"}, "gs://absent/run: cannot be written"),
        ({"model": "gs://bucket/absent"}, "gs://bucket/absent: no such model folder"),
        ({"data": "gs://bucket/absent"}, "gs://bucket/absent"),
        ({"model": "gs://private/model"}, "Check the gs:// paths and your credentials"),
        ({"out": "s3://bucket/run"}, "give a local path or gs://bucket/folder"),
    ],
)
def test_a_wrong_place_gets_one_message(bucket, tmp_path, place, message):
    run = Forked(run_arguments(**place), tmp_path / "log", environment=bucket.environment(), around=anonymously)
    run.ends(2, message)
