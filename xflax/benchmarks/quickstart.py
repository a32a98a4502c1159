"""The quickstart's task: the topic of a sentence, on a small model-written sample."""

from xflax.data.folder import DataFolder
from xflax.formats.examples import TextExample
from xflax.formats.pairs import checked_label
from xflax.formats.parallel import read_keyed_lines
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import Accuracy
from xflax.tasks.task import Task

_TOPICS = ("food", "health", "sport", "weather")


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if not (path := folder.prepared(f"{split}-{language}.tsv")):
        return None
    return [
        TextExample(str(index), language, text, label=checked_label(path, line, label, _TOPICS))
        for index, (line, label, text) in enumerate(read_keyed_lines(path, "a topic, a tab and a sentence"))
    ]


_TASK = Task(
    "quickstart",
    FAMILIES["classify"],
    ("en", "de", "es", "ru", "zh"),
    _read,
    Accuracy(),
    labels=_TOPICS,
    expected_files="<split>-<language>.tsv",
)
QUICKSTART = Benchmark("quickstart", [_TASK])
