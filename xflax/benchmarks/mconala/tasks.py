"""The code generation tasks. They share their training data, and differ in their test sets."""

from xflax.benchmarks.mconala.parts import ARCHIVES, LANGUAGES, Part
from xflax.benchmarks.mconala.reading import as_examples, read_part
from xflax.benchmarks.mconala.scorer import CodeBleu
from xflax.data.folder import DataFolder
from xflax.formats.examples import TextExample
from xflax.tasks.task import Task


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if split not in ("train", "test"):
        return None
    part = Part("curated" if split == "train" else split, language)
    return None if (pairs := read_part(folder, part)) is None else as_examples(part, pairs)


MCONALA = Task(
    "mconala",
    "generate",
    LANGUAGES,
    _read,
    CodeBleu(),
    archives=ARCHIVES,
    shared_folders=("conala",),
    expected_files="dataset/test/<language>_test.json and dataset/train/train.json",
)
CONALA = Task(
    "conala",
    "generate",
    ("en",),
    _read,
    CodeBleu(),
    archives=ARCHIVES,
    shared_folders=("mconala", "dataset", "apidocs"),
    expected_files="conala-test.json and conala-train.json",
)
TASKS = (CONALA, MCONALA)
