"""The lines of a file of tagged text as a table: its separator, header and comments."""

import re
from pathlib import Path

from xflax.config import Columns
from xflax.formats import delimited
from xflax.formats.delimited import SEPARATORS, Row, name_key
from xflax.formats.own.columns import given_names
from xflax.formats.table import (
    NO_SEPARATOR,
    Sheet,
    find_names,
    table_of_rows,
)
from xflax.formats.tagged import SPAN_TAG
from xflax.formats.text import suffix_of

WORD_NAMES = ("tokens", "words", "token", "word", "form", "text", "sentence")
TAG_NAMES = ("tags", "tag", "labels", "label", "ner_tags", "ner", "pos_tags", "upos", "pos")
SENTENCE_NAMES = ("sentence_id", "sent_id", "sentence_idx", "sentence")
NAMES = (*WORD_NAMES, *TAG_NAMES, *SENTENCE_NAMES)
_HEADING = re.compile(r" *#+( |$)")
_ONE_NAME = re.compile(r"([^\t,;|]+)([\t,;|])*")


def table_of_lines(path: Path, lines: list[str], columns: Columns) -> Sheet:
    """No cell goes on over lines here, since a word may well be a quote."""
    given = columns.separator or delimited.declared_separator(lines)
    known = (*NAMES, *given_names(columns))
    # One usual name, such as "text", may just as well be a word.
    found = (
        None if columns.header is False else find_names(path, lines, known, [given] if given else SEPARATORS, least=2)
    )
    word_names = set(map(name_key, [columns.text] if isinstance(columns.text, str) else WORD_NAMES))
    may_be_named = not found and columns.header is not False
    alone = _ONE_NAME.fullmatch(lines[0]) if lines and suffix_of(path) in (".csv", ".tsv") else None
    if may_be_named and alone and name_key(alone[1]) in word_names:
        found = alone[2] or NO_SEPARATOR, 1
    separator = found[0] if found else given or _guess_separator(lines)
    if separator == " " and not found and columns.header is not False:
        found = find_names(path, lines[:1], known, [separator], least=2)
    if separator == " ":
        rows = [(number, re.findall(r"[^ \t]+", line)) for number, line in enumerate(lines, 1) if line.strip(" \t")]
    elif columns.quoted is False:
        rows = delimited.literal_rows(lines, separator)
    elif separator == "\t" and not columns.quoted:
        rows = delimited.without_quoting(delimited.literal_rows(lines, separator))
    else:
        rows = [(n, delimited.split_line(lines[n - 1], separator)) for n, _ in delimited.literal_rows(lines, separator)]
    width = delimited.usual_width(rows)
    rows = [row for row in rows if any(cell.strip() for cell in row[1]) and not _is_comment(row, width)]
    if columns.comments:
        rows = _without_headings(rows, width, header=rows[0] if rows and (found or columns.header) else None)
    is_named = may_be_named and _names_the_words(rows, word_names)
    return table_of_rows(path, rows, has_header=bool(found or columns.header or is_named))


def _names_the_words(rows: list[Row], word_names: set[str]) -> bool:
    """Whether the first row is a header with one usual name. As a word and its tag, the tag would recur."""
    if len(rows) < 2 or len(first := rows[0][1]) < 2 or word_names.isdisjoint(map(name_key, first)):
        return False
    return not any(map(SPAN_TAG.match, first)) and all(cells[-1] != first[-1] for _, cells in rows[1:])


def _is_comment(row: Row, width: int) -> bool:
    return len(row[1]) != width and row[1][0].startswith("#") and (row[1][0] == "#" or " " in row[1][0])


def _without_headings(rows: list[Row], width: int, header: Row | None) -> list[Row]:
    """Takes out the comments above sentences, such as GermEval's and KLUE's. A word may be # or #sunday too."""
    headings, others, sentences, is_above, last_line = [], [], 0, True, -1
    for row in rows:
        is_above, last_line = is_above or row[0] > last_line + 1, row[0]
        if row is header:
            continue
        if is_above and _HEADING.match(row[1][0]):
            headings.append(row)
        else:
            others.append(row[1])
            sentences, is_above = sentences + is_above, False
    # With a sentence in each row, one may well begin with #.
    if not headings or sum(len(cells[0].split()) > 1 or len(cells[-1].split()) > 1 for cells in others) * 2 >= len(
        others
    ):
        return rows
    are_numbered = width > 2 and all(cells[0].strip().isdecimal() for cells in others)
    tags = {cells[-1].strip() for cells in others} if width > 1 else set()
    untagged = [(number, cells) for number, cells in headings if cells[-1].strip() not in tags - {""}]
    # One # with a tag that no other word has is a word. Most sentences do not begin so, each with another tag.
    is_habit = len({cells[-1] for _, cells in untagged}) > max(sentences / 2, 1)
    comments = {
        number
        for number, cells in (headings if are_numbered else untagged)
        if are_numbered or is_habit or len(cells) != width or any(len(cell.split()) > 1 for cell in cells)
    }
    return [row for row in rows if row[0] not in comments]


def _guess_separator(lines: list[str]) -> str:
    filled = [line.strip(" ") for line in lines[:2000] if line.strip()]
    for separator in (*SEPARATORS, " "):
        if sum(separator in line for line in filled) > len(filled) * (0.5 if separator in "\t " else 0.75):
            return separator
    return "\t"
