"""Whether a file that is named like plain text is a table or tagged text, as `xflax run` would read it."""

import re
from collections.abc import Collection, Sequence

from xflax.config import Columns
from xflax.formats.delimited import SEPARATORS
from xflax.formats.own import questions, tag_lines, texts
from xflax.formats.own.columns import ID_NAMES, given_names
from xflax.formats.table import find_header_line, starts_as_json
from xflax.formats.tagged import SPAN_TAG

_TEXT_NAMES = (*texts.TEXT_NAMES, *texts.INTENT_NAMES, *tag_lines.WORD_NAMES)
_NAMES = (
    *_TEXT_NAMES, *texts.LABEL_NAMES, *(name for pair in texts.PAIR_NAMES for name in pair), *texts.CODE_NAMES,
    *questions.NAMES, *tag_lines.NAMES, *ID_NAMES,
)  # fmt: skip
_SAMPLED_LINES = 2000


def is_table(lines: Sequence[str], columns: Columns, *, width: int) -> bool:
    """Plain text has `width` texts on each line, with tabs between them."""
    filled = [line for line in lines[:_SAMPLED_LINES] if line.strip()]
    if not filled:
        return False
    given = given_names(columns)
    separators = [columns.separator] if columns.separator else SEPARATORS
    if starts_as_json("\n".join(filled[:3])) or find_header_line(filled, [*_NAMES, *given], separators, least=2):
        return True
    if filled[1:] and filled[0].strip() in (*given, "text", "sentence"):
        return True
    if columns.separator not in (None, "\t") and all(columns.separator in line for line in filled):
        return True
    tabs = [line.count("\t") for line in filled]
    is_reordered = (columns.text or columns.question, columns.second or columns.context) == (2, 1)
    return sum(count >= width or (count > 0 and is_reordered) for count in tabs) > len(tabs) / 2


def has_a_tag_on_each_line(lines: Sequence[str], tags: Collection[str]) -> bool:
    """Whether most lines are cells of one number, of which one column holds the model's `tags` or their like."""
    filled = [line for line in lines[:_SAMPLED_LINES] if line.strip() and not line.startswith("#")]
    known = set(tags)
    for separator in (" +", *map(re.escape, SEPARATORS)):
        rows = [re.split(separator, line.strip(" ")) for line in filled]
        for width in {len(cells) for cells in rows[:20]} - {1}:
            alike = [cells for cells in rows if len(cells) == width]
            for column in range(width):
                cells = (row[column].strip(' "') for row in alike)
                if sum(cell in known or bool(SPAN_TAG.match(cell)) for cell in cells) > max(len(rows) / 2, 1):
                    return True
    return False
