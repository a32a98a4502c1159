"""--parallel, as whole commands."""

import json
import shutil
import signal

import psutil
import pytest

from tests.experiment.forked import PATIENCE, Forked, finished_steps
from tests.helpers import files_in, launch_arguments, results_of

TASKS = ["xquad", "mlqa", "tydiqa", "udpos"]


def leaving_jax_alone(command):
    from jax._src import xla_bridge

    signal.signal(signal.SIGINT, signal.default_int_handler)  # The tests may run with it ignored.
    status = command()
    assert not xla_bridge.backends_are_initialized()
    return status


def in_parallel(arguments, log, devices=1):
    """The workers read the count of devices from the environment."""
    environment = {"JAX_NUM_CPU_DEVICES": str(devices)}
    return Forked([*arguments, "--parallel=2"], log, environment=environment, around=leaving_jax_alone)


def assert_same_work(found, expected):
    assert files_in(found / "predictions") == files_in(expected / "predictions")
    models = [path.relative_to(expected) for path in expected.glob("checkpoints/*/model")]
    assert models and {path.relative_to(found) for path in found.glob("checkpoints/*/model")} == set(models)
    for model in models:
        assert files_in(found / model) == files_in(expected / model)
    assert results_of(found)["scores"] == results_of(expected)["scores"]


def test_tasks_equal_those_run_in_turn_and_share_a_model_despite_a_failure(tiny_model, invented_data, tmp_path):
    data = shutil.copytree(invented_data, tmp_path / "data")
    shutil.rmtree(data / "udpos")

    def arguments(out):
        settings = (f"Run.tasks={TASKS}", "--languages=en", "Train.eval_every=0", "Data.download=False")
        return ["run", *launch_arguments("all", tiny_model(), data, tmp_path / out, *settings)]

    in_turn = Forked(arguments("turn"), tmp_path / "turn.log", devices=2)
    together = in_parallel(arguments("parallel"), tmp_path / "parallel.log", devices=4)
    assert (together.status(), in_turn.status()) == (2, 2), together.output()
    assert "[mlqa] mlqa: using the model already trained for xquad." in together.output()
    assert "These tasks failed" in together.output() and "Traceback" not in together.output()
    results = results_of(tmp_path / "parallel")
    assert list(results["failed"]) == ["udpos"] and results["failed"] == results_of(tmp_path / "turn")["failed"]
    assert [details["training"]["task"] for details in results["tasks"].values()] == ["xquad", "xquad", "tydiqa"]
    assert results["devices"]["count"] == 2
    assert_same_work(tmp_path / "parallel", tmp_path / "turn")


@pytest.fixture
def sweep(tiny_model, invented_data):
    def arguments(out, *settings):
        settings = ("--languages=en", "Train.eval_every=0", "--seeds=1,2", *settings)
        return ["sweep", *launch_arguments("udpos", tiny_model(), invented_data, out, *settings)]

    return arguments


def hold_in_training(command, out):
    """Its two workers, each frozen once it has saved, so that neither can finish before the other starts."""
    held = {}

    def both_are_held():
        for worker in psutil.Process(command.pid).children():
            for seed in (1, 2):
                has_saved = seed not in held and finished_steps(out / f"seed={seed}")
                if has_saved and any(f"seed={seed}/.lock" in file.path for file in worker.open_files()):
                    held[seed] = worker
                    worker.suspend()
        return len(held) == 2

    assert command.until(both_are_held), command.output()
    return list(held.values())


@pytest.mark.slow
def test_a_sweep_is_stopped_in_every_way_and_resumes_with_or_without_the_flag(sweep, tmp_path):
    settings, out = ("Train.steps=400", "Train.checkpoint_every=50"), tmp_path / "parallel"
    in_turn = Forked(sweep(tmp_path / "turn", *settings), tmp_path / "turn.log")
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        shutil.rmtree(out, ignore_errors=True)
        command = in_parallel(sweep(out, *settings), tmp_path / "log")
        workers = hold_in_training(command, out)
        if number == signal.SIGTERM:
            Forked(sweep(out, *settings), tmp_path / "rival.log").ends(2, "Another run is writing")
        command.send(number)
        for worker in workers:
            if number == signal.SIGINT:  # A terminal sends it to all.
                worker.send_signal(number)
            worker.resume()
        output = command.ends(status)
        if number == signal.SIGKILL:
            assert all(has_ended(worker) for worker in workers)
        else:
            assert not any(worker.is_running() for worker in workers)
        assert not list(out.glob("*/results.json"))
    saved = {seed: finished_steps(out / f"seed={seed}")[-1] for seed in (1, 2)}
    assert all(f"[seed={seed}] Step {step} is saved" in output for seed, step in saved.items()), output

    alone = shutil.copytree(out, tmp_path / "alone")
    resumed = [
        in_parallel(sweep(out, *settings), tmp_path / "log"),
        Forked(sweep(alone, *settings), tmp_path / "2.log"),
    ]
    in_turn.ends(0)
    for command, folder in zip(resumed, (out, alone), strict=True):
        command.ends(0, *(f"Resuming from step {step}." for step in saved.values()))
        for seed in saved:
            assert_same_work(folder / f"seed={seed}", tmp_path / f"turn/seed={seed}")
        found, expected = (json.loads((root / "sweep.json").read_text()) for root in (folder, tmp_path / "turn"))
        assert found == expected


def has_ended(process):
    """An orphan stays a zombie where nothing reaps it."""
    for _ in range(PATIENCE):
        try:
            if process.status() == psutil.STATUS_ZOMBIE or process.wait(1) is None:
                return True
        except psutil.NoSuchProcess:
            return True
        except psutil.TimeoutExpired:
            continue
    return False
