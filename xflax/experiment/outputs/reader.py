"""Finds another system's files, and reads each as its task's scorer wants it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from xflax import files
from xflax.benchmarks.custom.paths import is_surely_language
from xflax.errors import UserError, abridged
from xflax.experiment.outputs.evidence import check_gold_column, check_language_column, check_rivals, check_texts
from xflax.experiment.outputs.gold import Gold, Items
from xflax.experiment.outputs.headerless import read_keyed
from xflax.experiment.outputs.kinds import Kind, Labels, Malformed, Pairs, kind_for, kind_of
from xflax.experiment.outputs.matching import WAY_OUT, Matcher, some
from xflax.experiment.outputs.strangers import warn_of_strangers
from xflax.formats.answer_table import Row, Rows, read_answers
from xflax.formats.own.columns import clean_label
from xflax.formats.text import suffix_of
from xflax.languages import is_language, only_spelling
from xflax.tasks.scorers import Reading
from xflax.tasks.scoring import Outputs, language_file, languages_in, write_predictions
from xflax.tasks.task import Task

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".conll", ".parquet")


@dataclass(frozen=True)
class Options(Reading):
    # Of a single file.
    language: str | None = None
    # Whether the folder's files are all of one task, and so need no sub-folder.
    has_one_task: bool = False


class OtherOutputs(Outputs):
    """`root` is a folder or one file. It remembers what it has read, and what was amiss."""

    def __init__(self, root: Path, gold: Gold, options: Options) -> None:
        super().__init__(root)
        self.gold, self.options = gold, options
        # By task and language: the task, the predictions, and the file if the scorer itself read it.
        self._read: dict[tuple[str, str], tuple[Task, Any, Path | None]] = {}
        self._tables: dict[Path, Rows | None] = {}
        # For one file with a language column: how it spells each language.
        self._spellings: dict[str, str] = {}
        # And all its languages, whichever --language picks.
        self._written: list[str] = []

    def files(self, task: Task, known: Sequence[str]) -> dict[str, Path]:
        if not self.root.is_dir():
            return dict.fromkeys(self._languages_of_file(task, known), self.root)
        found, folder = super().files(task, known), self.root / task.name
        folder = self.root if self.options.has_one_task and not folder.is_dir() and not found else folder
        others = defaultdict(list)
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if suffix_of(path) in _SUFFIXES and not path.name.startswith("."):
                others[_language_in(path, task, known)].append(path)
        taken = set(found.values())
        # What a scorer writes beside its own file.
        taken |= {path.with_suffix(".jsonl") for path in taken if path.suffix == ".txt"}
        for code, paths in others.items():
            if code is None or code in found:
                if unread := [path.name for path in paths if path not in taken]:
                    cause = f"{found[code].name} is read instead" if code else "the name is no language of the task"
                    self.warn(f"{task.name}: {some(unread)} is not read: {cause}.")
            elif len(paths) > 1:
                raise UserError(f"{folder}: {paths[0].name} and {paths[1].name} are both for {code}. Remove one.")
            else:
                found[code] = paths[0]
        return found

    def read(self, task: Task, language: str, path: Path, gold: Mapping[str, Any]) -> Any:
        own, source, is_lenient = gold[language], None, self.options.is_lenient
        if not (kind := kind_for(task, path, self.gold, gold, language, is_lenient)):
            return self._read_own_format(task, language, path, gold)
        is_own_place = self.root.is_dir() and path == task.scorer.locate(self.root, task.name, language, gold=False)
        table = self._table(path, is_own_place=is_own_place)
        note = partial(self._note, task, language, path)
        if table and self.root.is_dir():
            check_language_column(path, table.rows, language, languages_in(self.gold.labels, task, gold=True))
        if not table and not isinstance(kind, Pairs):
            ids = list(map(clean_label, own)) if isinstance(own, Mapping) else self.gold.items(task.name, language).ids
            if table := read_keyed(kind, ids):
                note("it has no header, and each line is read as an id and a prediction")
        if isinstance(kind, Pairs):
            values = _pairs(path, self._rows_in(table, language)) if table else task.scorer.read(path)
        elif table or not is_own_place or (is_lenient and path.suffix != ".txt"):
            items = self._items(task, language, own)
            if table:
                table = replace(table, rows=self._rows_in(table, language))
                self._check_table(task, language, path, table, items)
            values = self._values(kind, table or Rows(kind.plain()), items, note)
        else:
            values, source = task.scorer.read(path), path
            if not kind.merges:
                task.scorer.check(values, own, path)
            if isinstance(own, Mapping) and (missing := len(own.keys() - values.keys())):
                # The scorer's check has logged it.
                self.warnings.append(
                    f"{task.name} {language}, {path.name}: {missing} of {len(own)} items have no answer."
                )
        if kind.merges:
            spelt, source = kind.respelt(values), None
            if count := sum(a != b for a, b in zip(kind.names(values), kind.names(spelt), strict=True)):
                note(f"{count} labels are respelt as the test set's were, by Data.merge_labels")
            values = spelt
        if strangers := kind.strangers(values):
            warn_of_strangers(self, task, f"{task.name} {language}, {path.name}", kind, strangers)
        if source is None:
            task.scorer.check(values := kind.stored(values), own, path)
        self._read[task.name, language] = task, values, source
        return values

    def _read_own_format(self, task: Task, language: str, path: Path, gold: Mapping[str, Any]) -> Any:
        if (values := task.scorer.read_other(path, gold[language], self.options)) is not None:
            task.scorer.check(values, gold[language], path)
            self._read[task.name, language] = task, values, None
            return values
        cause = f"{task.name} is read only in its scorer's own format"
        if self.options.column or self.options.id_column:
            raise UserError(f"{path}: {cause}, so leave out --column and --id-column.")
        try:
            values = super().read(task, language, path, gold)
        except UserError as error:
            if self.options.is_lenient:
                raise UserError(f"{error} {WAY_OUT} does not help: {cause}.") from None
            raise
        self._read[task.name, language] = task, values, path
        return values

    def _check_table(self, task: Task, language: str, path: Path, table: Rows, items: Items) -> None:
        note = partial(self._note, task, language, path)
        codes = (code for code in languages_in(self.gold.labels, task, gold=True) if code != language)
        check_texts(path, table.rows, items, ((code, self.gold.items(task.name, code)) for code in codes), note)
        # The rivals' cells are those of all the file's languages.
        inputs = items.inputs.union(
            *(self.gold.items(task.name, code).inputs for code in self._written if table.rivals)
        )
        check_rivals(path, table, replace(items, inputs=inputs))
        if table.guessed:
            note(f"its predictions are read from {table.guessed}; if that holds the gold, choose with --column")
        if table.rows and table.rows[0].id is None:
            note("it has no column of ids, so its rows are taken in the test set's order")

    def write(self, root: Path) -> None:
        """All that was read, in the scorers' own formats."""
        for (_, language), (task, values, source) in self._read.items():
            target = language_file(root, task, language)
            if source is None or (source.suffix != target.suffix and kind_of(task.scorer)):
                write_predictions(root, task, language, values)
                continue
            # Writing it anew might lose what only its scorer knows of it.
            files.copy_file(source, target)
            for suffix, _ in task.scorer.companions(values):
                if (beside := source.with_suffix(f".{suffix}")).exists():
                    files.copy_file(beside, target.with_suffix(f".{suffix}"))

    def _note(self, task: Task, language: str, path: Path, text: str) -> None:
        """These go into results, so they name no folder."""
        self.warn(f"{task.name} {language}, {path.name}: {text}.")

    def _table(self, path: Path, *, is_own_place: bool = False) -> Rows | None:
        if path not in self._tables:
            column, id_column = self.options.column, self.options.id_column
            self._tables[path] = read_answers(path, column=column, id_column=id_column, is_own_place=is_own_place)
        return self._tables[path]

    def _rows_in(self, table: Rows, language: str) -> list[Row]:
        return [row for row in table.rows if not self._spellings or row.language == self._spellings[language]]

    def _languages_of_file(self, task: Task, known: Sequence[str]) -> list[str]:
        table = self._table(self.root) if kind_of(task.scorer) else None
        written = list(dict.fromkeys(row.language for row in table.rows if row.language is not None)) if table else []
        labelled = [code for code in known if task.scorer.locate(self.gold.labels, task.name, code, gold=True).exists()]
        choice = f"There are labels for {abridged(labelled) or 'none'}."
        asked = self.options.language and _spelt(self.options.language, known)
        if self.options.language and not asked:
            raise UserError(f"{task.name} has no labels for --language {self.options.language}. {choice}")
        codes = {name: _spelt(name, known) for name in written}
        if any(codes.values()) or any(map(is_surely_language, written)):
            self._spellings = {code: name for name, code in codes.items() if code and asked in (None, code)}
            if odd := [name for name in written if not asked and name not in self._spellings.values()]:
                raise UserError(f"{self.root}: its language column has {some(odd)}. {choice}")
            if not self._spellings:
                raise UserError(f"{self.root}: has no row in {asked}. Its language column has {some(written)}.")
            self._written = [code for code in codes.values() if code]
            if table and not asked and (code := _language_in(self.root, task, known)) and code not in self._spellings:
                check_language_column(self.root, table.rows, code, known)
            return list(self._spellings)
        named = asked or _language_in(self.root, task, known)
        words = (word for word in re.split(r"[-_.]", _stem(self.root)) if len(word) == 2 and word.isalpha())
        is_others = self.root.name.startswith("test-") or any(is_language(w) and not _spelt(w, known) for w in words)
        if not named and (len(labelled) != 1 or is_others):
            raise UserError(f"{self.root}: say which language it is for, with --language or such a column. {choice}")
        return [named or labelled[0]]

    def _items(self, task: Task, language: str, gold: Any) -> Items:
        items = self.gold.items(task.name, language)
        if isinstance(gold, Mapping):
            texts = dict(zip(items.ids, items.texts, strict=True))
            return Items(ids := list(map(clean_label, gold)), [texts.get(key, "") for key in ids], items.inputs)
        if items.ids and len(items.ids) != len(gold):
            raise UserError(
                f"{self.gold.run}: has {len(items.ids)} items for {task.name} {language}, but {len(gold)} labels. Run "
                "its command again, or give --data in place of --labels."
            )
        return items

    def _values(self, kind: Kind, table: Rows, items: Items, note: partial[None]) -> Any:
        path, is_lenient = kind.path, self.options.is_lenient
        if table.broken and not is_lenient:
            raise UserError(f"{table.broken[0]} {len(table.broken)} lines are so; {WAY_OUT} counts them as wrong.")
        if table.broken:
            note(f"{len(table.broken)} lines are no JSON objects ({table.broken[0].removeprefix(f'{path}, ')[:-1]})")
        golds = list(kind.gold.values() if isinstance(kind.gold, Mapping) else kind.gold)
        rows = Matcher(path, len(golds), items, is_lenient, note).match(table.rows)
        if isinstance(kind, Labels):
            check_gold_column(kind, rows, golds)
        values, faults = [], []
        for index, (row, gold) in enumerate(zip(rows, golds, strict=True)):
            value = kind.wrong(gold)
            if row:
                answer = kind.unguarded(row.answer) if table.is_guarded and isinstance(row.answer, str) else row.answer
                try:
                    value = kind.parse(answer, gold)
                except Malformed as fault:
                    faults.append(f"{row.place}: {fault}")
                    rows[index] = None
            values.append(value)
        if not any(rows):
            raise UserError(f"{path}, {faults[0]} No item can be scored." if faults else f"{path}: answers no item.")
        if faults:
            count = f"{len(faults)} of {len(rows)} items are malformed"
            if not is_lenient:
                raise UserError(f"{path}, {faults[0]} {count}; with {WAY_OUT} they {kind.if_malformed}.")
            note(f"{count}, and {kind.if_malformed}. The first is {faults[0][:-1]}")
        values = kind.settle(values, rows)
        return dict(zip(kind.gold, values, strict=True)) if isinstance(kind.gold, Mapping) else values


def _pairs(path: Path, rows: Sequence[Row]) -> list[str]:
    if not all(row.id for row in rows):
        raise UserError(f"{path}: each row needs a foreign sentence's id, and as prediction an English one's.")
    return [f"{row.id}\t{str(row.answer).strip()}" for row in rows if row.answer not in (None, "")]


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem.removeprefix("test-")


def _spelt(name: str, known: Sequence[str]) -> str | None:
    return name if name in known else only_spelling(name, known)


def _language_in(path: Path, task: Task, known: Sequence[str]) -> str | None:
    """A task that lists no languages may have predictions for one that has no labels."""
    is_own = not task.languages and path.name.startswith("test-") and is_language(_stem(path))
    return _spelt(_stem(path), known) or (_stem(path) if is_own else None)
