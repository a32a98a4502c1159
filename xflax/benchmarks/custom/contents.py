"""Which splits and languages a user's data has, and where each lies."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from xflax.benchmarks.custom import parting, paths
from xflax.benchmarks.custom.card import places_by_card
from xflax.benchmarks.custom.paths import Place
from xflax.data.download import is_offline
from xflax.data.folder import DataFolder
from xflax.data.hub_data import HubData, is_on_hub
from xflax.errors import UserError
from xflax.formats.own.columns import Reading, as_reading
from xflax.formats.parquet import is_parquet
from xflax.formats.table import Sheet
from xflax.formats.text import suffix_of
from xflax.languages import spellings_of
from xflax.tasks.families.base import Family

_TRANSLATED = {"translate-train": "train", "translate-test": "test"}
# Hugging Face configs that repeat all the others.
_UNIONS = ("", "all", "all_languages", "multilingual")
# As in data/<language>/<split>/<shard>.
_DEPTH = 4


@dataclass(frozen=True)
class Part:
    """One language of one split."""

    names: tuple[str, ...]
    # Its rows, if it shares a table with others.
    sheet: Sheet | None = None


class Contents:
    """Opens only the files that it must, as those of a hub are downloaded."""

    def __init__(self, folder: DataFolder, family: Family) -> None:
        self._folder, self._family = folder, family
        self.reading: Reading = replace(as_reading(folder.columns), note=folder.note)
        data = self.reading.data
        download = data.download and not is_offline()
        self._hub = HubData(str(data.folder), download=download) if is_on_hub(data.folder) else None
        self._home = data.folder if self._hub else folder.home
        self._parts: dict[str, dict[str, Part]] = {}

    def parts(self, split: str) -> dict[str, Part]:
        """By language. What names none is in that of the one training set that does, or else the source language."""
        named = dict(self._named(split))
        if "" in named:
            training = self._named("train")
            language = next(iter(training)) if len(training) == 1 and "" not in training else self._folder.source
            if language in named:
                raise self._either(named[""], named[language], split)
            named[language] = named.pop("")
        return dict(sorted(named.items()))

    def open(self, part: Part) -> tuple[Path, Reading]:
        """What a family's `read_own` takes."""
        found = [
            self._folder.used(self._path(name), self._hub.title(name) if self._hub else name) for name in part.names
        ]
        sheet = part.sheet or (parting.read_sheet(found, self.reading) if found[1:] else None)
        return found[0], replace(self.reading, sheet=sheet)

    def _path(self, name: str) -> Path:
        if self._hub:
            return self._hub.fetch(name)
        return self._folder.home / name if self._folder.home.is_dir() else self._folder.home

    def _named(self, split: str) -> dict[str, Part]:
        if split not in self._parts:
            found: dict[str, Part] = {}
            for language, part in self._candidates(split):
                language = next((other for other in found if other.casefold() == language.casefold()), language)
                if found.setdefault(language, part) is not part:
                    raise self._either(found[language], part, split)
            self._parts[split] = found
        return self._parts[split]

    def _candidates(self, split: str) -> Iterator[tuple[str, Part]]:
        own = _TRANSLATED.get(split, split)
        places = self._places(f"{split}/") if split in _TRANSLATED else self._top_places
        wholes = list(self._with_shards_joined([place for place in places if place.split == own]))
        wholes += [(place, parts[own]) for place, parts in self._by_split if own == split and own in parts]
        if not all(place.is_usual for place, _ in wholes) and any(p.language not in _UNIONS for p, _ in wholes):
            for _, part in [(place, part) for place, part in wholes if place.language in _UNIONS[1:]]:
                self._folder.note(f"{part.names[0]} is not read, as it repeats the other languages")
            wholes = [(place, part) for place, part in wholes if place.language not in _UNIONS[1:]]
        for place, part in wholes:
            if by_column := self._by_language(place, part, is_alone=len(wholes) == 1):
                yield from ((language, replace(part, sheet=sheet)) for language, sheet in by_column.items())
            elif place.language and not (name := parting.language_name(place.language)):
                raise UserError(f"{self._home}: {place.language!r}, in {place.name}, is no language's code or name.")
            else:
                yield place.language and str(name), part

    def _by_language(self, place: Place, part: Part, *, is_alone: bool) -> dict[str, Sheet]:
        """A path's word, such as the xnli of xnli.test.tsv, gives way to a column unless it is a language."""
        word = place.language if self.reading.language is None else ""
        if word and (place.is_usual or not (is_alone or part.sheet) or paths.is_surely_language(word)):
            return {}
        sheet = part.sheet or self._sheet_with(part, "language")
        found = parting.by_language(sheet, self.reading, tags_words=self._family.tags_words) if sheet else {}
        return {} if word and paths.may_be_language(word) and spellings_of(word, found) else found

    @cached_property
    def _by_split(self) -> list[tuple[Place, dict[str, Part]]]:
        """The files whose paths name no split. Without a split column, a family that is not trained tests on them."""
        found, places = [], [place for place in self._top_places if place.split is None]
        for place, part in self._with_shards_joined(places):
            sheet = self._sheet_with(part, "split")
            by_split = parting.by_split(sheet, self.reading) if sheet else {}
            if by_split:
                found.append((place, {key: replace(part, sheet=own) for key, own in by_split.items()}))
            elif not self._family.trains:
                found.append((place, {"test": part}))
            else:
                text = f"{place.name} is not read: neither its path nor a column says train, dev or test"
                self._folder.note(text, partial=paths.may_be_language(place.language))
        if len(found) == 1 and not self.reading.data.pattern:
            (place, parts), stem = found[0], paths.stem_of(Path(found[0][0].name).name)
            if place.language == stem and not paths.is_surely_language(stem):
                return [(replace(place, language=""), parts)]
        return found

    def _sheet_with(self, part: Part, setting: str) -> Sheet | None:
        if suffix_of(Path(part.names[0])) not in parting.SUFFIXES_WITH_COLUMNS:
            return None
        return parting.sheet_with(
            map(self._path, part.names), self.reading, setting, tags_words=self._family.tags_words
        )

    def _with_shards_joined(self, places: Sequence[Place]) -> Iterator[tuple[Place, Part]]:
        """Of a table that is there both as text and as Parquet, the text."""
        as_text = {paths.stem_of(place.name) for place in places if not is_parquet(Path(place.name))}
        groups: dict[object, list[Place]] = defaultdict(list)
        for place in places:
            if is_parquet(Path(place.name)) and paths.stem_of(place.name) in as_text:
                self._folder.note(f"{place.name} is not read, as a file of text has its name")
            else:
                groups[(place.language, suffix_of(Path(place.name))) if place.is_shard else place.name].append(place)
        for group in groups.values():
            paths.check_shards(self._home, names := tuple(dict.fromkeys(place.name for place in group)))
            if names[1:] and suffix_of(Path(names[0])) not in paths.TABLE_SUFFIXES:
                raise UserError(
                    f"{self._home}: {names[0]} and {names[1]} are of one split, but only tables are joined."
                )
            yield group[0], Part(names)

    @cached_property
    def _top_places(self) -> list[Place]:
        places = self._places("")
        if self.reading.split:
            return [replace(place, split=None) for place in places]
        return places

    def _places(self, prefix: str) -> list[Place]:
        inside = (
            name
            for name in self._names
            if name.startswith(prefix) and (prefix or name.split("/")[0] not in _TRANSLATED)
        )
        names, pattern = [name.removeprefix(prefix) for name in inside], self.reading.data.pattern
        if pattern:
            places = list(paths.places_by_pattern(pattern, names))
            if not places and not prefix:
                listed = ", ".join(filter(paths.is_readable, names[:200]))[:200] or "none that can be read"
                raise UserError(f"{self._home}: no file fits Data.pattern {pattern!r}. Among its files are {listed}.")
        else:
            places = (not prefix and self._places_by_card(names)) or self._places_by_form(names, prefix)
        return [replace(place, name=prefix + place.name) for place in places]

    def _places_by_form(self, names: Sequence[str], prefix: str) -> list[Place]:
        """Files in the usual form hide the others, which are then more likely drafts or sources."""
        places = [place for name in filter(paths.is_readable, names) if (place := paths.place_of(name))]
        usual = {place.split for place in places if place.is_usual}
        kept = [place for place in places if place.is_usual or not usual & {place.split, "test"}]
        if not kept and not prefix:
            tables = [name for name in names if suffix_of(Path(name)) in paths.TABLE_SUFFIXES]
            tables = [name for name in tables if "/" not in name.removeprefix("data/")]
            kept = [Place(name, None, paths.stem_of(Path(name).name)) for name in tables]
        first = f"the files at the top, such as {kept[0].name}, come first" if kept else ""
        self._note_unread(names, kept, prefix, first)
        return kept

    def _places_by_card(self, names: Sequence[str]) -> list[Place]:
        if "README.md" not in names:
            return []
        card, readable = self._path("README.md").read_bytes(), list(filter(paths.is_readable, names))
        if places := places_by_card(card, readable, self._home, self._folder.note):
            self._note_unread(names, places, "", "the `configs` of README.md come first")
        return places

    def _note_unread(self, names: Sequence[str], kept: Sequence[Place], prefix: str, hidden_by: str) -> None:
        """Of files that look like a split or a language. Without a test set, the average is partial."""
        read = {place.name for place in kept}
        stems = {name.partition(".")[0] for name in read}
        tested = {place.language for place in kept if place.split in ("test", None)}
        for name in (name for name in names if name not in read):
            is_data = suffix_of(Path(name)) in (*paths.SUFFIXES, *paths.UNREAD_SUFFIXES)
            # It may be only the source of one that is read.
            is_new = is_data and name.partition(".")[0] not in stems
            if split := paths.begins_with_split(name):
                cause = f"expected {split}.EXT or {split}-LANGUAGE.EXT, such as {split}-de.csv"
                is_lacking = split == "test"
            elif is_data and (place := paths.place_of(name)):
                cause = f"{hidden_by}. Data.pattern chooses others" if paths.is_readable(name) else "save it as CSV"
                is_lacking = place.split == "test" and place.language not in tested
                is_lacking = is_lacking and (paths.may_be_language(place.language) or not paths.is_readable(name))
            elif is_new and (language := _language_of_stray(name)) and language not in tested:
                cause, is_lacking = "its path is in none of the usual layouts. Data.pattern names others", True
            else:
                continue
            self._folder.note(f"{prefix}{name} is not read: {cause}", partial=is_lacking and is_new)

    @cached_property
    def _names(self) -> list[str]:
        if self._hub:
            return self._hub.names
        pattern = self.reading.data.pattern or ""
        return self._folder.names(2 * _DEPTH if "**" in pattern else max(_DEPTH, pattern.count("/") + 2))

    def _either(self, first: Part, second: Part, split: str) -> UserError:
        names = f"{self._home}/{first.names[0]} and {second.names[0]}"
        return UserError(f"{names} could each be the {split} file of one language. Remove one, or set Data.pattern.")


def _language_of_stray(name: str) -> str | None:
    """Of a file such as it.csv or fr/v2/testset.csv, which may be meant as a test set."""
    first, _, rest = paths.stem_of(name).removeprefix("data/").partition("/")
    word = first.partition(" ")[0]
    if not rest:
        return first if paths.is_surely_language(first) else None
    return word if re.search(r"(?<![a-z])test", rest.lower()) and paths.may_be_language(word) else None
