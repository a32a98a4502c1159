import os
import platform
import subprocess
import sys
import tempfile
import weakref

import jax.numpy as jnp
import numpy as np
import pytest

from xflax.training import host_memory

# Prints the page faults of a call that needs 70 MB of scratch memory.
FAULTS = """
import resource, jax, numpy as np
from xflax.training.host_memory import keep_freed_memory
keep_freed_memory()
step = jax.jit(lambda x: jax.lax.optimization_barrier(jax.numpy.outer(x, x) @ x[:, None] * x) @ x)
for _ in range(4):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(np.ones(4200, np.float32)).block_until_ready()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc's allocator")
def test_a_step_reuses_the_last_ones_memory():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    faults = subprocess.run([sys.executable, "-c", FAULTS], env=environment, capture_output=True, check=True).stdout
    assert int(faults) < 1000  # Of 17,000 pages.


@pytest.mark.parametrize("has_room", [True, False])
def test_an_array_that_is_set_aside_is_freed_and_comes_back(monkeypatch, tmp_path, has_room):
    monkeypatch.setattr(host_memory, "_BYTES_WORTH_A_FILE", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_room else tmp_path / "absent"))
    values = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    array = jnp.asarray(values)
    held, read = weakref.ref(array), host_memory.set_aside(array)
    del array
    assert (held() is None) == has_room
    assert not list(tmp_path.iterdir())
    for _ in range(2):
        np.testing.assert_array_equal(read(), values)
