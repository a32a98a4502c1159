"""Mewsli-X: for each mention in a news article, find its entity among a million described in 50 languages."""

import contextlib
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from xflax.benchmarks.xtreme.languages import MEWSLIX
from xflax.data.folder import DataFolder
from xflax.errors import UserError, error_at, excerpt
from xflax.formats.own.queries import Candidate, Query
from xflax.formats.text import stream_json_lines

_ENTITIES, _ENTITY_COUNT = "candidate_set_entities.jsonl", 1_003_893
# In all languages together.
_MENTION_COUNTS = {"dev": 2991, "test": 14_624}
_BRACED = re.compile(r"\{(.*?)\}")


def read_mewslix(folder: DataFolder, split: str, language: str) -> list[Query] | None:
    if split == "train":
        path = folder.find("wikipedia_pairs-train.jsonl") if language == "en" else None
        return _read_pairs(path) if path else None
    if split not in _MENTION_COUNTS:
        return None
    # XTREME-R's preparation gives each language a file of its own.
    if path := folder.find(f"wikinews_mentions/{split}-{language}.jsonl"):
        return _read_mentions(folder, path).get(language, [])
    if not (path := folder.find(f"wikinews_mentions-{split}.jsonl")):
        return None
    if split not in _kept(folder):
        _kept(folder)[split] = mentions = _read_mentions(folder, path)
        if (count := sum(map(len, mentions.values()))) != (wanted := _MENTION_COUNTS[split]):
            folder.note(f"{path.name} has {count:,} mentions, not {wanted:,}", partial=True)
    return _kept(folder)[split].get(language)


def read_pool(folder: DataFolder, split: str) -> list[Candidate]:
    return list(_entities(folder).values())


def _kept(folder: DataFolder) -> dict[str, Any]:
    folder.contents = {} if folder.contents is None else folder.contents
    return folder.contents


def _entities(folder: DataFolder) -> dict[str, Candidate]:
    if _ENTITIES not in _kept(folder):
        if not (path := folder.find(_ENTITIES)):
            raise UserError(f"{folder.name}: {folder.home} holds no {_ENTITIES}, in which the mentions are looked up.")
        entities: dict[str, Candidate] = {}
        for number, record in stream_json_lines(path):
            with _at(path, number):
                entity = _entity(record)
            if entities.setdefault(entity.id, entity) is not entity:
                raise error_at(path, number, f"the entity {entity.id} occurs twice.")
        if not entities:
            raise UserError(f"{path}: holds no entities.")
        if len(entities) != _ENTITY_COUNT:
            folder.note(f"{_ENTITIES} has {len(entities):,} entities, not {_ENTITY_COUNT:,}", partial=True)
        _kept(folder)[_ENTITIES] = entities
    return _kept(folder)[_ENTITIES]


def _read_pairs(path: Path) -> list[Query]:
    queries = []
    for number, record in stream_json_lines(path):
        with _at(path, number):
            query = _query(record["contextual_mention"]["context"], record["contextual_mention"]["mention"])
            queries.append(replace(query, label=(_entity(record["entity"]),)))
    return queries


def _read_mentions(folder: DataFolder, path: Path) -> dict[str, list[Query]]:
    """By language. A hidden label is an empty one."""
    entities, unknown, seen, by_language = _entities(folder), 0, set(), defaultdict(list)
    for number, record in stream_json_lines(path):
        with _at(path, number):
            for mention in record["mentions"]:
                query, key = _query(record["context"], mention), mention["entity_id"]
                if query.language not in MEWSLIX:
                    raise ValueError(f"{query.language!r} is not one of {' '.join(MEWSLIX)}")
                if query.id in seen:
                    raise ValueError(f"the id {query.id} occurs twice")
                seen.add(query.id)
                unknown += bool(key) and key not in entities
                label = (entities.get(key) or Candidate(key, query.language, key),) if key else None
                by_language[query.language].append(replace(query, label=label))
    if unknown:
        folder.note(
            f"{path.name}: {unknown} mentions are of entities that are no candidates, and score 0", partial=True
        )
    return dict(by_language)


def _query(context: Any, mention: Any) -> Query:
    """The mention, and then its sentence with the mention in braces."""
    text, span = context["text"], mention["mention_span"]
    if text[span["start"] : span["end"]] != span["text"]:
        remedy = "" if text else "; the articles' texts must first be restored from Wikinews"
        raise ValueError(f"the text does not have {excerpt(span['text'])} at {span['start']}{remedy}")
    around = [one for one in context["sentence_spans"] if one["start"] <= span["start"] and span["end"] <= one["end"]]
    if not around:
        raise ValueError(f"{excerpt(span['text'])} lies in no one sentence")
    sides = text[around[0]["start"] : span["start"]], text[span["end"] : around[0]["end"]]
    before, after = (_BRACED.sub(r"(\1)", side) for side in sides)
    marked = _on_one_line(f"{span['text']}: {before} {{ {span['text']} }} {after}")
    article = zlib.crc32(context["document_id"].encode())
    return Query(str(mention["example_id"]), str(context["language"]), marked, passage=article)


def _entity(record: Any) -> Candidate:
    """As in XTREME-R, it is known by its description, and not by its title."""
    text = record["description"]
    sentences = [text[span["start"] : span["end"]] for span in record.get("sentence_spans", ())] or [text]
    language = sys.intern(record.get("description_language", "en"))
    return Candidate(str(record["entity_id"]), language, _on_one_line(" ".join(sentences)))


def _on_one_line(text: str) -> str:
    return " ".join(text.splitlines()).replace("  ", " ").strip()


@contextlib.contextmanager
def _at(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise error_at(path, line, f"has no {error}. Expected Mewsli-X's layout.") from None
    except (TypeError, AttributeError):
        raise error_at(path, line, "a field has the wrong type. Expected Mewsli-X's layout.") from None
    except ValueError as error:
        raise error_at(path, line, f"{error}.") from None
