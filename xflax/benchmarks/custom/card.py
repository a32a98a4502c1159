"""Where the `configs` in a Hugging Face data set's README.md say that its splits and languages lie."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import yaml

from xflax.benchmarks.custom import paths
from xflax.benchmarks.custom.paths import Place
from xflax.errors import UserError, excerpt


def places_by_card(card: bytes, names: Sequence[str], where: object, note: Callable[..., None]) -> list[Place]:
    """Empty if the card does not decide."""
    head = card.split(b"\n---")[0]
    if not head.startswith(b"---") or b"configs" not in head:
        return []
    try:
        # This loader keeps Norwegian, `no`, from being False.
        configs = yaml.load(head, yaml.BaseLoader).get("configs") or []
        listed = [entry for config in configs for entry in _splits(config, names)]
    except (yaml.YAMLError, AttributeError, LookupError, TypeError):
        raise UserError(f"{where}: the `configs` of its README.md cannot be read. Set Data.pattern.") from None
    places = [place for _, own in listed for place in own]
    at_top = {name for name in names if (place := paths.place_of(name)) and place.is_usual}
    # A config with no split holds everything as "train".
    if at_top - {place.name for place in places} or all(p.split == "train" and not p.language for p in places):
        return []
    if lacking := [title for title, own in listed if not own and "test" in title.lower()]:
        note(f"README.md lists {len(lacking)} test sets that are not read: {excerpt(', '.join(lacking))}", partial=True)
    named = [place for place in places if place.language]
    # The default config repeats the named ones, but a split with no language stands beside `test_de`.
    if named and any(config["config_name"] not in paths.UNNAMED for config in configs):
        return named
    words = [found.language if (found := paths.place_of(place.name)) else "" for place in places]
    if any(map(paths.is_surely_language, words)):
        return [replace(one, language=one.language or word) for one, word in zip(places, words, strict=True)]
    return places


def _splits(config: Mapping[str, Any], names: Sequence[str]) -> Iterator[tuple[str, list[Place]]]:
    """A title for each, and its files. One that xflax has no use for has none."""
    title = config["config_name"]
    language, folder = "" if title in paths.UNNAMED else title, config.get("data_dir", "").strip("./")
    prefix = f"{folder}/" if folder else ""
    if not (listed := config.get("data_files")):
        inside = [name for name in names if prefix and name.startswith(prefix)]
        found = [(name, paths.place_of(name.removeprefix(prefix))) for name in inside]
        places = [Place(name, p.split, language or p.language, is_shard=True) for name, p in found if p]
        if prefix:
            yield f"{title} test", places
        return
    for entry in listed if isinstance(listed, list) and isinstance(listed[0], dict) else [{"path": listed}]:
        split, patterns = entry.get("split", "train"), entry["path"]
        forms = [
            paths.compiled(prefix + one, re.NOFLAG) for one in ([patterns] if isinstance(patterns, str) else patterns)
        ]
        named = paths.place_of(f"{split}.csv")
        if not named or (named.language and language):
            yield f"{title} {split}", []
            continue
        own = [name for form in forms for name in names if form.fullmatch(name)]
        yield f"{title} {split}", [Place(name, named.split, language or named.language, is_shard=True) for name in own]
