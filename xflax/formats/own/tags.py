"""Tagged sentences: CoNLL's word per line, CoNLL-U, or a table with a sentence in each row."""

import re
from dataclasses import replace
from pathlib import Path

from xflax.config import Columns
from xflax.errors import UserError
from xflax.formats.conllu import read_conllu
from xflax.formats.delimited import SEPARATORS
from xflax.formats.examples import TaggedSentence
from xflax.formats.own.columns import (
    Labels,
    Reading,
    all_or_none,
    as_reading,
    clean_label,
    filled_texts,
    ids_of,
    label_column,
    need_column,
    noter,
    only_labelled,
    open_table,
    text_cleaner,
)
from xflax.formats.own.lists import has_several, is_list, items_of
from xflax.formats.own.tag_lines import NAMES, SENTENCE_NAMES, TAG_NAMES, WORD_NAMES, table_of_lines
from xflax.formats.parquet import is_parquet
from xflax.formats.table import Sheet, find_header_line, is_json, starts_as_json
from xflax.formats.tagged import are_span_tags
from xflax.formats.text import read_lines, suffix_of
from xflax.progress import log

_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NO_WORD = re.compile(r'"?-DOCSTART-|"?# ?[\w. -]+ = |# newdoc|# newpar|# id \S')
_GOES_ON = ("I-", "M-", "E-", "L-")
# With this many rows, it is no chance that a column repeats itself.
_ENOUGH_ROWS = 20
_LIST_CELL = re.compile(r"""(^|[\t,;|])"?\[['"]""")


def read_sentences_with_tags(
    path: Path, language: str, columns: Columns, *, labels: Labels = "optional"
) -> list[TaggedSentence]:
    reading = as_reading(columns)
    has_lines = reading.sheet is None and not _has_records(path)
    lines = read_lines(path, encoding=reading.data.encoding) if has_lines else []
    uncommented = ["" if _NO_WORD.match(line) else line for line in lines]
    if has_lines and (suffix_of(path) == ".conllu" or _are_conllu(uncommented)):
        return _read_conllu(path, language, reading, labels)
    has_lines = has_lines and not starts_as_json("\n".join(lines[:3]))
    if not has_lines or _are_lists(lines):
        table = open_table(path, columns, NAMES)
    else:
        table = table_of_lines(path, uncommented, columns)
    if not table.rows:
        raise UserError(f"{path}: holds no examples.")
    chosen = columns if table.names else _without_header(table, columns, labels)
    breaks = _sentence_column(table, chosen)
    word = need_column(table, chosen, "text", WORD_NAMES, [breaks])
    tag = label_column(table, chosen, TAG_NAMES, [word], labels)
    if _has_sentences(table, word, tag, breaks):
        if any(map(_NO_WORD.match, lines)) and has_lines and not _are_lists(lines):
            table = table_of_lines(path, lines, columns)  # A sentence may begin as a comment does: #Monday = bad.
        sentences = _sentence_per_row(table, language, chosen, word, tag)
    else:
        if reading.sheet:
            table = replace(table, rows=[row for row in table.rows if row[1][word] != "-DOCSTART-"])
        sentences = _word_per_row(table, language, chosen, word, tag, breaks)
    if tag in table.named:
        sentences = only_labelled(sentences, noter(path, language, columns))
    if len(sentences) > _ENOUGH_ROWS and all(len(sentence.words) == 1 for sentence in sentences):
        doubt = f"{path}: each of the {len(sentences)} sentences is one word"
        if inner := [tag for sentence in sentences for tag in sentence.label or () if tag.startswith(_GOES_ON)]:
            raise UserError(
                f"{doubt}, yet {inner[0]} goes on with a span. Put an empty line only after a sentence, or set "
                "Columns.id to the column that numbers the sentences."
            )
        log.warning(f"{doubt}. Check what divides them.")
    return sentences


def _has_records(path: Path) -> bool:
    return is_json(path) or is_parquet(path)


def _are_lists(lines: list[str]) -> bool:
    """Whether the first example holds a list of words, which may go on over lines."""
    header = find_header_line(lines, NAMES, SEPARATORS, least=2)
    return header is not None and any(map(_LIST_CELL.search, lines[header[0] : header[0] + 1]))


def _has_sentences(table: Sheet, word: int, tag: int | None, breaks: int | None) -> bool:
    """Whether each row is a whole sentence. One word may hold spaces too, as in Vietnamese."""
    rows = [values for _, values in table.rows]
    for column in (word, tag):
        if column is not None and sum(has_several(row[column]) or is_list(row[column]) for row in rows) > len(rows) / 2:
            return True
    if _has_records(table.path):
        return breaks is None
    if tag is not None:
        return any(has_several(row[word]) and has_several(row[tag]) for row in rows)
    return any(has_several(row[word]) for row in rows) and len(_sentence_starts(table, breaks)) in (1, len(rows))


def _follows(table: Sheet, row: int) -> bool:
    """Whether it is on the next line of the same shard. A place is such as "shard b.tsv, line 7"."""
    (file, _, line), (last_file, _, last_line) = (table.rows[index][0].rpartition(" ") for index in (row, row - 1))
    return file == last_file and int(line) <= int(last_line) + 1


def _are_conllu(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip() and not line.startswith("#")), "").split("\t")
    return len(first) == len(_CONLLU_COLUMNS) and bool(re.fullmatch(r"1(-\d+)?", first[0]))


def _read_conllu(path: Path, language: str, columns: Reading, labels: Labels) -> list[TaggedSentence]:
    column = Sheet(path, list(_CONLLU_COLUMNS), []).find("upos" if columns.label is None else columns.label)
    if column is None:
        raise UserError(f"{path}: Columns.label is {columns.label!r}; CoNLL-U has {', '.join(_CONLLU_COLUMNS)}.")
    sentences = read_conllu(
        [path], language, None, column, encoding=columns.data.encoding, note=noter(path, language, columns)
    )
    if not sentences:
        raise UserError(f"{path}: holds no examples.")
    if labels == "ignored" or all(tag == "_" for sentence in sentences for tag in sentence.label or ()):
        return [replace(sentence, label=None) for sentence in sentences]
    return sentences


def _without_header(table: Sheet, columns: Columns, labels: Labels) -> Columns:
    """The word comes first, unless that column holds numbers or tags, and the tag last."""
    is_numbered = table.width > 2 and all(text.strip().isdecimal() for text in table.texts(0))
    spans = [number for number in range(1, table.width + 1) if are_span_tags(table.texts(number - 1))]
    word = columns.text or (2 if is_numbered else 1)
    tag = columns.label or (table.width if table.width > 1 else None)
    if table.width == 2 and (columns.label == 1 or (columns.label is None and (columns.text or spans) in (2, [1]))):
        word, tag = columns.text or 2, 1
    elif table.width == 2 and columns.text is None and columns.label is None and not spans:
        _check_words_come_first(table)
    elif table.width > 2 and columns.text is None and spans == [1]:
        raise UserError(
            f"{table.path}: the word usually comes first, but column 1 holds tags such as B-PER and O. "
            f"{table.describe()} Give the numbers of the words' and tags' columns as Columns.text and Columns.label."
        )
    elif table.width > 2 and columns.label is None and labels != "ignored" and spans and tag not in spans:
        raise UserError(
            f"{table.path}: the tag usually comes last, but column {spans[0]} holds tags such as B-PER and O. "
            f"{table.describe()} Choose with --set Columns.label={spans[0]} or {tag}."
        )
    elif columns.label is None and labels != "ignored" and (outer := _outer_level(table, spans)):
        raise UserError(
            f"{table.path}: the tag usually comes last, but columns {outer} and {tag} hold the same kinds of span, as "
            f"two levels of nested names do. {table.describe()} Choose with --set Columns.label={outer} or {tag}."
        )
    if is_numbered and columns.id is None:
        numbers, starts = table.texts(0), set(_sentence_starts(table, None))
        if (
            sum(row not in starts and numbers[row] == numbers[row - 1] for row in range(len(numbers)))
            > len(numbers) / 2
        ):
            columns = replace(columns, id=1)
    if table.width > 2 or tag == 1:
        log.info(f"{table.path.name}: no header; reading text from column {word}, label from column {tag}.")
    return replace(columns, text=word, label=tag)


def _outer_level(table: Sheet, spans: list[int]) -> int | None:
    """An earlier column that has all the last one's tags, which chunks beside names have not."""
    if len(spans) < 2:
        return None
    kinds = {number: {tag.strip().partition("-")[2] for tag in table.texts(number - 1)} for number in spans}
    return next((number for number in spans[:-1] if kinds[number] >= kinds[spans[-1]] - {""} != set()), None)


def _check_words_come_first(table: Sheet) -> None:
    first, last = (len({item for text in table.texts(column) for item in text.split()}) for column in range(2))
    if len(table.rows) > _ENOUGH_ROWS and last > 1.5 * first:
        raise UserError(
            f"{table.path}: the tag usually comes last, but column 2 has {last} different values and column 1 only "
            f"{first}. {table.describe()} Choose the tags' column with --set Columns.label=1 or 2."
        )


def _sentence_column(table: Sheet, columns: Columns) -> int | None:
    """A column that says which sentence a word is in."""
    if columns.id is not None:
        return need_column(table, columns, "id", ())
    has_words = any(table.find(name) is not None for name in ("word", "token", "words", "tokens", "form"))
    # With no other, the column "sentence" holds the words.
    names = [name for name in SENTENCE_NAMES if has_words or name != "sentence"]
    found = next((column for name in names if (column := table.find(name)) is not None), None)
    ids = [] if found is None else [str(row[found]) for _, row in table.rows if row[found] not in (None, "")]
    return found if len(set(ids)) < len(table.rows) else None


def _word_per_row(
    table: Sheet, language: str, columns: Columns, word: int, tag: int | None, breaks: int | None
) -> list[TaggedSentence]:
    words = filled_texts(table, word, text_cleaner(columns))
    tags = [] if tag is None else [clean_label(text) for text in table.texts(tag)]
    has_tags = tag is not None and all_or_none(table, tag, tags)
    starts = _sentence_starts(table, breaks)
    if len(starts) == 1 and len(words) > 500:
        log.warning(f"{table.path}: all {len(words)} words are one sentence. An empty line should end each.")
    return [
        TaggedSentence(str(number), language, tuple(words[start:end]), tuple(tags[start:end]) if has_tags else None)
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(words)], strict=True))
    ]


def _sentence_starts(table: Sheet, breaks: int | None) -> list[int]:
    if breaks is None:
        return [row for row in range(len(table.rows)) if not row or not _follows(table, row)]
    starts, last_id = [], ""
    for row, own_id in enumerate(map(str.strip, table.texts(breaks))):
        if not row or own_id not in ("", last_id):
            starts.append(row)
        last_id = own_id or last_id
    return starts


def _sentence_per_row(
    table: Sheet, language: str, columns: Columns, word: int, tag: int | None
) -> list[TaggedSentence]:
    clean = text_cleaner(columns)
    words = [items_of(table, place, word, values[word], clean) for place, values in table.rows]
    tags = [] if tag is None else [items_of(table, place, tag, values[tag], str.strip) for place, values in table.rows]
    has_tags = tag is not None and (tag in table.named or all_or_none(table, tag, tags))
    sentences = []
    for index, (key, (place, _)) in enumerate(zip(ids_of(table, columns), table.rows, strict=True)):
        if not words[index]:
            raise table.error(place, f"{table.title(word)} holds no words.")
        is_tagged = has_tags and (tag not in table.named or any(tags[index]))
        label = tuple(map(clean_label, tags[index])) if is_tagged else None
        if label is not None and (len(label) != len(words[index]) or not all(label)):
            raise table.error(place, f"has {len(words[index])} words, but {sum(map(bool, label))} tags.")
        sentences.append(TaggedSentence(key, language, words[index], label))
    return sentences
