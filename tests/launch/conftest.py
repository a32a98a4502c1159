import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, write

TOOLS = (
    "awk bash cat cksum cp date dirname find flock grep gzip mkdir mktemp rm sed setsid sleep sort tail tar true uname"
)
FAKES = ("gcloud", "python", "python3", "sbatch", "srun", "scontrol")


class Cloud:
    """A small checkout with the real scripts. Its PATH is one folder, so no real gcloud or sbatch can be reached."""

    def __init__(self, root):
        self.root, self.checkout, self.bin = root, root / "my checkout", root / "bin"
        shutil.copytree(ROOT / "launch", self.checkout / "launch")
        for name in ("xflax/__init__.py", "xflax/__pycache__/a.pyc", "configs/a.gin", "gin/b.gin", ".env"):
            write(self.checkout / name, "")
        for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "requirements.txt", "README.md", "LICENSE"):
            write(self.checkout / name, "")
        self.bin.mkdir()
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        fake = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("fake_cloud.py"))])
        for program in FAKES:
            write(self.bin / program, f'#!/bin/sh\nexec {fake} {program} "$@"\n').chmod(0o755)
        # Not on PATH: a worker has it once pip has installed it.
        write(root / "uv", f'#!/bin/sh\nexec {fake} uv "$@"\n').chmod(0o755)
        self.environment = {
            "PATH": str(self.bin),
            "HOME": str(root / "0"),
            "FAKE_CLOUD": str(root),
            "XFLAX_TPU_NAME": "pod",
            "XFLAX_TPU_ZONE": "us-west4-a",
            "XFLAX_TPU_TYPE": "v5litepod-16",
            "XFLAX_TPU_PAUSE": "0",
        }

    def start(self, script, *arguments, **variables):
        return subprocess.Popen(
            [self.checkout / "launch" / f"{script}.sh", *arguments],
            env={**self.environment, **variables},
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, script, *arguments, **variables):
        process = self.start(script, *arguments, **variables)
        self.output = process.communicate(timeout=120)[0]
        return process.returncode

    def line_up(self, **queues):
        for name, events in queues.items():
            write(self.root / name, events)

    def calls(self, program, field="arguments"):
        lines = (self.root / "calls").read_text().splitlines() if (self.root / "calls").exists() else []
        return [call[field] for call in map(json.loads, lines) if call["program"] == program]

    def changes(self):
        return [arguments[3] for arguments in self.calls("gcloud") if arguments[3] in ("create", "delete")]


@pytest.fixture
def cloud(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the workers' side of the scripts needs Linux's flock, setsid and tail")
    return Cloud(tmp_path)


@pytest.fixture
def awkward_arguments():
    return [
        "--out=gs://bucket/a  b",
        "--set",
        "Model.name='it\\'s \"here\"'",
        "$HOME `touch ran` $(touch ran); touch ran",
        "two\nlines\n",
        "",
        "*",
        "~",
        "{a,b} & # ! 北京 %s",
    ]
