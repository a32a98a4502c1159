"""The command that starts a Python script inside bubblewrap, where it sees the system's programs and little else."""

import functools
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from xflax.errors import UserError, excerpt

SCRATCH = "/scratch"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# The rest of /etc may hold keys.
_SETTINGS = "alternatives fonts group hosts ld.so.cache localtime mime.types nsswitch.conf passwd ssl/certs"
# Not a whole prefix, which may be the user's home or project.
_OF_A_PREFIX = ("bin", "lib", "lib64", "pyvenv.cfg")
_OLDEST_PYTHON = [3, 9]
_DESCRIBE = (
    "import sys; sys.path[:] = filter(None, sys.path); import json, site; "
    "print(json.dumps([sys.version_info[:3], sys.executable, [sys.prefix, sys.base_prefix], "
    "site.getsitepackages(), site.getuserbase(), site.ENABLE_USER_SITE and site.getusersitepackages()]))"
)


@dataclass(frozen=True)
class Python:
    executable: str
    version: str
    # Where its libraries are installed, and all that it needs in order to start and to import them.
    libraries: tuple[str, ...]
    needs: tuple[str, ...]
    user_base: str


@functools.cache
def find_python(name: str) -> Python:
    if not (found := shutil.which(os.path.expanduser(name))):
        raise UserError(f"{name} is no program. Name the Python itself, such as a virtual environment's bin/python.")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    asked = subprocess.run([found, "-c", _DESCRIBE], stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    try:
        version, executable, prefixes, sites, user_base, user_site = json.loads(asked.stdout)
    except (ValueError, TypeError):
        said = excerpt(asked.stderr.decode(errors="replace").strip(), 200)
        raise UserError(f"{name} does not work as a Python. It said {said}.") from None
    if version < _OLDEST_PYTHON:
        raise UserError(f"{name} is Python {version[0]}.{version[1]}, and programs need 3.9 or newer.")
    libraries = [folder for folder in (*sites, user_site) if folder and os.path.isdir(folder)]
    prefixes += map(os.path.realpath, list(prefixes))
    linked = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)]
    needs = [
        *(os.path.join(prefix, part) for prefix in prefixes for part in _OF_A_PREFIX),
        *(str(folder) for folder in linked if folder.is_absolute() and folder.name.startswith("lib")),
        *libraries,
        *_links(executable),
    ]
    return Python(executable, ".".join(map(str, version)), tuple(libraries), tuple(needs), user_base)


def _links(path: str) -> list[str]:
    """Each step from a symbolic link to its file."""
    if not os.path.islink(path):
        return [path]
    return [path, *_links(os.path.normpath(os.path.join(os.path.realpath(os.path.dirname(path)), os.readlink(path))))]


def isolated(python: Python, script: Path, *options: str) -> list[str] | None:
    """The script is the first process, so all that it starts ends with it. None if bubblewrap is not installed."""
    if not (program := shutil.which("bwrap")):
        return None
    command = [program, "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
    command += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    # In a user namespace root would still own the devices, and have no limit on processes. The script gives it up.
    command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if os.getuid() == 0 else ["--unshare-user"]
    command += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--tmpfs", SCRATCH, "--dir", "/tmp"]
    shown: list[Path] = []
    for path in map(Path, (*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS.split()), *python.needs)):
        if path.exists() and not any(map(path.is_relative_to, shown)):
            shown.append(path)
            # Left to itself, bubblewrap makes parents that only their owner can enter.
            command += ["--dir", str(path.parent), "--ro-bind", str(path), str(path)]
    command += ["--ro-bind", str(script), f"/{script.name}", "--remount-ro", "/dev", "--remount-ro", "/"]
    return [*command, "--chdir", SCRATCH, "--", python.executable, *options, f"/{script.name}"]
