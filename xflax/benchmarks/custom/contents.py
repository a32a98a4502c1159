"""Which splits and languages a user's data has, and where each lies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from xflax.benchmarks.custom import parting, paths
from xflax.benchmarks.custom.paths import Place
from xflax.data.folder import DataFolder
from xflax.data.hub_data import HubData, is_on_hub
from xflax.errors import UserError
from xflax.formats.own.columns import Reading, as_reading
from xflax.formats.parquet import is_parquet
from xflax.formats.table import Sheet
from xflax.formats.text import suffix_of
from xflax.languages import is_language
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
        self._hub = HubData(str(data.folder), download=data.download) if is_on_hub(data.folder) else None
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
        """A path's word, such as the xnli of xnli.test.tsv, gives way to a column if it is no language."""
        is_named = place.language and self.reading.language is None
        if is_named and (place.is_usual or not (is_alone or part.sheet) or is_language(place.language)):
            return {}
        sheet = part.sheet or self._sheet_with(part, "language")
        return parting.by_language(sheet, self.reading, tags_words=self._family.tags_words) if sheet else {}

    @cached_property
    def _by_split(self) -> list[tuple[Place, dict[str, Part]]]:
        """The files whose paths name no split. Without a split column, a family that is not trained tests on them."""
        found, places = [], [place for place in self._top_places if place.split is None]
        for place, part in self._with_shards_joined(places):
            sheet = self._sheet_with(part, "split")
            parts = {
                key: replace(part, sheet=own)
                for key, own in (parting.by_split(sheet, self.reading) if sheet else {}).items()
            }
            if not parts and self._family.trains:
                self._folder.note(f"{place.name} is not read: neither its path nor a column says train, dev or test")
            found.append((place, parts or ({} if self._family.trains else {"test": part})))
        return found

    def _sheet_with(self, part: Part, setting: str) -> Sheet | None:
        """The table, if it may have that column."""
        is_table = suffix_of(Path(part.names[0])) in (*paths.TABLE_SUFFIXES, ".txt")
        if not is_table or not parting.may_have_column(self._path(part.names[0]), self.reading, setting):
            return None
        try:
            return parting.read_sheet(list(map(self._path, part.names)), self.reading)
        except UserError:
            # In a file of tagged words, "language" may be just a word.
            if (
                getattr(self.reading, setting) is None
                and self._family.tags_words
                and not is_parquet(Path(part.names[0]))
            ):
                return None
            raise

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
        self._note_unread(names, kept, prefix)
        if kept or prefix:
            return kept
        tables = [name for name in names if suffix_of(Path(name)) in paths.TABLE_SUFFIXES]
        tables = [name for name in tables if "/" not in name.removeprefix("data/")]
        return [Place(name, None, paths.stem_of(Path(name).name) if tables[1:] else "") for name in tables]

    def _note_unread(self, names: Sequence[str], kept: Sequence[Place], prefix: str) -> None:
        read = {place.name for place in kept}
        stems = {name.partition(".")[0] for name in read}
        for name in (name for name in names if name not in read):
            is_data = suffix_of(Path(name)) in (*paths.SUFFIXES, *paths.UNREAD_SUFFIXES)
            place, at_top = paths.place_of(name) if is_data else None, paths.begins_with_split(name)
            if not (split := at_top or (place and place.split)):
                continue
            # The average then lacks a test set, unless this is only the source of one that is read.
            is_lacking = split == "test" and is_data and name.partition(".")[0] not in stems
            if place and not at_top and paths.is_readable(name):
                cause = f"the files at the top, such as {kept[0].name}, come first. Data.pattern chooses others"
                # Folders such as old and raw are languages too.
                is_lacking &= len(place.language) != 3 and is_language(place.language)
            else:
                cause = f"expected {split}.EXT or {split}-LANGUAGE.EXT, such as {split}-de.csv"
            self._folder.note(f"{prefix}{name} is not read: {cause}", partial=is_lacking)

    def _places_by_card(self, names: Sequence[str]) -> list[Place]:
        if "README.md" not in names or not (text := self._path("README.md").read_bytes()).startswith(b"---"):
            return []
        try:
            configs: Any = yaml.safe_load(text.split(b"\n---")[0]).get("configs") or []
            places = list(
                paths.places_by_card(
                    [one for one in configs if "data_files" in one], list(filter(paths.is_readable, names))
                )
            )
        except (yaml.YAMLError, AttributeError, LookupError, TypeError):
            raise UserError(f"{self._home}: the `configs` of its README.md cannot be read. Set Data.pattern.") from None
        named = [place for place in places if place.language]
        # A card's config with no split holds everything as "train".
        return named or (places if {place.split for place in places} != {"train"} else [])

    @cached_property
    def _names(self) -> list[str]:
        if self._hub:
            return self._hub.names
        pattern = self.reading.data.pattern or ""
        return self._folder.names(2 * _DEPTH if "**" in pattern else max(_DEPTH, pattern.count("/") + 2))

    def _either(self, first: Part, second: Part, split: str) -> UserError:
        names = f"{self._home}/{first.names[0]} and {second.names[0]}"
        return UserError(f"{names} could each be the {split} file of one language. Remove one, or set Data.pattern.")
