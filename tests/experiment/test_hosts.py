"""Whole runs as processes: on two hosts, resumed, and under a short trial of the fault script."""

import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

from scripts.faults import Trial
from tests.experiment.forked import Forked, finished_steps, two_hosts
from tests.helpers import files_in, launch_arguments, results_of

SETTINGS = (
    "Run.tasks=['udpos', 'tatoeba']",
    "Model.dropout=0",
    "Train.steps=8",
    "Train.batch_size=7",
    "Train.adam_epsilon=1e-5",
    "Train.eval_every=6",
    "Train.checkpoint_every=5",
    "--languages=en,de,zh",
)


@pytest.fixture(scope="module")
def arguments(tiny_model, invented_data):
    return lambda out, *more: ["run", *launch_arguments("udpos", tiny_model(), invented_data, out, *SETTINGS, *more)]


@pytest.fixture(scope="module")
def alone(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    Forked(arguments(folder / "out"), folder / "log").ends(0)
    return folder / "out"


def assert_alike(out, expected):
    found, weights = (load_file(folder / "checkpoints/udpos/model/model.safetensors") for folder in (out, expected))
    for name, weight in weights.items():
        np.testing.assert_allclose(found[name], weight, atol=5e-5, err_msg=name)
    assert files_in(out / "predictions") == files_in(expected / "predictions")
    # Otherwise the steps after the checkpoint, or the predictions, would tell nothing.
    assert results_of(out)["tasks"]["udpos"]["training"]["chosen_step"] > 5
    assert not results_of(out)["warnings"]


def test_two_hosts_equal_one_and_one_resumes_their_checkpoint(arguments, alone, tmp_path):
    out = tmp_path / "out"
    both = arguments(out, "Mesh.fsdp=2", "Mesh.tensor=2", "--profile")
    first, second = two_hosts(both, tmp_path / "host", devices=2)
    assert "average" in first.ends(0)
    assert "average" not in second.ends(0)
    assert results_of(out)["devices"]["hosts"] == 2
    assert len(list(out.glob("tensorboard/udpos/events.*"))) == 1
    assert len(list(out.glob("tensorboard/udpos/plugins/profile/*/*.xplane.pb"))) == 1
    assert_alike(out, alone)

    shutil.rmtree(out / "checkpoints/udpos/model")
    shutil.rmtree(out / "checkpoints/udpos/steps/8")
    shutil.rmtree(out / "predictions")
    Forked(arguments(out), tmp_path / "log").ends(0, "Resuming from step 5.")
    assert_alike(out, alone)


def test_languages_that_are_done_are_not_predicted_again(arguments, alone, tmp_path):
    out = shutil.copytree(alone, tmp_path / "out")
    (out / "predictions/udpos/test-zh.tsv").unlink()
    output = Forked(arguments(out), tmp_path / "log").ends(0, "udpos zh: predicted")
    assert output.count(": predicted") == 1 and ": training" not in output
    assert files_in(out / "predictions") == files_in(alone / "predictions")


def test_both_hosts_go_on_after_a_task_that_fails_on_both(arguments, invented_data, alone, tmp_path):
    out, data = tmp_path / "out", shutil.copytree(invented_data / "tatoeba", tmp_path / "data/tatoeba").parent
    for host in two_hosts(arguments(out, f"--data={data}"), tmp_path / "host"):
        assert host.status() == 2 and "These tasks failed" in host.output(), host.output()
    assert list(results_of(out)["failed"]) == ["udpos"]
    assert files_in(out / "predictions/tatoeba") == files_in(alone / "predictions/tatoeba")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("Train.seed=77", "Hosts 0 and 1 have different settings: udpos/Train.seed differs"),
        ("--model=/no/such/model", "/no/such/model: no such model folder"),
    ],
)
def test_a_mistake_on_one_host_ends_both(arguments, tmp_path, second, message):
    one_task = arguments(tmp_path / "out", "Run.tasks=['udpos']")
    other = arguments(tmp_path / "out", "Run.tasks=['udpos']", second)
    for host in two_hosts(one_task, tmp_path / "host", second_arguments=other):
        host.ends(2, message)


def impatiently(command):
    from xflax.experiment import run_folder

    run_folder._SHARING_SECONDS = 0
    return command()


def test_hosts_with_folders_of_their_own_are_refused(arguments, tmp_path):
    other = arguments(tmp_path / "other")
    for host in two_hosts(arguments(tmp_path / "out"), tmp_path / "host", second_arguments=other, around=impatiently):
        host.ends(2, "Host 1 does not see what host 0 writes")


def test_a_host_that_never_starts_is_reported(arguments, tmp_path):
    first, _ = two_hosts(
        arguments(tmp_path), tmp_path / "host", second_arguments=["--version"], environment={"XFLAX_PEER_TIMEOUT": "1"}
    )
    first.ends(75, "Not every host joined 127.0.0.1")


@pytest.mark.slow
def test_hosts_save_by_time_together_and_a_dead_one_stops_the_other(arguments, tmp_path):
    out = tmp_path / "out"
    settings = ("Train.steps=100000", "Train.checkpoint_every=100000", "Train.checkpoint_minutes=0.01")
    first, second = two_hosts(
        arguments(out, "Train.eval_every=0", "Train.keep_checkpoints=9", *settings), tmp_path / "host"
    )
    assert first.until(lambda: len(finished_steps(out)) >= 2), first.output()
    second.send(signal.SIGKILL)
    first.ends(75, "Host 1 of 2 has died")


@pytest.fixture(scope="module")
def trial(tiny_model, invented_data, tmp_path_factory):
    return Trial(tmp_path_factory.mktemp("faults"), tiny_model(), invented_data, steps=80, kills=2, seed=0)


@pytest.mark.parametrize("fault", ["sigkill", "sigterm", "full_disk", "two_runs"])
@pytest.mark.slow
def test_a_short_trial_of_the_fault_script(trial, capsys, fault):
    getattr(trial, fault)()
    assert "equal an undisturbed run's" in capsys.readouterr().out
