"""AmericasNLI: part of XNLI's dev and test sets, translated into ten Indigenous languages of the Americas."""

from xflax.benchmarks.published import Published, among, filled, open_columns
from xflax.data.folder import DataFolder
from xflax.formats.examples import TextExample
from xflax.tasks.choice_scorer import AccuracyByPassage
from xflax.tasks.families import FAMILIES
from xflax.tasks.task import Task

_LABELS = ("contradiction", "entailment", "neutral")
_COUNTS = {
    ("americasnli", "train"): {"en": 392_702},
    ("americasnli", "dev"): {"*": 743, "cni": 658, "nah": 585, "oto": 222},
    ("americasnli", "test"): {"*": 750, "nah": 738, "oto": 748},
}


def _read(folder: DataFolder, split: str, language: str) -> list[TextExample] | None:
    if not (path := folder.find(f"anli_final/{split}/{language}.tsv", f"{split}/{language}.tsv")):
        return None
    table, (key, code, *texts, label) = open_columns(path, ("id", "language", "premise", "hypothesis", "label"))
    among(table, code, [language])
    rows = zip(filled(table, key), *map(table.texts, texts), among(table, label, _LABELS), strict=True)
    return [TextExample(key, language, first.strip(), second.strip(), label) for key, first, second, label in rows]


_TASK = Task(
    "americasnli",
    FAMILIES["classify"],
    ("aym", "bzd", "cni", "gn", "hch", "nah", "oto", "quy", "shp", "tar"),
    _read,
    AccuracyByPassage(),
    _LABELS,
    borrows_from="xnli",
    expected_files="<split>/<language>.tsv, as in data/anli_final of github.com/abteen/americasnli",
)
BENCHMARK = Published("AmericasNLI", [_TASK], counts=_COUNTS)
