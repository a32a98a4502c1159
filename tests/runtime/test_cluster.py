import pytest

from xflax.errors import UserError
from xflax.runtime.cluster import detect

JOB = {"XFLAX_COORDINATOR": "first.example:1234", "XFLAX_PROCESSES": "4", "XFLAX_PROCESS_ID": "3"}
SRUN = {"SLURM_JOB_ID": "5", "SLURM_NTASKS": "2", "SLURM_PROCID": "1", "SLURM_STEP_NODELIST": "node[1-2]"}


@pytest.mark.parametrize(
    "environment",
    [
        {},
        {"SLURM_JOB_ID": "5", "SLURM_NTASKS": "8", "SLURM_PROCID": "0"},
        SRUN | {"SLURM_STEP_NUM_TASKS": "1"},
        {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"},
        JOB | {"XFLAX_PROCESSES": "1", "XFLAX_PROCESS_ID": "0"},
    ],
)
def test_one_host_joins_nothing(environment):
    assert detect(environment) is None


def test_named_jobs_switch_off_jaxs_own_detection():
    common = {"cluster_detection_method": "deactivate", "coordinator_bind_address": None}
    named = {"coordinator_address": "first.example:1234", "num_processes": 4, "process_id": 3}
    assert detect(JOB) == detect(SRUN | JOB) == common | named
    slice_of_two = {"coordinator_address": "a:8482", "num_processes": 2, "process_id": 1}
    assert detect({"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1"}) == common | slice_of_two
    assert detect(SRUN) == {"cluster_detection_method": "slurm", "num_processes": 2}
    assert detect({"XFLAX_COORDINATOR": "auto"}) == {}


@pytest.mark.parametrize("address", ["127.0.0.1:80", "localhost:80", "[::1]:80"])
def test_a_coordinator_on_loopback_listens_only_there(address):
    assert detect(JOB | {"XFLAX_COORDINATOR": address})["coordinator_bind_address"] == address


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"XFLAX_PROCESSES": ""}, "but not XFLAX_PROCESSES"),
        ({"XFLAX_PROCESSES": "two"}, "XFLAX_PROCESSES must be a whole number"),
        ({"XFLAX_PROCESS_ID": "4"}, "counts from 0"),
        ({"XFLAX_COORDINATOR": "first.example"}, "host:port"),
        ({"XFLAX_COORDINATOR": "first.example:70000"}, "host:port"),
    ],
)
def test_a_wrong_variable_is_named(change, message):
    with pytest.raises(UserError, match=message):
        detect(JOB | change)
