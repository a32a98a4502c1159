"""MCoNaLa's and CoNaLa's files on the Hugging Face hub, and the checks that they hold the benchmarks' records."""

import hashlib
import json
from functools import partial
from pathlib import Path

from xflax.benchmarks.mconala.parts import Part
from xflax.data.hub_file import HubFile
from xflax.data.sources import Source
from xflax.errors import UserError
from xflax.formats.text import parse_records, read_text

_CONALA = ("neulab/conala", "fbc749f1c537e5c3834e93b15784302e331debe2")
_CONALA_NAMES = {"curated": "conala-paired-train.json", "test": "conala-paired-test.json", "mined": "conala-mined.json"}
_FIELDS = ("intent", "rewritten_intent", "snippet", "question_id")
MINED_COUNT = 593_891
# Of the records as CoNaLa's own files lay them out, so that it holds for a copy in any form of JSON.
RECORDS_SHA256 = {
    ("curated", "en"): "790c9d444744717ef88b8b64422b26dafa1bd35af32ff12bdc53ef3cab9aff09",
    ("test", "en"): "b3f96344efa3bb819e2fe66cfd68be289ca4e4d37f5af19c32cf4ae211e8077e",
    ("test", "es"): "76a154eaeb8a12cef734818821042c838a87d947f7831757d8dc75a61d77c812",
    ("test", "ja"): "296713510c375c21c076167159dee4d7513cb4d405317c0151fdc12c515b3dce",
    ("test", "ru"): "422b7efe0cfd67a0bc22f996cc7a01e947dba4d0066e02f7090708c83c95be67",
}


def copies_of(part: Part) -> list[Source]:
    if part.language == "en" and part.kind in _CONALA_NAMES:
        file = HubFile(*_CONALA, f"data/{_CONALA_NAMES[part.kind]}")
    elif part.kind == "test":
        file = HubFile("neulab/mconala", "main", f"{part.language}_test.json")
    else:
        return []
    return [Source.on_hub(file, partial(_rebuild, part))]


def _rebuild(part: Part, path: Path) -> dict[str, str]:
    text = read_text(path)
    records = [record for _, record in parse_records(path, text)]
    if len(records) != (expected := part.official_count or MINED_COUNT):
        raise UserError(f"{path}: has {len(records):,} records, not the benchmark's {expected:,}.")
    if part.kind == "mined":
        return {part.path: text}
    fields = [{key: record.get(key) for key in _FIELDS} if isinstance(record, dict) else None for record in records]
    laid_out = json.dumps(fields, indent=2)
    if hashlib.sha256(laid_out.encode()).hexdigest() != RECORDS_SHA256[part.kind, part.language]:
        raise UserError(f"{path}: its records are not the benchmark's, by their SHA-256.")
    # The hub has CoNaLa's as JSON Lines. MCoNaLa's own files have no one layout to return to.
    return {part.path: laid_out if part.language == "en" else text}
