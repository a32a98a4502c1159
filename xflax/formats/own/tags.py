"""Tagged sentences: CoNLL's word per line, CoNLL-U, or a table with a sentence in each row."""

import ast
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.config import Columns
from xflax.errors import UserError, excerpt
from xflax.formats import delimited
from xflax.formats.conllu import read_conllu
from xflax.formats.delimited import SEPARATORS, Row
from xflax.formats.examples import TaggedSentence
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    clean_label,
    composed,
    filled_texts,
    given_names,
    ids_of,
    label_column,
    need_column,
)
from xflax.formats.table import Table, find_names, is_json, table_of_records, table_of_rows
from xflax.formats.text import read_lines, read_records, suffix_of
from xflax.progress import log

_WORD_NAMES = ("tokens", "words", "token", "word", "form", "text", "sentence")
_TAG_NAMES = ("tags", "tag", "labels", "label", "ner_tags", "ner", "pos_tags", "upos", "pos")
_SENTENCE_NAMES = ("sentence_id", "sent_id", "sentence_idx", "sentence")
_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NO_WORD = re.compile(r'"?-DOCSTART-|"?# ?[\w. -]+ = |# newdoc|# newpar')


def read_sentences_with_tags(
    path: Path, language: str, columns: Columns, *, labels: Labels = "optional"
) -> list[TaggedSentence]:
    if is_json(path):
        table = table_of_records(path, read_records(path))
    else:
        lines = ["" if _NO_WORD.match(line) else line for line in read_lines(path)]
        if suffix_of(path) == ".conllu" or _are_conllu(lines):
            return _read_conllu(path, language, columns, labels)
        table = _table_of_lines(path, lines, columns)
    if not table.rows:
        raise UserError(f"{path}: holds no examples.")
    if not table.names:
        columns = _without_header(table, columns)
    breaks = None if is_json(path) else _sentence_column(table, columns)
    word = need_column(table, columns, "text", _WORD_NAMES, [breaks])
    tag = label_column(table, columns, _TAG_NAMES, [word], labels)
    # Tags hold no spaces, unless a row is a whole sentence.
    has_sentences = is_json(path) or (
        table.names and any(len(text.split()) > 1 for text in table.texts(word if tag is None else tag)[:100])
    )
    if has_sentences and breaks is None:
        return _sentence_per_row(table, language, columns, word, tag)
    return _word_per_row(table, language, word, tag, breaks)


def _are_conllu(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "").split("\t")
    return len(first) == len(_CONLLU_COLUMNS) and bool(re.fullmatch(r"1(-\d+)?", first[0]))


def _read_conllu(path: Path, language: str, columns: Columns, labels: Labels) -> list[TaggedSentence]:
    column = Table(path, list(_CONLLU_COLUMNS), []).find("upos" if columns.label is None else columns.label)
    if column is None:
        raise UserError(f"{path}: Columns.label is {columns.label!r}; CoNLL-U has {', '.join(_CONLLU_COLUMNS)}.")
    sentences = read_conllu([path], language, None, column)
    if not sentences:
        raise UserError(f"{path}: holds no examples.")
    if labels == "ignored" or all(tag == "_" for sentence in sentences for tag in sentence.label or ()):
        return [replace(sentence, label=None) for sentence in sentences]
    return sentences


def _table_of_lines(path: Path, lines: list[str], columns: Columns) -> Table:
    """No cell goes on over lines here, since a word may well be a quote."""
    given = columns.separator or delimited.declared_separator(lines)
    known = (*_WORD_NAMES, *_TAG_NAMES, *_SENTENCE_NAMES, *given_names(columns))
    # One usual name, such as "text", may just as well be a word.
    found = (
        None if columns.header is False else find_names(path, lines, known, [given] if given else SEPARATORS, least=2)
    )
    separator = found[0] if found else given or _guess_separator(lines)
    if separator == " " and not found and columns.header is not False:
        found = find_names(path, lines[:1], known, [separator], least=2)
    if separator == " ":
        rows = [(number, re.findall(r"[^ \t]+", line)) for number, line in enumerate(lines, 1) if line.strip(" \t")]
    elif separator == "\t":
        rows = delimited.without_quoting(delimited.literal_rows(lines, separator))
    else:
        rows = [(n, delimited.split_line(lines[n - 1], separator)) for n, _ in delimited.literal_rows(lines, separator)]
    width = delimited.usual_width(rows)
    rows = [row for row in rows if any(cell.strip() for cell in row[1]) and not _is_comment(row, width)]
    return table_of_rows(path, rows, has_header=bool(found or columns.header))


def _is_comment(row: Row, width: int) -> bool:
    return len(row[1]) != width and row[1][0].startswith("#") and (row[1][0] == "#" or " " in row[1][0])


def _guess_separator(lines: list[str]) -> str:
    filled = [line.strip(" ") for line in lines[:2000] if line.strip()]
    for separator in (*SEPARATORS, " "):
        if sum(separator in line for line in filled) > len(filled) * (0.5 if separator in "\t " else 0.75):
            return separator
    return "\t"


def _without_header(table: Table, columns: Columns) -> Columns:
    """The word comes first, unless that column numbers the words, and the tag last."""
    is_numbered = table.width > 2 and all(text.strip().isdecimal() for text in table.texts(0))
    word = columns.text or (2 if is_numbered else 1)
    tag = columns.label or (table.width if table.width > 1 else None)
    if table.width > 2:
        log.info(f"{table.path.name}: no header; reading text from column {word}, label from column {tag}.")
    return replace(columns, text=word, label=tag)


def _sentence_column(table: Table, columns: Columns) -> int | None:
    """A column that says which sentence a word is in."""
    if columns.id is not None:
        return need_column(table, columns, "id", ())
    if all(table.find(name) is None for name in ("word", "token", "words", "tokens", "form")):
        return None
    found = next((column for name in _SENTENCE_NAMES if (column := table.find(name)) is not None), None)
    ids = [] if found is None else [text for text in table.texts(found) if text.strip()]
    return found if len(set(ids)) < len(table.rows) else None


def _word_per_row(table: Table, language: str, word: int, tag: int | None, breaks: int | None) -> list[TaggedSentence]:
    words = filled_texts(table, word)
    tags = [] if tag is None else [clean_label(text) for text in table.texts(tag)]
    has_tags = tag is not None and all_or_none(table, tag, tags)
    starts, last_line, last_id = [], -1, ""
    for index, (place, values) in enumerate(table.rows):
        line, own_id = int(place.removeprefix("line ")), "" if breaks is None else values[breaks].strip()
        if not index or (line != last_line + 1 if breaks is None else own_id not in ("", last_id)):
            starts.append(index)
        last_line, last_id = line, own_id or last_id
    if len(starts) == 1 and len(words) > 500:
        log.warning(f"{table.path}: all {len(words)} words are one sentence. An empty line should end each.")
    return [
        TaggedSentence(str(number), language, tuple(words[start:end]), tuple(tags[start:end]) if has_tags else None)
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(words)], strict=True))
    ]


def _sentence_per_row(
    table: Table, language: str, columns: Columns, word: int, tag: int | None
) -> list[TaggedSentence]:
    words = [_items(table, place, word, values[word]) for place, values in table.rows]
    tags = [] if tag is None else [_items(table, place, tag, values[tag]) for place, values in table.rows]
    has_tags = tag is not None and all_or_none(table, tag, tags)
    sentences = []
    for index, (key, (place, _)) in enumerate(zip(ids_of(table, columns), table.rows, strict=True)):
        if not words[index]:
            raise table.error(place, f"{table.title(word)} holds no words.")
        label = tuple(map(clean_label, tags[index])) if has_tags else None
        if label is not None and (len(label) != len(words[index]) or not all(label)):
            raise table.error(place, f"has {len(words[index])} words, but {sum(map(bool, label))} tags.")
        sentences.append(TaggedSentence(key, language, words[index], label))
    return sentences


def _items(table: Table, place: str, column: int, value: Any) -> tuple[str, ...]:
    """From a list, a list as a data frame prints it, or text with spaces between the items."""
    if isinstance(value, str) and re.fullmatch(r"""\s*\[(['"\d].*)?\]\s*""", value):
        try:
            value = ast.literal_eval(value.strip())
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise table.error(place, f"{excerpt(value)} looks like a list, but cannot be read as one.") from None
    if isinstance(value, list):
        return tuple(composed(table.as_text(place, column, item)) for item in value)
    return tuple(composed(table.as_text(place, column, value)).split())
