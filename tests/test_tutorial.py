"""The tutorial's commands, as the page has them: from a wheel, in an empty folder, with tiny models for the hub's."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import ROOT, write

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
MODELS = (
    "distilbert/distilbert-base-multilingual-cased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


def built_wheel(folder):
    ignored = shutil.ignore_patterns(".*", "tests", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, folder / "source", ignore=ignored)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def put_in_hub_cache(cache, name, model):
    repository, commit = cache / f"models--{name.replace('/', '--')}", "1" * 40
    write(repository / "refs/main", commit)
    shutil.copytree(model, repository / "snapshots" / commit)


@pytest.mark.slow
def test_the_tutorial_ends_in_a_table_of_systems_by_languages(tmp_path, tiny_model):
    for name in MODELS:  # With one architecture for both, the second finds its steps compiled.
        put_in_hub_cache(tmp_path / "hub", name, tiny_model("bert"))
    (folder := tmp_path / "empty").mkdir()
    environment = os.environ | {
        "WHEEL": str(built_wheel(tmp_path)),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT / "tests/without_torch"),
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "JAX_NUM_CPU_DEVICES": "1",
        **dict.fromkeys(("HF_HUB_OFFLINE", "PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_DISABLE_PIP_VERSION_CHECK"), "1"),
    }
    if not os.path.exists(importlib.util.find_spec("jax").cached):  # Else each command would compile every import.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode")}

    def shell(script):
        done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stderr}"
        return done.stdout

    install, *blocks = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    shell(install)
    # pip fetched nothing: the new environment finds xflax's dependencies in this one, after its own packages.
    packages = next(folder.glob(".venv/lib/*/site-packages"))
    write(packages / "dependencies.pth", f"{sysconfig.get_path('purelib')}\n{sysconfig.get_path('platlib')}\n")
    where = "python -c 'import xflax; print(xflax.__file__)'"
    found, _, label, comparison, _ = (shell(f"source .venv/bin/activate\n{block}") for block in (where, *blocks))

    assert Path(found.strip()).samefile(packages / "xflax/__init__.py")
    assert label.strip() in ("food", "health", "sport", "weather")
    assert "2 seeds" in comparison
    table, page = ((folder / name).read_text(encoding="utf-8") for name in ("table.tex", "report.html"))
    rows = [line for line in table.splitlines() if "&" in line]
    assert any(all(re.search(rf"\b{code}\b", row) for code in ("en", "de", "es", "ru", "zh")) for row in rows)
    for system in ("DistilBERT", "MiniLM"):
        assert any(row.startswith(system) and row.count(r"\pm") >= 6 for row in rows), table
        assert system in page
    assert "Topics" in table
    assert str(tmp_path) not in table + page
