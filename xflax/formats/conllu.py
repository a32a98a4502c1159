"""CoNLL-U, reduced to words and universal tags as XTREME does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xflax.errors import error_at, excerpt
from xflax.formats.examples import TaggedSentence
from xflax.formats.tagged import Block, read_blocks
from xflax.progress import log

UNIVERSAL_TAGS = (
    "ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM",
    "PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X",
)  # fmt: skip
# Which tag names a fused token when its parts are equally high in the tree.
_DEFAULT_RANKS = "VERB NOUN PROPN PRON ADJ NUM ADV INTJ AUX ADP DET PART CCONJ SCONJ X PUNCT"
_RANKS = {
    "es": "VERB AUX PRON ADP DET",
    "fr": "VERB AUX PRON NOUN ADJ ADV ADP DET PART SCONJ CONJ",
    "it": "VERB AUX ADV PRON ADP DET INTJ",
}


@dataclass(frozen=True)
class _Word:
    form: str
    tag: str
    heads: frozenset[int]


def read_conllu(
    paths: Sequence[Path],
    language: str,
    tags: Sequence[str] | None,
    tag_column: int = 3,
    *,
    encoding: str | None = None,
    note: Callable[[str], None] | None = None,
) -> list[TaggedSentence]:
    """The sentences of several treebanks, in the order given. With no `tags`, any are allowed."""
    ranks = _RANKS.get(language, _DEFAULT_RANKS).split()
    sentences: list[TaggedSentence] = []
    for path in paths:
        textless = 0
        for block in read_blocks(path, encoding):
            tokens = _tokens(path, block, ranks, tags, tag_column)
            withheld = sum(form == "_" for form, _ in tokens)
            if withheld and len(tokens) - withheld <= 1:
                textless += 1
            elif tokens:
                forms = (form.replace(" ", "").replace("\u200c", "") for form, _ in tokens)
                words = tuple(form if form.strip() else "" for form in forms)
                label = tuple(tag for _, tag in tokens)
                sentences.append(TaggedSentence(str(len(sentences)), language, words, label))
        if textless and note:
            note(f"{textless} sentences whose words are withheld (_) are left out")
        elif textless:
            log.info(f"{path.name}: left out {textless} sentences whose words are withheld (_), as XTREME does.")
    return sentences


def _tokens(
    path: Path, block: Block, ranks: list[str], tags: Sequence[str] | None, tag_column: int
) -> list[tuple[str, str]]:
    """(form, tag) of each surface token: a multiword token stays fused."""
    words: dict[int, _Word] = {}
    fused: dict[int, tuple[int, str, int]] = {}
    for number, line in block:
        if line.startswith("#"):
            continue
        fields = line.split("\t")
        if not any(field.strip() for field in fields[10:]):
            fields = fields[:10]
        if len(fields) != 10:
            raise error_at(path, number, f"CoNLL-U has 10 tab-separated columns, this line has {len(fields)}.")
        word_id, form, tag = fields[0].strip(), fields[1], fields[tag_column].strip() or "_"
        first, dash, last = word_id.partition("-")
        if word_id.replace(".", "", 1).isdecimal() and "." in word_id:
            continue  # An empty node has no surface form.
        if first != str(len(words) + 1) or (dash and not last.isdecimal()):
            raise error_at(path, number, f"expected word {len(words) + 1}, found the id {excerpt(word_id)}.")
        if dash:
            fused[int(first)] = (int(last), form, number)
            continue
        if tags is not None and tag not in tags:
            raise error_at(path, number, f"{excerpt(tag)} is not a universal part-of-speech tag.")
        heads = [fields[6], *(edge.partition(":")[0] for edge in fields[8].split("|"))]
        words[int(first)] = _Word(form, tag, frozenset(int(head) for head in heads if head.isdecimal()))

    def priority(index: int) -> tuple[int, int]:
        tag = words[index].tag
        return _count_ancestors(words, index), ranks.index(tag) if tag in ranks else len(ranks)

    for start, (end, _, number) in fused.items():
        if not start <= end <= len(words):
            raise error_at(path, number, f"the range {start}-{end} is not inside the sentence.")
    tokens, index = [], 1
    while index <= len(words):
        end, form, _ = fused.get(index, (index, words[index].form, 0))
        head = min(range(index, end + 1), key=priority) if end > index else index
        tokens.append((form, words[head].tag))
        index = end + 1
    return tokens


def _count_ancestors(words: dict[int, _Word], index: int) -> int:
    seen, waiting = {index}, [index]
    while waiting:
        word = words.get(waiting.pop())
        if word is not None:
            waiting.extend(word.heads - seen)
            seen |= word.heads
    return len(seen) - 1
