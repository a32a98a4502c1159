import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT


def test_the_wheel_finds_its_configs_and_sample_from_any_folder(tmp_path):
    ignored = shutil.ignore_patterns(".*", "tests", "runs", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    program = """
import xflax
from xflax.tasks.registry import TASKS
from xflax.tasks.splits import read_splits
from xflax.gin_files import load_experiments
(experiment,) = load_experiments(['configs/quickstart.gin', 'gin/models/mbert.gin'])
print(xflax.__file__, len(read_splits(TASKS['quickstart'], experiment).train['en']))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path / "site", capture_output=True, text=True)
    assert result.stdout.split() == [str(tmp_path / "site/xflax/__init__.py"), "128"], result.stderr
