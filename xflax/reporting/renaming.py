"""The user's own names for tasks, in tables."""

import re
from collections.abc import Mapping
from dataclasses import replace

from xflax.reporting.tables import PARTIAL, Table

_IN_TITLE = re.compile(r"(?:^|(?<=: ))[^\s,:]+(?=$|[,:]| \()")
_IN_NOTE = re.compile(rf"(?:^|(?<=[;:,{PARTIAL}] ))[^\s,:]+(?=(?:, [^\s,:]+)*: )")
_IN_HEADER = re.compile(rf"^[^\s,:{PARTIAL}]+(?=(?:{PARTIAL}| dev)?$)")


def with_task_names(table: Table, names: Mapping[str, str]) -> Table:
    """A task is renamed where it heads something, and not inside a system's name or a sentence."""
    if not names:
        return table

    def renamed(pattern: re.Pattern[str], text: str) -> str:
        return pattern.sub(lambda found: names.get(found[0], found[0]), text)

    rows = [[names.get(str(row[0]), row[0]), *row[1:]] if table.header[0] == "task" else row for row in table.rows]
    header = [table.header[0], *(renamed(_IN_HEADER, name) for name in table.header[1:])]
    notes = [renamed(_IN_NOTE, note) for note in table.notes]
    return replace(table, title=renamed(_IN_TITLE, table.title), header=header, rows=rows, notes=notes)
