"""The STS benchmark, and its machine translations into nine languages: how alike two sentences are, from 0 to 5."""

from xflax.benchmarks.published import Published, by_split
from xflax.config import Columns
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.own.scores import ScoredText, read_scored
from xflax.tasks.families import FAMILIES
from xflax.tasks.measured_scorers import Correlations
from xflax.tasks.task import Task


def _read(folder: DataFolder, split: str, language: str) -> list[ScoredText] | None:
    if not (path := folder.find(f"stsb-{language}-{split}.csv")):
        return None
    examples = read_scored(path, language, Columns(), labels="needed")
    if examples[0].second is None:
        raise UserError(f"{path}: expected two sentences and a score in each row, but found one sentence.")
    for number, example in enumerate(examples, 1):
        if example.label is not None and not 0 <= example.label <= 5:
            raise UserError(f"{path}, example {number}: the score {example.label:g} is not from 0 to 5.")
    return examples


_TASK = Task(
    "stsb",
    FAMILIES["regress"],
    ("de", "en", "es", "fr", "it", "nl", "pl", "pt", "ru", "zh"),
    _read,
    Correlations(),
    expected_files="stsb-<language>-<split>.csv, as in data of github.com/PhilipMay/stsb-multi-mt",
)
BENCHMARK = Published("STSb", [_TASK], counts=by_split(_TASK.name, {"*": (5749, 1500, 1379)}))
