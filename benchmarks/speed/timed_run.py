"""A real run of xflax in a subprocess: this checkout's, or the baseline's."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from process import Failure
from work import BASELINE, ROOT, Job


def fetch_baseline(folder: Path) -> Path:
    archive = subprocess.run(["git", "-C", ROOT, "archive", BASELINE], capture_output=True)
    if archive.returncode:
        raise Failure(f"commit {BASELINE} is not in this clone; give its files with --baseline")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def environment_of(job: Job) -> dict[str, str]:
    """For either side's process."""
    settings = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_ENABLE_ONEDNN_OPTS": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if job.on_gpu:
        return settings | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    return settings | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}


class Run:
    """A `cold` run has an empty compile cache. A `held` one waits, with its weights loaded, for `release`."""

    def __init__(self, job: Job, root: Path = ROOT, *, cold: bool = False, held: bool = False) -> None:
        self._job, self._scratch = job, tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._ready, self._log, self._out = (Path(self._scratch.name, name) for name in ("ready", "log", "out"))
        environment = os.environ | environment_of(job)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
        if cold:
            compileall.compile_dir(root / "xflax", quiet=1)  # As installing it would.
            environment["XFLAX_CACHE"] = f"{self._scratch.name}/cache"
            environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, Path(__file__).resolve().with_name("launcher.py"), "--out", self._out]
        command += ["--config", root / f"configs/{job.row.config}.gin", *(f"--set={line}" for line in job.bindings)]
        command += (["--hold", self._ready] if held else []) + (["--stub"] if job.row.kind == "host" else [])
        with self._log.open("w") as log:
            self._started = time.time()
            self._process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def wait_until_held(self) -> None:
        self._wait_for(self._ready.exists)

    def release(self) -> None:
        self._wait_for(self._ready.exists)
        os.write(self._process.stdin.fileno(), b"\n")

    def training(self) -> dict[str, Any]:
        """The run's record of its training, as soon as that is over."""
        self._wait_for(lambda: "training" in self._record())
        record = self._record()
        if self._job.on_gpu and record["devices"]["platform"] != "gpu":
            raise Failure("JAX found no GPU")
        return record["training"] | {"device": record["devices"]["kind"], "jax": record["versions"]["jax"]}

    def scores(self) -> tuple[float, dict[str, Any]]:
        """Seconds from the start of the process until it wrote its scores, and the task's scores."""
        if self._process.wait():
            raise self._failure()
        path = self._out / "results.json"
        return path.stat().st_mtime - self._started, json.loads(path.read_text())["scores"][self._job.experiment.task]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _record(self) -> dict[str, Any]:
        path = self._out / "records" / f"{self._job.experiment.task}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        while self._process.poll() is None and not condition():
            time.sleep(0.2)
        if not condition():
            raise self._failure()

    def _failure(self) -> Failure:
        lines = self._log.read_text(errors="replace").strip().splitlines() or [""]
        print("\n".join(lines[-40:]), file=sys.stderr)
        return Failure(f"exit code {self._process.returncode}: {lines[-1][:200]}")


def step_seconds(training: dict[str, Any], tokens_per_step: float) -> float:
    """The baseline records only a rate."""
    return training.get("step_seconds") or tokens_per_step / training["tokens_per_second"]
