"""What the first release hashed and wrote in config.gin, against code that has since gained settings and fields."""

import dataclasses
from pathlib import Path

import pytest

from xflax.config import SECTIONS, Train
from xflax.errors import UserError
from xflax.experiment.digests import examples_digest
from xflax.experiment.run_folder import RunFolder
from xflax.formats.cloze import ClozeItem
from xflax.formats.examples import Answer, Bitext, Question, TaggedSentence, TextExample
from xflax.gin_files import load_experiments

TEXT = TextExample("1", "de", "Grüße, 100% 'so'", None, "yes")
QUESTIONS = [
    Question("1", "en", "Who?", "Anna, Bo", (Answer("Anna", 0),)),
    Question("2", "en", "Who?", "Anna, Bo", (Answer("Anna", 0), Answer("Bo", 6))),
    Question("3", "en", "Who?", "", ()),
]
# The start of each digest, as commit f140dd0 gave it.
DIGESTS = {
    "4933b93d81c91ff8": [TEXT],
    "697d1b7b5dd1f65e": [TaggedSentence("1", "en", ("Anna",), ("B-PER",))],
    "7305aeffdb393a7a": QUESTIONS,
    "92ccedc1a56b2d58": Bitext("de", {"a": "ja"}, {"b": "yes"}, (("a", "b"),)),
    "a55bd66492af6e1e": [ClozeItem("1", "go", (), ("<mask>", "x"), "max")],
    "7fba22e717d51069": {"en": [TEXT, TEXT], "de": []},
}


def refactored(value):
    """The same examples, in classes with another name, another order of fields and one more field."""
    if isinstance(value, list | tuple):
        return type(value)(map(refactored, value))
    if isinstance(value, dict):
        return {key: refactored(item) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: refactored(getattr(value, field.name)) for field in reversed(dataclasses.fields(value))}
    renamed = dataclasses.make_dataclass("Renamed", ["line", *fields])
    renamed.__module__ = "xflax.elsewhere"
    return renamed(line=7, **fields)


@pytest.mark.parametrize("digest", DIGESTS)
def test_examples_hash_as_they_did_whatever_their_classes_become(digest):
    assert examples_digest(DIGESTS[digest]).startswith(digest)
    assert examples_digest(refactored(DIGESTS[digest])).startswith(digest)


def test_a_newer_kind_of_example_hashes_its_content_and_may_gain_a_field():
    first = dataclasses.make_dataclass("Choice", ["id", "choices"])
    second = dataclasses.make_dataclass("Options", ["id", "choices", ("weight", float, 1.0)])
    assert examples_digest([first("1", ("a", "b"))]) == examples_digest([second("1", ("a", "b"))])
    assert examples_digest([first("1", ("a", "b"))]) != examples_digest([first("1", ("b", "a"))])


@pytest.fixture
def newer_settings(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Newer(Train):
        momentum: float = 0.9
        pace: int = dataclasses.field(default=1, metadata={"free": True})

    monkeypatch.setitem(SECTIONS, "Train", Newer)


def test_a_stored_config_has_a_newer_setting_at_its_default(stored, newer_settings):
    folder = RunFolder(Path("finished"))
    folder.check(load_experiments(["finished/config.gin"], ["Train.momentum=0.9", "Train.pace=2"]))
    with pytest.raises(UserError, match=r"Train\.momentum was 0\.9, and is now 0\.5"):
        folder.check(load_experiments(["finished/config.gin"], ["Train.momentum=0.5"]))
