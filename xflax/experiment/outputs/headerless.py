"""Tells lines of an id and an answer from plain text, in a file with no header."""

from collections.abc import Collection, Sequence

from xflax.errors import UserError, excerpt
from xflax.experiment.outputs.kinds import Kind, Texts
from xflax.formats.answer_table import Row, Rows
from xflax.formats.delimited import SEPARATORS, split_rows
from xflax.formats.own.columns import clean_label
from xflax.formats.table import is_json, starts_as_json
from xflax.formats.text import read_text, split_lines


def read_keyed(kind: Kind, ids: Collection[str]) -> Rows | None:
    """None unless most lines begin with an id of their own and a separator."""
    path = kind.path
    if is_json(path) or starts_as_json(text := read_text(path)):
        return None
    lines = split_lines(path, text)
    filled = [line for line in lines if line.strip()]
    if not (separator := _separator(kind, filled, ids)):
        return None
    remedy = "Give the file a header, such as id,prediction, or write JSON Lines."
    if all(map(kind.may_be_whole, filled)):
        raise UserError(f"{path}: {excerpt(filled[0])} may be an id and an answer, or all answer. {remedy}")
    if separator == " ":
        rows = [(number, line.split(" ", 1)) for number, line in enumerate(lines, 1) if line.strip()]
    else:
        rows = split_rows(path, lines, separator, 2)
    if wide := [number for number, cells in rows if "".join(cells[2:]).strip()]:
        cause = "begins with an id, but has more than one cell after it, so the answer's is not known."
        raise UserError(f"{path}, line {wide[0]}: {cause} {remedy}")
    return Rows([Row(f"line {number}", "".join(cells[1:2]), clean_label(cells[0])) for number, cells in rows])


def _separator(kind: Kind, lines: Sequence[str], ids: Collection[str]) -> str | None:
    keys = {*ids, *map(str, range(len(kind.gold) + 1))}
    for separator in (*SEPARATORS, " "):
        heads = {clean_label(line.partition(separator)[0].strip('"')) for line in lines if separator in line}
        if separator == "\t" and isinstance(kind, Texts):
            # No text begins with a word and a tab, so these are ids even if the labels do not know them.
            heads = {head for head in heads if head in keys or " " not in head}
        else:
            # Texts and tags may well begin with a number and a space.
            heads = {head for head in heads & keys if separator != " " or not head.isdecimal()}
        if len(heads) > max(len(lines) / 2, 1):
            return separator
    return None
