"""A small invented data set in MCoNaLa's layout. An intent's first word and its quoted names give its code."""

import itertools
import json
import random

from tests.helpers import write
from xflax.benchmarks.mconala.parts import PARTS, TRANSLATORS

SIZES = {"curated": 96, "mined": 48, "api": 24, "test": 12}
NAMES = ("a", "b", "c", "d", "x", "y", "z", "items", "row", "data")
# The code, then its verb in English, Spanish, Japanese and Russian.
TEMPLATES = (
    ("{0}.append({1})", "append", "añadir", "追加", "добавить"),
    ("sorted({0}, key={1})", "sort", "ordenar", "整列", "сортировать"),
    ("{0}.split('{1}')", "split", "dividir", "分割", "разбить"),
    ("for {0} in {1}:\n    print({0})", "print", "imprimir", "表示", "вывести"),
)
LINKS = {"en": "with", "es": "con", "ja": "と", "ru": "и"}


def write_code_data(folder):
    """Every corpus, language and translator. No two files share a snippet, unless one translates the other."""
    rng, items = random.Random(0), {}
    pools = [rng.sample(list(itertools.permutations(NAMES, 2)), 90) for _ in TEMPLATES]
    for part in PARTS:
        is_test = part.kind == "test" or part.kind in TRANSLATORS
        key, size = (part.language, SIZES["test"]) if is_test else (part.kind, SIZES[part.kind])
        if key not in items:
            kinds = [index % len(TEMPLATES) for index in range(size)]
            items[key] = [(TEMPLATES[kind], pools[kind].pop()) for kind in kinds]
        records = [_record(part, index, *item) for index, item in enumerate(items[key])]
        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        write(folder / part.path, lines if part.path.endswith("l") else json.dumps(records, indent=1))
    return folder


def _record(part, index, template, names):
    language = "en" if part.kind in TRANSLATORS else part.language
    verb, quote = template[1 + list(LINKS).index(language)], "'" if "'" in template[0] else "`"
    intent = f"{verb} `{names[0]}` {LINKS[language]} {quote}{names[1]}{quote}"
    # Each translator has its own ending, so that a test can tell whose file was read.
    intent += {"marianmt": " .", "m2m": " !"}.get(part.kind, "")
    record = {"question_id": index // 2, "intent": intent, "snippet": template[0].format(*names)}
    if part.kind == "mined":
        record["prob"] = round(0.96 - index / 50, 2)
    elif part.kind != "api":
        record |= {"rewritten_intent": None} if index % 10 == 9 else {"intent": verb, "rewritten_intent": intent}
    return record
