"""MasakhaNER 2.0: people, places, organisations and dates in the news of 20 African languages."""

from dataclasses import replace

from xflax.benchmarks.published import Published, by_split
from xflax.config import Experiment
from xflax.data.folder import DataFolder
from xflax.formats.examples import TaggedSentence
from xflax.formats.tagged import read_tagged
from xflax.progress import log
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import SpanF1
from xflax.tasks.splits import Splits, trains
from xflax.tasks.task import Task

_TAGS = ("B-DATE", "B-LOC", "B-ORG", "B-PER", "I-DATE", "I-LOC", "I-ORG", "I-PER", "O")
# Sentences in train, dev and test.
_COUNTS = {
    "bam": (4462, 638, 1274), "bbj": (3384, 483, 966), "ewe": (3505, 501, 1001), "fon": (4343, 623, 1228),
    "hau": (5716, 816, 1633), "ibo": (7634, 1090, 2181), "kin": (7825, 1118, 2235), "lug": (4942, 706, 1412),
    "luo": (5161, 737, 1474), "mos": (4532, 648, 1294), "nya": (6250, 893, 1785), "pcm": (5646, 806, 1613),
    "sna": (6207, 887, 1773), "swa": (6593, 942, 1883), "tsn": (3489, 499, 996), "twi": (4240, 605, 1211),
    "wol": (4593, 656, 1312), "xho": (5718, 817, 1633), "yor": (6876, 983, 1964), "zul": (5848, 836, 1670),
}  # fmt: skip


def _read(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    # The repository has the first version's files too, under the same names.
    path = folder.find(f"MasakhaNER2.0/data/{language}/{split}.txt", f"{language}/{split}.txt")
    return read_tagged(path, language, _TAGS) if path else None


def _read_without_dates(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    if (sentences := _read(folder, split, language)) is None:
        return None
    dates = sum(tag == "B-DATE" for sentence in sentences for tag in sentence.label or ())
    folder.note(f"{split} {language}: {dates} dates count as no entity, since WikiANN has none")
    return [
        replace(one, label=one.label and tuple("O" if tag.endswith("DATE") else tag for tag in one.label))
        for one in sentences
    ]


class _Masakhaner(Published):
    def splits(self, task: Task, experiment: Experiment) -> Splits:
        transfer = experiment.transfer
        source = transfer.source or ("en" if trains(task, experiment) or experiment.after == "panx" else None)
        if transfer.setting == "zero-shot" and source == "en":
            task = replace(task, read=_read_without_dates, labels=tuple(tag for tag in _TAGS if "DATE" not in tag))
        splits = super().splits(task, experiment)
        if source is None and transfer.setting == "zero-shot":
            log.warning(f"{task.name}: dates are scored. For a model of WikiANN, which has none, give the source 'en'.")
        return splits


_TASK = Task(
    "masakhaner2",
    FAMILIES["tag"],
    tuple(_COUNTS),
    _read,
    SpanF1(),
    _TAGS,
    borrows_from="panx",
    expected_files="<language>/<split>.txt, as in MasakhaNER2.0/data of github.com/masakhane-io/masakhane-ner",
)
BENCHMARK = _Masakhaner("MasakhaNER 2.0", [_TASK], counts=by_split(_TASK.name, _COUNTS))
