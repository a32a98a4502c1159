import errno
import hashlib
import http.server
import random

import pytest

from tests.data_helpers import serve, write_archive
from tests.helpers import write
from xflax.data import download, http_file
from xflax.data.download import DownloadError, OfflineError, Remote, fetch
from xflax.errors import Outage, outcome_of

CONTENT = random.Random(0).randbytes(1 << 21)
DIGEST = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))
    write(tmp_path / "mirror/t/f.bin", "").write_bytes(CONTENT)
    with serve(tmp_path / "mirror") as server:
        yield server


def remote(mirror, name="f.bin", sha256=DIGEST):
    return Remote(f"t/{name}", f"{mirror.url}/home/{name}", sha256)


def test_cut_connections_resume_for_as_long_as_they_make_progress(mirror, tmp_path):
    mirror.faults = ["cut"] * 4
    assert fetch(remote(mirror), tmp_path, mirror.url) == DIGEST
    starts = [len(CONTENT) - (len(CONTENT) >> cuts) for cuts in range(1, 5)]
    assert [asked for _, asked in mirror.requests] == [None, *(f"bytes={start}-" for start in starts)]
    assert (tmp_path / "t/f.bin").read_bytes() == CONTENT
    assert (fetch(remote(mirror), tmp_path, mirror.url), len(mirror.requests)) == (DIGEST, 5)


@pytest.mark.parametrize("changed", [False, True])
def test_a_later_command_resumes_unless_the_file_has_changed(mirror, tmp_path, changed):
    mirror.faults, unpinned = ["cut", 404], remote(mirror, sha256=None)
    with pytest.raises(DownloadError):
        fetch(unpinned, tmp_path, mirror.url)
    assert not (tmp_path / "t/f.bin").exists()
    content = CONTENT[::-1] if changed else CONTENT
    (mirror.root / "t/f.bin").write_bytes(content)
    assert fetch(unpinned, tmp_path, mirror.url) == hashlib.sha256(content).hexdigest()
    assert mirror.requests[-1][1] == f"bytes={len(CONTENT) // 2}-"


@pytest.mark.parametrize("faults", [["cut"], [503, 429], ["flip"], ["cut", 416]])
@pytest.mark.parametrize("resumes", [True, False])
def test_passing_faults_are_overcome(mirror, tmp_path, faults, resumes):
    mirror.faults, mirror.resumes = list(faults), resumes
    fetch(remote(mirror), tmp_path, mirror.url)
    assert (tmp_path / "t/f.bin").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "cause", "requests", "status"),
    [
        (404, "answers 404", 1, 2),
        (403, "answers 403", 1, 2),
        ("flip", f"not the published {DIGEST}", 2, 2),
        (503, "answers 503", 3, 75),
        (429, "answers 429", 3, 75),
        ("cut", "cut", 4, 75),
    ],
)
def test_lasting_faults_end_promptly_with_the_remedy(mirror, tmp_path, fault, cause, requests, status):
    mirror.faults, mirror.resumes = [fault] * 9, False
    with pytest.raises((DownloadError, Outage), match=cause) as error:
        fetch(remote(mirror), tmp_path, mirror.url)
    assert outcome_of(error.value)[0] == status
    assert f"save it as {tmp_path / 't/f.bin'}" in str(error.value)
    assert [path for path, _ in mirror.requests] == ["/t/f.bin"] * requests
    assert not (tmp_path / "t/f.bin").exists()


def test_an_unreachable_mirror_is_named_without_its_password(mirror, tmp_path):
    with serve(tmp_path) as closed:
        address = closed.url.replace("//", "//me:secret@")
    with pytest.raises(Outage, match=f"{closed.url}/t/f.bin: the server cannot be reached") as error:
        fetch(remote(mirror), tmp_path, address)
    assert "secret" not in str(error.value) and not mirror.requests


def test_without_a_published_hash_web_pages_and_damaged_archives_are_still_refused(mirror, tmp_path):
    write(mirror.root / "t/f.json", "<!DOCTYPE html><p>Sign in")
    with pytest.raises(DownloadError, match="a web page"):
        fetch(remote(mirror, "f.json", None), tmp_path, mirror.url)
    write_archive(mirror.root / "t/f.zip", {"f": CONTENT})
    mirror.faults = ["flip", "flip"]
    with pytest.raises(DownloadError, match="not a whole zip"):
        fetch(remote(mirror, "f.zip", None), tmp_path, mirror.url)


def test_offline_asks_nobody_and_takes_a_file_saved_by_hand(mirror, tmp_path):
    with pytest.raises(OfflineError, match="XFLAX_OFFLINE"):
        fetch(remote(mirror), tmp_path)
    with pytest.raises(DownloadError, match="Delete it"):
        fetch(remote(mirror), write(tmp_path / "t/f.bin", "other").parent.parent)
    (tmp_path / "t/f.bin").write_bytes(CONTENT)
    assert (fetch(remote(mirror), tmp_path), mirror.requests) == (DIGEST, [])


def test_with_no_mirror_the_files_home_is_asked(mirror, tmp_path, monkeypatch):
    monkeypatch.delenv("XFLAX_OFFLINE")
    assert fetch(Remote("elsewhere/f.bin", f"{mirror.url}/t/f.bin"), tmp_path) == DIGEST


def test_a_mirror_may_be_a_folder(mirror, tmp_path):
    for index, address in enumerate((str(mirror.root), mirror.root.as_uri())):
        assert fetch(remote(mirror), tmp_path / str(index), address) == DIGEST


@pytest.mark.parametrize("changed", [False, True])
def test_a_weak_etag_resumes_unless_the_file_has_changed(mirror, tmp_path, monkeypatch, changed):
    send = http.server.BaseHTTPRequestHandler.send_header
    monkeypatch.setattr(
        mirror.RequestHandlerClass,
        "send_header",
        lambda self, name, value: send(self, name, f"W/{value}" if name == "ETag" else value),
    )
    mirror.faults, unpinned = ["cut", 404], remote(mirror, sha256=None)
    with pytest.raises(DownloadError):
        fetch(unpinned, tmp_path, mirror.url)
    content = CONTENT[::-1] if changed else CONTENT
    (mirror.root / "t/f.bin").write_bytes(content)
    starts, save = [], http_file._save
    monkeypatch.setattr(http_file, "_save", lambda *given: (starts.append(given[2]), save(*given)))
    assert fetch(unpinned, tmp_path, mirror.url) == hashlib.sha256(content).hexdigest()
    assert starts == [0 if changed else len(CONTENT) // 2]


def test_a_cache_without_locks_still_serves(mirror, tmp_path, monkeypatch):
    def unsupported(file, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(download.fcntl, "flock", unsupported)
    with download.taking_turns():
        assert fetch(remote(mirror), tmp_path, mirror.url) == DIGEST
