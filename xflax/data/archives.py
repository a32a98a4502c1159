"""Unpacking archives without trusting them."""

import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from xflax import files
from xflax.errors import UserError
from xflax.formats.text import unpacked_limit

# Universal Dependencies, the largest archive that a task reads, is far below both.
MAX_UNPACKED_BYTES = 64 << 30
MAX_MEMBERS = 1_000_000


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))


def unpacked(archive: Path) -> Path:
    """A cache folder, keyed by content, that holds the archive's files in a folder of its name."""
    stem = archive.name.split(".tar")[0].removesuffix(".tgz").removesuffix(".zip")
    target = files.cache_folder("unpacked") / f"{files.sha256(archive)[:24]}-{stem}"
    if not target.is_dir():
        try:
            with files.atomic_folder(target) as folder:
                _unpack(archive, folder / stem)
        except OSError:
            if not target.is_dir():  # Otherwise another process finished first.
                raise
    return target


def _unpack(archive: Path, folder: Path) -> None:
    total = 0
    try:
        with archive.open("rb") as file:
            limit = unpacked_limit(file.seek(0, io.SEEK_END), MAX_UNPACKED_BYTES)
            file.seek(0)
            for count, (name, size, content) in enumerate(_regular_files(file), 1):
                parts = PurePosixPath(name.replace("\\", "/")).parts
                if not parts or parts[0] == "/" or ".." in parts:
                    raise UserError(f"{archive}: the member {name!r} would land outside the folder; refused.")
                total += size
                if total > limit or count > MAX_MEMBERS:
                    raise UserError(
                        f"{archive}: unpacks to over {limit >> 20:,} MiB or {MAX_MEMBERS:,} files, the limits for "
                        "an archive of its size; refused. Unpack it yourself if you trust it."
                    )
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        # Decompressors raise OSError with no number; a full disk has one.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{archive}: not a whole zip or tar archive ({reason}). Download it again.") from None


def _regular_files(file: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Links and devices are never created: no benchmark's data is stored as one."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    with zipped.open(entry) as content:
                        yield entry.filename, entry.file_size, content
    else:
        with tarfile.open(fileobj=file) as tar:
            for member in tar:
                if member.isfile() and (stream := tar.extractfile(member)):
                    yield member.name, member.size, stream
            # A compressed stream's checksum is checked only at its end.
            while tar.fileobj and tar.fileobj.read(1 << 20):
                pass
