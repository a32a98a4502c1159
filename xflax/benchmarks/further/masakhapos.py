"""MasakhaPOS: universal parts of speech in the news of 20 African languages."""

from dataclasses import dataclass

import numpy as np

from xflax.benchmarks.published import Published, by_split
from xflax.data.folder import DataFolder
from xflax.formats.conllu import UNIVERSAL_TAGS
from xflax.formats.examples import TaggedSentence
from xflax.formats.tagged import read_tagged
from xflax.tasks.families import FAMILIES
from xflax.tasks.scorers import ScoreArrays, SpanF1, percent
from xflax.tasks.task import Task

# Sentences in train, dev and test.
_COUNTS = {
    "bam": (775, 154, 619), "bbj": (750, 149, 599), "ewe": (728, 145, 582), "fon": (810, 161, 646),
    "hau": (753, 150, 601), "ibo": (803, 160, 642), "kin": (757, 151, 604), "lug": (733, 146, 586),
    "luo": (758, 151, 606), "mos": (757, 151, 604), "nya": (728, 145, 582), "pcm": (752, 150, 600),
    "sna": (747, 149, 596), "swa": (693, 138, 553), "tsn": (754, 150, 602), "twi": (785, 157, 628),
    "wol": (782, 156, 625), "xho": (752, 150, 601), "yor": (893, 178, 713), "zul": (753, 150, 601),
}  # fmt: skip


@dataclass(frozen=True)
class TagAccuracy(SpanF1):
    """The authors' script prints seqeval's F1 too, which means little for tags that mark no spans."""

    headline = ("accuracy",)
    token_accuracy: bool = True

    def from_totals(self, totals: np.ndarray) -> ScoreArrays:
        return {"accuracy": percent(totals[-2], totals[-1])}


def _read(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    path = folder.find(f"data/{language}/{split}.txt", f"{language}/{split}.txt")
    return read_tagged(path, language, UNIVERSAL_TAGS) if path else None


_TASK = Task(
    "masakhapos",
    FAMILIES["tag"],
    tuple(_COUNTS),
    _read,
    TagAccuracy(),
    UNIVERSAL_TAGS,
    borrows_from="udpos",
    expected_files="<language>/<split>.txt, as in data of github.com/masakhane-io/masakhane-pos",
)
BENCHMARK = Published("MasakhaPOS", [_TASK], counts=by_split(_TASK.name, _COUNTS))
