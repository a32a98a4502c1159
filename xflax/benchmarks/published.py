"""What the benchmarks have in common that are read from their authors' own files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from xflax.config import Experiment
from xflax.errors import UserError, excerpt
from xflax.formats.table import Sheet, read_table
from xflax.tasks.benchmark import Benchmark
from xflax.tasks.splits import Splits
from xflax.tasks.task import Task


class Published(Benchmark):
    is_public = True

    def check(self, task: Task, experiment: Experiment) -> None:
        super().check(task, experiment)
        if experiment.transfer.setting.startswith("translate-"):
            raise UserError(f"{task.name} has no translations, and so no {experiment.transfer.setting} setting.")

    def splits(self, task: Task, experiment: Experiment) -> Splits:
        """In-language training is on the languages that are asked for, unless Transfer.languages names others."""
        transfer, asked = experiment.transfer, experiment.run.languages or ()
        own = tuple(code for code in task.languages if code in asked)
        if transfer.setting == "in-language" and transfer.languages is None and own:
            experiment = replace(experiment, transfer=replace(transfer, languages=own))
        splits = super().splits(task, experiment)
        if transfer.setting == "in-language" and len(splits.train) > 1:
            splits.notes.append(f"one model is trained on {len(splits.train)} languages together, not one on each")
        return splits


def open_columns(source: Path | Sheet, names: Sequence[str], *, quoted: bool | None = None) -> tuple[Sheet, list[int]]:
    """A table that must have these columns, and where they are."""
    table = source if isinstance(source, Sheet) else read_table(source, names, quoted=quoted)
    if not table.rows:
        raise UserError(f"{table.path}: holds no examples.")
    found = {name: table.find(name) for name in names}
    if lacking := [name for name, column in found.items() if column is None]:
        raise UserError(f"{table.path}: has no {lacking[0]!r}. Expected {', '.join(names)}. {table.describe()}")
    return table, [column for column in found.values() if column is not None]


def filled(table: Sheet, column: int) -> list[str]:
    texts = [text.strip() for text in table.texts(column)]
    if "" in texts:
        raise table.error(table.rows[texts.index("")][0], f"{table.title(column)} is empty.")
    return texts


def among(table: Sheet, column: int, known: Sequence[str]) -> list[str]:
    """A column's values, as `known` spells them."""
    spellings, texts = {name.casefold(): name for name in known}, filled(table, column)
    for (place, _), text in zip(table.rows, texts, strict=True):
        if text.casefold() not in spellings:
            listed = ", ".join(known[:8]) + ", …" * (len(known) > 8)
            raise table.error(place, f"{table.title(column)} is {excerpt(text)}, and not one of {listed}.")
    return [spellings[text.casefold()] for text in texts]


def by_split(task: str, counts: Mapping[str, tuple[int, int, int]]) -> dict[tuple[str, str], dict[str, int]]:
    """A Benchmark's `counts`, from each language's for train, dev and test."""
    splits = enumerate(("train", "dev", "test"))
    return {(task, split): {code: own[place] for code, own in counts.items()} for place, split in splits}
