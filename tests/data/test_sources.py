"""Which source serves, and what is said when none does."""

import hashlib
import random

import pytest

from tests import fake_web
from tests.helpers import write
from xflax.data import http_file
from xflax.data.download import DownloadError, OfflineError, Remote
from xflax.data.hub_file import HubFile
from xflax.data.sources import Fetcher, Source
from xflax.errors import Outage, UserError, outcome_of

CONTENT = random.Random(0).randbytes(2000).hex().encode()
HOME, SECOND = "https://home/f.txt", "https://second/f.txt"
COPY = HubFile("owner/name", "main", "de/f.parquet")


def at(url):
    return Source((Remote(f"t/{url.rpartition('/')[2]}", url, hashlib.sha256(CONTENT).hexdigest()),))


def rebuild(path):
    if not path.read_bytes().startswith(b"copy:"):
        raise UserError(f"{path}: is other data.")
    return {"t/f.txt": path.read_text().removeprefix("copy:")}


ON_HUB = Source.on_hub(COPY, rebuild)


def first(*sources, fetcher=None):
    return (fetcher or Fetcher()).first(sources, lambda _, root: (root / "t/f.txt").read_bytes())


@pytest.fixture
def web(tmp_path, monkeypatch):
    with fake_web.serving(monkeypatch, tmp_path) as web:
        web.files = {HOME: CONTENT, SECOND: CONTENT, COPY.address: b"copy:" + CONTENT}
        yield web


def test_a_good_first_source_is_the_only_one_asked(web):
    content, origin = first(at(HOME), at(SECOND), ON_HUB)
    assert (content, origin["sources"], origin["rebuilt"]) == (CONTENT, [f"{web.url}/home/f.txt"], False)
    assert web.asked == [HOME]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (403, "answers 403"),
        (503, "answers 503"),
        ("page", "a web page"),
        ("wrong", "not the published"),
        ("silent", "does not answer"),
        ("stalled", "stopped sending"),
        ("trickling", "too slow"),
    ],
)
def test_a_bad_first_source_gives_way(web, monkeypatch, caplog, fault, cause):
    if fault in ("silent", "stalled"):
        monkeypatch.setattr(http_file, "SILENCE_SECONDS", 0.3)
    web.faults[HOME] = fault
    content, origin = first(at(HOME), ON_HUB)
    assert (content, origin["sources"]) == (CONTENT, [f"hf://datasets/owner/name@{fake_web.MAIN}/de/f.parquet"])
    assert cause in caplog.text and web.asked.count(HOME) == (3 if fault == 503 else 1)


def test_what_is_here_goes_first_and_keeps_its_origin(web, monkeypatch):
    web.faults[HOME] = 404
    found = first(at(HOME), ON_HUB)
    web.faults, web.asked = {}, []
    assert first(at(HOME), ON_HUB) == found and not web.asked
    monkeypatch.setenv("XFLAX_OFFLINE", "1")
    assert first(at(HOME), ON_HUB) == found


def test_a_slow_source_is_taken_up_again_when_it_is_the_only_one(web):
    web.faults = {HOME: "trickling once", SECOND: 404}
    assert first(at(HOME), at(SECOND))[0] == CONTENT
    assert web.asked == [HOME, SECOND, HOME]


def test_the_last_source_may_not_trickle_for_ever(web, monkeypatch):
    monkeypatch.setattr(http_file, "PATIENT_PACE", (0.05, 5000))
    web.faults[HOME] = "trickling"
    with pytest.raises(Outage, match="too slow"):
        first(at(HOME))


@pytest.mark.parametrize(
    ("fault", "cause", "status"),
    [
        (404, "the server answers 404", 2),
        (401, "the server answers 401", 2),
        (503, "the server answers 503", 75),
        ("page", "the answer is not the hub's", 2),
        ("wrong", "its SHA-256 is", 2),
        ("other", "is other data", 2),
    ],
)
def test_with_all_dead_each_is_listed_and_the_file_may_be_saved_by_hand(web, tmp_path, fault, cause, status):
    web.faults = {HOME: 404, SECOND: "page", COPY.address: fault}
    if fault == "other":
        web.files[COPY.address] = b"other"
    with pytest.raises((DownloadError, Outage)) as error:
        first(at(HOME), at(SECOND), ON_HUB)
    target = tmp_path / "downloads/t/f.txt"
    for fact in (
        "/home/f.txt: the server answers 404",
        "/second/f.txt: it is a web page",
        f"{COPY.address}: {cause}",
        f"save it as {target}",
    ):
        assert fact in str(error.value)
    assert outcome_of(error.value)[0] == status and not (tmp_path / "downloads" / ON_HUB.paths[0]).exists()
    write(target, CONTENT.decode())
    assert first(at(HOME), at(SECOND), ON_HUB)[1]["sources"] == ["t/f.txt, found in the downloads folder"]


def test_a_hub_that_cannot_be_reached_is_an_outage(web):
    web.shutdown()
    web.socket.close()
    with pytest.raises(Outage, match=r"the server cannot be reached.*the hub cannot be reached"):
        first(at(HOME), ON_HUB)


def test_offline_no_source_is_asked(web, monkeypatch):
    monkeypatch.setenv("XFLAX_OFFLINE", "1")
    with pytest.raises(OfflineError, match="save it as"):
        first(at(HOME), ON_HUB)
    assert not web.asked


def test_one_machines_downloads_are_a_mirror_whichever_source_filled_them(web, tmp_path, monkeypatch):
    web.faults[HOME] = 404
    first(at(HOME), ON_HUB)
    web.asked.clear()
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "other"))
    assert first(at(HOME), ON_HUB, fetcher=Fetcher(str(tmp_path / "downloads")))[0] == CONTENT
    assert not web.asked


def test_a_host_that_is_down_is_not_waited_for_again(web):
    fetcher, urls = Fetcher(), [f"https://home/{number}.txt" for number in range(5)]
    web.faults = dict(zip(urls, (404, 404, 503, 503, 503), strict=True))
    for url in (*urls, *urls):
        with pytest.raises((DownloadError, Outage)) as error:
            first(at(url), fetcher=fetcher)
    assert list(map(web.asked.count, urls)) == [1, 1, 3, 3, 0]
    assert error.type is Outage and "not asked" in str(error.value)
