import random
import struct
import tarfile

import pytest

from tests.data_helpers import write_archive
from tests.helpers import files_in
from xflax.data import archives
from xflax.errors import UserError

NAMES = ["a.zip", "a.tar.gz", "a.tgz", "a.tar.bz2"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XFLAX_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", [*NAMES, "a.tar"])
def test_the_cache_is_keyed_by_content(tmp_path, name):
    for content in (b"old", b"new"):
        assert files_in(archives.unpacked(write_archive(tmp_path / name, {"d/f": content}))) == {"a/d/f": content}


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("member", ["../out", "a/../../out", "..\\out", "{root}/out", "/{root}/out", "\\{root}/out"])
def test_nothing_lands_outside(tmp_path, name, member):
    archive = write_archive(tmp_path / name, {"fine": b"x", member.format(root=tmp_path): b"x"})
    with pytest.raises(UserError, match="would land outside"):
        archives.unpacked(archive)
    assert list(files_in(tmp_path)) == [name]


def test_links_are_not_made(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
    assert not list(archives.unpacked(tmp_path / "a.tar").rglob("link"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_archive_is_refused_and_leaves_nothing(tmp_path, name, damage):
    path = write_archive(tmp_path / name, {"f": random.Random(0).randbytes(60_000)})
    content = bytearray(path.read_bytes())
    content[30_000:] = b"" if damage == "cut" else bytes([content[30_000] ^ 1]) + content[30_001:]
    path.write_bytes(content)
    with pytest.raises(UserError, match="not a whole zip or tar archive"):
        archives.unpacked(path)
    assert list(files_in(tmp_path)) == [name]


def test_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10)
    with pytest.raises(UserError, match="unpacks to over"):
        archives.unpacked(write_archive(tmp_path / "a.zip", {"a": b"x" * 6, "b": b"x" * 6}))


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_windows_archives_folders_are_folders(tmp_path, name):
    assert files_in(archives.unpacked(write_archive(tmp_path / name, {"d\\f": b"x"}))) == {"a/d/f": b"x"}


def test_an_archives_own_name_does_not_lead_outside(tmp_path):
    assert files_in(archives.unpacked(write_archive(tmp_path / "...tar", {"f": b"x"}))) == {"archive/f": b"x"}


@pytest.mark.parametrize(("flags", "method", "cause"), [(1, 0, "it is encrypted"), (0, 9, "method is not supported")])
def test_a_zip_that_python_cannot_read_gets_a_message(tmp_path, flags, method, cause):
    path = write_archive(tmp_path / "a.zip", {"f": b"x"})
    content = bytearray(path.read_bytes())
    struct.pack_into("<HH", content, content.index(b"PK\1\2") + 8, flags, method)
    path.write_bytes(content)
    with pytest.raises(UserError, match=f"a.zip: cannot be unpacked .*{cause}"):
        archives.unpacked(path)
