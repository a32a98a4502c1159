"""One word per line with its tag after a tab, and a blank line between sentences."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from xflax.errors import error_at, excerpt
from xflax.formats import delimited
from xflax.formats.examples import TaggedSentence
from xflax.formats.text import join_lines, read_lines

Block = list[tuple[int, str]]

SPAN_TAG = re.compile(r"[BIESLUM]-.|O$")
_WORD_NAMES, _TAG_NAMES = ("word", "token"), (["tag"], ["label"])


def read_blocks(path: Path, encoding: str | None = None) -> Iterator[Block]:
    """Each run of lines that are not blank, with their numbers."""
    block: Block = []
    for number, line in enumerate(read_lines(path, keep_closing_blanks=True, encoding=encoding), 1):
        # A word may be a no-break space, so only ASCII blanks end a sentence.
        if line.strip(" \t"):
            block.append((number, line))
        elif block:
            yield block
            block = []
    if block:
        yield block


def are_span_tags(cells: Sequence[str]) -> bool:
    """Whether a column is mostly O, B-PER and the like."""
    items = [item for cell in cells for item in cell.split()]
    return sum(bool(SPAN_TAG.match(item)) for item in items) > len(items) / 2


def read_tagged(path: Path, language: str, tags: Sequence[str], *, prefixed: bool = False) -> list[TaggedSentence]:
    """`prefixed` is WikiANN's form, where each word follows its language and a colon."""
    blocks = _below_header(path, with_tabs(list(read_blocks(path)), lambda tag: tag in tags))
    has_tags = any("\t" in line for block in blocks for _, line in block)
    known = set(tags)
    sentences = []
    for index, block in enumerate(blocks):
        words, found = [], []
        for number, line in block:
            word, *rest = line.split("\t")
            if has_tags:
                if not rest or any(map(str.strip, rest[1:])):
                    raise error_at(path, number, f"expected a word, a tab and a tag, found {excerpt(line)}.")
                found.append(rest[0].strip())
                if found[-1] not in known:
                    raise error_at(path, number, f"the tag {excerpt(rest[0])} is not one of {' '.join(tags)}.")
            if prefixed:
                if not word.startswith(f"{language}:"):
                    raise error_at(path, number, f"the word {excerpt(word)} lacks its '{language}:' prefix.")
                word = word[len(language) + 1 :]
            words.append(word.strip(" ") if word.strip() else "")
        sentences.append(TaggedSentence(str(index), language, tuple(words), tuple(found) if has_tags else None))
    if not has_tags:
        lines = [entry for block in blocks for entry in block]
        if lines and all(line.strip() in known for _, line in lines):
            raise error_at(path, lines[0][0], "holds tags but no words. Expected a word, a tab and a tag.")
    return sentences


def format_tagged(sentences: Sequence[TaggedSentence]) -> str:
    lines: list[str] = []
    for sentence in sentences:
        if sentence.label is None:
            # An empty word must not read back as the end of the sentence.
            lines.extend(word if word.strip() else "\N{NO-BREAK SPACE}" for word in sentence.words)
        else:
            lines.extend(f"{word}\t{tag}" for word, tag in zip(sentence.words, sentence.label, strict=True))
        lines.append("")
    return join_lines(lines)


def with_tabs(blocks: list[Block], is_tag: Callable[[str], bool]) -> list[Block]:
    """Undoes a spreadsheet's quotes, or another separator if most lines end in a tag after it."""
    lines = [entry for block in blocks for entry in block]
    sample = [line for _, line in lines[:1000]]
    if any("\t" in line for line in sample):
        if not all(line.endswith('"') for line in sample):
            return blocks
        return _regrouped(delimited.without_quoting([(number, line.split("\t")) for number, line in lines]))
    for separator in ",;| ":
        rows = [_word_and_tag(line, separator) for line in sample]
        filled = [cells for cells in rows if cells]
        if sum(len(cells) == 2 and is_tag(cells[1]) for cells in filled) > len(filled) / 2:
            return _regrouped([(number, _word_and_tag(line, separator)) for number, line in lines])
    return blocks


def _word_and_tag(line: str, separator: str) -> list[str]:
    cells = re.split(" +", line.strip(" ")) if separator == " " else delimited.split_line(line, separator)
    while cells and not cells[-1].strip():
        cells.pop()
    return [separator.join(cells[:-1]), cells[-1].strip()] if len(cells) > 1 else cells


def _regrouped(rows: list[delimited.Row]) -> list[Block]:
    """A row of empty cells ends a sentence too."""
    blocks: list[Block] = []
    for number, cells in rows:
        if any(cells):
            if not blocks or blocks[-1][-1][0] != number - 1:
                blocks.append([])
            blocks[-1].append((number, "\t".join(cells)))
    return blocks


def _below_header(path: Path, blocks: list[Block]) -> list[Block]:
    top = [(number, line.split("\t")) for block in blocks[: delimited.MAX_TITLE_ROWS] for number, line in block]
    index = delimited.find_header(path, top, lambda keys: keys[0] in _WORD_NAMES and keys[1:2] in _TAG_NAMES)
    if index is None:
        return blocks
    return [kept for block in blocks if (kept := [entry for entry in block if entry[0] > top[index][0]])]
