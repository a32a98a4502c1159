"""Files of predictions or gold labels, which a script or a spreadsheet may have written."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from xflax.errors import UserError, excerpt
from xflax.formats.delimited import name_key, read_cells, unquoted
from xflax.formats.tagged import are_span_tags, read_blocks, with_tabs
from xflax.formats.text import read_lines
from xflax.progress import log

# In a file of predictions, stands for an answer that was no label. It is never right, and begins no span.
INVALID = "<invalid>"
# Stands for an answer that is no label and is long enough to repeat a private text, as a language model's may.
WITHHELD = "<a text>"
_MOST_BYTES_IN_A_NAME = 24
_HEADERS = ("prediction", "predictions", "predictedlabel", "goldlabel")
# A short test set may lack a label that is predicted.
_FEW = 10
_ID_PAIR = re.compile(r'"?([\w.-]+)"?(?: *[\t,;|] *| +)"?([\w.-]+)"?')


def read_labels(path: Path) -> list[str]:
    labels = read_cells(path)
    # As a class, the name would recur.
    if labels[1:] and name_key(labels[0]) in _HEADERS and labels[0] not in labels[1:]:
        log.info(f"{path}: line 1, {labels[0]!r}, is read as a header.")
        return labels[1:]
    return labels


def read_tags(path: Path) -> list[list[str]]:
    """The last column, so that word-and-tag files serve too, unless the first is the one with B-PER and O."""
    blocks = with_tabs(
        list(read_blocks(path)), lambda tag: bool(re.fullmatch(r"O|[BIESLUM]-\w+|\w+-[BIES]|[A-Z]{3,5}|\d+", tag))
    )
    sample = [line.strip().split("\t") for block in blocks[:1000] for _, line in block]
    column = 0 if are_span_tags([row[0] for row in sample]) and not are_span_tags([row[-1] for row in sample]) else -1
    tags = [[line.strip().split("\t")[column].strip() or line for _, line in block] for block in blocks]
    if all(unquoted(tag) not in (tag, "") for sentence in tags for tag in sentence):
        return [list(map(unquoted, sentence)) for sentence in tags]
    return tags


def read_id_pairs(path: Path) -> list[str]:
    """Each as two ids and a tab. As in the official scorer, any other line is a wrong pair, even a blank one."""
    lines = [line.strip() for line in read_lines(path, keep_closing_blanks=True)]
    pairs = [_ID_PAIR.fullmatch(line.rstrip(",;")) for line in lines]
    # Among lines with tabs, the official scorer counts one with spaces as wrong.
    is_rewritten = all("\t" not in line or line.startswith('"') for line in lines)
    read = [
        "\t".join(pair.groups()) if pair and is_rewritten else line for pair, line in zip(pairs, lines, strict=True)
    ]
    if odd := [number for number, line in enumerate(read, 1) if not re.fullmatch(r"\S+\t\S+", line)]:
        log.warning(f"{path}: {len(odd)} lines, first line {odd[0]}, are not two ids and a tab, and match nothing.")
    return read


def check_sides(path: Path, predicted: Sequence[str], gold: Sequence[str]) -> None:
    swapped = {"\t".join(pair.split("\t")[::-1]) for pair in predicted}
    if set(gold).isdisjoint(predicted) and swapped.intersection(gold):
        raise UserError(f"{path}: its columns are swapped. Each line is a foreign id, a tab and an English id.")


def why_miscounted(predictions: Sequence[str], gold: Sequence[str]) -> str:
    """A sentence on the likely cause, where a file has too many lines."""
    if len(predictions) > len(gold) and "" in predictions:
        return f" Line {list(predictions).index('') + 1} is blank."
    if len(predictions) > len(gold) and predictions[0] not in gold:
        return f" Is line 1, {excerpt(predictions[0])}, a header? The file should have none."
    return ""


def check_spelling(path: Path, predicted: Sequence[str], gold: Sequence[str], *, warns: bool = True) -> None:
    """Labels are compared exactly, so one in other case, in quotes or beside an id is an error that may go unseen."""
    known = {*gold, INVALID}
    by_key = {_folded(label): label for label in known}
    near = {
        label: by_key[key]
        for label, times in Counter(predicted).items()
        if label not in known
        for key in map(_folded, [*(re.split(r"[\t,;|]", label) if times == 1 else ()), label])
        if key and key in by_key
    }
    if not (count := sum(label in near for label in predicted)):
        strangers = [label for label in predicted if label not in known]
        if warns and len(strangers) > max(len(predicted) / 2, _FEW):
            example = excerpt(strangers[0])
            log.warning(f"{path}: {len(strangers)} predictions, such as {example}, occur nowhere among the labels.")
        return
    found, meant = next(iter(near.items()))
    message = (
        f"{path}: {count} of {len(predicted)} predictions are spelt unlike the labels: {excerpt(found)} for {meant!r}."
    )
    if count > len(predicted) / 2:
        raise UserError(
            f"{message} Write each as its bare label, alone on its line, or under a header such as id,prediction."
        )
    if warns:
        log.warning(f"{message} They count as errors.")


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().strip(" \"'").removesuffix(".0").removesuffix(".")


def shareable(answer: Any, labels: Collection[str]) -> Any:
    """A label, or a list of them, for a page that quotes no test text."""
    if isinstance(answer, list | tuple):
        return [shareable(part, labels) for part in answer]
    is_text = isinstance(answer, str) and answer not in labels and len(answer.encode()) > _MOST_BYTES_IN_A_NAME
    return WITHHELD if is_text else answer
