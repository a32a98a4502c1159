"""A download's outage, through whole commands."""

import json

import pytest

from tests.data_helpers import serve
from tests.helpers import launch_arguments
from xflax import cli
from xflax.data import download

pytestmark = pytest.mark.usefixtures("runs_on_one_device")


@pytest.mark.parametrize(("answer", "status"), [(503, 75), (404, 2)])
@pytest.mark.parametrize(
    ("command", "config", "more"),
    [("run", "xnli", ()), ("run", "all", ("Run.tasks=['xnli', 'pawsx']",)), ("sweep", "xnli", ("--seeds=1,2",))],
)
def test_only_a_lasting_fault_is_a_tasks_failure(tmp_path, monkeypatch, command, config, more, answer, status):
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))
    data, out = tmp_path / "data", tmp_path / "out"
    data.mkdir()
    with serve(data) as mirror:
        mirror.faults = [answer] * 40
        arguments = launch_arguments(config, tmp_path / "unread", data, out, f"Data.mirror='{mirror.url}'", *more)
        assert cli.main([command, *arguments]) == status
    originals = [path for path, _ in mirror.requests if not path.startswith("/hub/")]
    assert len(originals) == (2 if more else 1) * (3 if answer == 503 else 1)
    if status == 75:
        assert not list(out.rglob("results.json"))
        assert all(
            cell["status"] != "failed"
            for path in out.glob("sweep.json")
            for cell in json.loads(path.read_text())["cells"]
        )
