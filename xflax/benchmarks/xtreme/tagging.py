"""Readers for WikiANN (panx) and Universal Dependencies (udpos)."""

from dataclasses import replace

from xflax.benchmarks.xtreme.languages import UD_RELEASES, ud_release
from xflax.data.folder import DataFolder
from xflax.formats.conllu import UNIVERSAL_TAGS, read_conllu
from xflax.formats.examples import TaggedSentence
from xflax.formats.tagged import read_tagged
from xflax.tasks.scorers import SpanF1

PANX_TAGS = ("B-LOC", "B-ORG", "B-PER", "I-LOC", "I-ORG", "I-PER", "O")
UDPOS_TAGS = UNIVERSAL_TAGS
# A few treebanks leave some words untagged. XTREME keeps such words, so they count as errors.
UDPOS_FILE_TAGS = (*UDPOS_TAGS, "_")


def read_panx(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    if (prepared := _read_prepared(folder, split, language, PANX_TAGS)) is not None:
        return prepared
    path = folder.find(f"{language}/{split}")
    return read_tagged(path, language, PANX_TAGS, prefixed=True) if path else None


def read_udpos(folder: DataFolder, split: str, language: str) -> list[TaggedSentence] | None:
    if (prepared := _read_prepared(folder, split, language, UDPOS_FILE_TAGS)) is not None:
        return prepared
    # Each release has the other's languages too, with other sentences.
    (other,) = set(UD_RELEASES) - {ud_release(language)}
    treebanks = folder.find_all(f"{language}_*-ud-{split}.conllu", outside=other)
    return read_conllu(treebanks, language, UDPOS_FILE_TAGS) if treebanks else None


def _read_prepared(folder: DataFolder, split: str, language: str, tags: tuple[str, ...]) -> list[TaggedSentence] | None:
    if not (path := folder.prepared(f"{split}-{language}.tsv")):
        return None
    sentences = read_tagged(path, language, tags)
    if split != "test" or not (gold_path := folder.gold(f"test-{language}.tsv")):
        return sentences
    gold = SpanF1().read(gold_path)
    SpanF1.check_lengths(gold, [sentence.words for sentence in sentences], gold_path)
    return [replace(sentence, label=tuple(found)) for sentence, found in zip(sentences, gold, strict=True)]
