import shlex

import pytest


def test_a_job_has_a_task_for_each_gpu_and_the_users_arguments(cloud, awkward_arguments):
    assert cloud.run("slurm", "--nodes=2", "--gpus-per-node=a100:4", "-p", "gpu", "--", *awkward_arguments) == 0
    (submitted,) = cloud.calls("sbatch")
    assert {"--nodes=2", "--gpus-per-node=a100:4", "--ntasks-per-node=4", "--requeue", "gpu"} < set(submitted)
    assert cloud.calls("srun") == [["python", "-m", "xflax.launch", *awkward_arguments]]


def test_a_dry_run_shows_what_would_be_submitted(cloud):
    arguments = ["--nodes=2", "--", "--set", "Model.name='a b'"]
    assert cloud.run("slurm", "--dry-run", *arguments) == 0
    shown = shlex.split(cloud.output)
    assert cloud.calls("sbatch") == []
    cloud.run("slurm", *arguments)
    assert [["sbatch", *call] for call in cloud.calls("sbatch")] == [shown]


@pytest.mark.parametrize(
    ("status", "job", "restarts", "is_requeued"),
    [
        ("143", "runs", "0", True),
        ("75", "runs", "0", True),
        ("143", "cancelled", "0", False),
        ("143", "runs", "50", False),
        ("2", "runs", "0", False),
        ("0", "runs", "0", False),
    ],
)
def test_only_a_passing_cause_requeues(cloud, status, job, restarts, is_requeued):
    cloud.line_up(run0=status, job=job)
    cloud.run("slurm", "--", "--config", "a.gin", SLURM_RESTART_COUNT=restarts)
    assert len(cloud.calls("python")) == 1
    assert cloud.calls("scontrol") == [["requeue", "7"]] * is_requeued


@pytest.mark.parametrize(
    ("other", "job", "is_requeued"),
    [
        ("killed", "runs", True),
        ("129", "runs", True),
        ("killed", "out_of_memory", False),
        ("killed", "cancelled", False),
    ],
)
def test_a_killed_task_requeues_although_its_status_hides_the_others(cloud, other, job, is_requeued):
    cloud.line_up(run0="75", run1=other, job=job)
    cloud.run("slurm", "--nodes=2", "--", "--config", "a.gin")
    assert cloud.calls("scontrol") == [["requeue", "7"]] * is_requeued


def test_tasks_get_the_cpus_that_were_asked_for(cloud):
    cloud.run("slurm", "--gpus-per-node=2", "--cpus-per-task=8", "--", "--config", "a.gin")
    assert cloud.calls("python", "cpus") == ["8", "8"]


@pytest.mark.parametrize(
    "arguments", ["--config a.gin", "--gres=gpu:4 -- --config a.gin", "--gpus-per-node=a100 -- a", "-- a --dry-run"]
)
def test_mistakes_submit_nothing(cloud, arguments):
    assert cloud.run("slurm", *arguments.split()) == 2
    assert cloud.output.startswith("error: ")
    assert cloud.calls("sbatch") == []
