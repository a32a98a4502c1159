"""Finds and reads prepared TensorFlow Datasets. It loads no builder class and asks no server."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Any

from xflax import files
from xflax.data.pipeline import import_tensorflow
from xflax.errors import UserError

_VERSION = re.compile(r"\d+\.\d+\.\d+")


def dataset_folder(name: str) -> Path:
    """A data set's folder, from its path or from its name in TFDS's data folder."""
    default = files.as_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")
    folder = files.as_path(name) if "/" in name else default / name
    if not folder.is_dir():
        raise UserError(
            f"Data.tfds: {folder} does not exist. Prepare the data set with TFDS first, and give its name in "
            "$TFDS_DATA_DIR, or the path of its folder."
        )
    return folder


class PreparedDataset:
    """The newest version of one config."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def find(cls, folder: Path) -> "PreparedDataset | None":
        entries = folder.iterdir() if folder.is_dir() else ()
        versions = [path for path in entries if _VERSION.fullmatch(path.name) and (path / "dataset_info.json").exists()]
        return cls(max(versions, key=lambda path: tuple(map(int, path.name.split("."))))) if versions else None

    @cached_property
    def _builder(self) -> Any:
        if not files.uses_buckets():  # TFDS would probe for cloud metadata, which only a bucket's credentials need.
            os.environ.setdefault("NO_GCE_CHECK", "true")
        import_tensorflow()
        import tensorflow_datasets as tfds

        return tfds.builder_from_directory(str(self.folder))

    def has(self, split: str) -> bool:
        return split in self._builder.info.splits

    def rows(self, split: str) -> list[dict[str, Any]]:
        """Plain Python values in stored order, with class names for class numbers and None for -1."""
        tf, features = import_tensorflow(), self._builder.info.features
        try:
            records = self._builder.as_dataset(split=split, shuffle_files=False).as_numpy_iterator()
            return [_plain(record, features) for record in records]
        except (tf.errors.OpError, NotImplementedError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{self.folder}: cannot read {split} as TFRecord ({cause}). Prepare it again.") from None

    def sha256(self, split: str) -> str:
        shards = self._builder.info.splits[split].filenames
        return hashlib.sha256("".join(files.sha256(self.folder / name) for name in shards).encode()).hexdigest()


def _plain(value: Any, feature: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item, feature[key]) for key, item in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [_plain(item, feature) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    names = getattr(feature, "names", None)
    return value if names is None else names[value] if value >= 0 else None
