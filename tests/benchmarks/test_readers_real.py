"""The readers on the real files."""

import csv

import pytest

from tests.data_helpers import read
from xflax import files
from xflax.benchmarks.xtreme.prepare import prepared_texts
from xflax.benchmarks.xtreme.sources import COUNTS, sources_of
from xflax.formats.examples import count
from xflax.tasks.registry import TASKS, open_folder


@pytest.fixture
def raw(shared):
    return shared / "data/xtreme/raw"


@pytest.fixture
def prepared(shared):
    return shared / "data/xtreme/prepared"


@pytest.mark.parametrize(
    ("layout", "task", "split", "languages"),
    [
        ("prepared", "xnli", "test", None),
        ("prepared", "xnli", "dev", "en"),
        ("prepared", "pawsx", "dev", None),
        ("prepared", "pawsx", "test", None),
        ("prepared", "udpos", "test", "ta th vi yo"),
        ("raw", "panx", "test", "af bn hi jv kk my sw ta te tl ur yo"),
        ("raw", "xquad", "test", None),
        ("raw", "mlqa", "dev", None),
        ("raw", "tydiqa", "test", None),
        ("raw", "tydiqa", "train", "en"),
        ("raw", "bucc2018", "dev", "zh"),
        ("raw", "tatoeba", "test", None),
    ],
)
def test_counts_are_the_published_ones(shared, layout, task, split, languages):
    folder = open_folder(TASKS[task], shared / "data/xtreme" / layout)
    codes = languages.split() if languages else TASKS[task].languages
    found = {code: count(TASKS[task].read(folder, split, code)) for code in codes}
    assert found == {code: COUNTS[task, split].get(code, COUNTS[task, split].get("*")) for code in codes}


@pytest.mark.parametrize("language", ["ta", "th", "vi", "yo"])
def test_conllu_converts_to_xtremes_own_files(raw, prepared, language):
    # As a dev file, since that keeps the tags.
    (text,) = prepared_texts(TASKS["udpos"], "dev", language, read("udpos", raw, "test", language)).values()
    assert text.strip() == (prepared / f"udpos/test-{language}.tsv").read_text().strip()


def test_one_french_treebank_is_a_stretch_of_xtremes_french(raw, prepared):
    ours, theirs = ([(s.words, s.label) for s in read("udpos", root, "test", "fr")] for root in (raw, prepared))
    start = theirs.index(ours[0])
    assert (len(ours), len(theirs)) == (416, 5009)
    assert theirs[start : start + 416] == ours


@pytest.mark.parametrize(("task", "language"), [("xnli", "en"), ("pawsx", "ko"), ("pawsx", "de")])
def test_prepared_pairs_read_as_the_csv_module_reads_them(prepared, task, language):
    with (prepared / task / f"dev-{language}.tsv").open(newline="", encoding="utf-8") as file:
        expected = [[field.strip() for field in row] for row in csv.reader(file, delimiter="\t")]
    assert [[e.text, e.second, e.label] for e in read(task, prepared, "dev", language)] == expected


def test_wikianns_archives_hold_what_its_loose_files_do(raw):
    assert read("panx", raw / "panx/panx_dataset", "test", "sw") == read("panx", raw, "test", "sw")


@pytest.mark.parametrize("task", ["xquad", "tatoeba"])
def test_pinned_hashes_are_those_of_the_real_files(raw, task):
    pinned = [remote for code in TASKS[task].languages for remote in sources_of(task, "test", code)[0].remotes]
    assert [remote.sha256 for remote in pinned] == [files.sha256(raw / remote.path) for remote in pinned]
