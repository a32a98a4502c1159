"""The package's shape: which way imports point, who may name a family, and where the tests lie."""

import ast
from pathlib import Path

import pytest

from tests.helpers import ROOT
from xflax.tasks.families import FAMILIES

# A module may import only from its own line or those below it. Imports inside functions count too.
LAYERS = [
    "__main__ __init__",
    "cli extend tfds",
    "check api launch",
    "experiment",
    "gin_files reporting",
    "learners benchmarks",
    "tasks",
    "metrics",
    "inference training",
    "runtime",
    "kernels",
    "models",
    "data",
    "formats user_code",
    "config languages registry",
    "section",
    "references files",
    "errors hub_errors",
    "progress",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}
SOURCES = {path.relative_to(ROOT).with_suffix("").parts: path for path in sorted((ROOT / "xflax").rglob("*.py"))}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


EDGES = [(own, other) for own, path in SOURCES.items() for other in imports_of(path) if other[0] == "xflax"]


def test_imports_point_down():
    upwards = {
        f"{'.'.join(own)} imports {'.'.join(other)}"
        for own, other in EDGES
        if other[1:] not in ([], ["__version__"]) and own[1] != other[1] and DEPTH[other[1]] <= DEPTH[own[1]]
    }
    assert not upwards


def test_only_xtreme_imports_xtreme():
    inside = ("xflax", "benchmarks", "xtreme")
    outsiders = {own for own, other in EDGES if tuple(other[:3]) == inside and own[:3] != inside}
    # That module is XTREME's own public face.
    assert outsiders == {("xflax", "tfds")}


def test_nothing_compares_a_familys_name():
    for path in SOURCES.values():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare) and "family" in ast.unparse(node):
                named = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                assert not named & set(FAMILIES.built_in), f"{path}, line {node.lineno}"


@pytest.mark.parametrize("package", sorted({parts[1] for parts in SOURCES if len(parts) > 2}))
def test_every_package_has_a_folder_of_tests(package):
    assert list(Path(ROOT, "tests", package).glob("test_*.py"))


def test_every_folder_of_tests_mirrors_one_of_the_source():
    folders = {path.parent.name for path in (ROOT / "tests").glob("*/test_*.py")}
    assert {name for name in folders if not (ROOT / "xflax" / name).is_dir()} == {"launch"}
