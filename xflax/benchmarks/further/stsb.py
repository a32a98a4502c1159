"""The STS benchmark, and its machine translations into ten languages: how alike two sentences are, from 0 to 5."""

from xflax.benchmarks.published import Published, by_split
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.own.columns import Reading
from xflax.formats.own.scores import ScoredText, read_scored
from xflax.formats.table import read_table
from xflax.tasks.families import FAMILIES
from xflax.tasks.measured_scorers import Correlations
from xflax.tasks.task import Task


def _read(folder: DataFolder, split: str, language: str) -> list[ScoredText] | None:
    if not (path := folder.find(f"stsb-{language}-{split}.csv")):
        return None
    table = read_table(path, ("sentence1", "sentence2", "score", "similarity_score"))
    if table.width != 3:
        raise UserError(f"{path}: expected two sentences and a score in each row. {table.describe()}")
    examples = read_scored(
        path, language, Reading(text=1, second=2, label=3, header=False, sheet=table), labels="needed"
    )
    for number, example in enumerate(examples, 1):
        if example.label is not None and not 0 <= example.label <= 5:
            raise UserError(f"{path}, example {number}: the score {example.label:g} is not from 0 to 5.")
    return examples


_TASK = Task(
    "stsb",
    FAMILIES["regress"],
    ("de", "en", "es", "fr", "it", "ja", "nl", "pl", "pt", "ru", "zh"),
    _read,
    Correlations(),
    expected_files="stsb-<language>-<split>.csv, as in data of github.com/PhilipMay/stsb-multi-mt",
)
BENCHMARK = Published("STSb", [_TASK], counts=by_split(_TASK.name, {"*": (5749, 1500, 1379)}))
