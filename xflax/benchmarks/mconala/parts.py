"""Which file holds what, in MCoNaLa's and CoNaLa's distributions."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from xflax.data.folder import DataFolder

LANGUAGES = ("es", "ja", "ru")
TRANSLATORS = ("flores101", "marianmt", "m2m")
CORPORA = ("curated", "mined", "api")
# The two tasks share their training files, so both are read from either's folder.
HOMES = ("mconala", "conala")
ARCHIVES = ("*conala*.zip", "*conala*.tar.gz", "*conala*.tgz", "train.zip", "train.tar.gz")

_STEMS = {"curated": "train", "mined": "mined", "api": "api"}
# In CoNaLa's archive, and on the Hugging Face hub.
_CONALA_STEMS = {
    "curated": ("conala-train", "conala-paired-train"),
    "mined": ("conala-mined",),
    "test": ("conala-paired-test",),
}
_TEST_COUNTS = {"en": 500, "es": 341, "ja": 210, "ru": 345}
_CURATED_COUNT = 2379
# Read only where the benchmark's own file is absent.
STAND_INS = {
    "mined": "mined_subset.jsonl",
    "api": "goldmine_snippet_count100k_topk1_temp2.jsonl",
}


@dataclass(frozen=True)
class Part:
    """One file's worth of pairs. `kind` is "test", a corpus, or the translator of a test set."""

    kind: str
    language: str

    @property
    def path(self) -> str:
        """Its place in MCoNaLa's repository. The English test set is CoNaLa's."""
        kind, code = self.kind, self.language
        if kind == "test":
            return "conala/conala-test.json" if code == "en" else f"dataset/test/{code}_test.json"
        if kind in TRANSLATORS:
            return f"dataset/test/{kind}/{code}_test_to_en.json"
        stem = _STEMS[kind] if code == "en" else f"to-{code}/{_STEMS[kind]}_to_{code}"
        return f"dataset/train/{stem}.{'json' if kind == 'curated' else 'jsonl'}"

    @property
    def official_count(self) -> int | None:
        if self.kind in CORPORA:
            return _CURATED_COUNT if self.kind == "curated" else None
        return _TEST_COUNTS[self.language]

    def count_fault(self, count: int) -> str | None:
        if self.official_count in (None, count):
            return None
        return f"{self.path.split('/', 2)[-1]} has {count} items, and the benchmark's has {self.official_count}"

    def find(self, folder: DataFolder) -> Path | None:
        stem = Path(self.path).stem
        stems = [f"{self.kind}/{stem}", f"{stem}_{self.kind}"] if self.kind in TRANSLATORS else [stem]
        if self.language == "en":
            stems += _CONALA_STEMS.get(self.kind, ())
        names = [f"{stem}.{suffix}" for stem in stems for suffix in ("json", "jsonl")]
        if self.language == "en" and self.kind in STAND_INS:
            names.append(STAND_INS[self.kind])
        return next(filter(None, map(folder.find, names)), None)

    def is_stand_in(self, path: Path) -> bool:
        return path.name.lower().removesuffix(".gz") == STAND_INS.get(self.kind)

    def stand_in_note(self, path: Path) -> str | None:
        if not self.is_stand_in(path):
            return None
        return f"{path.name} stands in for {Path(self.path).name}, so this may not be the published training data"


def parts_of(languages: Collection[str]) -> list[Part]:
    """What testing in these languages may read, in any setting."""
    return [part for part in PARTS if part.language in languages or (part.kind in CORPORA and part.language == "en")]


PARTS = (
    *(Part("test", code) for code in ("en", *LANGUAGES)),
    *(Part(translator, code) for translator in TRANSLATORS for code in LANGUAGES),
    *(Part(corpus, code) for corpus in CORPORA for code in ("en", *LANGUAGES)),
)
