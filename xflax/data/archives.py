"""Unpacking archives without trusting them."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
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
                _unpack(archive, folder / (stem if stem.strip(".") else "archive"))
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
            for count, (name, size, extract) in enumerate(_regular_files(file), 1):
                # The standard library would quietly give such a member another name.
                if not (member := PurePosixPath(name)).parts or member.is_absolute() or ".." in member.parts:
                    raise UserError(f"{archive}: the member {name!r} would land outside the folder; refused.")
                total += size
                if total > limit or count > MAX_MEMBERS:
                    raise UserError(
                        f"{archive}: unpacks to over {limit >> 20:,} MiB or {MAX_MEMBERS:,} files, the limits for "
                        "an archive of its size; refused. Unpack it yourself if you trust it."
                    )
                extract(folder)
    except RuntimeError as error:  # zipfile's, for a password or for a method such as Deflate64.
        reason = "it is encrypted" if "encrypted" in str(error) else str(error).lower()
        raise UserError(f"{archive}: cannot be unpacked ({reason}). Unpack it yourself, and give the folder.") from None
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, UnicodeError, OSError) as error:
        # Decompressors raise OSError with no number; a full disk has one.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UserError(f"{archive}: not a whole zip or tar archive ({reason}). Download it again.") from None


def _regular_files(file: IO[bytes]) -> Iterator[tuple[str, int, Callable[[Path], object]]]:
    """Each one's name, size, and a call that extracts it. Links and devices are never created: no data is one."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                entry.filename = entry.filename.replace("\\", "/")
                if not entry.filename.endswith("/"):
                    yield entry.filename, entry.file_size, partial(zipped.extract, entry)
    else:
        with tarfile.open(fileobj=file) as tar:
            # Python 3.11.0 to 3.11.3, as in Debian 12, lack it. Regular files with checked names are safe there too.
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            for member in tar:
                if member.isfile():
                    member.name = member.name.replace("\\", "/")
                    yield member.name, member.size, partial(tar.extract, member, set_attrs=False)
            # A compressed stream's checksum is checked only at its end.
            while tar.fileobj and tar.fileobj.read(1 << 20):
                pass
