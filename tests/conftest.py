import functools
import ipaddress
import os
import sys

# Before any import: these libraries otherwise look for cloud metadata servers.
os.environ.update(JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1", HF_HUB_DISABLE_TELEMETRY="1")
os.environ["XFLAX_OFFLINE"] = "1"
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
# Tiny models spend their time compiling, not running.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# PyTorch's threads spin while they wait, which starves whatever else is running.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import importlib
import logging
import textwrap

import pytest

from tests import helpers

_may_reach_hub = False


def _refuse_other_hosts(event, arguments):
    if _may_reach_hub or event not in ("socket.connect", "socket.getaddrinfo"):
        return
    address = arguments[1] if event == "socket.connect" else arguments
    if not isinstance(address, tuple) or address[0] in (None, "", "localhost"):
        return
    try:
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise RuntimeError(f"A test that is not marked 'hub' tried to reach {address[0]}.")


sys.addaudithook(_refuse_other_hosts)


def pytest_make_parametrize_id(val, argname):
    """Workers must agree on each test's name, and the bytes of a gzip or zip hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _may_reach_hub
    _may_reach_hub = item.get_closest_marker("hub") is not None
    return (yield)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XFLAX_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def children_lack_torch():
    paths = str(helpers.ROOT / "tests/without_torch"), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


@pytest.fixture(autouse=True)
def notes_reach_caplog(caplog):
    """A command run in this process takes over the xflax logger; give it back afterwards."""
    log = logging.getLogger("xflax")
    log.setLevel(logging.INFO)
    yield
    log.handlers.clear()
    log.propagate = True


def _runs_on(count):
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xflax.runtime.layout.Layout.__init__.__defaults__", (None, jax.devices()[:count]))
        yield


@pytest.fixture(scope="module")
def runs_on_one_device():
    """For whole runs whose subject is not the mesh. Eight devices compile slowly, and wait on each other."""
    yield from _runs_on(1)


@pytest.fixture(scope="module")
def runs_on_two_devices():
    yield from _runs_on(2)


@pytest.fixture
def command(capsys):
    """command(*arguments) runs xflax here, and gives what it printed: for `run` and for a failure, its notes."""
    from xflax import cli

    def run(*arguments, status=0):
        capsys.readouterr()
        found, (out, err) = cli.main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, err
        return err if status or arguments[0] == "run" else out

    return run


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """own_code(source) writes mine.py beside the test's configs. What it imports or registers is undone afterwards."""
    import gin

    from xflax.models.architectures import ARCHITECTURES
    from xflax.tasks.families import FAMILIES
    from xflax.tasks.registry import BENCHMARKS, SCORERS

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    registries = ARCHITECTURES, FAMILIES, BENCHMARKS
    before, names = [set(registry) for registry in registries], set()

    def save(source, name="mine"):
        names.add(name)
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return helpers.write(tmp_path / f"{name}.py", textwrap.dedent(source))

    with gin.config.interactive_mode():  # Lets a module be imported anew.
        yield save
    for name in names:
        sys.modules.pop(name, None)
    SCORERS.clear()
    for registry, known in zip(registries, before, strict=True):
        for name in set(registry) - known:
            del registry._entries[name]


@pytest.fixture(scope="session")
def shared():
    if not helpers.SHARED.is_dir():
        pytest.skip("needs the benchmark files in ../shared, which are not part of the repository")
    return helpers.SHARED


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model(architecture, head=None, labels=()) is the folder of a random model saved by PyTorch."""
    from tests.tiny_models import save_tiny_model

    made = {}

    def folder(architecture="bert", head=None, labels=()):
        key = (architecture, head, tuple(labels))
        if key not in made:
            made[key] = save_tiny_model(tmp_path_factory.mktemp(architecture), *key)
        return made[key]

    return folder


@pytest.fixture(scope="session")
def tiny_code_model(tmp_path_factory):
    """tiny_code_model(architecture) is the folder of a random bart, mbart or bert that can spell Python."""
    from tests.tiny_models import save_tiny_code_model

    return functools.cache(lambda architecture: save_tiny_code_model(tmp_path_factory.mktemp("code"), architecture))


@pytest.fixture(scope="session")
def invented_data(tmp_path_factory):
    """A --data folder with all nine tasks, invented, in their original layouts. Do not write to it."""
    from tests.invented_data import write_xtreme

    return write_xtreme(tmp_path_factory.mktemp("xtreme"))
