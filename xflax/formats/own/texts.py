"""Tables of texts: with a class, with code or a text to write, or with a translation."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from xflax.config import Columns
from xflax.errors import UserError, excerpt
from xflax.formats.examples import Bitext, TextExample
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    as_reading,
    clean_label,
    filled_texts,
    ids_of,
    label_column,
    need_column,
    no_column,
    noter,
    only_labelled,
    open_table,
    text_cleaner,
)
from xflax.formats.own.lists import is_list, items_of
from xflax.formats.table import Sheet, table_of_records
from xflax.formats.text import suffix_of
from xflax.progress import log

TEXT_NAMES = (
    "text", "sentence", "review", "tweet", "comment", "content", "document", "utterance", "message", "body", "query",
    "question", "input", "review_body", "utt",
)  # fmt: skip
PAIR_NAMES = (
    ("premise", "hypothesis"), ("premise", "hypo"), ("sentence1", "sentence2"), ("sentence_a", "sentence_b"),
    ("text1", "text2"), ("text_a", "text_b"), ("question1", "question2"), ("text", "text_pair"), ("text", "second"),
    ("question", "sentence"), ("question", "passage"), ("query", "passage"), ("query", "document"),
)  # fmt: skip
LABEL_NAMES = ("label", "labels", "gold_label", "class", "category", "target", "sentiment", "topic", "intent")
INTENT_NAMES = ("rewritten_intent", "intent", "text", "prompt", "description", "question", "nl", "input", "source")
CODE_NAMES = ("snippet", "code", "label", "target", "output")
_INPUT_NAMES = ("source", "input", "text", "src", "document", "article", "dialogue", "prompt", "question", "sentence")
_OUTPUT_NAMES = ("target", "output", "summary", "translation", "tgt", "reference", "highlights", "answer", "label")
_FOREIGN_NAMES = ("source", "src", "text", "sentence", "foreign", "sentence1", "source_sentence")
_ENGLISH_NAMES = ("target", "tgt", "translation", "english", "en", "eng", "sentence2", "target_sentence")
_ROW_ID = re.compile(r"\s*[\w.:-]*\d[\w.:-]*\s*", re.ASCII)
_LONGEST_GUESSED_LABEL = 40

AS_CLASSES = "If each is one class as it is written, --set Data.labels_are_classes=True."
SEVERAL_LABELS = f"looks like several labels. To predict several, use configs/custom/multilabel.gin. {AS_CLASSES}"


def read_classified(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[TextExample]:
    usual = (*TEXT_NAMES, *LABEL_NAMES, *(name for pair in PAIR_NAMES for name in pair))
    table = open_table(path, columns, usual, _separator_of(path))
    if not table.names:
        columns = _without_header(table, columns)
    pair = next((pair for pair in PAIR_NAMES if None not in map(table.find, pair)), None)
    if pair and columns.text is None and columns.second is None:
        columns = replace(columns, text=pair[0], second=pair[1])
    first = need_column(table, columns, "text", TEXT_NAMES)
    second = None if columns.second is None else need_column(table, columns, "second", (), [first])
    label = label_column(table, columns, LABEL_NAMES, [first, second], labels)
    _say_choice(table, text=first, second=second, label=label)
    classes = [] if label is None else _classes(table, label, columns)
    absent, clean = [None] * len(table.rows), text_cleaner(columns)
    fields = zip(
        ids_of(table, columns),
        filled_texts(table, first, clean),
        absent if second is None else filled_texts(table, second, clean),
        classes if label is not None and (label in table.named or all_or_none(table, label, classes)) else absent,
        strict=True,
    )
    examples = [TextExample(key, language, text, other, found) for key, text, other, found in fields]
    return only_labelled(examples, noter(path, language, columns)) if label in table.named else examples


def _classes(table: Sheet, column: int, columns: Columns) -> list[str]:
    """A list of one label, as doccano and Label Studio export it, is that label."""
    as_written = as_reading(columns).data.labels_are_classes
    # Among other classes, [1] is a name.
    are_printed = not as_written and all(is_list(row[column]) or not row[column] for _, row in table.rows)
    classes = []
    for place, values in table.rows:
        if not (isinstance(value := values[column], list) or (are_printed and value)):
            classes.append(clean_label(table.as_text(place, column, value)))
            continue
        try:
            items = items_of(table, place, column, value, clean_label)
        except UserError as error:
            raise UserError(f"{error} {AS_CLASSES if isinstance(value, str) else ''}".rstrip()) from None
        if len(items) > 1 and not as_written:
            raise table.error(place, f"{excerpt(str(value))} {SEVERAL_LABELS}")
        classes.append(", ".join(items))
    return classes


def read_intents(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[TextExample]:
    # Accents stay as they are, since the code may quote them.
    return _read_written(path, language, columns, labels, (INTENT_NAMES, CODE_NAMES), str.strip)


def read_rewritten(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[TextExample]:
    return _read_written(path, language, columns, labels, (_INPUT_NAMES, _OUTPUT_NAMES), text_cleaner(columns))


def _read_written(
    path: Path,
    language: str,
    columns: Columns,
    labels: Labels,
    names: tuple[tuple[str, ...], tuple[str, ...]],
    clean: Callable[[str], str],
) -> list[TextExample]:
    """`names` are the usual ones of the input's column, and of the output's."""
    table = open_table(path, columns, (*names[0], *names[1]), _separator_of(path))
    _need_header_or_numbers(table, columns, names[0])
    intent = need_column(table, columns, "text", names[0])
    intents = filled_texts(table, intent, clean)
    if columns.text is None and (original := table.find("intent")) is not None:
        # As in CoNaLa, whose rewritten_intent may be null.
        intents = [text or other.strip() for text, other in zip(intents, table.texts(original), strict=True)]
    code = label_column(table, columns, names[1], [intent], labels)
    _say_choice(table, text=intent, label=code)
    snippets = [] if code is None else [clean(text.replace("\r\n", "\n")) for text in table.texts(code)]
    written = snippets if code is not None and all_or_none(table, code, snippets) else [None] * len(intents)
    fields = zip(ids_of(table, columns), intents, written, strict=True)
    return [TextExample(key, language, text, label=snippet) for key, text, snippet in fields]


def read_translations(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> Bitext:
    """Each row holds a sentence and its translation, so `labels` changes nothing. Ids are row numbers from 0."""
    foreign_names: tuple[str, ...] = (language, *_FOREIGN_NAMES)
    table = open_table(path, columns, (*foreign_names, *_ENGLISH_NAMES), _separator_of(path))
    if (nested := table.find("translation")) is not None and isinstance(table.rows[0][1][nested], dict):
        table = table_of_records(path, [(place, values[nested]) for place, values in table.rows])
    if not table.names and table.width == 2 and columns.text is None and columns.second is None:
        columns = replace(columns, text=1, second=2)
    _need_header_or_numbers(table, columns, _FOREIGN_NAMES)
    if (named := table.find(language)) is not None and all(map(_ROW_ID.fullmatch, table.texts(named))):
        foreign_names = _FOREIGN_NAMES  # "id" and "no" are languages too.
    first = need_column(table, columns, "text", foreign_names)
    second = need_column(table, columns, "second", _ENGLISH_NAMES, [first])
    _say_choice(table, text=first, second=second)
    sides = [filled_texts(table, column, text_cleaner(columns)) for column in (first, second)]
    for column, side in zip((first, second), sides, strict=True):
        all_or_none(table, column, side)
    foreign, english = ({str(index): text for index, text in enumerate(side)} for side in sides)
    return Bitext(language, foreign, english, tuple((key, key) for key in foreign))


def _separator_of(path: Path) -> str | None:
    """Plain text is full of commas."""
    return "\t" if suffix_of(path) == ".txt" else None


def _need_header_or_numbers(table: Sheet, columns: Columns, usual: tuple[str, ...]) -> None:
    if table.names:
        return
    if not isinstance(columns.text, int):
        raise no_column(table, columns, "text", usual)
    if columns.header is None:
        raise UserError(
            f"{table.path}: it is not clear whether there is a header. {table.describe()} "
            "Set Columns.header to True or False."
        )


def _without_header(table: Sheet, columns: Columns) -> Columns:
    """One column of a few short values beside one or two of text can only be the label."""
    if columns.text is None and table.width == 1 and (columns.header is False or suffix_of(table.path) == ".txt"):
        return replace(columns, text=1)
    values = [[clean_label(text).casefold() for text in table.texts(column)] for column in range(table.width)]
    classes = [number for number, texts in enumerate(values, 1) if _are_classes(texts)]
    if columns.label in classes and isinstance(columns.text, int):
        return columns
    others = [number for number in range(1, table.width + 1) if number not in classes]
    are_texts = not any(all(text.isdecimal() for text in values[number - 1]) for number in others)
    if columns.text is None and columns.label is None and len(classes) == 1 and len(others) in (1, 2) and are_texts:
        return replace(columns, text=others[0], second=others[1] if others[1:] else None, label=classes[0])
    _need_header_or_numbers(table, columns, TEXT_NAMES)
    return columns


def _are_classes(texts: list[str]) -> bool:
    """The first must recur, or else it may be a column's name."""
    is_short = max(map(len, texts)) <= _LONGEST_GUESSED_LABEL
    return is_short and all(texts) and texts[0] in texts[1:] and len(set(texts)) <= (len(texts) + 1) // 2


def _say_choice(table: Sheet, **chosen: int | None) -> None:
    """Where there was a choice to make."""
    found = {role: column for role, column in chosen.items() if column is not None}
    if table.width > len(found) or (not table.names and table.width > 1):
        choice = ", ".join(f"{role} from {table.title(column)}" for role, column in found.items())
        log.info(f"{table.path.name}: {'' if table.names else 'no header; '}reading {choice}.")
