"""Which row of a file answers which test item."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xflax.errors import UserError, excerpt
from xflax.experiment.outputs.gold import Items
from xflax.formats.answer_table import Row

WAY_OUT = "--malformed wrong"
_NAMED = 5


def some(names: Sequence[str]) -> str:
    return ", ".join(excerpt(name, 30) for name in names[:_NAMED]) + ", …" * (len(names) > _NAMED)


@dataclass(frozen=True)
class Matcher:
    path: Path
    count: int
    items: Items
    is_lenient: bool
    note: Callable[[str], None]

    def match(self, rows: Sequence[Row]) -> list[Row | None]:
        """For each item its row. Only if lenient may one have none."""
        if all(row.id is None for row in rows):
            return self._in_order(rows)
        ids = self._ids_for(rows)
        if len(set(ids)) < len(ids):
            return self._in_order(rows)
        by_id, known = defaultdict(list), set(ids)
        for row in rows:
            by_id[row.id or ""].append(row)
        missing = [key for key in ids if key not in by_id]
        unknown = [key for key in by_id if key not in known]
        repeated = [key for key in ids if len(by_id.get(key, ())) > 1]
        found = [by_id.get(key, []) for key in ids]
        matched = [own[0] if own and all(row.answer == own[0].answer for row in own) else None for own in found]
        is_confirmed = self._check_texts(matched)
        faults = []
        if missing:
            faults.append((f"{len(missing)} of {len(ids)} items have no row ({some(missing)})", "count as wrong"))
        if repeated:
            cause = f"{len(repeated)} ids occur more than once ({some(repeated)}; {by_id[repeated[0]][1].place})"
            faults.append((cause, "count as wrong where their answers differ"))
        if unknown:
            cause = f"{len(unknown)} ids are no test item's ({some(unknown)}; {by_id[unknown[0]][0].place})"
            faults.append((cause, "are left out"))
        # Shifted ids would give a plausible score.
        may_be_shifted = not is_confirmed and _may_be_shifted(ids, missing, unknown)
        if faults and (may_be_shifted or not self.is_lenient):
            if may_be_shifted:
                remedy = self._on_numbering(ids)
            else:
                remedy = f"{WAY_OUT} counts such items as wrong, and leaves out unknown ids."
            raise UserError(f"{self.path}: {'; '.join(cause for cause, _ in faults)}. {remedy}")
        for cause, effect in faults:
            self.note(f"{cause}, and {effect}")
        return matched

    def _ids_for(self, rows: Sequence[Row]) -> list[str]:
        """The items' own, or their positions where the file numbers them so."""
        own, given = self.items.ids, [row.id for row in rows]
        from_0, from_1 = ([str(start + index) for index in range(self.count)] for start in (0, 1))
        if given == own or (set(given) == set(own) and len(set(own)) == len(own)):
            return own
        for numbers in (from_0, from_1):
            if len(given) == self.count and set(given) == set(numbers):
                by_id = {row.id: row for row in rows}
                if own in ([], from_0) or self._check_texts([by_id[number] for number in numbers]):
                    self.note(f"its ids are read as the items' positions, from {numbers[0]}")
                    return numbers
        if len(set(own)) < len(own):
            raise UserError(
                f"{self.path}: several test items have one id, so ids cannot tell them apart. Give a row for each, "
                "in the test set's order."
            )
        if not own:
            self.note("its ids are read as the items' positions, from 0")
        return own or from_0

    def _in_order(self, rows: Sequence[Row]) -> list[Row | None]:
        if len(rows) != self.count:
            raise UserError(
                f"{self.path}: has {len(rows)} answers, but there are {self.count} test items. With no ids, it needs "
                "one for each, in order. Give a table with the columns id and prediction, or name its --id-column."
            )
        self._check_texts(rows)
        return list(rows)

    def _check_texts(self, rows: Sequence[Row | None]) -> bool:
        """Refuses a row that has another item's text. True if most rows have their own item's."""
        texts = self.items.texts
        pairs = [(row, text) for row, text in zip(rows, texts, strict=False) if row and row.text and text]
        others = set(texts)
        if astray := [row for row, text in pairs if row.text != text and row.text in others]:
            raise UserError(
                f"{self.path}, {astray[0].place}: holds the text of another test item, as {len(astray)} rows do in "
                "all. Give each row the id that its item has in the test set."
            )
        return sum(row.text == text for row, text in pairs) > sum(row is not None for row in rows) / 2

    def _on_numbering(self, ids: Sequence[str]) -> str:
        if self.items.ids:
            start = f"The test set's ids are such as {some(ids[:3])}."
        else:
            start = "These labels have no ids, so items are numbered from 0; --data in place of --labels gives theirs."
        return f"{start} If yours are meant so, give each missing item a row with no prediction, and add {WAY_OUT}."


def _may_be_shifted(ids: Sequence[str], missing: Sequence[str], unknown: Sequence[str]) -> bool:
    if unknown and len(missing) > len(ids) / 2:
        return True
    if not all(key.isdecimal() for key in ids):
        return False
    lowest, highest = (pick(ids, key=int) for pick in (min, max))
    return lowest in missing or (
        highest in missing and any(key.isdecimal() and int(key) < int(lowest) for key in unknown)
    )
