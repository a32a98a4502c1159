"""What a language's code or name stands for. Tags and usual scripts are CLDR's, and families Glottolog's."""

import contextlib
import functools
import gc
import importlib.metadata
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import langcodes
from langcodes.data_dicts import MACROLANGUAGES

from xflax import files
from xflax.errors import StorageError

UNLISTED = "not listed"
# Half of XTREME's languages are Indo-European, so its paper goes by these branches.
_BRANCHES = {name: name for name in ("Celtic", "Germanic", "Greek", "Indo-Aryan", "Iranian", "Romance", "Slavic")} | {
    "Eastern Baltic": "Baltic"
}
_SCRIPT_GROUPS = {
    "Brahmic": "Bali Beng Deva Gujr Guru Java Khmr Knda Laoo Mlym Mtei Mymr Orya Sinh Sund Taml Telu Thai Tibt",
    "Ethiopic": "Ethi",
    "Han and kana": "Hani Hans Hant Hira Jpan Kana",
    "Hangul": "Hang Kore",
}


@dataclass(frozen=True)
class Language:
    family: str
    script: str


def describe_language(name: str) -> Language:
    """Of a code such as de, deu, pt-BR or hi_Latn, or of an English name."""
    if not (tag := _tag(name)):
        return Language(UNLISTED, UNLISTED)
    table = _table()
    known = table["languages"].get(tag.language) or table["languages"].get(tag.to_alpha3(), {})
    script, written = tag.script or tag.maximize().script, known.get("scripts")
    # CLDR answers Latin for the languages that it does not know.
    if not tag.script and script == "Latn" and written and script not in written:
        script = written[0]
    group = next((group for group, codes in _SCRIPT_GROUPS.items() if script in codes.split()), None)
    return Language(known.get("family") or UNLISTED, group or table["scripts"].get(script) or UNLISTED)


def is_language(name: str) -> bool:
    return _tag(name) is not None


def short_code(name: str) -> str:
    """`de` for deu_Latn, de-AT or German. What is no language stays as it is."""
    tag = _tag(name) if len(name) > 2 else None
    return (tag and tag.prefer_macrolanguage().language) or name


def spellings_of(wanted: str, names: Iterable[str]) -> list[str]:
    """`wanted` if it is among the `names`, or else those that mean it: eng_Latn, en-US and english for en."""
    names = list(names)
    if same := [name for name in names if name == wanted] or [name for name in names if name.lower() == wanted.lower()]:
        return same
    tag = _tag(wanted)
    return [name for name in names if tag and (other := _tag(name)) and _agree(tag, other)]


def only_spelling(wanted: str, names: Iterable[str]) -> str | None:
    found = spellings_of(wanted, names)
    return found[0] if len(found) == 1 else None


def _agree(first: langcodes.Language, second: langcodes.Language) -> bool:
    """A script or region that only one of them states is no difference."""
    subtags = ((first.script, second.script), (first.territory, second.territory))
    is_same = first.prefer_macrolanguage().language == second.prefer_macrolanguage().language
    return is_same and all(one == other or None in (one, other) for one, other in subtags)


@functools.cache
def _tag(name: str) -> langcodes.Language | None:
    is_code = re.match(r"[A-Za-z]{2,3}([-_]|$)", name)
    if is_code and langcodes.tag_is_valid(name):
        return tag if (tag := langcodes.Language.get(name)).language else None
    code = None if len(name) <= 3 else _table()["names"].get(_name_key(name))
    return langcodes.Language.get(code) if code else None


def _name_key(name: str) -> str:
    """Alike for toba_batak and Batak Toba."""
    return " ".join(sorted(re.findall(r"[^\W\d_]+", name.casefold())))


@functools.cache
def _table() -> dict[str, Any]:
    """qwanqwa takes seconds to load its database, so the little that is needed of it stays in the cache."""
    path = files.cache_folder("languages") / f"1-qwanqwa-{importlib.metadata.version('qwanqwa')}.json"
    if path.exists():
        return json.loads(path.read_bytes())
    # Otherwise the collector walks its million new objects again and again, which takes most of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        table = _read_database()
    finally:
        if was_collecting:
            gc.enable()
    with contextlib.suppress(StorageError):
        files.write_text(path, json.dumps(table))
    return table


def _read_database() -> dict[str, Any]:
    from qq import Database

    database, languages, names = Database.load(), {}, {}
    members: dict[str, Counter[str]] = defaultdict(Counter)
    # Of two with one name, the one with more speakers keeps it.
    for entry in sorted(database.all_languoids, key=lambda entry: entry.speaker_count or 0):
        if not (code := entry.bcp_47 or entry.iso_639_5) or not langcodes.tag_is_valid(code):
            continue
        family = _family(entry)
        languages[code] = {"family": family, "scripts": [script.iso_15924 for script in entry.canonical_scripts]}
        if family and code in MACROLANGUAGES:
            members[MACROLANGUAGES[code]][family] += 1
        if entry.name and entry.bcp_47:
            names[_name_key(entry.name)] = code
            names[_name_key(re.sub(r"^(Modern|Standard) | Standard$", "", entry.name))] = code
    # Glottolog has no place for a macrolanguage, such as Arabic or Swahili.
    for code in members.keys() & languages.keys():
        languages[code]["family"] = members[code].most_common(1)[0][0]
    scripts = {script.iso_15924: script.name for script in database.all_scripts}
    return {"languages": languages, "names": names, "scripts": scripts}


def _family(entry: Any) -> str | None:
    """An isolate is a family of its own."""
    line = [*(ancestor.name for ancestor in reversed(entry.family_tree)), entry.name]
    if line[0] == "Indo-European":
        return f"Indo-European: {next((_BRANCHES[name] for name in line if name in _BRANCHES), 'other')}"
    return line[0] if entry.glottocode else None
