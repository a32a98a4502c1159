"""Starts the processes that use the devices. The command's own never does: a TPU serves one process at a time."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from xflax.check.rows import CheckError
from xflax.progress import log

_POLL_SECONDS = 0.01
_SHOWN_LINES = 40
_ERROR_LINE = re.compile(r"^(?:error|[\w.]+(?:Error|Exception)): .*", re.MULTILINE)


class TimedOut(CheckError):
    """Trying again would only take as long."""


class Children:
    """Each has `seconds` to live, and a compile cache of its own, so that none repeats another's choice of kernels."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self._seconds = folder, seconds
        self.cancelled = threading.Event()

    def run(self, *arguments: str, kill_when: Callable[[], bool] = lambda: False, timed: bool = False) -> str:
        """Runs a module with its arguments, and gives what it printed. A `timed` one must be the only one."""
        if self.cancelled.is_set():
            raise CheckError("the check was stopped")
        own = Path(tempfile.mkdtemp(dir=self.folder))
        # They do share the verdicts on fused attention, as one machine's runs would.
        (self.folder / "attention").mkdir(exist_ok=True)
        (own / "attention").symlink_to(self.folder / "attention")
        command, deadline = [sys.executable, "-P", "-m", *arguments], time.monotonic() + self._seconds
        with (own / "output").open("wb") as output:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=_environment(own, timed)
            )
        try:
            while (status := child.poll()) is None and not kill_when():
                if self.cancelled.wait(_POLL_SECONDS) or time.monotonic() > deadline:
                    raise TimedOut(f"no result within {self._seconds:g} s; --timeout allows longer")
        finally:
            child.kill()
            child.wait()
        printed = (own / "output").read_text(encoding="utf-8", errors="replace")
        if (status or "Traceback" in printed) and not self.cancelled.is_set():
            log.warning("\n".join([f"{arguments[0]} ended with:", *printed.splitlines()[-_SHOWN_LINES:]]))
        if status and status < 0:
            raise CheckError(f"its process was ended by signal {-status} ({signal.strsignal(-status)})")
        if status:
            raise CheckError((_ERROR_LINE.findall(printed) or [f"its process exited with {status}"])[-1])
        return printed


def can_share(platform: str) -> bool:
    """Whether several processes can use these devices at once."""
    if platform != "gpu":
        return platform == "cpu"
    query = ["nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader"]
    try:
        return set(subprocess.run(query, capture_output=True, text=True, timeout=20).stdout.split()) == {"Default"}
    except (OSError, subprocess.TimeoutExpired):
        return False


def _environment(own: Path, timed: bool) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XFLAX_CACHE": str(own), "XFLAX_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))  # The same xflax as this one.
    # The others share a GPU's memory.
    environment |= {"JAX_LOG_COMPILES": "1"} if timed else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if (platforms := environment.get("JAX_PLATFORMS")) and "cpu" not in platforms.split(","):
        environment["JAX_PLATFORMS"] = f"{platforms},cpu"  # For the reference.
    return environment
