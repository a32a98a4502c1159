"""What a table's other columns show: that it is another language's, or that the wrong column would be scored."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from xflax.benchmarks.custom.paths import is_surely_language
from xflax.errors import UserError
from xflax.experiment.outputs.gold import Items
from xflax.experiment.outputs.kinds import Labels
from xflax.experiment.outputs.matching import some
from xflax.formats.answer_table import Row, Rows
from xflax.formats.own.columns import clean_label
from xflax.languages import only_spelling


def check_language_column(path: Path, rows: Sequence[Row], language: str, known: Sequence[str]) -> None:
    """`language` is what the file's name says."""

    def is_another(name: str) -> bool:
        code = name if name in known else only_spelling(name, known)
        return code != language if code else is_surely_language(name) and not only_spelling(name, [language])

    if odd := list(filter(is_another, dict.fromkeys(row.language for row in rows if row.language))):
        raise UserError(
            f"{path}: its name says {language}, but its language column has {some(odd)}. Rename the file, or the "
            "column if that is not the test items' language."
        )


def check_texts(
    path: Path, rows: Sequence[Row], items: Items, others: Iterable[tuple[str, Items]], note: Callable[[str], None]
) -> None:
    """`others` has the other languages' items, and is read only if the texts are not these items'."""
    texts = [row.text for row in rows if row.text]
    if not texts or not items.inputs or _are_inputs(texts, items):
        return
    if code := next((code for code, other in others if _are_inputs(texts, other)), None):
        raise UserError(f"{path}: its texts are those of the {code} test set. Give it as that language's file.")
    count = sum(text not in items.inputs for text in texts)
    note(f"{count} of its {len(texts)} texts are no test item's, so it may be of another test set")


def check_rivals(path: Path, table: Rows, items: Items) -> None:
    """Beside the gold labels, a column called `text` or `hypothesis` may hold the predictions."""
    for title, cells in table.rivals.items():
        if (texts := list(filter(None, cells))) and not _are_inputs(texts, items):
            raise UserError(
                f"{path}: {table.guessed} and {title} could each hold the predictions, since {title} is not known to "
                "hold the test items' texts. Choose with --column NAME."
            )


def check_gold_column(kind: Labels, rows: Sequence[Row | None], golds: Sequence[str]) -> None:
    """Where a file has the labels too, they show whether its rows were matched to the right items."""
    given = [(row, gold) for row, gold in zip(rows, golds, strict=True) if row and row.gold not in (None, "")]
    pairs = [(row, kind.respelt(clean_label(str(row.gold))), gold) for row, gold in given]
    if all(label in kind.known for _, label, _ in pairs) and (odd := [one for one in pairs if one[1] != one[2]]):
        row, label, gold = odd[0]
        raise UserError(
            f"{kind.path}, {row.place}: gives the gold label {label!r}, but that item's is {gold!r}, and {len(odd)} "
            "rows differ so. Its ids or its order are not the test set's. If that column is no gold, rename it."
        )


def _are_inputs(texts: Sequence[str], items: Items) -> bool:
    return sum(text in items.inputs for text in texts) > len(texts) / 2
