"""The task that trains a language adapter: masked-LM on any code or prose."""

import zlib
from pathlib import Path

from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.corpus import SUFFIXES, read_corpus
from xflax.formats.examples import TextExample
from xflax.tasks.families import FAMILIES
from xflax.tasks.task import Task

# A text's split follows from its hash, so copies of one text never straddle training and held-out data.
_PERCENTILES = {"test": range(10), "dev": range(10, 12), "train": range(12, 100)}


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if not (paths := _corpus_files(folder)):
        return None
    texts = [text for path in paths for text in read_corpus(path)]
    if blank := sum(not text.strip() for text in texts):
        folder.note(f"left out {blank} empty texts")
    chosen = [text for text in texts if text.strip() and _percentile(text) in _PERCENTILES[split]]
    if not chosen:
        raise UserError(f"{folder.home}: {len(texts)} texts are too few to leave any for the {split} split.")
    return [TextExample(str(index), language, text, label=text) for index, text in enumerate(chosen)]


def _percentile(text: str) -> int:
    return zlib.crc32(" ".join(text.split()).encode(errors="replace")) % 100


def _corpus_files(folder: DataFolder) -> list[Path]:
    """--data itself if it is a file; else the files in its adapter-training folder, or at its top."""
    if folder.root.exists() and not folder.root.is_dir():
        return [folder.used(folder.root)]
    home = folder.home / "adapter-training" if (folder.home / "adapter-training").is_dir() else folder.home
    paths = sorted(home.iterdir()) if home.is_dir() else []
    wanted = (path for path in paths if path.name.lower().removesuffix(".gz").endswith(SUFFIXES))
    return [folder.used(path) for path in wanted if not path.name.lower().startswith((".", "readme", "license"))]


TASK = Task(
    "language_adapter",
    FAMILIES["masked"],
    ("text",),
    _read,
    FAMILIES["masked"].scorer,
    source_language="text",
    expected_files=f"{', '.join(SUFFIXES)} files of code or text, or give one such file",
)
