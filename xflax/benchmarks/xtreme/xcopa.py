"""Readers for XCOPA, with English COPA, and for Social IQa, which XTREME-R trains on first."""

from pathlib import Path
from xml.etree import ElementTree

from xflax.benchmarks.published import among, filled, open_columns
from xflax.data.folder import DataFolder
from xflax.errors import UserError
from xflax.formats.own.choices import ChoiceQuestion, right_choices
from xflax.formats.table import Sheet, table_of_records
from xflax.formats.text import read_text

_COPA_COLUMNS = ("premise", "question", "label", "choice1", "choice2")
# SuperGLUE parts COPA's dev set into train and val here. XCOPA's val is that val, translated.
_COPA_TRAIN = 400
_ENOUGH_QUESTIONS = 20
_SIQA_FILES = {
    "train": ("socialIQa_v1.4_trn.jsonl", "siqa/train*.jsonl", "siqa/train*.csv"),
    "dev": ("socialIQa_v1.4_dev.jsonl",),
    "test": ("socialIQa_v1.4_tst.jsonl",),
}


def read_xcopa(folder: DataFolder, split: str, language: str) -> list[ChoiceQuestion] | None:
    name = "val" if split == "dev" else split
    path = folder.find(
        f"{name}-{language}.jsonl", f"data/{language}/{name}.{language}.jsonl", f"{name}.{language}.jsonl"
    )
    if not path and language == "en" and split != "test":
        if original := folder.find("copa-dev.xml"):
            questions = _questions(_items_of(original), language, first=1)
            return (questions[:_COPA_TRAIN] if split == "train" else questions[_COPA_TRAIN:]) or None
        path = folder.find(f"COPA/{name}.jsonl", f"copa/{name}.jsonl") or folder.prepared(f"{name}.jsonl")
    if not path:
        return None
    questions = _questions(path, language, first=0)
    if len(questions) >= _ENOUGH_QUESTIONS and len({question.question for question in questions}) == 1:
        folder.note(f"every {language} {split} row asks the same, unlike English; as in XTREME-R, it is asked so")
    return questions


def _questions(source: Path | Sheet, language: str, *, first: int) -> list[ChoiceQuestion]:
    table, (premise, kind, label, *choices) = open_columns(source, _COPA_COLUMNS)
    rows = zip(
        filled(table, premise),
        zip(*(filled(table, column) for column in choices), strict=True),
        right_choices(table, label, [2] * len(table.rows), first=first),
        among(table, kind, ("cause", "effect")),
        strict=True,
    )
    # XTREME-R asks in English, whatever the language.
    return [
        ChoiceQuestion(str(number), language, text, own, right, f"What was the {asked}?")
        for number, (text, own, right, asked) in enumerate(rows)
    ]


def _items_of(path: Path) -> Sheet:
    try:
        items = ElementTree.fromstring(read_text(path)).iter("item")
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: invalid XML: {error}.") from None
    records = []
    for number, item in enumerate(items, 1):
        asked, right = item.get("asks-for"), item.get("most-plausible-alternative")
        values = item.findtext("p"), asked, right, item.findtext("a1"), item.findtext("a2")
        records.append((f"item {number}", dict(zip(_COPA_COLUMNS, values, strict=True))))
    return table_of_records(path, records)


def read_siqa(folder: DataFolder, split: str, language: str) -> list[ChoiceQuestion] | None:
    found = (paths for pattern in _SIQA_FILES.get(split, ()) if (paths := folder.find_all(pattern)))
    questions: list[ChoiceQuestion] = []
    for path in next(found, ()):
        names = ("context", "question", "correct", "answerA", "answerB", "answerC")
        table, (context, question, label, *choices) = open_columns(path, names)
        rows = zip(
            filled(table, context),
            zip(*([text.strip() for text in table.texts(column)] for column in choices), strict=True),
            map("ABC".index, among(table, label, "ABC")),
            filled(table, question),
            strict=True,
        )
        questions += [ChoiceQuestion(str(number), language, *row) for number, row in enumerate(rows, len(questions))]
    return questions or None
