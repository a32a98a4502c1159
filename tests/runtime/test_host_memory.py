import os
import platform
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
