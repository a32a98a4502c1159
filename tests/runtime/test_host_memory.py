import os
import platform
import shutil
import subprocess
import sys

import pytest

# Prints the median page faults of a call that needs 70 MB of scratch memory. The heap takes some calls to settle.
FAULTS = """
import resource, jax, numpy as np
from xflax.runtime.host_memory import keep_freed_memory
keep_freed_memory()
step = jax.jit(lambda x: jax.lax.optimization_barrier(jax.numpy.outer(x, x) @ x[:, None] * x) @ x)
faults = []
for _ in range(41):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(np.ones(4200, np.float32)).block_until_ready()
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(sorted(faults)[20])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc's allocator")
def test_a_step_reuses_the_last_ones_memory():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    faults = subprocess.run([sys.executable, "-c", FAULTS], env=environment, capture_output=True, check=True).stdout
    assert int(faults) < 1000  # Of 17,000 pages.


# Prints what a save and the next step add to the peak, as a share of the state. All is a tenth of its real size.
SAVE = """
import pathlib, re, sys, jax, numpy as np
from xflax.training import checkpoints
checkpoints._BATCH_GB, checkpoints._FILE_BYTES = 0.025, 1 << 22
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
step = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)
state = {str(n): jax.numpy.array(np.random.default_rng(n).random(2_000_000, np.float32)).copy() for n in range(40)}
state = jax.block_until_ready(step(state))
with checkpoints.Checkpoints(pathlib.Path(sys.argv[1]), 1) as saves:
    before = peak()
    saves.save(1, state)
    jax.block_until_ready(step(state))
print((peak() - before) / 320e6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_save_holds_only_a_part_of_the_state(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    done = subprocess.run([sys.executable, "-c", SAVE, tmp_path], env=environment, capture_output=True, check=True)
    shutil.rmtree(tmp_path / "1")
    assert float(done.stdout) < 0.7 and not done.stderr
