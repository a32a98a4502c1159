"""Paths, atomic writes and hashes, for local files and object stores alike."""

import contextlib
import errno
import functools
import glob
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from xflax.errors import BucketOutage, StorageError, UserError, outage_behind

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_uses_buckets = False
# The configs of a model's and an adapter's folder, whose presence says that the folder is whole.
FOLDER_MARKERS = ("config.json", "adapter_config.json")


def is_remote(path: object) -> bool:
    return "://" in str(path)


def as_path(location: str | os.PathLike[str]) -> Path:
    """A local path, or for a URL such as gs://... an epath, which has the same methods."""
    global _uses_buckets
    if not is_remote(location):
        return Path(location).expanduser()
    if not str(location).startswith("gs://") or not str(location).removeprefix("gs://").partition("/")[0]:
        raise UserError(f"{location}: give a local path or gs://bucket/folder.")
    _uses_buckets = True
    # epath would otherwise import TensorFlow and use its file layer, which has errors of its own kinds.
    os.environ.setdefault("EPATH_USE_TF", "0")
    import fsspec.config

    # gcsfs would remember listings for ever, while Orbax and other hosts write behind its back.
    fsspec.config.conf.setdefault("gs", {}).setdefault("use_listings_cache", False)
    return _bucket_path_class()(location)


@functools.cache
def _bucket_path_class() -> type[Path]:
    from etils.epath.gpath import PosixGPath

    class BucketPath(PosixGPath):
        def is_dir(self) -> bool:
            """gcsfs says no when the connection fails, and a run would take its checkpoints for absent."""
            try:
                return self.stat().is_directory
            except FileNotFoundError:
                return False

        def __reduce__(self) -> tuple[Any, ...]:
            return as_path, (str(self),)

    return cast(type[Path], BucketPath)


def uses_buckets() -> bool:
    """Whether this process has been given a gs:// path, and so needs Google's credentials."""
    return _uses_buckets


def cache_folder(name: str) -> Path:
    """A folder under $XFLAX_CACHE, which defaults to ~/.cache/xflax."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("XFLAX_CACHE") or user_cache / "xflax").expanduser() / name


def bundled_root() -> Path:
    """The folder holding configs/ and gin/: inside an installed wheel, or the checkout."""
    package = Path(__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def cause_of(error: BaseException) -> str:
    """A few words from an error of the system or of a storage library, whose text may fill a screen."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    known = next((cause for cause in _NO_ROOM if cause in text), None)
    return known or text.splitlines()[0].partition(" [source locations")[0][:300].rstrip(".")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Gives any failure inside as one message that names `path`."""
    try:
        yield
    except (StorageError, UserError):
        raise
    except Exception as error:  # gcsfs, safetensors and TensorStore each have their own kinds.
        if outage := outage_behind(error):
            raise outage from None
        cause = cause_of(error)
        if is_remote(path) and isinstance(error, TimeoutError):  # Orbax gives up before TensorStore does.
            raise BucketOutage.because(f"writing {path} timed out") from None
        remedy = "Make room" if cause in _NO_ROOM else "Check the path and your right to write there"
        raise StorageError(f"{path}: cannot be written: {cause}. {remedy}, then run the same command again.") from error


def read_bytes(path: Path) -> bytes:
    """In a bucket, one request: the content is of one version, even if the object is being replaced."""
    return _bucket().cat_file(str(path)) if is_remote(path) else path.read_bytes()


def write_bytes(path: Path, content: bytes) -> None:
    """Leaves either the whole new file or the old one, whenever the process dies."""
    with writing(path):
        if is_remote(path):
            # Not through an open file, which commits what it has so far if an exception closes it.
            _bucket().pipe_file(str(path), content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial_name(path)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def create(path: Path, content: bytes) -> bool:
    """Writes a file unless it exists. Of several processes that try at once, one succeeds."""
    try:
        if is_remote(path):
            _bucket().pipe_file(str(path), content, mode="create")
            return True
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except OSError:
        path.unlink()
        raise
    return True


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=1, allow_nan=False) + "\n")


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields an empty local folder that becomes `path` if the block succeeds.

    A bucket cannot rename a folder. There, its config is uploaded last and marks the folder as whole.
    """
    if is_remote(path):
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            copy_folder(Path(scratch), path)
        return
    path = path.resolve()
    # A mount point cannot be replaced, and a shell that is in the folder would be left in a deleted one.
    is_kept = path.is_dir() and (path.is_mount() or path.samefile(".")) and not any(path.iterdir())
    partial = _partial_name(path / "new" if is_kept else path)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for written in filter(Path.is_file, partial.iterdir()):
            with written.open("rb") as file:
                os.fsync(file.fileno())  # A preempted machine loses what was only in memory.
        if is_kept:
            for written in sorted(partial.iterdir(), key=lambda written: written.name in FOLDER_MARKERS):
                written.replace(path / written.name)
        else:
            partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def copy_file(source: Path, target: Path) -> None:
    """To or from a bucket, or within either side."""
    if is_remote(target):
        copy = _bucket().cp_file if is_remote(source) else _bucket().put_file
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        copy = _bucket().get_file if is_remote(source) else shutil.copyfile
    copy(str(source), str(target))


def copy_folder(source: Path, target: Path) -> None:
    for name in sorted(sizes(source), key=lambda name: name in FOLDER_MARKERS):
        with writing(target / name):
            copy_file(source / name, target / name)


def remove_folder(path: Path) -> None:
    if not is_remote(path):
        shutil.rmtree(path)
        return
    # With hierarchical namespace, folders outlive their objects. Without, an empty one does not exist.
    with contextlib.suppress(FileNotFoundError):
        _bucket().rm(glob.escape(str(path)), recursive=True)


def sizes(folder: Path) -> dict[str, int]:
    """The size of every file below a folder, by its path from there."""
    if is_remote(folder):
        return {name: int(details["size"]) for name, details in bucket_objects(folder).items()}
    return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def bucket_objects(folder: Path) -> dict[str, dict[str, Any]]:
    """What the bucket says about every object below a folder, by its path from there."""
    prefix = str(folder).removeprefix("gs://").rstrip("/") + "/"
    found = _bucket().find(str(folder), detail=True)
    # A name that ends in a slash is a folder's placeholder.
    names = (name for name in found if name.startswith(prefix) and not name.endswith("/"))
    return {name.removeprefix(prefix): found[name] for name in names}


def remove_partials(folder: Path) -> None:
    """Removes what killed processes left half-written. The caller must be the folder's only writer."""
    for path in () if is_remote(folder) else folder.glob(".*.[0-9]*.partial"):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _bucket() -> Any:
    import fsspec

    return fsspec.filesystem("gs")


def _partial_name(path: Path) -> Path:
    return path.absolute().with_name(f".{path.name}.{os.getpid()}.partial")
