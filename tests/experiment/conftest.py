import pytest

from tests.experiment.reruns import Place
from tests.helpers import results_of


@pytest.fixture(scope="session")
def first_run(tiny_model, tmp_path_factory):
    place = Place(tmp_path_factory.mktemp("first")).fill(tiny_model())
    assert place.run() == 0
    assert not results_of(place.out)["warnings"]
    return place


@pytest.fixture
def finished_run(first_run, tmp_path, capsys):
    """A copy of a finished run, its model and its data."""
    return first_run.copy(tmp_path / "copy", capsys)
