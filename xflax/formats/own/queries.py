"""Tables of queries, each beside a document that answers it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from xflax.config import Columns
from xflax.formats.own.columns import (
    Labels,
    all_or_none,
    filled_texts,
    ids_of,
    need_column,
    open_table,
    text_cleaner,
)

_QUERY_NAMES = ("query", "question", "anchor", "text", "mention", "sentence1", "source")
_DOCUMENT_NAMES = ("document", "positive", "passage", "candidate", "context", "answer", "sentence2", "target")


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    language: str
    text: str


@dataclass(frozen=True, slots=True)
class Query:
    id: str
    language: str
    text: str
    # The candidates that are relevant.
    label: tuple[Candidate, ...] | None = None
    # Equal for the queries that were written about one passage, in any language.
    passage: int | None = None


def read_queries(path: Path, language: str, columns: Columns, *, labels: Labels = "optional") -> list[Query]:
    """Rows with one query give it several documents. A document's id is a hash of its text."""
    table, clean = open_table(path, columns, (*_QUERY_NAMES, *_DOCUMENT_NAMES)), text_cleaner(columns)
    first = need_column(table, columns, "text", _QUERY_NAMES)
    ids, queries = ids_of(table, columns), filled_texts(table, first, clean)
    all_or_none(table, first, queries)
    if labels == "ignored":
        return [Query(key, language, text) for key, text in zip(ids, queries, strict=True)]
    second = need_column(table, columns, "second", _DOCUMENT_NAMES, [first])
    all_or_none(table, second, documents := filled_texts(table, second, clean))
    relevant: dict[str, dict[str, None]] = {}
    query_of: dict[str, str] = {}
    for (place, _), key, query, document in zip(table.rows, ids, queries, documents, strict=True):
        if query not in relevant and query_of.setdefault(key, query) != query:
            raise table.error(place, f"the id {key!r} is that of another query too.")
        relevant.setdefault(query, {})[document] = None
    return [
        Query(key, language, query, tuple(candidate_of(text, language) for text in relevant[query]))
        for key, query in query_of.items()
    ]


def candidate_of(text: str, language: str) -> Candidate:
    return Candidate(hashlib.sha256(text.encode()).hexdigest()[:16], language, text)
